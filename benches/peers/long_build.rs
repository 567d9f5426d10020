//! TensorFlow Lite with no compile cache, an empty one, a teammate's and an executor.

use std::time::Duration;

use crate::measure::{self, Figure, once};
use crate::support::{Executor, Site, repository};

const BUILD: &str = "mlstore build tensorflow-lite";
const MANIFEST: &str = "manifests/tensorflow-lite/2.14.1.toml";
const PATCH: &str = "--- a/tensorflow/lite/kernels/floor.cc\n\
                     +++ b/tensorflow/lite/kernels/floor.cc\n@@ -1,0 +1,1 @@\n\
                     +__attribute__((used, retain)) static const char patched[] = \"patched\";\n";

fn with_tools(site: Site) -> Site {
    site.ok("mlstore fetch tensorflow-lite
        mlstore build ccache clang@18 cmake ninja pkg-config tensorflow-lite-deps");
    site
}

pub fn run() {
    let site = with_tools(measure::site().with_team_key());
    let empty = once(&site, BUILD);
    // Each `--check` also shows that the tree is the same.
    let none = once(&site, &format!("{BUILD} --check"));
    let share = |part: Duration, whole: Duration| part.div_duration_f64(whole);
    let row = |work: &str, figure: Figure, share: f64, goal: &str| {
        let Figure { time, cpu_time, .. } = figure;
        println!("| {work} | {time:.0?} | {cpu_time:.0?} | {share:.3} | {goal} |");
    };
    println!("| Build | Time | Processor time here | Share | Goal |\n|---|---|---|---|---|");
    row("with no compile cache", none, 1.0, "");
    row("with an empty one", empty, share(empty.time, none.time), "1.15 of the time");

    site.ok("mlstore cache push tensorflow-lite --to cache --key team.key --with-objects");
    let teammate = with_tools(site.another_home("two")).with("MLSTORE_CACHES", "cache");
    let manifest = std::fs::read_to_string(repository(MANIFEST)).unwrap();
    site.write(
        MANIFEST,
        manifest.replacen("strip = 1\n", "strip = 1\npatches = ['one.patch']\n", 1),
    );
    site.write("manifests/tensorflow-lite/one.patch", PATCH);
    let patched = once(&teammate, BUILD);
    row("a teammate's, after a patch", patched, share(patched.time, none.time), "0.1 of the time");

    let executor = Executor::start(&site);
    let remote = once(&teammate, &format!("{BUILD} --check --executor {}?jobs=4", executor.url));
    row(
        "on an executor",
        remote,
        share(remote.cpu_time, none.cpu_time),
        "0.2 of the processor time",
    );
}
