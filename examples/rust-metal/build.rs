fn main() {
    let folder = std::env::var("TENSORFLOW_DIR").expect("run cargo under `mlstore run`");
    println!("cargo::rerun-if-env-changed=TENSORFLOW_DIR");
    println!("cargo::rustc-link-search={folder}");
    println!("cargo::rustc-link-lib=tensorflow");
    println!("cargo::rustc-link-lib=tensorflow_framework");
}
