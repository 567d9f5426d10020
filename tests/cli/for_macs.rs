//! All of the macOS path that runs on Linux.

use mlstore_store::{Mark, Store};

use crate::support::{Site, assert_signed};

const TENSORFLOW: &str = "tensorflow-cpu-darwin-arm64@2.8.0";

/// `library NAME SOURCE FLAG…` compiles a library for a Mac into the files of the package NAME.
fn compile(site: &Site, script: &str) {
    let function = "library() {
        mkdir -p manifests/$1/files/lib
        cc --target=arm64-apple-macos12 -fuse-ld=lld -nostdlib -dynamiclib \\
            -Wl,-fixup_chains,-headerpad_max_install_names,-install_name,/opt/homebrew/lib/\
                lib$1.dylib \\
            -o manifests/$1/files/lib/lib$1.dylib -xc - -xnone \"${@:3}\" <<< \"$2\"
    }";
    let site = site.with("SCRIPT", format!("{function}\n{script}"));
    site.ok(r#"mlstore run clang@18 -- bash -ec "$SCRIPT""#);
}

#[test]
fn source_builds_are_planned_offline_and_ask_for_a_mac() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    let source = format!("{TENSORFLOW}+source");
    site.ok(&format!("mlstore build {source} --dry-run --offline"))
        .says("bazel-darwin-arm64@4.2.1")
        .says("python-numpy-darwin-arm64@3.9")
        .says(&format!("build   {source}"))
        .says(&format!("cannot be done on this machine: `{source}` has to be compiled"))
        .never_says("Apple's binary");
    site.ok("mlstore build tvm-darwin-arm64@0.10.0 --dry-run --offline")
        .says("llvm-darwin-arm64@15.0.3")
        .says("zstd-darwin-arm64@1.5.2");
    for spec in [&source, "tvm-darwin-arm64@0.10.0"] {
        site.fails(&format!("mlstore build {spec}"))
            .says(spec)
            .says("needs a Mac")
            .says("--cache URL")
            .says("--builder ssh://")
            .never_says("downloading");
    }
    site.ok(&format!("mlstore info {source}")).says("never built");
    assert_eq!(site.key(TENSORFLOW), site.key(&format!("{TENSORFLOW}+wheel")));
    site.fails(&format!("mlstore build {source}+wheel")).says("cannot go together");
}

