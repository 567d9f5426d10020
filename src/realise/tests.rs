//! Realising plans without the binary, a sandbox or a network.

use std::path::Path;

use super::{Action, Options, publish, realise};
use crate::cache::SecretKey;
use crate::context::Context;
use crate::lock::{self, Request};
use crate::model::Platform;
use crate::settings::Settings;
use crate::testing::{LINUX, MAC, Silent};

fn write(folder: &Path, name: &str, text: &str) {
    mlstore_store::files::write_atomically(&folder.join(name), text).unwrap();
}

fn settings(top: &Path, home: &str, machine: Platform, key: &SecretKey) -> Settings {
    Settings {
        caches: Some(vec![top.join("cache").display().to_string()]),
        trusted_keys: vec![key.public().to_string()],
        ..Settings::with_home(top.join(home), machine)
    }
}

#[test]
fn a_mac_plans_a_project_and_pulls_what_linux_has_pushed_for_it() {
    let top = tempfile::tempdir().unwrap();
    let top = top.path();
    let project = top.join("project");
    write(
        &project,
        "mlstore.toml",
        "packages = ['a']\nplatforms = ['darwin-arm64', 'linux-x86_64']",
    );
    write(&project, "manifests/a/files/lib/place", "@out@");
    let manifest =
        "source = [{ path = 'files', substitute = true }]\nexport.library-path = ['lib']";
    write(&project, "manifests/a/1.toml", manifest);
    let key = SecretKey::generate().unwrap();

    let linux = settings(top, "linux", LINUX, &key);
    let linux = Context::open(&linux, &project, &Silent, |_, _| unreachable!()).unwrap();
    let for_macs =
        lock::plan(&linux, Request { platform: Some(MAC), ..Request::new(&[]) }).unwrap();
    realise(&linux, &for_macs, Options::default()).unwrap();
    let upload = publish::upload(&linux, &for_macs, &for_macs.roots, false).unwrap();
    publish::send(&linux, &publish::destination(&linux, None).unwrap(), &upload, &key).unwrap();

    // The Mac names no platform. It has the lock that Linux wrote, and a home at another path.
    let mac = settings(top, "the-macs-home", MAC, &key);
    let mac = Context::open(&mac, &project, &Silent, |_, _| unreachable!()).unwrap();
    let plan = lock::plan(&mac, Request { locked: true, ..Request::new(&[]) }).unwrap();
    let (_hold, steps) =
        realise(&mac, &plan, Options { locked: true, ..Options::default() }).unwrap();
    let [step] = &steps[..] else { panic!("there is one package") };
    let record = step.record.as_ref().unwrap();
    assert_eq!((step.action, &*record.spec), (Action::Pull, "a-darwin-arm64@1"));
    assert_eq!(record.exports.search["DYLD_LIBRARY_PATH"], ["lib"]);
    let prefix = mac.store.prefix(&record.prefix);
    assert_eq!(
        std::fs::read_to_string(prefix.join("lib/place")).unwrap(),
        prefix.to_str().unwrap()
    );
    mlstore_store::files::remove(top).unwrap();
}
