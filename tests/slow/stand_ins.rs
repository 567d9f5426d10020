//! The two source recipes' own scripts, on STAND-IN trees. TensorFlow 2.8.0 and TVM 0.10.0 are not compiled here.

use crate::support::{Site, repository, sha256, tar_of};

/// A fetch step may reach the network. This runs a script where loopback is all the network there is.
const BESIDE_A_SERVER: &str = "
import fcntl, functools, http.server, socket, struct, subprocess, sys, threading
SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack('16sH22x', b'lo', UP))
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory='web')
threading.Thread(target=http.server.HTTPServer(('127.0.0.1', 8000), handler).serve_forever, daemon=True).start()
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

fn local() -> toml::Value {
    toml::from_str("path = 'stand-in'").unwrap()
}

#[test]
fn tensorflows_recipe_runs_on_a_stand_in_whose_archive_comes_from_loopback() {
    let site = with_stand_in("tensorflow-cpu", "2.8.0", "tensorflow", |manifest| {
        manifest["variant"]["source"]["source"][0] = local();
        manifest["variant"]["source"]["host"]["disk-gb"] = 1.into();
        // Its publisher's 4.2.1 is in no package registry.
        manifest["variant"]["source"]["deps"]["build"][0] = "bazel@4.2.2".into();
    });
    let header = format!("#define VERSION \"2.8.0\" /* {} */", site.folder.display());
    let archive = tar_of(&[(b'0', "version.h", &header)]);
    site.write("web/version.tar", &archive);
    let path = "manifests/tensorflow-cpu/stand-in/WORKSPACE";
    site.write(
        path,
        site.read(path)
            .replace("@URL@", "http://127.0.0.1:8000/version.tar")
            .replace("@SHA256@", &sha256(&archive)),
    );
    site.write("beside_a_server.py", BESIDE_A_SERVER);
    let python = site.ok("mlstore build bazel@4.2.2 hermetic-bazel clang@18 pkg-config > /dev/null; mlstore build python-numpy@3.9").text();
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
        "library=$(mlstore build tensorflow-cpu@2.8.0+avx2)/lib/libtensorflow.so; grep -c stand_in_has_avx2 $library",
    );
}

#[test]
fn tvms_recipe_runs_on_a_stand_in() {
    let site = with_stand_in("tvm", "0.10.0", "tvm", |manifest| manifest["source"][0] = local());
    site.ok("mlstore run tvm@0.10.0 pkg-config -- sh -ec 'pkg-config --libs tvm; python -c \"import torch, tvm, xgboost; print(tvm.library.llvm_major())\"'").says("-ltvm").says("\n15");
}
