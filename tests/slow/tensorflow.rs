//! Real TensorFlow: from Rust, for a Mac, and through every kind of cache.

use crate::support::{Backend, Server, Site, assert_signed, repository};

/// conda-forge's build, and the recipe that Macs get.
const TWINS: [&str; 2] = ["tensorflow-cpu@2.8.0", "tensorflow-cpu@2.8.0+wheel"];
const SUM: &str = "TensorFlow 2.8.0: [11.0, 22.0]";

/// As whoever runs the tests, with their own Rust.
fn with_rust(example: &str) -> Site {
    let site = Site::new().as_tester("rust");
    site.copy_in(&format!("examples/{example}"), ".");
    let path = format!(
        "{}:{}",
        site.ok("dirname $(command -v mlstore)").text(),
        std::env::var("PATH").unwrap()
    );
    site.with("PATH", path)
        .with("HOME", std::env::var("HOME").unwrap())
        .with("CARGO_TARGET_DIR", repository("target/examples").display())
}

#[test]
fn the_tensorflow_crate_works_unchanged_and_the_users_flags_survive() {
    let site = with_rust("rust-tensorflow");
    site.write(".cargo/config.toml", "build.rustflags = ['--cfg', 'mine']");
    site.write(
        "src/main.rs",
        site.read("src/main.rs")
            + "#[cfg(not(mine))]\ncompile_error!(\"the user's flags are gone\");",
    );
    for spec in TWINS {
        // The library's path is cached by the build script, and this home is a new one.
        site.ok(&format!(
            "cargo clean -qp tensorflow-sys; mlstore run {spec} pkg-config -- cargo run --locked"
        ))
        .prints(SUM);
        site.ok("env -i $CARGO_TARGET_DIR/debug/rust-tensorflow").prints(SUM);
    }
}

#[test]
fn runtime_linking_finds_the_library() {
    let site = with_rust("rust-runtime-linking");
    for spec in TWINS {
        site.ok(&format!("mlstore run {spec} -- cargo run")).prints(SUM);
    }
}

#[test]
fn the_newest_tensorflow_adds_tensors_and_is_assembled_for_macs() {
    let site = Site::new();
    site.copy_in("examples/c-tensorflow", ".");
    site.ok("mlstore run --locked tensorflow-cpu@2.22.0 pkg-config -- ./run.sh add")
        .prints("TensorFlow 2.22.0: [11, 22]");
    let mac =
        site.ok("mlstore build --locked tensorflow-cpu-darwin-arm64@2.22.0").never_says("warning");
    assert_signed(format!("{}/lib/libtensorflow.dylib", mac.text()).as_ref());
}

#[test]
fn the_metal_example_compiles_and_calls_the_loader() {
    // On Linux there is no plugin to load, so this shows the call and its error.
    let site = with_rust("rust-metal").with("TENSORFLOW_METAL_PLUGIN", "/no/libmetal_plugin.dylib");
    site.fails("mlstore run tensorflow-cpu@2.13.0 -- cargo run")
        .says("/no/libmetal_plugin.dylib: cannot open shared object file");
}

