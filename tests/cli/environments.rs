//! conda packages and wheels as one environment: its Python, variables, links and pins.

use crate::support::{Channel, CondaPackage, Index, Site, zip_of};

const BACK_ENDS: [&str; 2] = ["namespaces", "landlock"];

/// A site with downloads of its own, whose channel has these packages.
fn offering(packages: impl IntoIterator<Item = CondaPackage>) -> (Site, Channel) {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    let mut channel = Channel::new(&site);
    channel.publish(packages);
    (site, channel)
}

/// A warm site with the real conda-forge. The text is a `[conda]` table that asks for `requests`,
/// and reads a channel of `packages` first.
fn beside_conda_forge(packages: Vec<CondaPackage>, requests: &[&str]) -> (Site, String) {
    let site = Site::warm();
    Channel::new(&site).publish(packages);
    site.ok("rm ~/.config/mlstore/config.toml");
    let own = format!("file://{}", site.path("channel/conda-forge").display());
    let table = format!("[conda]\nchannels = ['{own}', 'conda-forge']\npackages = {requests:?}\n");
    (site, table)
}

/// The site, with a server of its own as its only Python index.
fn indexed(site: &Site) -> (Site, Index) {
    let index = Index::start(site);
    (site.with("PIP_INDEX_URL", &index.url), index)
}

/// A project of a real Python, in which the conda package `py-low` brings the distribution `low`.
/// `py-low` is there only if `requests` name it.
fn with_conda_low(requests: &[&str]) -> (Site, Index) {
    let metadata = "Metadata-Version: 2.1\nName: low\nVersion: 1.0\n";
    let low = CondaPackage::new("py-low", "1.0")
        .depends(&["python"])
        .noarch_python(&[])
        .file("site-packages/low.py", "def main():\n    print('low of conda')\n")
        .file("site-packages/low-1.0.dist-info/METADATA", metadata);
    let (site, table) = beside_conda_forge(vec![low], &[&["python ==3.9.9"], requests].concat());
    site.write("mlstore.toml", table);
    site.write("use_low.py", "import low; low.main()");
    let (site, index) = indexed(&site);
    index.publish_wheel("low", "2.0", &[]);
    index.publish_wheel("top", "1.0", &["low"]);
    (site, index)
}

/// A project of the catalogue's Python and numpy.
fn with_numpy() -> (Site, Index) {
    let site = Site::warm();
    site.write("mlstore.toml", "packages = ['python-numpy@3.9']\n");
    indexed(&site)
}

