//! Editing one file of a project's own extension, beside the build tool alone.

use crate::measure::{self, HEADING, in_turns, row};
use crate::support::Site;

const FILES: usize = 20;

/// `edit` is appended to `file` before each round, with `$RANDOM` in it.
fn race(site: &Site, work: &str, (file, edit): (&str, &str), (peer, build): (&str, &str)) {
    site.write("../ours", "mlstore run -- python -c 'import stock._core'");
    site.write("../theirs", format!(". ../tools; {build}"));
    let edit = format!("echo \"{edit}\" >> {file}");
    let [ours, theirs] = in_turns(site, 5, [(&edit, "sh ../ours"), (&edit, "bash ../theirs")]);
    let allowed = theirs.time.as_secs_f64() * 1.5 + 1.0;
    let goal = (theirs.time.as_secs_f64() / allowed * 100.0).round() / 100.0;
    row(work, goal, ours, &[(peer, theirs)]);
}

/// The project of that back end, and `../tools`, which gives a shell the compilers that it is built with.
fn project(back_end: &str, tools: &str) -> Site {
    let site = measure::site().in_new("project");
    site.stock_project(back_end);
    site.ok(&format!("mlstore run python@3.12 cc {tools} -- bash -c 'export -p' > ../tools"));
    site
}

pub fn run() {
    println!("{HEADING}");
    let site = project("scikit-build-core", "cmake ninja");
    for number in 0..FILES {
        let code = format!(
            "#include <map>\n#include <string>\n\
             int count{number}(const char* word) {{ static std::map<std::string, int> all; return ++all[word]; }}\n"
        );
        site.write(&format!("part{number}.cpp"), code);
    }
    let parts =
        "\nenable_language(CXX)\nfile(GLOB parts *.cpp)\ntarget_sources(_core PRIVATE ${parts})";
    site.write("CMakeLists.txt", site.read("CMakeLists.txt") + parts);
    site.ok("mlstore init --from pyproject.toml
        . ../tools; cmake -G Ninja -DCMAKE_BUILD_TYPE=Release -B ../cmake");
    let work = format!("edit one of {FILES} C++ files, then import");
    let edit = ("part0.cpp", "int more$RANDOM$RANDOM;");
    race(&site, &work, edit, ("`cmake --build`", "cmake --build ../cmake"));

    let site = project("maturin", "rust");
    site.ok("mlstore run rust -- cargo generate-lockfile; mlstore init --from pyproject.toml");
    let edit = ("src/lib.rs", "pub const MORE$RANDOM$RANDOM: u8 = 1;");
    let build = "PYO3_BUILD_EXTENSION_MODULE=1 cargo build --release --target-dir ../target";
    race(&site, "edit a Rust module, then import", edit, ("`cargo build`", build));
}
