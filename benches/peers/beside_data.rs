//! A project with a large data set and a growing log, which git does not ignore.

use crate::measure::in_turns;
use crate::support::Site;

const FOLDERS: usize = 100;
const FILES: usize = 500;
const FILE_BYTES: usize = 40_000;

pub fn run() {
    let site = Site::warm().with_git();
    site.ok("mkdir plain");
    site.within("plain").stock_project("setuptools");
    site.ok("cd plain; mlstore init --from pyproject.toml; git init -q; git add -A
        git commit -qm first; mlstore build; cp -a . ../data");
    site.ok(&format!(
        "for folder in data/set/{{1..{FOLDERS}}}; do
            mkdir -p $folder; head -c {} /dev/urandom | split -b {FILE_BYTES} - $folder/
        done; sync",
        FILES * FILE_BYTES
    ));
    let _job = site.spawn("while sleep 0.01; do echo step >> data/train.log; done");
    let command = |folder: &str, words: &str| format!("env -C {folder} mlstore {words}");
    println!("| Work | With no data | With 2 GB in 50,000 files |\n|---|---|---|");
    for (work, before, words, rounds) in [
        // The two edits differ, or the second build would find the first in the store.
        ("build after an edit to C code", "echo // FOLDER >> FOLDER/core.c", "build", 3),
        ("lock", "rm FOLDER/mlstore.lock", "lock", 3),
        ("pack", "", "pack --format tar --to image.tar", 3),
        ("enter", "", "run -- /bin/true", 301),
    ] {
        let [plain, data] =
            ["plain", "data"].map(|it| (before.replace("FOLDER", it), command(it, words)));
        let [plain, data] = in_turns(&site, rounds, [&plain, &data].map(|it| (&*it.0, &*it.1)));
        println!("| {work} | {plain} | {data} |");
    }
}
