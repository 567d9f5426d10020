//! The usual size, and ten times that.

use std::io::Write;

use crate::measure::{self, in_turns, once, set_aside, wipe};
use crate::support::{Index, Site, noise, sha256};

/// Installs, pushes, pulls and verifies the archive that `fill` writes.
fn cycle(label: &str, fill: impl FnOnce(&mut tar::Builder<std::fs::File>)) {
    let site = measure::site().with_team_key().with("MLSTORE_DOWNLOADS", "");
    let mut archive = tar::Builder::new(std::fs::File::create(site.path("a.tar")).unwrap());
    fill(&mut archive);
    archive.into_inner().unwrap().flush().unwrap();
    let hash = mlstore_store::Digest::of_file(&site.path("a.tar")).unwrap();
    site.manifest(
        "a",
        &format!("[[source]]\nurl = 'file://{}'\nsha256 = '{hash}'", site.path("a.tar").display()),
    );
    site.ok("mlstore fetch a; mkdir plain; tar -xf a.tar -C plain; rm -f a.tar; sync");
    let [install, push] = ["mlstore build a", "mlstore cache push a --to cache --key team.key"]
        .map(|command| once(&site, command));
    site.ok(&format!("{}; sync", wipe("$MLSTORE_HOME")));
    let [pull, verify, gc] =
        ["mlstore build a --cache cache", "mlstore verify", "mlstore gc --all"]
            .map(|command| once(&site, command));
    let rm = once(&site, "rm -r plain");
    println!("| {label} | {install} | {push} | {pull} | {verify} | {gc} | {rm} |");
}

fn header(size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size as u64);
    header.set_mode(0o644);
    header
}

/// `count` packages, each of which needs the two before it.
fn chain(site: &Site, name: &str, count: usize) {
    for number in 0..count {
        let before: Vec<_> =
            (number.saturating_sub(2)..number).map(|other| format!("{name}{other}")).collect();
        site.plain(
            &format!("{name}{number}"),
            &[("file", &sha256(format!("{name}{number}")))],
            &format!("[deps]\nrun = {before:?}"),
        );
    }
}

pub fn run() {
    println!(
        "| Package | install | push | pull | verify | gc | `rm -r` |\n|---|---|---|---|---|---|---|"
    );
    for count in [10_000, 100_000] {
        cycle(&format!("{count} files"), |archive| {
            for number in 0..count {
                archive
                    .append_data(
                        &mut header(2000),
                        format!("{}/{number}", number / 50),
                        &noise(number, 2000)[..],
                    )
                    .unwrap();
            }
        });
    }
    for megabytes in [300, 3000] {
        cycle(&format!("one file of {megabytes} MB"), |archive| {
            let mut head = header(0);
            let mut entry = archive.append_writer(&mut head, "large").unwrap();
            let block = noise(0, 1_000_000);
            for number in 0..megabytes as u16 {
                let [low, high] = number.to_le_bytes();
                entry
                    .write_all(
                        &block
                            .iter()
                            .map(|byte| (byte ^ low).wrapping_add(high))
                            .collect::<Vec<_>>(),
                    )
                    .unwrap();
            }
        });
    }

    println!(
        "\n| Packages in a graph, in the store | install | nothing to do | run, one package \
         | verify | gc |\n|---|---|---|---|---|---|"
    );
    for count in [50, 500] {
        let site = measure::site();
        ["p", "q"].into_iter().for_each(|name| chain(&site, name, count));
        let build = format!("mlstore build p{}", count - 1);
        let install = once(&site, &build);
        site.ok(&format!("mlstore build q{}; mlstore init p0", count - 1));
        let [idle, run, verify] = in_turns(
            &site,
            21,
            [("", &build), ("", "mlstore run -- /bin/true"), ("", "mlstore verify")],
        );
        println!(
            "| {count}, {} | {install} | {idle} | {run} | {verify} | {} |",
            2 * count,
            once(&site, "mlstore gc --all")
        );
    }
}

