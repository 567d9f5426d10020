//! The compile cache: it spares work, and never changes a result.

use rustix::process::Signal;

use crate::support::{Compiled, Site};

const PUSH: &str = "mlstore cache push --to cache --key team.key --with-objects";

#[test]
fn whatever_changes_an_object_has_it_compiled_again() {
    let package = Compiled::new(Site::warm(), 3);
    assert_eq!(package.build(""), [0, 3, 0]);
    package.write("second/value.h", "#define VALUE 2\n");
    assert_eq!(package.build_and_compare(""), [2, 1, 0]);
    // A header that hides the one that was read.
    package.write("first/value.h", "#define VALUE 3\n");
    assert_eq!(package.build_and_compare(""), [2, 1, 0]);
    // Debug data has columns.
    package.write("0.c", "#include <value.h>\nint first(void) {      return VALUE; }\n");
    assert_eq!(package.build_and_compare(""), [2, 1, 0]);

    let with = |head: &str, before: &str| {
        package.manifest(head, before, "");
        package.build_and_compare("")
    };
    let cc = "deps.build = ['cc']";
    assert_eq!(with(cc, "rm first/*; mkdir third; flags=-Ithird"), [2, 1, 0]);
    assert_eq!(with(cc, "export SOURCE_DATE_EPOCH=1700000000"), [1, 2, 0]);
    assert_eq!(with(cc, "flags=-O1"), [0, 3, 0]);
    assert_eq!(with(cc, "flags=-ffile-prefix-map=1.c=one.c"), [0, 3, 0]);
    assert_eq!(with(cc, "flags=-ffile-prefix-map=1.c=uno.c"), [0, 3, 0]);
    assert_eq!(with(cc, "export CCC_OVERRIDE_OPTIONS='# +-Os'"), [0, 3, 0]);
    assert_eq!(with("deps.build = ['clang@18']", ""), [0, 3, 0]);

    package.write("0.c", "#include <theirs.h>\nint first(void) { return THEIRS; }\n");
    let with_dependency = |value: u8| {
        let header = format!("#define THEIRS {value}");
        package.site.plain("theirs", &[("include/theirs.h", &header)], "");
        with("deps = { build = ['cc'], run = ['theirs'] }", "")
    };
    with_dependency(1);
    assert_eq!(with_dependency(2), [2, 1, 0]);
}

#[test]
fn a_file_that_the_compiler_takes_in_whole_counts_too() {
    let package = Compiled::new(Site::warm(), 2);
    package.write("0.c", "__asm__(\".data\\n.incbin\\t\\\"data.h\\\"\");\n");
    package.write("1.c", "const char data[] = {\n#embed \"data.h\"\n};\n");
    package.write("2.c", "__asm__(\".include \\\"code.h\\\"\");\n");
    package.manifest("deps.build = ['cc']", "flags=-std=gnu23", "");
    for byte in ["1", "2"] {
        package.write("data.h", byte);
        package.write("code.h", &format!(".byte {byte}\n"));
        assert_eq!(package.build_and_compare(""), [0, 3, 0]);
    }
}

#[test]
fn so_do_the_files_that_flags_name_and_macros_in_debug_data() {
    let package = Compiled::new(Site::warm(), 1);
    let coverage = "-fsanitize-coverage=trace-pc -fsanitize-coverage-ignorelist=list";
    for name in ["first", "other"] {
        package.write("list", &format!("fun:{name}\n"));
        package.write("flags", &format!("-fdebug-prefix-map=0.c={name}.c\n"));
        let all = format!("'{coverage}' @flags '-fdebug-macro -DUNUSED={name}'");
        let more =
            format!("n=; for f in {all}; do n=x$n; cc -g -Isecond $f -c 0.c -o $out/$n; done");
        package.manifest("deps.build = ['cc']", "", &more);
        package.build_and_compare("");
    }
}

#[test]
fn it_works_under_cmake_meson_and_landlock() {
    let site = Site::warm().with("MLSTORE_SANDBOX", "landlock");
    let package = Compiled::new(site, 2);
    package.write(
        "CMakeLists.txt",
        "project(a C)\nadd_library(a 0.c 1.c)\ninclude_directories(second)",
    );
    package.write(
        "meson.build",
        "project('a', 'c')\nlibrary('a', '0.c', '1.c', include_directories: 'second')",
    );
    let builds = "cmake -G Ninja -B one; ninja -C one; meson setup two; ninja -C two";
    package.manifest("deps.build = ['cc', 'cmake', 'meson', 'ninja']", "", builds);
    assert_eq!(package.build(""), [0, 6, 0]);
    package.write("second/value.h", "#define VALUE 2\n");
    assert_eq!(package.build_and_compare(""), [3, 3, 0]);
}

#[test]
fn no_package_sees_the_objects_of_another() {
    let one = Compiled::new(Site::warm(), 2);
    let other = Compiled::new(Site::warm(), 2);
    assert_eq!((one.build(""), other.build("")), ([0, 2, 0], [0, 2, 0]));
    let spoil =
        "! find /mlstore-launcher/earlier-0 -type f -exec sh -c 'echo > {}' \\; -print | grep .";
    one.manifest("deps.build = ['cc']", spoil, "");
    assert_eq!(one.build(""), [2, 0, 0]);
    one.write("2.c", "");
    assert_eq!(one.build("--no-compile-cache"), [0, 3, 0]);
}

