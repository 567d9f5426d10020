//! What a file is, as far as its name tells.

use std::path::Path;

use mlstore_store::files;

const COMPILED: &str = "c cc cpp cxx cu m mm pyx rs f f90";
/// Headers, other languages, and parts of builds.
const OTHER_CODE: &str = "h hh hpp hxx cuh inc inl def tpp s asm pxd pxi i proto go zig cmake mk \
                          in py pyi sh";
const BUILD_FILES: &str = "pyproject.toml setup.py setup.cfg CMakeLists.txt meson.build Makefile \
                           meson.options meson_options.txt Cargo.toml Cargo.lock configure.ac";
/// Logs, archives, data sets and weights.
const DATA: &str = "log out tmp swp tar tgz gz xz zst zip oci mlstore ckpt pt pth safetensors bin \
                    gguf npy npz h5 pkl parquet arrow tfrecord jsonl sqlite db";
const PROSE: &str = "md rst ipynb pyi png jpg svg gif pdf";
const DESCRIPTIONS: [&str; 6] = ["README", "LICEN", "COPYING", "NOTICE", "VERSION", "REQUIREMENTS"];

fn has_ending(path: &Path, endings: &str) -> bool {
    let ending = path.extension().unwrap_or_default();
    endings.split(' ').any(|known| ending.eq_ignore_ascii_case(known))
}

pub fn is_compiled(path: &Path) -> bool {
    has_ending(path, COMPILED)
}

pub fn is_python(path: &Path) -> bool {
    has_ending(path, "py")
}

pub fn is_build_file(path: &Path) -> bool {
    BUILD_FILES.split(' ').any(|name| name == files::name(path)) || is_build_script(path)
}

/// Python code that a build back end runs.
pub fn is_build_script(path: &Path) -> bool {
    let name = files::name(path);
    ["setup.py", "build.py"].contains(&name) || name.ends_with("_build.py")
}

pub fn is_code(path: &Path) -> bool {
    is_compiled(path) || has_ending(path, OTHER_CODE) || is_build_file(path)
}

pub fn is_data(path: &Path) -> bool {
    has_ending(path, DATA)
}

/// No compiler reads it.
pub fn is_prose(path: &Path) -> bool {
    has_ending(path, PROSE)
}

/// At the top of a package, its metadata may come from there.
pub fn is_description(path: &Path) -> bool {
    DESCRIPTIONS.iter().any(|start| files::name(path).to_uppercase().starts_with(start))
}

/// Where people keep their tokens.
pub fn is_secret(path: &Path) -> bool {
    files::name(path).split('.').take(2).eq(["", "env"])
}
