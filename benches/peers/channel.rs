//! conda's files as the peers take them.

use serde_json::{Value, json};

use crate::support::{Site, sha256};

/// Makes a channel of the files in `channel/linux-64`, and a locked pixi project for each set of
/// them, in the folders `first` and `second`. The second set has all of the files.
pub fn prepare_peers(site: &Site, sets: &[Vec<String>; 2]) {
    let channel = site.path("channel").display().to_string();
    for (set, name) in sets.iter().zip(["first", "second"]) {
        let line = |file: &String| {
            format!(
                "file://{channel}/linux-64/{file}#sha256:{}\n",
                sha256(std::fs::read(format!("{channel}/linux-64/{file}")).unwrap())
            )
        };
        site.write(
            &format!("{name}.txt"),
            format!("@EXPLICIT\n{}", set.iter().map(line).collect::<String>()),
        );
        let package =
            |file: &String| format!("\"{}\" = '*'\n", file.rsplitn(3, '-').last().unwrap());
        let head = format!(
            "[workspace]\nchannels = ['file://{channel}']\nplatforms = ['linux-64']\n\
             [dependencies]\n"
        );
        site.write(
            &format!("{name}/pixi.toml"),
            head + &set.iter().map(package).collect::<String>(),
        );
    }
    site.ok("micromamba create -qy --offline -p $PWD/mamba/env -f second.txt");
    let mut index = json!({ "packages": {}, "packages.conda": {} });
    for file in &sets[1] {
        let stem = file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let mut record: Value = serde_json::from_str(
            &site.ok(&format!("cat $(find mamba/pkgs -path '*/{stem}/info/index.json')")).stdout,
        )
        .unwrap();
        let bytes = std::fs::read(format!("{channel}/linux-64/{file}")).unwrap();
        (record["size"], record["sha256"], record["subdir"]) =
            (bytes.len().into(), sha256(bytes).into(), "linux-64".into());
        // The channel has patched these since, and every package is asked for by name anyway.
        (record["depends"], record["constrains"]) = (json!([]), json!([]));
        index[if file.ends_with(".conda") { "packages.conda" } else { "packages" }][file] = record;
    }
    site.write("channel/linux-64/repodata.json", index.to_string());
    site.write("channel/noarch/repodata.json", r#"{"packages": {}}"#);
    site.ok("pixi lock --manifest-path first; pixi lock --manifest-path second");
}
