//! The audit's verdicts beside those of the real loader.

use std::io::Write;
use std::process::Command;

use rayon::prelude::*;

use crate::support::Site;

const CATALOGUE: &str = "tensorflow-cpu@2.8.0 tensorflow-cpu@2.13.0 python-numpy@3.8 \
                         python-numpy@3.9 python-numpy@3.10 llvm@15.0.3 clang@18 bazel@4.2.2 cmake \
                         ninja pkg-config zstd uv openblas hdf5 gfortran rust libuv \
                         tensorflow-lite-deps pytorch tvm@0.27.0 tvm-python";

/// `None` for what the loader does not take, or cannot judge here.
fn loader_objects(path: &std::path::Path) -> Option<bool> {
    let mut head = [0; 20];
    std::io::Read::read_exact(&mut std::fs::File::open(path).ok()?, &mut head).ok()?;
    if !head.starts_with(b"\x7fELF\x02") || !matches!(head[16..], [2 | 3, 0, 0x3e, 0]) {
        return None;
    }
    let output =
        Command::new("ldd").arg("-r").arg(path).env_remove("LD_LIBRARY_PATH").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    // The audit leaves the GPU's driver to the machine that runs the file, and `ldd` misses it here.
    let lacks_driver = ["libcuda.so.1", "libnvidia-ml.so.1"]
        .iter()
        .any(|name| text.contains(&format!("{name} => not found")));
    (!text.contains("not a dynamic executable") && !lacks_driver)
        .then(|| text.contains("not found") || text.contains("undefined symbol"))
}

#[test]
fn verdicts_agree_with_ldd() {
    let site = Site::new();
    site.ok(&format!("mlstore build {CATALOGUE}"));
    let roots = [site.home.join("store"), "/usr/bin".into(), "/usr/lib".into()];
    let found = roots
        .iter()
        .flat_map(walkdir::WalkDir::new)
        .flatten()
        .filter(|item| item.file_type().is_file());
    let paths: Vec<_> = found.map(walkdir::DirEntry::into_path).collect();
    let verdicts: Vec<_> = paths
        .par_iter()
        .filter_map(|path| {
            let theirs = loader_objects(path)?;
            let output = Command::new(env!("CARGO_BIN_EXE_mlstore"))
                .env_clear()
                .env("MLSTORE_HOME", &site.home)
                .args(["doctor", "--json"])
                .arg(path)
                .output()
                .unwrap();
            let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            let has = |kinds: &[&str]| {
                report["findings"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|finding| kinds.contains(&finding["kind"].as_str().unwrap()))
            };
            // `host-symbol` is what `ldd` reports of a plugin, whose host it knows nothing of.
            let is_plugin = has(&["host-symbol"]);
            Some((
                path,
                theirs,
                has(&["missing-library", "missing-version", "undefined-symbol", "malformed"])
                    || is_plugin,
                is_plugin,
            ))
        })
        .collect();
    let disagreements: Vec<_> =
        verdicts.iter().filter(|(_, theirs, ours, _)| theirs != ours).collect();
    let [objections, plugins] = [
        verdicts.iter().filter(|verdict| verdict.1).count(),
        verdicts.iter().filter(|verdict| verdict.3).count(),
    ];
    writeln!(
        std::io::stderr(),
        "{} files; ldd objects to {objections}, of which {plugins} are plugins",
        verdicts.len()
    )
    .unwrap();
    assert!(
        verdicts.len() > 1000 && disagreements.is_empty(),
        "{} of {}: {:#?}",
        disagreements.len(),
        verdicts.len(),
        &disagreements[..disagreements.len().min(20)]
    );
}