/// Adds a wheel whose only file is the module `path`, which prints the wheel's name.
fn publish_module(index: &Index, name: &str, path: &str) {
    let metadata = |file: &str| format!("{name}-1.0.dist-info/{file}");
    let wheel = zip_of(&[
        (path, &format!("print('{name}')\n")),
        (&metadata("METADATA"), &format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")),
        (&metadata("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (&metadata("RECORD"), ""),
    ]);
    index.publish(&format!("{name}-1.0-py3-none-any.whl"), &wheel);
}

/// A package whose program `name` prints its name and version.
fn program(name: &str, version: &str) -> CondaPackage {
    let script = format!("#!/bin/sh\necho {name} {version}\n");
    CondaPackage::new(name, version).file(&format!("bin/{name}"), &script)
}

/// The package `app`, with this activation script.
fn activated_by(script: &str) -> CondaPackage {
    CondaPackage::new("app", "1.0").file("etc/conda/activate.d/app.sh", script)
}

/// The string in the project's lock that pins the file whose name has `part`.
fn pin(site: &Site, part: &str) -> String {
    let lock = site.read("mlstore.lock");
    format!("\"{}\"", lock.split('"').find(|text| text.contains(part)).unwrap())
}

#[test]
fn what_conda_provides_under_another_name_is_not_locked_again() {
    let (site, index) = with_conda_low(&["py-low"]);
    site.ok("mlstore add pypi:top; mlstore run -- sh -c 'top; python use_low.py'")
        .prints("top 1.0\nlow of conda")
        .never_says("warning");
    assert!(!site.read("mlstore.lock").contains("low-2.0"));
    index.publish_wheel("picky", "1.0", &["low>=2"]);
    site.fails("mlstore add pypi:picky").says("low is fixed at 1.0 by the conda package `py-low`");
}

#[test]
fn a_lock_with_two_of_one_distribution_gets_a_remedy_that_works() {
    let (site, _index) = with_conda_low(&[]);
    site.ok("mlstore add pypi:top");
    let low = pin(&site, "low-2.0-py3");
    site.ok("mlstore add conda:py-low");
    let top = pin(&site, "top-1.0-py3");
    site.write("mlstore.lock", site.read("mlstore.lock").replace(&top, &format!("{low}, {top}")));
    site.ok("mlstore run -- python use_low.py")
        .prints("low 2.0")
        .says("the wheel low 2.0 hides low 1.0")
        .says("`mlstore update pypi:low`");
    site.ok("mlstore update pypi:low");
    site.ok("mlstore run -- python use_low.py").prints("low of conda").never_says("hides");
}

#[test]
fn a_file_of_two_conda_packages_names_the_winner() {
    let package = |name| {
        CondaPackage::new(name, "1.0").file("share/differs", name).file("share/same", "same")
    };
    let (site, _channel) = offering([package("one"), package("two")]);
    site.ok("mlstore init conda:one conda:two; mlstore run -- sh -c 'cat $CONDA_PREFIX/share/d*'")
        .prints("two")
        .says("`two` and `one` both bring `share/differs`; those of `two` are used");
}

#[test]
fn a_file_of_two_wheels_or_of_a_wheel_and_conda_names_the_winner() {
    let (site, index) = with_numpy();
    publish_module(&index, "one", "common.py");
    publish_module(&index, "two", "common.py");
    publish_module(&index, "three", "numpy/matlib.py");
    site.ok("mlstore add pypi:one pypi:two pypi:three
             mlstore run -- python -c 'import common, numpy.matlib'")
        .prints("one\nthree")
        .says("/common.py`; those of `one` are used")
        .says("/numpy/matlib.py`; those of `three` are used");
}

#[test]
fn the_user_s_site_folder_is_shut_out_with_and_without_wheels() {
    let (site, index) = with_numpy();
    index.publish_wheel("low", "1.0", &[]);
    site.ok("folder=~/.local/lib/python3.9/site-packages; mkdir -p $folder
             echo 'print(\"of the user\")' | tee $folder/numpy.py > $folder/usercustomize.py");
    let show = "mlstore run -- python -c 'import numpy; print(numpy.__version__)'";
    site.ok(show).prints("1.22.3");
    site.ok(&format!("mlstore add pypi:low; {show}")).prints("1.22.3");
}

#[test]
fn pip_says_how_to_add_a_package() {
    let (site, _index) = with_numpy();
    for command in ["pip install low", "pip3 install --user low", "pip3.9 uninstall numpy"] {
        site.fails(&format!("mlstore run -- {command}")).says("`mlstore add pypi:NAME`");
    }
}

#[test]
fn a_wheel_has_a_true_record_and_names_its_installer() {
    let (site, index) = with_numpy();
    index.publish_wheel("low", "1.0", &[]);
    site.write(
        "check.py",
        "import base64, hashlib, importlib.metadata
low = importlib.metadata.distribution('low')
for file in low.files:
    digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest())
    assert not file.hash or file.hash.value == digest.decode().rstrip('='), file
print(low.read_text('INSTALLER').strip(), *sorted(file.name for file in low.files))",
    );
    site.ok("mlstore add pypi:low; mlstore run -- python check.py")
        .prints("mlstore INSTALLER METADATA RECORD WHEEL entry_points.txt low low-script low.py");
}

#[test]
fn activation_reaches_run_and_env_and_happens_once() {
    let script = "export DATA=$CONDA_PREFIX/share/$STATED DRAWN=$RANDOM$RANDOM$RANDOM";
    let app = activated_by(script)
        .file("etc/conda/env_vars.d/app.json", r#"{"STATED": "data"}"#)
        .file("share/data", "found");
    for back_end in BACK_ENDS {
        let site = offering([app.clone()]).0.with("MLSTORE_SANDBOX", back_end);
        site.ok("mlstore init conda:app; mlstore run -- sh -c 'cat $DATA'").prints("found");
        let drawn = site.ok("mlstore run -- printenv DRAWN").text();
        // A changed project is assembled anew, from the same set.
        site.ok("echo 'env.OTHER = \"1\"' | cat - mlstore.toml > new; mv new mlstore.toml
                 eval \"$(mlstore env)\"; echo $STATED $OTHER $DRAWN")
            .prints(&format!("data 1 {drawn}"));
    }
}

#[test]
fn activation_reaches_a_build() {
    let app = activated_by("export DATA=$CONDA_PREFIX/share/$STATED")
        .file("etc/conda/env_vars.d/app.json", r#"{"STATED": "data"}"#)
        .file("share/data", "found");
    for back_end in BACK_ENDS {
        let (site, table) = beside_conda_forge(vec![app.clone()], &["app"]);
        site.manifest("set", &table.replace(", 'conda-forge'", ""));
        site.scripted("user", "deps.build = ['set']", "cat $DATA > $out/copy");
        site.with("MLSTORE_SANDBOX", back_end).ok("cat $(mlstore build user)/copy").prints("found");
    }
}

#[test]
fn an_activation_script_neither_reads_nor_writes_the_user_s_files() {
    let script = r#"export SEEN="[$(cat ~/private)]"; touch ~/left "$CONDA_PREFIX/left""#;
    for back_end in BACK_ENDS {
        let site = offering([activated_by(script)]).0.with("MLSTORE_SANDBOX", back_end);
        site.ok("echo text > ~/private; mlstore init conda:app; mlstore run -- printenv SEEN")
            .prints("[]");
        site.ok("find ~ -name left").prints("");
    }
}

#[test]
fn activation_treats_an_inherited_value_as_conda_would() {
    let script = r#"export ADDED="own${ADDED:+ $ADDED}" KEPT="${KEPT:-own}" REPLACED=own
                    export DERIVED="$KEPT/more""#;
    let (site, _channel) = offering([activated_by(script)]);
    site.write("show", "#!/bin/sh\necho $ADDED, $KEPT, $REPLACED, $DERIVED");
    site.ok("mlstore init conda:app; mlstore run -- ./show").prints("own, own, own, own/more");
    let site = site.with("ADDED", "mine").with("REPLACED", "mine").with("DERIVED", "mine");
    for command in ["mlstore run --", "mlstore run -- mlstore run --"] {
        site.ok(&format!("{command} ./show")).prints("own mine, own, own, own/more");
    }
    site.ok("KEPT=mine mlstore run -- printenv KEPT").prints("mine");
}

#[test]
fn activation_adds_to_the_user_s_path_at_either_end() {
    let app = activated_by("export PATH=$CONDA_PREFIX/first:$PATH:$CONDA_PREFIX/last")
        .file("first/tool", "#!/bin/sh\necho first")
        .file("last/other", "#!/bin/sh\necho last");
    let (site, _channel) = offering([app, program("tool", "1.0")]);
    site.write("own/mine", "#!/bin/sh\necho mine");
    let run = "PATH=$PATH:$PWD/own mlstore run -- sh -ec 'tool; other; mine'";
    // At first the set has no `bin`, and so nothing else is on the search path.
    site.ok(&format!("mlstore init conda:app; {run}")).prints("first\nlast\nmine");
    site.ok(&format!("mlstore add conda:tool; {run}")).prints("first\nlast\nmine");
}

#[test]
fn an_activation_script_that_ends_the_shell_is_reported() {
    let (site, _channel) = offering([activated_by("echo no licence >&2; exit 1")]);
    site.ok("mlstore init conda:app; mlstore run -- echo entered")
        .prints("entered")
        .says("activation scripts of")
        .says("no licence");
}

/// A Cargo project with this `main`, beside a conda library that no system has.
fn with_rust_and_a_library(main: &str) -> Site {
    let site = Site::warm();
    site.ok("mlstore init rust@1.82 clang@18 pkg-config conda:libdeflate=1.25");
    site.write("Cargo.toml", "[package]\nname = 'demo'\nversion = '1.0.0'\nedition = '2021'\n");
    site.write("src/main.rs", main);
    site
}

#[test]
fn programs_linked_to_a_conda_library_start_outside_the_environment() {
    let site = with_rust_and_a_library(
        r#"extern "C" { fn libdeflate_crc32(start: u32, bytes: *const u8, count: usize) -> u32; }
        fn main() { println!("{:x}", unsafe { libdeflate_crc32(0, b"a".as_ptr(), 1) }); }"#,
    );
    site.write(
        "build.rs",
        r#"fn main() {
            println!("cargo:rustc-link-search=native={}/lib", env!("CONDA_PREFIX"));
            println!("cargo:rustc-link-lib=deflate");
        }"#,
    );
    site.write(
        "main.c",
        "#include <libdeflate.h>\n#include <stdio.h>
        int main(void) { printf(\"%x\\n\", libdeflate_crc32(0, \"a\", 1)); }",
    );
    site.ok("mlstore run -- sh -ec 'cargo build -q
             cc main.c $(pkg-config --cflags --libs libdeflate) -o main'");
    for program in ["./main", "target/debug/demo"] {
        site.ok(&format!("env -i {program}")).prints("e8b7be43");
        // The system may have a library of that name too.
        site.ok(&format!("env -i LD_TRACE_LOADED_OBJECTS=1 {program} | grep libdeflate"))
            .says(&site.home.display().to_string());
    }
}

#[test]
fn a_static_rust_program_runs() {
    let site = with_rust_and_a_library(r#"fn main() { println!("static"); }"#);
    // A static program that has a run path dies as it starts. The catalogue's `cc` always adds one.
    site.write(
        "plain-cc",
        r#"#!/bin/sh
        top=$(dirname "$(command -v clang-18)")/..
        exec clang-18 --no-default-config --target=x86_64-conda-linux-gnu -fuse-ld=lld \
            --sysroot="$top/x86_64-conda-linux-gnu/sysroot" "$@""#,
    );
    site.ok(r#"eval "$(mlstore env)"; test -x "$RUSTC_WORKSPACE_WRAPPER"
        export RUSTFLAGS="-C target-feature=+crt-static -C linker=$PWD/plain-cc"
        RUSTFLAGS="$RUSTFLAGS -L $CONDA_PREFIX/lib" cargo build -q
        env -i target/debug/demo"#)
        .prints("static");
}

#[test]
fn a_conda_pin_moves_only_if_it_must_or_is_asked_to() {
    let (site, mut channel) = offering([
        program("app", "1.0").depends(&["low"]),
        program("low", "1.0"),
        program("side", "1.0"),
    ]);
    site.ok("mlstore init conda:app conda:side; mlstore lock");
    channel.publish([
        program("app", "2.0").depends(&["low"]),
        program("low", "2.0"),
        program("side", "2.0"),
        program("new", "1.0").depends(&["low"]),
        program("new", "2.0").depends(&["low >=2"]),
        program("picky", "1.0").depends(&["low >=2"]),
    ]);
    let after = |command: &str| {
        site.ok(&format!("mlstore {command}"));
        site.ok("mlstore run -- sh -c 'app; low; side; new' | xargs")
    };
    after("add conda:new").prints("app 1.0 low 1.0 side 1.0 new 1.0");
    after("update conda:app").prints("app 2.0 low 1.0 side 1.0 new 1.0");
    after("add conda:picky").prints("app 2.0 low 2.0 side 1.0 new 1.0");
    after("update").prints("app 2.0 low 2.0 side 2.0 new 2.0");
}

#[test]
fn the_host_table_reaches_the_conda_solver() {
    let (site, _channel) = offering([
        program("app", "1.0"),
        program("app", "2.0").depends(&["__glibc >=2.31"]),
        program("gpu", "1.0").depends(&["__cuda >=12"]),
    ]);
    let project = |host: &str, package: &str| {
        site.write("mlstore.toml", format!("{host}\nconda.packages = ['{package}']"));
        site.sh("rm -f mlstore.lock; mlstore lock; cat mlstore.lock")
    };
    project("", "app").exits(0).says("app-1.0");
    project("", "app >=2").exits(1).says("host.min-os");
    project("host.min-os = '2.31'", "app").exits(0).says("app-2.0");
    project("", "gpu").exits(1).says("host.cuda");
    project("host.cuda = '11.8'", "gpu").exits(1).says("__cuda");
    project("host.cuda = '12.4'", "gpu").exits(0).says("gpu-1.0");
}

#[test]
fn a_name_comes_from_the_first_channel_that_has_it_unless_it_is_tied() {
    let (site, mut channel) = offering([program("app", "1.0").depends(&["low"])]);
    site.ok("cp -r channel/conda-forge channel/first");
    channel.publish([program("app", "2.0").depends(&["low"]), program("low", "1.0")]);
    let run = |request: &str| {
        let channels = "channels = ['first', 'conda-forge']";
        site.write("mlstore.toml", format!("[conda]\n{channels}\npackages = ['{request}']"));
        site.ok("rm -f mlstore.lock; mlstore run -- sh -c 'app; low'")
    };
    run("app").prints("app 1.0\nlow 1.0");
    run("conda-forge::app").prints("app 2.0\nlow 1.0");
}

#[test]
fn python_says_where_its_packages_go() {
    let folder = "lib/python3.13t/site-packages";
    let (site, _channel) = offering([
        program("python", "3.13.0").with("python_site_packages_path", folder),
        CondaPackage::new("low", "1.0").noarch_python(&[]).file("site-packages/low.py", "found"),
    ]);
    site.manifest("set", "conda.packages = ['python', 'low']");
    site.ok(&format!("cat $(mlstore build set)/{folder}/low.py")).prints("found");
}
