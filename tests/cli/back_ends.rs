//! A new project of each build back end, with no setting for mlstore.

use crate::support::Site;

const IMPORT: &str = "mlstore run -- python -c 'from stock import _core; print(_core.__doc__)'";

fn project(back_end: &str) -> Site {
    let site = Site::warm();
    site.stock_project(back_end);
    site
}

#[test]
fn setuptools() {
    project("setuptools")
        .ok(&format!("mlstore init --from pyproject.toml; {IMPORT}"))
        .prints("compiled");
}

#[test]
fn scikit_build_core_with_cmake_from_a_wheel() {
    project("scikit-build-core")
        .ok(&format!("mlstore init --from pyproject.toml; {IMPORT}; mlstore why pypi:cmake >&2"))
        .prints("compiled");
}

#[test]
fn meson_python_locked_for_macs_too() {
    let init = "mlstore init --from pyproject.toml --platform linux-x86_64 --platform darwin-arm64";
    project("meson-python").ok(&format!("{init}; {IMPORT}")).prints("compiled");
}

#[test]
fn maturin_with_the_2024_edition_and_no_cargo_lock() {
    let site = project("maturin");
    site.ok(&format!("mlstore init --from pyproject.toml; {IMPORT}; test ! -e Cargo.lock"))
        .prints("compiled");
    site.ok("grep -q 'name = .pyo3-ffi.' mlstore.lock; mlstore build --locked --offline");

    site.ok("echo 'itoa = \"1\"' >> Cargo.toml");
    site.fails("mlstore build --locked").says("stale");
    site.ok("mlstore lock; grep -q 'name = .itoa.' mlstore.lock");
    // The project's own lock, once it has one, is the only one.
    site.ok(
        "mlstore run rust -- cargo generate-lockfile; mlstore lock; ! grep pyo3-ffi mlstore.lock",
    );
    site.ok("mv Cargo.lock kept; echo 'broken' >> Cargo.toml");
    site.fails("mlstore lock").says("Cargo cannot choose the crates");
}

#[test]
fn landlock_shows_a_build_nothing_above_its_folder_that_would_stop_it() {
    let site = project("scikit-build-core").another_home("two").with("MLSTORE_SANDBOX", "landlock");
    site.ok("echo '*' > ~/.gitignore; echo '[tool.uv.workspace]' > ~/pyproject.toml");
    // It also looks for the host's list of media types, and notes its folder in the metadata.
    let look = "import mimetypes, os, pathlib; mimetypes.init(); here = pathlib.Path.cwd(); \
                [(up / name).read_text() for up in here.parents \
                for name in ['.gitignore', 'pyproject.toml'] if (up / name).exists()]; print(here)";
    let cmake = format!(
        "execute_process(COMMAND ${{Python_EXECUTABLE}} -c \"{look}\" \
         OUTPUT_FILE ${{SKBUILD_METADATA_DIR}}/folder COMMAND_ERROR_IS_FATAL ANY)"
    );
    site.write("CMakeLists.txt", site.read("CMakeLists.txt") + &cmake);
    site.ok(&format!("mlstore init --from pyproject.toml; {IMPORT}")).prints("compiled");
    site.ok("cat .mlstore/default/lib/python3.12/site-packages/stock-*/folder")
        .says("/mlstore-build/");
    site.ok("mlstore info pypi-stock").says("built under landlock");
}

#[test]
fn the_hints_of_a_failed_build_lead_to_its_log_its_sandbox_and_its_settings() {
    let site = project("setuptools");
    site.write("core.c", "#include <zstd.h>\n".to_string() + &site.read("core.c"));
    let failure = site
        .fails("mlstore init --from pyproject.toml; mlstore build --keep-failed")
        .says("is in `zstd@1.5.2`: add it to `deps.run`")
        .says("under `[python.sdist.stock]`");
    site.ok(&failure.suggests("mlstore log")).says("zstd.h");
    site.ok(&(failure.suggests("mlstore debug") + " -- ls")).says("core.c");
    site.write(
        "mlstore.toml",
        site.read("mlstore.toml") + "[python.sdist.stock]\ndeps.run = ['zstd@1.5.2']",
    );
    site.ok(&format!("{}; {IMPORT}", failure.suggests("mlstore build"))).says("compiled");
}

#[test]
fn a_module_may_note_the_builds_folder_and_tools_but_not_count_on_its_libraries() {
    let site = project("setuptools");
    let write = |values: &str| {
        let code = format!(
            "import os, setuptools, shutil, sys\n\
             open('src/stock/built.py', 'w').write(f'NOTES = {{[{values}]}}')\nsetuptools.setup()"
        );
        site.write("setup.py", code);
    };
    write("os.getcwd(), sys.executable, shutil.which(\"cc\")");
    site.ok(&format!("mlstore init --from pyproject.toml; {IMPORT}")).prints("compiled");
    write("shutil.which(\"zstd\")");
    let settings = "[python.sdist.stock]\ndeps.build = ['zstd']";
    site.write("mlstore.toml", site.read("mlstore.toml") + settings);
    site.fails("mlstore build").says("it refers to `zstd-1.5.2`");
}
