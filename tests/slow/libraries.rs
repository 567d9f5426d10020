//! Programs on the catalogue's libtorch, CUDA and ONNX Runtime.

use crate::support::Site;

const ADD_TENSORS: &str = r#"
#include <iostream>
#include <torch/types.h>
int main() {
  const auto sum = torch::tensor({1.f, 2.f}) + torch::tensor({10.f, 20.f});
  std::cout << sum[0].item<float>() << ' ' << sum[1].item<float>() << '\n';
}
"#;

const ADD_PROJECT: &str = "
cmake_minimum_required(VERSION 3.20)
project(add CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(Torch REQUIRED)
add_executable(add add.cc)
target_link_libraries(add ${TORCH_LIBRARIES})
";

const KERNEL: &str = r#"
#include <iostream>
__global__ void twice(float *number) { *number *= 2; }
int main() {
  float *number;
  if (cudaMallocManaged(&number, sizeof *number) != cudaSuccess) {
    std::cout << "no GPU\n";
    return 0;
  }
  *number = 21;
  twice<<<1, 1>>>(number);
  return cudaDeviceSynchronize() != cudaSuccess || *number != 42;
}
"#;

#[test]
fn libtorch_adds_two_tensors_through_cmake_and_through_pkg_config() {
    let site = Site::new();
    site.write("add.cc", ADD_TENSORS);
    site.write("CMakeLists.txt", ADD_PROJECT);
    site.ok("mlstore run --locked libtorch cc cmake ninja pkg-config -- bash -ec '
        cmake -G Ninja -B build; ninja -C build
        c++ -std=c++20 add.cc $(pkg-config --cflags --libs torch) -o add'");
    site.ok("env -i build/add").prints("11 22");
    site.ok("env -i ./add").prints("11 22");
}

#[test]
fn cmake_links_libtorch_for_arm_and_for_macs() {
    let site = Site::new();
    site.write("manifests/add/source/add.cc", ADD_TENSORS);
    site.write("manifests/add/source/CMakeLists.txt", ADD_PROJECT);
    site.scripted(
        "add",
        "source = [{ path = 'source' }]\nplatform.darwin-arm64.host.min-os = '14.0'
        deps = { build = ['cc', 'cmake', 'ninja'], run = ['libtorch@2.10.0'] }",
        "cmake -G Ninja -B build; ninja -C build; mkdir $out/bin; cp build/add $out/bin",
    );
    site.ok("mlstore build add-darwin-arm64");
    site.ok("out=$(mlstore build add-linux-arm64)
        mlstore run cc+for-linux-arm64 -- qemu-aarch64 $out/bin/add")
        .prints("11 22");
}

#[test]
fn the_libraries_come_out_as_recorded_and_export_nothing_else() {
    let site = Site::new();
    for platform in ["linux-x86_64", "linux-arm64", "darwin-arm64"] {
        for spec in ["onnxruntime-*", "libtorch-*@2.10.0"].map(|spec| spec.replace('*', platform)) {
            site.ok(&format!(
                "out=$(mlstore build --locked {spec}); test -d $out/lib && test ! -e $out/bin &&
                ! ls $out/lib | grep -vE '^(lib(onnxruntime|torch|c10)|cmake|pkgconfig|private)'"
            ));
        }
    }
}

#[test]
fn a_cuda_kernel_is_compiled_in_the_sandbox_and_passes_the_audit() {
    let site = Site::new();
    site.write("manifests/kernel/source/kernel.cu", KERNEL);
    site.write(
        "manifests/kernel/source/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)
        project(kernel CXX CUDA)
        add_executable(by-cmake kernel.cu)
        install(TARGETS by-cmake)",
    );
    site.scripted(
        "kernel",
        "source = [{ path = 'source' }]\ndeps.build = ['cc', 'cuda@12', 'cmake', 'ninja']",
        "cmake -G Ninja -B build -DCMAKE_INSTALL_PREFIX=$out; ninja -C build install
        nvcc kernel.cu -o $out/bin/by-nvcc",
    );
    site.ok("mlstore build --locked cuda@12");
    let prefix = site.ok("mlstore build kernel").never_says("warning: ").text();
    for program in ["by-cmake", "by-nvcc"].map(|name| format!("{prefix}/bin/{name}")) {
        site.ok(&format!("grep -q nv_fatbin {program} && env -i {program}"));
        site.ok(&format!("mlstore doctor {program}")).says("0 errors");
    }
}

#[test]
fn the_onnx_example_tells_three_languages_apart() {
    let answer = "python: import sys\nrust: use std::io;\nsql: SELECT name, COUNT(*) FROM users";
    let site = Site::new();
    site.copy_in("examples/onnx-cxx", ".");
    site.ok("mlstore run -- onnx-cxx").prints(answer);
    site.ok("out=$(mlstore build --platform linux-arm64)
        mlstore run cc+for-linux-arm64 -- qemu-aarch64 $out/bin/onnx-cxx")
        .prints(answer);
    site.ok("mlstore build --platform darwin-arm64");
}
