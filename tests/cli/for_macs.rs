//! All of the macOS path that runs on Linux.

use mlstore_store::{Mark, Store};

use crate::support::{Site, assert_signed};

#[test]
fn source_builds_are_planned_offline_and_ask_for_a_mac() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    let plan = site.ok("mlstore build tensorflow-cpu-darwin-arm64@2.8.0 --dry-run --offline");
    plan.says("bazel-darwin-arm64@4.2.1")
        .says("python-numpy-darwin-arm64@3.9")
        .says("build   tensorflow-cpu-darwin-arm64@2.8.0");
    site.ok("mlstore build tvm-darwin-arm64@0.10.0 --dry-run --offline")
        .says("llvm-darwin-arm64@15.0.3")
        .says("zstd-darwin-arm64@1.5.2");
    for spec in ["tensorflow-cpu-darwin-arm64@2.8.0", "tvm-darwin-arm64@0.10.0"] {
        site.fails(&format!("mlstore build {spec}"))
            .says(spec)
            .says("needs a Mac")
            .says("--cache URL")
            .says("--builder ssh://")
            .never_says("downloading");
    }
    site.ok("mlstore info tensorflow-cpu-darwin-arm64@2.8.0").says("never built");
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
    site.ok(r#"mkdir -p manifests/{low,top}/files/lib; mlstore run clang@18 -- bash -ec '
        library() { cc --target=arm64-apple-macos12 -fuse-ld=lld -nostdlib -dynamiclib -Wl,-fixup_chains,-headerpad_max_install_names \
          -Wl,-install_name,/opt/homebrew/lib/lib$1.dylib -o manifests/$1/files/lib/lib$1.dylib -xc - -xnone $3 <<< "$2"; }
        library low "int f(void) { return 1; }"
        library top "int f(void); int g(void) { return f(); }" manifests/low/files/lib/liblow.dylib'"#);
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
