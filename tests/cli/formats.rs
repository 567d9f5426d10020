//! What earlier versions wrote.
//! `tests/fixtures/README.md` says how it was made; it is never rewritten.

use crate::support::{Site, repository};

fn site(version: u32) -> Site {
    let site = Site::new();
    site.write(
        "fixture.tar.gz",
        std::fs::read(repository(&format!("tests/fixtures/version-{version}.tar.gz"))).unwrap(),
    );
    site.ok("tar -xpzf fixture.tar.gz");
    site.with("MLSTORE_TRUSTED_KEYS", site.read("team.pub").trim())
}

const SPEC: &str = "greeter-linux-x86_64";

#[track_caller]
fn assert_whole(site: &Site) {
    site.ok(&format!("mlstore verify; sh $(mlstore build --offline --no-build {SPEC})/bin/greet"))
        .prints("hello");
}

#[test]
fn a_store_of_each_version_opens() {
    for site in [1, 2].map(site) {
        let site = site.clone().at(site.path("home"));
        site.ok("rm -r manifests; mlstore verify --repair; mlstore list")
            .says("greeter")
            .says("words")
            .never_says("unpacking");
        assert_whole(&site);
        site.ok("echo '{\"version\": 2}' > home/format.json");
        site.fails("mlstore list").says("upgrade mlstore");
    }
}

#[test]
fn a_lock_of_each_version_gives_the_keys_that_its_cache_and_bundle_hold() {
    for site in [1, 2].map(site) {
        site.ok("rm -r manifests");
        assert_eq!(site.built(&format!("{SPEC} --cache cache --locked"))["action"], "pull");
        assert_whole(&site);
        let other = site.another_home("two");
        other.ok("mlstore import bundle.mlstore");
        assert_whole(&other);
    }
}

#[test]
fn a_lock_of_version_2_gives_the_same_keys_for_wheels_and_cross_builds() {
    let site = site(2).with("MLSTORE_TEST_MACHINE", "linux-x86_64");
    site.ok("for platform in darwin-arm64 linux-x86_64; do
            mlstore build -e stack --platform $platform --locked --offline --dry-run --json
        done | grep -e '\"spec\"' -e '\"key\"' | sort | diff - keys");
}
