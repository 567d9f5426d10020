//! The Mac path, on the stand-in Mac, up to the moment when a Mac program must start.

use crate::support::{Server, Site, assert_signed, commands_in};

/// Apple's otool on what the site has at `path`.
fn otool(site: &Site, flag: &str, path: &str) -> crate::support::Outcome {
    site.ok(&format!("$APPLE/otool {flag} {path}"))
}

/// A library with debug data and OpenMP, written with only Linux in mind, and a program above it.
fn library_and_program(site: &Site) {
    site.write(
        "manifests/low/low.c",
        "#include <omp.h>\nconst char *file = __FILE__;\n\
         int low(void) { int n = 0;\n#pragma omp parallel\nn = omp_get_num_threads(); return n; }",
    );
    site.scripted(
        "low",
        "source = [{ path = 'low.c' }]\ndeps.build = ['cc']",
        "mkdir $out/lib $out/include; echo 'int low(void);' > $out/include/low.h
        cc -g -fopenmp -fPIC -c $PWD/low.c; cc -fopenmp -shared low.o -o liblow.dylib
        cp liblow.dylib $out/lib",
    );
    site.scripted(
        "top",
        "deps = { build = ['cc'], run = ['low'] }\ncheck.script = 'top'",
        "printf '#include <low.h>\\nint main(void) { return low(); }' > top.c
        make top CFLAGS=-g LDLIBS=-llow; mkdir $out/bin; cp top $out/bin",
    );
}

#[test]
fn the_commands_of_the_readme_compile_nothing_but_the_example() {
    let site = Site::new().on_a_mac().with("SHELL", "/bin/bash");
    site.copy_in("examples/c-tensorflow", "examples/c-tensorflow");
    site.ok(&commands_in("README.md"))
        .says("a Mac would now start program")
        .says("-ltensorflow")
        .never_says("build script")
        .never_says("warning");
    site.ok("mlstore list").says("tensorflow-cpu-darwin-arm64@2.8.0").never_says("linux");
    site.ok("echo 'echo $DYLD_LIBRARY_PATH' | mlstore shell").says("-tensorflow-cpu-2.8.0/lib");
}

