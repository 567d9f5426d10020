//! In a shell, CMake finds each library of the catalogue with no flag.

use crate::support::Site;

/// `main.cc` includes `header`, and must start with nothing but what `find_library` gave.
fn is_found(spec: &str, package: &str, header: &str, library: &str) {
    let site = Site::warm();
    site.write("main.cc", format!("#include <{header}>\nint main() {{}}"));
    site.write(
        "CMakeLists.txt",
        format!(
            "cmake_minimum_required(VERSION 3.20)
            project(main C CXX)
            set(CMAKE_CXX_STANDARD 20)
            find_package({package} REQUIRED)
            find_path(HEADERS {header} REQUIRED)
            find_library(LIBRARY {library} REQUIRED)
            add_executable(main main.cc)
            target_include_directories(main PRIVATE ${{HEADERS}})
            target_link_libraries(main ${{LIBRARY}} -Wl,--no-as-needed)"
        ),
    );
    site.ok(&format!(
        "mlstore run {spec} cc cmake ninja -- sh -ec 'cmake -G Ninja -B b; ninja -C b'
        env -i b/main"
    ));
    let prefix = site.ok(&format!("mlstore build {spec}")).text();
    let found = site.ok("grep -E '^(HEADERS|LIBRARY):' b/CMakeCache.txt").text();
    assert_eq!(found.matches(&prefix).count(), 2, "{found}");
}

#[test]
fn prebuilt_libraries() {
    for version in ["2.8.0", "2.8.0+wheel", "2.13.0", "2.22.0"] {
        let spec = format!("tensorflow-cpu@{version}");
        is_found(&spec, "TensorFlow", "tensorflow/c/c_api.h", "tensorflow");
    }
    is_found("onnxruntime", "onnxruntime", "onnxruntime_c_api.h", "onnxruntime");
    is_found("libtorch", "Torch", "c10/macros/Macros.h", "c10");
    is_found("zstd", "zstd", "zstd.h", "zstd");
    is_found("hdf5", "HDF5", "hdf5.h", "hdf5");
    is_found("openblas", "OpenBLAS", "cblas.h", "openblas");
    is_found("llvm", "LLVM", "llvm-c/Core.h", "LLVM-15");
    is_found("cuda@12", "CUDAToolkit", "cuda_runtime_api.h", "cudart");
}

#[test]
fn compiled_libraries() {
    is_found("libuv", "libuv", "uv.h", "uv");
    is_found("tvm-ffi", "tvm_ffi", "tvm/ffi/c_api.h", "tvm_ffi");
    is_found("abseil", "absl_strings", "absl/strings/str_cat.h", "absl_strings");
}

#[test]
fn tensorflow_lite() {
    is_found(
        "tensorflow-lite",
        "tensorflowlite_c",
        "tensorflow/lite/c/c_api.h",
        "tensorflowlite_c",
    );
}