#[test]
fn linux_fills_the_cache_for_macs() {
    let site = Site::new().with_team_key();
    site.copy_in("examples/c-tensorflow", ".");
    site.ok("mlstore run --locked tensorflow-cpu@2.13.0 pkg-config -- ./run.sh")
        .prints("TensorFlow 2.13.0");
    site.ok("mlstore build --locked tensorflow-metal-darwin-arm64@1.0.1; \
             mlstore cache push tensorflow-metal-darwin-arm64@1.0.1 --to cache --key team.key")
        .never_says("warning");

    let mac = site.another_home("mac").with("MLSTORE_CACHES", "cache");
    let package = mac.built("tensorflow-cpu-darwin-arm64@2.13.0");
    let prefix = package["path"].as_str().unwrap();
    let env = mac.ok("mlstore env --json tensorflow-cpu-darwin-arm64@2.13.0").json();
    assert_eq!(package["action"], "pull");
    assert_eq!(
        [&env["DYLD_LIBRARY_PATH"], &env["PKG_CONFIG_PATH"]],
        [&format!("{prefix}/lib"), &format!("{prefix}/lib/pkgconfig")]
    );
    let variables = mac.ok("mlstore env --json tensorflow-metal-darwin-arm64@1.0.1").json();
    let plugin = variables["TENSORFLOW_METAL_PLUGIN"].clone();
    assert_signed(plugin.as_str().unwrap().as_ref());
    // There is no macOS SDK here, so the program uses no header of the system's.
    site.write("main.c", "const char *TF_Version(void); int main(void) { return !TF_Version(); }");
    site.with("PKG_CONFIG_PATH", format!("{prefix}/lib/pkgconfig"))
        .ok("mlstore run clang@18 pkg-config -- sh -c '
        cc --target=arm64-apple-macos12 -fuse-ld=lld -nostdlib -Wl,-fixup_chains main.c \
            $(pkg-config --cflags --libs tensorflow) -o main'
        mlstore doctor --platform darwin-arm64 main")
        .says("0 errors");
}

#[test]
fn doctor_reads_apples_real_wheels() {
    let site = Site::new();
    site.manifest(
        "a",
        "[[source]]\n\
         url = \
         'mirror://pypi/tensorflow-macos/tensorflow_macos-2.8.0-cp39-cp39-macosx_11_0_arm64.whl'\n\
         sha256 = '7f522e7b478f2bbd1707632edb0942e22df7878142c60316876fd0269a80d1e7'",
    );
    site.copy_in("manifests/tensorflow-metal", "manifests/tensorflow-metal");
    site.ok("sed -i 's/tensorflow-cpu@2.8.0/tensorflow-cpu@2.13.0/' \
             manifests/tensorflow-metal/0.4.0.toml; \
             mlstore fetch a tensorflow-metal-darwin-arm64@0.4.0 --to .");
    site.fails("mlstore doctor *metal-0.4.0*.whl *macos-2.8.0*.whl")
        .says("needs macOS 12.3, and is meant for 11.0")
        .never_says("undefined-symbol");
    let outcome = site
        .fails("mlstore build tensorflow-metal-darwin-arm64@0.4.0")
        .says("the audit found 9 errors");
    outcome.says("tensorflow::internal::LogMessage");
}

#[test]
fn real_packages_reach_a_teammate_through_each_back_end() {
    let site = Site::new().with_team_key();
    site.scripted(
        "place",
        "deps.build = ['clang@18']",
        "mkdir $out/bin; echo found > $out/file
        cc -O2 -o $out/bin/place -xc - <<< \"int execl(const char *, const char *, ...); \
            int main(void) { execl(\\\"/bin/cat\\\", \\\"cat\\\", \\\"$out/file\\\", \
            (char *)0); }\"",
    );
    site.copy_in("examples/c-tensorflow", ".");
    let specs = "tensorflow-cpu@2.8.0 python-numpy@3.9 place pkg-config";
    site.ok(&format!("mlstore build {specs}"));
    let backends = [
        Backend::folder(&site),
        Backend::static_web(&site),
        Backend::served(&site, ""),
        Backend::s3(&site),
    ];
    for backend in backends.iter().rev() {
        backend
            .used_by(&site)
            .ok(&format!("mlstore cache push {specs} --to $CACHE --key team.key"));
    }
    mlstore_store::files::remove(&site.home).unwrap();
    for (number, backend) in backends.iter().enumerate() {
        let teammate = backend.used_by(&site.teammate(&"longer-".repeat(number + 1)));
        let outcome = teammate.ok(&format!(
            "mlstore run {specs} -- sh -ec './run.sh; python -c \"import numpy, ssl; \
             print(numpy.__version__)\"; place'; mlstore verify"
        ));
        outcome
            .prints("TensorFlow 2.8.0\n1.22.3\nfound")
            .never_says("unpacking")
            .never_says("warning");
    }
    let server = Server::of_folder(site.path("cache"));
    site.teammate("counted")
        .ok(&format!("mlstore build python-numpy@3.9 --cache {}", server.url))
        .says("pulling");
    assert!(server.requests() < 100);
}