#[test]
fn a_manifest_that_works_on_linux_builds_with_apples_clang() {
    let site = Site::new().on_a_mac();
    library_and_program(&site);
    site.ok("mlstore build top --check; mlstore log top; mlstore info top")
        .says("a Mac would now start top")
        .says("built under seatbelt")
        .says("apple-clang 17.0.0");
    let library = site.ok("mlstore build low").text() + "/lib/liblow.dylib";
    let program = site.ok("mlstore build top").text() + "/bin/top";
    otool(&site, "-L", &library).says("@rpath/liblow.dylib").says("@rpath/libomp.dylib");
    otool(&site, "-l", &program).says("minos 12.0").says("-low-1.0/lib");
    site.ok(&format!("$APPLE/nm -a {library} {program}")).says("_low").never_says("OSO");
    site.ok(&format!("grep -q /build/source/low.c {library}"));
    [&library, &program].into_iter().for_each(|path| assert_signed(path.as_ref()));
    // In a shell the wrapper finds Apple's tools itself.
    site.ok("printf '#include <low.h>\\nint main() { return low(); }' > own.c
        mlstore run cc low -- cc own.c -llow; env -i ./a.out")
        .says("a Mac would now start a.out");
}

#[test]
fn debug_data_from_apples_bare_compiler_is_refused_with_the_remedy() {
    let site = Site::new().on_a_mac();
    let script = "mkdir $out/bin; echo 'int main(void) { return 0; }' > a.c
        cc -g -c a.c; cc a.o -o $out/bin/a";
    site.scripted("a", "host.tools.apple-clang = '>=13'", script);
    site.fails("mlstore build a").says("host-reference").says("add `cc` to `deps.build`");
    site.scripted("a", "host.tools.apple-clang = '>=13'\ndeps.build = ['cc']", script);
    site.ok("mlstore build a");
}

#[test]
fn a_mac_pulls_a_cross_build_and_runs_its_check_with_no_developer_tools() {
    let site = Site::warm().with_team_key();
    library_and_program(&site);
    site.ok("mlstore build top-darwin-arm64
        mlstore cache push top-darwin-arm64 --to cache --key team.key");
    let mac = site.another_home("mac").on_a_mac().with("DEVELOPER_DIR", "/nowhere");
    mac.ok("mlstore build top --cache cache; mlstore log top; mlstore info top")
        .says("pulling top")
        .says("a Mac would now start top")
        .says("passed");
}

#[test]
fn a_python_project_with_c_code_and_a_git_requirement_is_locked_and_built() {
    let site = Site::new().on_a_mac();
    site.ok("mkdir ~/other; cd ~/other; git init -qb main; echo 'VALUE = 1' > other.py
        printf '[project]\\nname = \"other\"\\nversion = \"1\"' > pyproject.toml; git add -A
        git -c user.name=Tester -c user.email=tester@example.org commit -qm first");
    let other = site.ok("echo ~/other").text();
    site.write(
        "mlstore.toml",
        format!(
            "packages = ['python@3.12']\n[python]\nno-binary = ['markupsafe']\n\
             requirements = ['markupsafe==3.0.2', 'other @ git+file://{other}']"
        ),
    );
    site.ok("mlstore build; mlstore list").says("pypi-other-darwin-arm64");
    let module = ".mlstore/default/lib/python3.12/site-packages/markupsafe/_speedups.*-darwin.so";
    otool(&site, "-hv", module).says("ARM64").says("BUNDLE");
    assert_signed(&site.path(&site.ok(&format!("ls {module}")).text()));

    // Tools write `sys.executable` into `#!` lines, where macOS takes no script.
    let python = site.ok("mlstore run -- python -c 'import sys; print(sys.executable)'").text();
    assert!(python.ends_with(".mlstore/default/bin/python"));
    assert!(!std::fs::read(&python).unwrap().starts_with(b"#!"));
    site.write("script", format!("#!{python}\nimport other, sys; print(other.VALUE, sys.argv[1])"));
    site.ok("./script 'a b'; mlstore run -- ./script c").prints("1 a b\n1 c");
}

#[test]
fn an_image_for_linux_has_names_that_a_macs_disk_could_not_hold() {
    let linux = Site::new();
    let site = linux.on_a_mac();
    site.ok("mlstore init python@3.12 pypi:six==1.16.0 --platform linux-x86_64
        mlstore pack --platform linux-x86_64 --to image.tar -- python; mlstore verify");
    let twins = |folder: &str| format!("find {folder} | sort -f | uniq -di | wc -l");
    site.ok(&twins("$MLSTORE_HOME/store")).prints("0");
    linux.unpack_image("image.tar", "root");
    assert_ne!(linux.ok(&twins("root")).text(), "0");
    let code = "-c 'import curses, six; curses.setupterm(\"ansi\"); print(six.__version__)'";
    linux.run_image("image.tar", "root", "", code).prints("1.16.0");
}

#[test]
fn doctor_tries_the_sandbox_and_apples_compiler() {
    let server = Server::start(|request| request.send_file(b""));
    let site = Site::new().on_a_mac().with("PIP_INDEX_URL", &server.url);
    site.ok("mlstore doctor")
        .says("on darwin-arm64, macOS 15.5")
        .says("ok sandbox: seatbelt")
        .says("ok compiler")
        .says("0 errors, 0 warnings");
    site.with("DEVELOPER_DIR", "/nowhere").fails("mlstore doctor").says("xcode-select --install");

    site.ok("echo 'int answer = 42;' | cc -xc - -shared -o liba.dylib; mlstore doctor liba.dylib");
    site.fails("sed -i s/_answer/_edited/ liba.dylib; mlstore doctor liba.dylib")
        .says("bad-signature");
}
