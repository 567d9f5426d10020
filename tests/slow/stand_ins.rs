//! The two source recipes' own scripts, on STAND-IN trees.
//! TensorFlow 2.8.0 and TVM 0.10.0 are not compiled here.

use crate::support::{Outcome, Site, repository, sha256, tar_of};

/// A fetch step may reach the network.
/// This runs a script where loopback is all the network there is.
const BESIDE_A_SERVER: &str = "
import fcntl, functools, http.server, socket, struct, subprocess, sys, threading
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack('16sH22x', b'lo', UP))
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory='web')
threading.Thread(target=http.server.HTTPServer(('127.0.0.1', 8000), handler).serve_forever, \
    daemon=True).start()
sys.exit(subprocess.call(['bash', '-ec', sys.argv[1]]))
";

/// Takes the catalogue's manifest, after `change` has swapped its sources.
fn with_stand_in(
    name: &str,
    version: &str,
    tree: &str,
    change: impl FnOnce(&mut toml::Value),
) -> Site {
    let site = Site::new();
    site.copy_in(&format!("manifests/{name}"), &format!("manifests/{name}"));
    site.copy_in(
        &format!("tests/fixtures/stand-ins/{tree}"),
        &format!("manifests/{name}/stand-in"),
    );
    let path = format!("manifests/{name}/{version}.toml");
    let mut manifest =
        toml::from_str(&std::fs::read_to_string(repository(&path)).unwrap()).unwrap();
    change(&mut manifest);
    site.write(&path, toml::to_string(&manifest).unwrap());
    site
}

/// Keeps the source's patches.
fn make_local(source: &mut toml::Value) {
    let source = source.as_table_mut().unwrap();
    source.retain(|key, _| key == "patches");
    source.insert("path".into(), "stand-in".into());
}

/// Gives the stand-in for TensorFlow in `folder` the one archive that it downloads.
fn with_archive(site: &Site, folder: &str) -> Vec<u8> {
    let header = format!("#define VERSION \"2.8.0\" /* {} */", site.folder.display());
    let archive = tar_of(&[(b'0', "version.h", &header)]);
    site.write("web/version.tar", &archive);
    let path = format!("{folder}/WORKSPACE");
    let workspace = site.read(&path).replace("@URL@", "http://127.0.0.1:8000/version.tar");
    site.write(&path, workspace.replace("@SHA256@", &sha256(&archive)));
    archive
}

/// Runs a script as a fetch step would be run, but with no sandbox, so that it can use mocks.
fn as_a_step(site: &Site, script: &str) -> Outcome {
    site.write("beside_a_server.py", BESIDE_A_SERVER);
    site.write("step", script);
    site.sh(
        "mkdir -p top/tmp; mlstore run bazel@4.2.2 hermetic-bazel clang@18 python-numpy@3.9 -- \
        env MLSTORE_BUILD_TOP=$PWD/top TMPDIR=$PWD/top/tmp fetched=$PWD/top/fetched jobs=2 \
        unshare -Urn python beside_a_server.py '. ./step'",
    )
}

#[test]
fn tensorflows_recipe_runs_on_a_stand_in_whose_archive_comes_from_loopback() {
    let site = with_stand_in("tensorflow-cpu", "2.8.0", "tensorflow", |manifest| {
        make_local(&mut manifest["variant"]["source"]["source"][0]);
        manifest["variant"]["source"]["host"]["disk-gb"] = 1.into();
        // Its publisher's 4.2.1 is in no package registry.
        manifest["variant"]["source"]["deps"]["build"][0] = "bazel@4.2.2".into();
    });
    let archive = with_archive(&site, "manifests/tensorflow-cpu/stand-in");
    site.write("beside_a_server.py", BESIDE_A_SERVER);
    let python = site
        .ok("mlstore build bazel@4.2.2 hermetic-bazel clang@18 pkg-config > /dev/null; \
             mlstore build python-numpy@3.9")
        .text();
    let isolated = |script: &str| {
        site.ok(&format!("unshare -Urn {python}/bin/python beside_a_server.py '{script}'"))
    };

    let outcome = isolated(
        "mlstore init tensorflow-cpu@2.8.0+source; mlstore lock; mlstore build --offline --check",
    );
    assert_eq!(outcome.stderr.matches("GET /version.tar").count(), 1);
    assert!(site.read("mlstore.lock").contains(&sha256(&archive)));
    site.ok("mlstore run tensorflow-cpu@2.8.0+source pkg-config -- pkg-config --libs tensorflow")
        .says("-ltensorflow -ltensorflow_framework");
    isolated(
        "library=$(mlstore build tensorflow-cpu@2.8.0+avx2)/lib/libtensorflow.so; \
         grep -c stand_in_has_avx2 $library",
    );
}

