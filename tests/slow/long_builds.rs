//! Real packages give the same tree however their files were compiled.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Executor, Site, repository};

/// A fresh home that pulls from the site's cache, and pushes to it.
fn member(site: &Site, name: &str) -> Site {
    let site =
        site.another_home(name).with("MLSTORE_CACHES", "cache").with("MLSTORE_PUSH_TO", "cache");
    site.with("MLSTORE_SECRET_KEY", site.read("team.key"))
}

fn team() -> Site {
    let site = Site::new().with_team_key();
    site.ok("mkdir cache");
    site
}

/// `spec` is compiled with an empty cache, a full one, a teammate's, and an executor.
fn is_the_same_every_way(site: &Site, spec: &str, is_portable: bool) {
    let first = member(site, "first");
    let empty = first.built(spec);
    // A build may compile one file twice.
    let files: u64 =
        ["local", "cached"].map(|key| empty["compiles"][key].as_u64().unwrap()).iter().sum();
    let (key, tree) = (empty["key"].as_str().unwrap(), &empty["tree"]);
    assert!(files > 0);
    for site in [first, member(site, "second")] {
        site.ok(&format!("rm -f $MLSTORE_HOME/records/{key} cache/v1/records/{key}"));
        let again = site.built(spec);
        assert_eq!((&again["tree"], &again["compiles"]["cached"]), (tree, &files.into()));
    }
    let executor = Executor::start(site);
    let elsewhere = if is_portable { files } else { 0 };
    let check = format!("mlstore build {spec} --check --executor {}", executor.url);
    member(site, "first").ok(&check).says(&format!(" {elsewhere} elsewhere")).says("the same");
}

#[test]
fn tvm_ffi_for_macs() {
    is_the_same_every_way(&team(), "tvm-ffi-darwin-arm64", true);
}

#[test]
fn abseil_with_bazel() {
    is_the_same_every_way(&team(), "abseil", true);
}

#[test]
fn a_cuda_file() {
    let site = team();
    let script = r#"nvcc -arch=sm_80 -c kernel.cu -o "$out/kernel.o""#;
    site.scripted("kernel", "source = [{ path = 'kernel.cu' }]\ndeps.build = ['cuda@12']", script);
    let write = |answer| {
        let host = format!("#ifndef __CUDA_ARCH__\nint host() {{ return {answer}; }}\n#endif\n");
        site.write(
            "manifests/kernel/kernel.cu",
            host + "__global__ void twice(float *n) { *n *= 2; }",
        );
    };
    write(1);
    is_the_same_every_way(&site, "kernel", false);
    write(2);
    assert_eq!(member(&site, "first").built("kernel")["compiles"]["cached"], 0);
}

#[test]
fn tensorflow_lite_stopped_half_way_ends_in_a_fresh_home() {
    let site = team();
    let first = member(&site, "first");
    let running = first.spawn("exec mlstore build tensorflow-lite");
    let count = "cat $MLSTORE_HOME/work/*tensorflow-lite*/objects/local || true";
    while first.ok(count).text().len() < 120 {
        std::thread::sleep(Duration::from_secs(1));
    }
    running.signal(Signal::TERM);
    let said = running.finish().says("pushed the objects").stderr;
    let finished = said.split(" compiled here, 0 elsewhere\n").next().unwrap().rsplit(' ').next();
    let built = member(&site, "second").built("tensorflow-lite");
    assert!(built["compiles"]["cached"].as_u64() >= Some(finished.unwrap().parse().unwrap()));
    let lock =
        std::fs::read_to_string(repository("manifests/tensorflow-lite/2.14.1.lock")).unwrap();
    assert!(lock.contains(built["tree"].as_str().unwrap()));
}
