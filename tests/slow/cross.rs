//! Real code, compiled on Linux for Macs and for Arm.

use crate::support::{Site, assert_signed};

#[test]
fn tvm_ffi_for_macs_comes_out_as_recorded_and_apples_linker_takes_it() {
    let site = Site::new();
    let prefix = site.ok("mlstore build --locked tvm-ffi-darwin-arm64").text();
    assert_signed(format!("{prefix}/lib/libtvm_ffi.dylib").as_ref());
    site.ok(&format!("mlstore run cc -- otool -L {prefix}/lib/libtvm_ffi.dylib"))
        .says("/usr/lib/libc++.1.dylib");
    site.fails(&format!("grep -rl mlstore-build {prefix}"));
    site.write(
        "main.cc",
        "#include <tvm/ffi/function.h>\nint main() { tvm::ffi::Function::GetGlobal(\"a\"); }",
    );
    site.using("test-ld64")
        .ok(&format!(
            "mlstore run cc+for-darwin-arm64 -- c++ -std=c++17 main.cc -I{prefix}/include \
            -L{prefix}/lib -Wl,-rpath,{prefix}/lib -ltvm_ffi -Wl,-v \
            --ld-path=$(echo $TOOLS/bin/arm64-*-ld); mlstore doctor --platform darwin-arm64 a.out"
        ))
        .says("PROJECT:ld64")
        .says("0 errors");
}

#[test]
fn what_is_for_arm_comes_out_as_recorded_and_runs_under_qemu() {
    let site = Site::new();
    site.ok("mlstore build --locked libuv-linux-arm64 libuv-darwin-arm64");
    let run = |spec: &str, arguments: &str| {
        site.ok(&format!(
            "out=$(mlstore build --locked {spec})
            mlstore run cc+for-linux-arm64 -- qemu-aarch64 $out/libexec/check {arguments}"
        ))
    };
    run("tvm-ffi-linux-arm64", "");
    run("tensorflow-lite-linux-arm64", "$out/share/tensorflow-lite/add.bin").prints("3 9");
}

#[test]
fn programs_that_call_tensorflow_go_from_linux_to_a_mac() {
    let site = Site::new().with_team_key();
    site.copy_in("examples/rust-tensorflow", "manifests/in-rust/source");
    site.write(
        "manifests/in-cxx/source/main.cc",
        "#include <iostream>\n#include <tensorflow/c/c_api.h>\n\
         int main() { std::cout << TF_Version(); }",
    );
    let manifest = |tools: &str| {
        format!(
            "source = [{{ path = 'source' }}]\nplatform.darwin-arm64.host.min-os = '12.3'
            deps = {{ build = ['cc', 'pkg-config'{tools}], run = ['tensorflow-cpu@2.8.0'] }}"
        )
    };
    let script =
        "mkdir $out/bin; c++ main.cc $(pkg-config --cflags --libs tensorflow) -o $out/bin/a";
    site.scripted("in-cxx", &manifest(""), script);
    // The crate's own build script links OpenSSL.
    let script = "export OPENSSL_DIR=$(dirname $(command -v openssl))/..
        export LD_LIBRARY_PATH=$OPENSSL_DIR/lib
        cargo install --locked --debug --no-track --path . --root $out
        mv $out/bin/* $out/bin/a";
    site.scripted("in-rust", &manifest(", 'rust', 'conda:openssl'"), script);
    site.ok("mlstore fetch in-rust-darwin-arm64
        mlstore build --offline in-{cxx,rust}-darwin-arm64
        mlstore cache push in-{cxx,rust}-darwin-arm64 --to cache --key team.key");

    let mac = site.teammate("a-mac-at-another-path").with("MLSTORE_TEST_MACHINE", "darwin-arm64");
    for name in ["in-cxx", "in-rust"] {
        let package = mac.built(&format!("{name} --cache cache --no-build"));
        assert_eq!(package["action"], "pull");
        let program = format!("{}/bin/a", package["path"].as_str().unwrap());
        assert_signed(program.as_ref());
        mac.ok(&format!("mlstore doctor --min-os 12.3 {program}")).says("0 errors");
        site.ok(&format!("mlstore run cc -- otool -l {program}"))
            .says(mac.home.to_str().unwrap())
            .never_says(site.home.to_str().unwrap());
    }
}

#[test]
fn meson_autotools_and_conda_dependencies_find_the_target() {
    let site = Site::new();
    let main = "#include <stdio.h>\n#include <zlib.h>\nint main(void) { puts(zlibVersion()); }";
    let files = [
        ("main.c", main),
        (
            "meson.build",
            "project('a', 'c')\n\
             executable('a', 'main.c', dependencies: dependency('zlib'), install: true)",
        ),
        (
            "configure.ac",
            "AC_INIT([a], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nLT_INIT\n\
             PKG_CHECK_MODULES([Z], [zlib])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        ),
        (
            "Makefile.am",
            "bin_PROGRAMS = b\nb_SOURCES = main.c\nb_CFLAGS = $(Z_CFLAGS)\nb_LDADD = $(Z_LIBS)\n",
        ),
    ];
    for (name, text) in files {
        site.write(&format!("manifests/a/source/{name}"), text);
    }
    site.scripted(
        "a",
        "source = [{ path = 'source' }]\ndeps.run = ['conda:zlib']
        deps.build = ['cc', 'meson', 'ninja', 'autotools', 'pkg-config', 'conda:bison']",
        "bison --version; meson setup m --prefix=$out; meson install -C m
        autoreconf -fi; ./configure --prefix=$out; make install",
    );
    site.ok("out=$(mlstore build a); env -i $out/bin/a; env -i $out/bin/b").says("1.3");
    site.ok("out=$(mlstore build a-linux-arm64)
        for name in a b; do mlstore run cc+for-linux-arm64 -- qemu-aarch64 $out/bin/$name; done")
        .says("1.3");
    site.ok("mlstore doctor --platform darwin-arm64 $(mlstore build a-darwin-arm64)/bin/*")
        .says("0 errors");
    // A teammate has the same pins from the lock beside the manifest.
    assert_eq!(site.teammate("two").key("--offline a-linux-arm64"), site.key("a-linux-arm64"));
}