#[test]
fn a_fetch_step_fails_if_the_build_would_need_the_network() {
    let site = Site::warm();
    site.write(
        "loose.tar",
        tar_of(&[(b'0', "WORKSPACE", ""), (b'0', "BUILD", "filegroup(name = 'loose')")]),
    );
    site.write("clone/WORKSPACE", "");
    site.write("clone/BUILD", "filegroup(name = 'clone')");
    site.ok("cd clone; git init -qb main; git add .; \
             git -c user.name=a -c user.email=a@example.org commit -qm a");
    site.write(
        "source/WORKSPACE",
        format!(
            "load('@bazel_tools//tools/build_defs/repo:git.bzl', 'git_repository')\n\
             load('@bazel_tools//tools/build_defs/repo:http.bzl', 'http_archive')\n\
             git_repository(name = 'clone', branch = 'main', remote = '{0}/clone')\n\
             http_archive(name = 'loose', url = 'file://{0}/loose.tar')\n",
            site.folder.display()
        ),
    );
    for (target, cause) in [("@clone", "git cannot be used"), ("@loose", "download is disabled")] {
        as_a_step(&site, &format!("cd source; hermetic-bazel fetch {target}//:all"))
            .exits(1)
            .says("Build completed successfully")
            .says(cause)
            .says("the build would need the network");
    }
}

/// Bazel's rules take this machine for a Mac with a mock Xcode.
/// They plan the build, and run none of it.
#[test]
fn tensorflows_recipe_plans_a_build_with_the_chosen_xcode() {
    let site = Site::warm();
    site.copy_in("tests/fixtures/stand-ins/tensorflow", "source");
    site.copy_in("tests/fixtures/stand-ins/xcode", "xcode");
    site.copy_in("manifests/tensorflow-cpu", "source/mlstore");
    with_archive(&site, "source");
    let outcome = as_a_step(
        &site,
        "export DEVELOPER_DIR=\"$PWD/An Xcode.app/Contents/Developer\" MACOSX_DEPLOYMENT_TARGET=12.0
        export OSTYPE=darwin25 PATH=$PWD/xcode:$PATH
        cd source
        # With a capital M, Java would look for its own classes for macOS.
        echo 'startup --host_jvm_args=-Dblaze.os=Linux \"--host_jvm_args=-Dos.name=mac OS X\"' >> \
            .bazelrc
        echo 'build --host_platform=//:mac --platforms=//:mac' >> .bazelrc
        echo 'platform(name = \"mac\", constraint_values = [\"@platforms//os:osx\", \
            \"@platforms//cpu:aarch64\"])' > BUILD
        bash mlstore/bazel-step fetch
        sed -i 's|//tensorflow/tools/lib_package:libtensorflow|\"deps(&)\"|' mlstore/bazel-step
        bash mlstore/bazel-step aquery > ../plan
        cd ..
        cat top/bazel/*/external/local_config_{cc,xcode}/BUILD > toolchain
        /usr/bin/env -i \"$HOME\"/.cache/mlstore-bazel/*/xcode-locator 26.4.0.17E192",
    );
    outcome.exits(0).says("/An Xcode.app/Contents/Developer\n");
    let toolchain = site.read("toolchain");
    assert!(toolchain.contains("/An Xcode.app/Contents/Developer\""), "{toolchain}");
    assert!(toolchain.contains("default = ':version26_4_0_17E192'"), "{toolchain}");

    let plan = site.read("plan");
    let of_kind = |kind: &str| -> Vec<_> {
        let is_wanted = |action: &&str| action.contains(kind) && action.contains("generator\n");
        plan.split("\n\n").filter(is_wanted).collect()
    };
    // One is for a rule's `tools`, and one for its `exec_tools`.
    let compiles = of_kind("Mnemonic: CppCompile");
    let links = of_kind("Mnemonic: CppLink");
    assert_eq!((compiles.len(), links.len()), (2, 2), "{plan}");
    for action in compiles.iter().chain(&links) {
        let (_, last_minimum) = action.rsplit_once("-mmacosx-version-min=").unwrap();
        assert!(last_minimum.starts_with("12.0"), "{action}");
    }
    assert!(links.iter().all(|action| action.contains("-no_fixup_chains")), "{plan}");
}

#[test]
fn tvms_recipe_runs_on_a_stand_in() {
    let site =
        with_stand_in("tvm", "0.10.0", "tvm", |manifest| make_local(&mut manifest["source"][0]));
    site.ok("mlstore run tvm@0.10.0 pkg-config -- sh -ec 'pkg-config --libs tvm; \
             python -c \"import torch, tvm, xgboost; \
             print(tvm.library.llvm_major(), tvm.library.built_with().decode())\"'")
        .says("-ltvm")
        .says("\n15 c++, llvm-config --link-static");
}