#[test]
fn apples_tensorflow_is_assembled_sent_through_a_cache_and_linked_by_apples_linker() {
    let site = Site::new().with_team_key();
    for command in [&format!("build {TENSORFLOW}"), &format!("info {TENSORFLOW}"), "search flow"] {
        site.ok(&format!("mlstore {command}"))
            .says("Apple's binary")
            .says("`+source` compiles TensorFlow with Bazel 4.2.1")
            .never_says("warning");
    }
    // One line of Linux CI. `--locked` holds the trees to those that the catalogue records.
    site.ok("mlstore init tensorflow-metal@0.4.0 --platform darwin-arm64
        MLSTORE_PUSH_TO=cache MLSTORE_SECRET_KEY=$(cat team.key) mlstore build --locked \
            --platform darwin-arm64");

    let mac = site.another_home("a-longer-home").with("MLSTORE_CACHES", "cache");
    let package = mac.built(TENSORFLOW);
    assert_eq!(package["action"], "pull");
    assert_eq!(package["tree"], site.built(TENSORFLOW)["tree"]);
    let prefix = package["path"].as_str().unwrap();
    let env = mac.ok(&format!("mlstore env --json {TENSORFLOW}")).json();
    assert_eq!(env["DYLD_LIBRARY_PATH"], format!("{prefix}/lib"));
    assert_eq!(env["PKG_CONFIG_PATH"], format!("{prefix}/lib/pkgconfig"));
    assert!(env["PATH"].is_null());
    mac.ok(&format!("ls {prefix}/lib | grep -v tensorflow")).prints("pkgconfig");
    mac.ok(&format!("mlstore doctor --platform darwin-arm64 --min-os 12.3 {prefix}"))
        .says("0 errors, 0 warnings");
    for library in
        ["lib/libtensorflow", "lib/libtensorflow_framework", "libpython/lib/libpython3.9"]
    {
        assert_signed(format!("{prefix}/{library}.dylib").as_ref());
    }

    // There is no macOS SDK here, so the program uses no header of the system's.
    let linker =
        Site::warm().using("test-ld64").with("PKG_CONFIG_PATH", format!("{prefix}/lib/pkgconfig"));
    linker
        .write("main.c", "const char *TF_Version(void); int main(void) { return !TF_Version(); }");
    linker.write("libSystem.tbd", SYSTEM_STUB);
    linker
        .ok("mlstore run clang@18 pkg-config -- sh -c 'cc --target=arm64-apple-macos12.3 -nostdlib \
            --ld-path=$TOOLS/bin/arm64-apple-darwin20.0.0-ld main.c libSystem.tbd $(pkg-config \
            --cflags --libs tensorflow) -o main -Wl,-v'
        mlstore doctor --platform darwin-arm64 --min-os 12.3 main")
        .says("PROJECT:ld64")
        .says("0 errors, 0 warnings");
}

/// Apple's linker wants every program to load the system's library.
const SYSTEM_STUB: &str = "--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [ arm64-macos ]
    symbols: [ dyld_stub_binder ]
...
";

#[test]
fn a_projects_packages_are_taken_for_another_platform() {
    let site = Site::new().with_team_key();
    site.plain("a", &[("lib/file", "")], "[export]\nlibrary-path = ['lib']");
    site.ok("mlstore init a --platform darwin-arm64 --platform linux-x86_64");
    for (command, text) in [
        ("fetch", "0 files"),
        ("build", "unpacking a-darwin-arm64"),
        ("build a --json", "a-darwin-arm64"),
        ("env", "DYLD_LIBRARY_PATH"),
        ("sbom", "a-darwin-arm64"),
        ("cache push --to cache --key team.key", "a-darwin-arm64"),
        ("export --to bundle --key team.key", "a-darwin-arm64"),
    ] {
        site.ok(&format!("mlstore {command} --platform osx-arm64"))
            .says(text)
            .never_says("a-linux");
    }
    site.fails("mlstore build --platform linux-arm64").says("add it to `platforms`");
}

#[test]
fn a_missing_tool_or_too_little_disk_is_reported_before_any_download() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    for (needs, message) in [
        ("host.tools.xcode = '>=13'", "Xcode is not installed"),
        ("host.disk-gb = 999999", "of disk"),
    ] {
        site.scripted("a", needs, "true");
        site.fails("mlstore build a").says(message).never_says("downloading");
    }
}

#[test]
fn python_is_laid_out_in_two_homes_with_valid_signatures() {
    let site = Site::new();
    let trees = ["one", "a-longer-second-home"].map(|name| {
        let site = site.another_home(name);
        let package = site.built("python-numpy-darwin-arm64@3.9 --locked");
        site.ok("mlstore verify; mlstore info python-numpy-darwin-arm64@3.9").says("not run");
        let tree = Store::open(&site.home, |_| Ok(()))
            .unwrap()
            .tree(&package["tree"].as_str().unwrap().parse().unwrap())
            .unwrap();
        let rewritten: Vec<_> = tree.files().filter(|(_, blob)| blob.mark == Mark::MachO).collect();
        assert!(rewritten.len() > 5);
        rewritten.iter().for_each(|(path, _)| {
            assert_signed(&std::path::Path::new(package["path"].as_str().unwrap()).join(path))
        });
        tree
    });
    assert!(trees[0] == trees[1]);
}

#[test]
fn install_names_and_run_paths_are_set_and_signed() {
    let site = Site::warm();
    compile(
        &site,
        "library low 'int f(void) { return 1; }'
        library top 'int f(void); int g(void) { return f(); }' \
            manifests/low/files/lib/liblow.dylib",
    );
    site.plain("low", &[], "");
    site.plain("top", &[], "[deps]\nrun = ['low']\n[export]\nlibrary-path = ['lib']");
    let library = site.ok("mlstore build top-darwin-arm64").text() + "/lib/libtop.dylib";
    site.ok(&format!("mlstore run llvm@15 -- llvm-otool -l {library}"))
        .says("@rpath/libtop.dylib")
        .says("@rpath/liblow.dylib")
        .says("-low-")
        .never_says("homebrew");
    assert_signed(library.as_ref());
}

#[test]
fn names_that_a_mac_could_not_hold_are_refused() {
    let site = Site::new();
    site.plain("a", &[("README", ""), ("readme", "")], "");
    site.ok("mlstore build a");
    site.fails("mlstore build a-darwin-arm64").says("`README` and `readme` differ only in case");
}

#[test]
fn run_paths_that_stand_twice_are_dropped_where_dyld_would_refuse_them() {
    let site = Site::warm();
    // The linker would drop a repeat, so the second one is made afterwards.
    compile(
        &site,
        "for sdk in 14 15; do
            library sdk$sdk 'int f;' \
                -Wl,-rpath,@loader_path/1,-rpath,@loader_path/2,-platform_version,macos,12.0,$sdk.0
            sed -i s,@loader_path/2,@loader_path/1, manifests/sdk$sdk/files/lib/*
        done",
    );
    for (name, count) in [("sdk14", "2"), ("sdk15", "1")] {
        let doctor = site.sh(&format!("mlstore doctor --platform darwin-arm64 manifests/{name}"));
        assert_eq!(doctor.stdout.contains("repeated-run-path"), name == "sdk15");
        site.plain(name, &[], "");
        let prefix = site.ok(&format!("mlstore build {name}-darwin-arm64")).text();
        site.ok(&format!("mlstore run llvm@15 -- llvm-otool -l {prefix}/lib/* | grep -c LC_RPATH"))
            .prints(count);
        assert_signed(format!("{prefix}/lib/lib{name}.dylib").as_ref());
    }
}

#[test]
fn signing_again_keeps_entitlements_and_the_hardened_runtime() {
    let site = Site::warm().using("test-ld64");
    let entitlements = "<?xml version=\"1.0\"?><plist version=\"1.0\"><dict>\
        <key>com.apple.security.cs.allow-jit</key><true/></dict></plist>";
    site.write("rights.plist", entitlements);
    compile(&site, "library a 'int f;'");
    let path = "manifests/a/files/lib/liba.dylib";
    site.ok(&format!(
        "CODESIGN_ALLOCATE=$(echo $TOOLS/bin/*-codesign_allocate) \
        sigtool-codesign -f -s - --entitlements rights.plist {path}"
    ));
    // That signer has no option for the hardened runtime. It is one bit of the code directory.
    let runtime_byte = |file: &[u8]| memchr::memmem::find(file, b"\xfa\xde\x0c\x02").unwrap() + 13;
    let mut file = std::fs::read(site.path(path)).unwrap();
    let at = runtime_byte(&file);
    file[at] |= 1;
    site.write(path, &file);

    site.plain("a", &[], "");
    let library = site.ok("mlstore build a-darwin-arm64").text() + "/lib/liba.dylib";
    assert_signed(library.as_ref());
    let signed = std::fs::read(library).unwrap();
    let text = String::from_utf8_lossy(&signed);
    assert!(text.contains("@rpath/liba.dylib") && text.contains(entitlements));
    assert_eq!(signed[runtime_byte(&signed)], 1);
}