/// Packages in layers of four, each of which needs two of the layer below.
pub fn graph() {
    println!("| Packages, depth | build | pull | why |\n|---|---|---|---|");
    for count in [200, 2000] {
        let site = measure::site().with_team_key();
        for number in 0..count {
            let layer = number / 4 * 4;
            let below =
                [number % 4, (number + 1) % 4].map(|at| format!("p{}", (layer + at).max(4) - 4));
            let needs = format!("[deps]\nrun = {:?}", if layer == 0 { &[][..] } else { &below });
            site.plain(&format!("p{number}"), &[("bin/file", &sha256(number.to_string()))], &needs);
        }
        let top = format!("p{}", count - 1);
        let median =
            |site: &Site, before: &str, command: String| in_turns(site, 3, [(before, &command)])[0];
        let empty = &set_aside("$MLSTORE_HOME");
        let build = median(&site, empty, format!("mlstore build {top}"));
        let why = median(&site, "", format!("mlstore why p0 {top}"));
        site.ok(&format!("mlstore cache push {top} --to cache --key team.key; sync"));
        let pull =
            median(&site.another_home("two"), empty, format!("mlstore build {top} --cache cache"));
        println!("| {count}, {} | {build} | {pull} | {why} |", count / 4);
    }
}

/// A wheel of 10 MB: 50 modules, and one file that does not compress.
fn large_wheel(name: &str, seed: u64) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut add = |path: String, content: &[u8]| {
        archive.start_file(path, options).unwrap();
        archive.write_all(content).unwrap();
    };
    for number in 0..50 {
        let function = |at| format!("def f{at}(x):\n    return x + {seed} * {number} + {at}\n");
        add(format!("{name}/m{number}.py"), (0..80).map(function).collect::<String>().as_bytes());
    }
    add(format!("{name}/data"), &noise(seed, 9_850_000));
    for (file, text) in [
        ("METADATA", format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into()),
        ("RECORD", String::new()),
    ] {
        add(format!("{name}-1.dist-info/{file}"), text.as_bytes());
    }
    archive.finish().unwrap().into_inner()
}

pub fn wheels() {
    println!(
        "| Wheels | lock | install | `cp -r` | push | pull | add one, and enter | enter |\n|---|---|---|---|---|---|---|---|"
    );
    for count in [50, 500] {
        let site = measure::site().with_team_key();
        let index = Index::start(&site);
        let names = Vec::from_iter((0..count).map(|number| format!("w{number}")));
        for (name, seed) in names.iter().zip(0..) {
            index.publish(&format!("{name}-1-py3-none-any.whl"), &large_wheel(name, seed));
        }
        index.publish_wheel("small", "1", &[]);
        site.ok("mlstore fetch python@3.12 uv --to tools");
        let site = site
            .with("PIP_INDEX_URL", format!("file://{}", site.path("index").display()))
            .with("MLSTORE_DOWNLOADS", site.path("downloads").display());
        site.write(
            "mlstore.toml",
            format!("packages = ['python@3.12']\npython.requirements = {names:?}"),
        );
        site.write(
            "add",
            "set -e; mlstore add pypi:small; mlstore run -- python -c 'import small'",
        );
        let tools = "mlstore fetch python@3.12 uv --from tools; mlstore build python@3.12 uv; sync";
        site.ok(tools);
        let lock = once(&site, "mlstore lock");
        site.ok("mlstore fetch; sync");
        // At this size the disk sets the pace, and it need not be as quick as for a tenth.
        site.write("copy", "cp -r downloads copied; sync");
        let copy = once(&site, "sh copy");
        site.ok("rm -rf copied; sync");
        let [install, push] = ["mlstore build", "mlstore cache push --to cache --key team.key"]
            .map(|command| once(&site, command));
        site.ok(&format!("{}; {tools}", wipe("$MLSTORE_HOME")));
        let [pull, add] =
            ["mlstore build --cache cache", "sh add"].map(|command| once(&site, command));
        let [enter] = in_turns(&site, 21, [("", "mlstore run -- /bin/true")]);
        println!("| {count} | {lock} | {install} | {copy} | {push} | {pull} | {add} | {enter} |");
        let cpu_times = [lock, install, copy, push, pull, add];
        let cpu_times = cpu_times.map(|figure| format!("{:.2?}", figure.cpu_time));
        println!("| {count}, CPU time | {} | |", cpu_times.join(" | "));
    }
}