#[test]
fn it_has_a_size_limit_and_survives_damage() {
    let package = Compiled::new(Site::new(), 2);
    let site = &package.site;
    let size = || site.ok("mlstore list --json").json()["compile-cache"]["size"].as_u64().unwrap();
    package.build("");
    site.ok("mlstore list").says("compile cache: ").never_says("compile-objects");
    site.ok("for file in $MLSTORE_HOME/store/*-compile-objects-*/*; do
        chmod u+w $file; printf wrong | dd of=$file bs=1 seek=40 conv=notrunc; done");
    package.write("new.h", "");
    let build = format!("mlstore build {}", package.name);
    site.ok(&build).says("are dropped").says("0 files cached, 2 compiled here, 0 elsewhere");
    package.write("newer.h", "");
    assert_eq!(package.build_and_compare(""), [2, 0, 0]);
    site.ok("mlstore verify");

    let limit = size() + 100;
    package.manifest("deps.build = ['cc']", "flags=-O1", "");
    site.ok(&format!("MLSTORE_COMPILE_CACHE_SIZE={limit}B {build}"));
    assert!((1..=limit).contains(&size()));
    site.ok("MLSTORE_COMPILE_CACHE_SIZE=1B mlstore gc; mlstore verify");
    assert_eq!(size(), 0);
    site.fails("MLSTORE_COMPILE_CACHE_SIZE=big mlstore list").says("GB");
}

#[test]
fn a_teammate_takes_only_objects_that_a_trusted_key_has_signed() {
    let package = Compiled::new(Site::warm().with_team_key().with("MLSTORE_CACHES", "cache"), 3);
    let (site, name) = (&package.site, &package.name);
    site.ok("mkdir cache");
    package.build("");
    site.ok(&format!("{PUSH} {name}")).says("pushed the objects");
    let teammate = package.on(site.another_home("two"));
    teammate.site.ok(&format!("mlstore build {name}")).never_says("compile-objects");

    let flip = "record=cache/v1/records/$(cat cache/v1/latest/compile-objects*)
        chmod u+w $record; sed -i 's/What was/what was/; t; s/what was/What was/' $record";
    site.ok(flip);
    package.write("2.c", "");
    let build = format!("mlstore build {name}");
    teammate.site.ok(&build).says("does not match its signature").says("0 files cached");
    site.ok(flip);
    teammate.site.ok("mlstore init cc; mlstore gc --all");
    package.write("2.c", "int other;");
    assert_eq!(teammate.build_and_compare(""), [2, 1, 0]);

    let untrust = "key=$MLSTORE_TRUSTED_KEYS; unset MLSTORE_TRUSTED_KEYS
        mlstore cache trust $key --for cache; mlstore cache untrust $key";
    teammate.site.ok(untrust).says(name);
    assert_eq!(teammate.site.ok("mlstore list --json").json()["compile-cache"]["size"], 0);
}

#[test]
fn a_build_that_fails_or_is_stopped_goes_on_in_another_home() {
    let site = Site::warm().with_team_key().with("MLSTORE_CACHES", "cache");
    let site =
        site.with("MLSTORE_PUSH_TO", "cache").with("MLSTORE_SECRET_KEY", site.read("team.key"));
    site.ok("mkdir cache");
    let package = Compiled::new(site.clone(), 2);
    let build = format!("exec mlstore build -v {}", package.name);
    package.manifest("deps.build = ['cc']", "", "false");
    site.fails(&build).says("pushed the objects");

    // This one is stopped before it has come to the files that the first has compiled.
    let second = package.on(site.another_home("two"));
    package.write("2.c", "int two;");
    let early = "cc -c 2.c -o early.o";
    package.manifest("deps.build = ['cc']", &format!("{early}; echo half' 'way; sleep 600"), "");
    let mut running = second.site.spawn(&build);
    running.wait_for("half way");
    running.signal(Signal::TERM);
    assert_eq!(running.finish().says("told to stop").says("pushed the objects").code, None);

    second.site.ok("mlstore init cc; mlstore gc --all");
    package.manifest("deps.build = ['cc']", early, "");
    assert_eq!(second.build_and_compare(""), [3, 1, 0]);
}

#[test]
fn objects_of_files_that_a_clone_would_lack_stay_here() {
    let site = Site::warm().with_team_key().with_git();
    let package = Compiled::new(site.clone(), 1);
    let name = &package.name;
    site.ok("echo team.key > .gitignore; git init -q; git add .");
    package.write("private.c", "int secret;");
    package.manifest("deps.build = ['cc']", "", "false");
    let build =
        format!("MLSTORE_SECRET_KEY=$(cat team.key) MLSTORE_PUSH_TO=cache mlstore build {name}");
    site.fails(&format!("{build} --executor grpc://127.0.0.1:1"))
        .says("gets no executor")
        .says("are left out")
        .says("private.c");
    site.ok("! grep -rs compile-objects cache");
}
