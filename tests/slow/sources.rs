//! Toolchains, and real code compiled with them. `--locked` holds each to the catalogue's tree,
//! which another user recorded in another home.

use crate::support::Site;

#[test]
fn every_toolchain_runs_as_an_ordinary_user_and_as_root() {
    let site = Site::new();
    for site in [site.as_tester("root"), site] {
        site.ok(
            "mlstore run --locked python-numpy@3.9 llvm@15.0.3 clang@18 bazel@4.2.2 cmake ninja \
             pkg-config zstd@1.5.2 openblas hdf5 gfortran rust -- unshare -cn bash -ec '
            cd; python -c \"import numpy, ssl\"; llvm-config --version; bazel --batch version
            echo \"int main(void) { return 0; }\" | cc -xc - -o c; ./c
            for tool in c++ cmake ninja pkg-config zstd h5ls gfortran cargo; do $tool --version; \
                done'; mlstore verify",
        )
        .says("15.0.3")
        .says("4.2.2")
        .never_says("warning: ");
    }
}

#[test]
fn bazel_tells_its_version() {
    Site::warm().ok("mlstore run bazel@4.2.2 -- bazel --version").says("bazel 4.2.2");
}

#[test]
fn tensorflow_lite_is_compiled_bit_for_bit() {
    Site::new()
        .ok("umask 077; mlstore build --locked tensorflow-lite@2.14.1; mlstore log tensorflow-lite")
        .says("3 9");
}

#[test]
fn tvm_ffi_is_compiled_bit_for_bit() {
    Site::new().ok("mlstore build --locked tvm-ffi; mlstore info tvm-ffi").says("passed");
}

#[test]
fn abseil_is_compiled_with_bazel_under_both_back_ends() {
    for backend in ["namespaces", "landlock"] {
        Site::new()
            .with("MLSTORE_SANDBOX", backend)
            .ok("mlstore fetch abseil; mlstore build abseil --offline; mlstore log abseil")
            .says("six7");
    }
}

#[test]
fn the_llvm_example_needs_only_zstd_declared() {
    let site = Site::new();
    site.copy_in("examples/llvm-jit", ".");
    site.ok("mlstore run -- llvm-jit").prints("6 * 7 = 42");
    site.fails("sed -i 's/, \"zstd@1.5.2\"//' manifests/llvm-jit/1.0.toml; mlstore build")
        .says("`-lzstd` is in `zstd@1.5.2`");
}
