//! `cc`: one manifest for every platform, and what a machine of that platform does with the result.

use crate::support::{Site, assert_signed};

const PLATFORMS: [&str; 3] = ["linux-x86_64", "linux-arm64", "darwin-arm64"];

/// A C++ library `a`, and a program `b` that needs it.
fn library_and_program() -> Site {
    let site = Site::warm();
    site.write(
        "manifests/a/src/a.cc",
        "#include <stdexcept>\nvoid fail() { throw std::runtime_error(__FILE__); }",
    );
    site.write("manifests/a/src/a.pc.in", "Name: a\nDescription: a\nVersion: 1\nLibs: -L@l@ -la\n");
    site.write(
        "manifests/a/src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.28)
        project(a CXX)
        set(CMAKE_CXX_STANDARD 20)
        include(GNUInstallDirs)
        find_library(MATH m REQUIRED)
        add_library(a SHARED a.cc)
        set_target_properties(a PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
        set(l ${CMAKE_INSTALL_FULL_LIBDIR})
        configure_file(a.pc.in a.pc @ONLY)
        install(TARGETS a)
        install(FILES ${CMAKE_BINARY_DIR}/a.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)",
    );
    site.scripted(
        "a",
        "source = [{ path = 'src' }]\ndeps.build = ['cc', 'cmake', 'ninja']",
        "cmake -G Ninja -B b -DCMAKE_INSTALL_PREFIX=$out -DCMAKE_BUILD_TYPE=Debug
        ninja -C b install",
    );
    site.scripted(
        "b",
        "deps = { build = ['cc', 'pkg-config'], run = ['a'] }",
        "mkdir $out/bin
        echo 'void fail(); int main() { try { fail(); } catch (...) { return 0; } return 1; }' \
            > b.cc
        c++ b.cc $(pkg-config --libs a) -o $out/bin/b",
    );
    site
}

#[test]
fn one_manifest_builds_for_every_platform() {
    let site = library_and_program();
    for platform in PLATFORMS {
        let prefix = site.ok(&format!("mlstore build b-{platform}")).text();
        site.ok(&format!("mlstore doctor {prefix}/bin/b")).says("0 errors");
    }
    site.ok("env -i $(mlstore build b)/bin/b");
    // The flags of its own `.pc` file serve any compiler.
    site.ok("mlstore run a pkg-config -- pkg-config --libs a").says("-rpath");
    site.ok("mlstore run cc -- otool -L $(mlstore build a-darwin-arm64)/lib/liba.dylib")
        .says("/usr/lib/libc++.1.dylib");
    site.ok("out=$(mlstore build a-darwin-arm64); grep -ao '[a-z/-]*/a[.]cc' $out/lib/liba.dylib")
        .prints("/build/source/a.cc");
}

#[test]
fn doctor_takes_the_oldest_system_from_a_packages_manifest() {
    let site = Site::warm();
    site.scripted(
        "a",
        "deps.build = ['cc']\nplatform.darwin-arm64.host.min-os = '13.3'",
        "mkdir $out/bin; echo 'int main(void) { return 0; }' | cc -xc - -o $out/bin/a",
    );
    let prefix = site.ok("mlstore build a-darwin-arm64").text();
    site.ok(&format!("mlstore doctor {prefix}")).says("0 errors, 0 warnings");
    site.sh(&format!("mlstore doctor {prefix} --min-os 12.0")).exits(1).says("needs macOS 13.3");
}

#[test]
fn a_mac_pulls_what_linux_has_compiled_with_or_without_a_project() {
    let site = library_and_program().with_team_key();
    site.ok("mlstore build b-darwin-arm64
        mlstore cache push b-darwin-arm64 --to cache --key team.key");
    let mac = |name: &str| {
        let mac = site.another_home(name).with("MLSTORE_TEST_MACHINE", "darwin-arm64");
        mac.with("MLSTORE_CACHES", site.path("cache").display())
    };
    let pulls = |mac: Site, arguments: &str| {
        let program = mac.built(arguments);
        assert_eq!(program["action"], "pull");
        let path = format!("{}/bin/b", program["path"].as_str().unwrap());
        assert_signed(path.as_ref());
        mac.ok(&format!("mlstore doctor {path}")).says("0 errors");
        site.ok(&format!("mlstore run cc -- otool -l {path}"))
            .says(mac.home.to_str().unwrap())
            .never_says(site.home.to_str().unwrap());
        mac.ok("mlstore list").never_says("linux");
    };
    pulls(mac("alone"), "b");

    site.write("mlstore.toml", "packages = ['b']\nplatforms = ['linux-x86_64', 'darwin-arm64']");
    site.ok("mlstore lock; cp mlstore.lock before");
    pulls(mac("in-a-project"), "--locked");

    // With no cache it would use Apple's compiler, and the lock would stay.
    mac("offline")
        .with("MLSTORE_CACHES", "")
        .ok("mlstore build --locked --dry-run; cmp before mlstore.lock")
        .says("cc-darwin-arm64")
        .says("Apple's Clang is not installed")
        .never_says("linux");
}

#[test]
fn the_first_machine_that_can_runs_the_check_that_is_owed() {
    let site = Site::warm().with_team_key();
    site.plain("good", &[("word", "yes")], "[check]\nscript = 'grep yes $out/word'");
    site.plain("bad", &[("word", "no")], "[check]\nscript = 'grep yes $out/word'");
    site.another_home("mac")
        .with("MLSTORE_TEST_MACHINE", "darwin-arm64")
        .ok("mlstore build {good,bad}-linux-x86_64; mlstore info good-linux-x86_64
            mlstore cache push {good,bad}-linux-x86_64 --to cache --key team.key")
        .says("owed");
    assert_eq!(site.built("good --cache cache")["action"], "pull");
    site.ok("mlstore info good").says("passed");
    site.fails("mlstore build bad --cache cache").says("check script failed");
    site.ok("mlstore info bad").says("not in the store");
}

#[test]
fn a_cross_build_sees_no_library_or_header_of_the_build_machine() {
    let site = Site::warm();
    let header = ("include/tool.h", "");
    site.plain("tool", &[header, ("lib/libtool.a", "!<arch>\n"), ("bin/tool", "#!/bin/sh\n")], "");
    site.plain("library", &[("include/library.h", ""), ("bin/library", "#!/bin/sh\n")], "");
    let script = r#"tool
        if command -v library; then exit 1; fi
        echo '#include <library.h>' | cc -xc -fsyntax-only -
        if echo '#include <tool.h>' | cc -xc -fsyntax-only -; then exit 1; fi
        echo 'int main(void) { return 0; }' > main.c
        if cc main.c -ltool; then exit 1; fi
        $CC_FOR_BUILD main.c; ./a.out
        printf '%s\n' 'project(a C)' 'find_library(TOOL tool)' 'find_path(HEADER tool.h)' \
            'find_library(C c)' 'find_path(LIBRARY library.h REQUIRED)' > CMakeLists.txt
        cmake -B b
        grep -E '^(TOOL|HEADER|C):' b/CMakeCache.txt > $out/found"#;
    let manifest = "deps = { build = ['cc', 'cmake', 'tool'], run = ['library'] }\n\
                    audit.excuse = [{ finding = 'undeclared-reference', reason = 'a listing' }]";
    site.scripted("a", manifest, script);
    for (platform, system) in [("linux-arm64", "/aarch64-"), ("darwin-arm64", "/MacOSX.sdk/")] {
        site.ok(&format!("cat $(mlstore build a-{platform})/found"))
            .says("TOOL-NOTFOUND")
            .says("HEADER-NOTFOUND")
            .says(system);
    }
}

#[test]
fn what_needs_apples_frameworks_says_so() {
    let site = Site::warm();
    let script = "echo '#include <Metal/Metal.h>' | cc -xc -c -";
    site.scripted("a", "deps.build = ['cc']", script);
    site.scripted("b", "deps.build = ['cc']", "echo 'int main;' | cc -xc - -framework Metal");
    for name in ["a", "b"] {
        site.fails(&format!("mlstore build {name}-darwin-arm64")).says("--builder");
    }
    site.ok("mlstore build a-darwin-arm64 --builder ssh://mac.invalid --dry-run --json")
        .never_says("linux");
    site.ok("mlstore build a-linux-arm64 --builder ssh://mac.invalid --dry-run")
        .says("cc-linux-x86_64");
}

#[test]
fn a_pull_never_takes_xcode() {
    let site = Site::new().with_team_key();
    site.plain("a", &[("word", "")], "[host]\ntools.apple-clang = '>=13'\n[check]\nscript = 'cc'");
    site.ok("mlstore build a-darwin-arm64
        mlstore cache push a-darwin-arm64 --to cache --key team.key");
    let mac = site.another_home("mac").with("MLSTORE_TEST_MACHINE", "darwin-arm64");
    mac.ok("mlstore build a --cache cache").says("still owed");
}

#[test]
fn a_lock_stays_current_when_a_compiler_brings_a_fetch_step() {
    let site = Site::warm();
    site.plain("tool", &[("file", "")], "[toolchain]\nfetch.script = 'echo fetching'");
    site.scripted("a", "deps.build = ['tool']", "test -d $fetched; touch $out/made");
    site.ok("mlstore init a; mlstore build; mlstore lock a; mlstore build --locked; mlstore log a");
}

#[test]
fn ordinary_code_builds_with_no_flag() {
    let site = Site::warm();
    site.write("v.map", "V1 { global: main; gone; };");
    site.write(
        "a.cc",
        "#include <format>\n#include <iostream>\nint main() { int sum = 0;
        #pragma omp parallel for reduction(+:sum)
        for (int i = 0; i < 4; i++) sum += i;
        std::cout << std::format(\"{:.1f}\", sum / 2.0); }",
    );
    site.ok("mlstore run cc -- c++ -std=c++20 -fopenmp -flto a.cc -Wl,--version-script=v.map
        env -i ./a.out")
        .prints("3.0");
    site.ok("mlstore run cc -- c++ -std=c++20 -static-pie a.cc; ./a.out").prints("3.0");
    site.ok("mlstore run cc -- sh -ec 'echo > a.h; cc -x c-header a.h -o a.gch
        c++ -std=c++20 -fopenmp a.cc -Xlinker -E -Wl,--default-symver'; env -i ./a.out")
        .prints("3.0");
    // Only macOS 13.3 has what this calls.
    let for_macs = "mlstore run cc+for-darwin-arm64 -- c++ -std=c++20 -fopenmp a.cc";
    site.fails(for_macs).says("13.3");
    site.with("MACOSX_DEPLOYMENT_TARGET", "13.3").ok(for_macs);
}

#[test]
fn what_is_installed_into_lib64_is_exported() {
    let site = Site::warm();
    let script = "mkdir -p $out/lib64/pkgconfig
        printf 'Name: a\\nDescription: a\\nVersion: 7\\n' > $out/lib64/pkgconfig/a.pc";
    site.scripted("a", "", script);
    site.ok("mlstore run a pkg-config -- pkg-config --modversion a").prints("7");
}
