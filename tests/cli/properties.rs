//! Seeded property tests through the binary: specs, archives and packs.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

use crate::support::{Site, noise, sha256, tar_of, zip_of};

fn check<S: Strategy>(cases: u32, strategy: S, holds: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 30,
        ..Config::default()
    };
    let test = |value| {
        holds(value);
        Ok(())
    };
    TestRunner::new(contextualize_config(config)).run(&strategy, test).unwrap();
}

#[test]
fn a_spec_written_in_full_names_the_same_package() {
    let site = Site::new();
    let platform = "(|-(linux|darwin|macos|osx)-(arm64|aarch64|amd64|x86_64))";
    check(
        40,
        (
            "[a-z][a-z0-9_.]{0,6}(-[a-z]{1,3}){0,2}",
            platform,
            "[0-9][0-9a-z._-]{0,6}",
            "(\\+[xy]){0,3}",
        ),
        |(name, platform, version, variants)| {
            site.write(&format!("manifests/{name}/{version}.toml"), "variant = { x = {}, y = {} }");
            let package = site.built(&format!("--dry-run {name}{platform}@{version}{variants}"));
            assert_eq!(
                site.built(&format!("--dry-run {}", package["spec"].as_str().unwrap())),
                package
            );
        },
    );
    check(60, "[a@+._/ é-]{0,9}", |text| {
        let outcome = Site::new().with("SPEC", text).sh("mlstore info -- \"$SPEC\"");
        assert!(matches!(outcome.says("error: ").code, Some(1 | 2)));
    });
}

#[test]
fn a_tar_and_a_zip_of_the_same_files_give_one_tree() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    check(
        25,
        prop::collection::btree_map(
            "(d[a-c é]{0,2}/){0,3}f[a-z .é]{0,5}",
            "[a-z\\n]{0,600}",
            1..12,
        ),
        |files: BTreeMap<String, String>| {
            let pairs: Vec<_> =
                files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
            let entries: Vec<_> =
                pairs.iter().rev().map(|(name, text)| (b'0', *name, *text)).collect();
            let packages = [tar_of(&entries), zip_of(&pairs)].map(|bytes| {
                site.write("file", &bytes);
                site.manifest(
                    "a",
                    &format!(
                        "[[source]]\nurl = 'file://{}'\nsha256 = '{}'",
                        site.path("file").display(),
                        sha256(bytes)
                    ),
                );
                site.built("a")
            });
            assert_eq!(packages[0]["tree"], packages[1]["tree"]);
            for (name, text) in pairs {
                assert_eq!(
                    std::fs::read_to_string(format!(
                        "{}/{name}",
                        packages[0]["path"].as_str().unwrap()
                    ))
                    .unwrap(),
                    text
                );
            }
        },
    );
}

#[test]
fn whatever_is_pushed_is_pulled_whole() {
    let site = Site::new().with_team_key();
    let teammate = site.teammate("two");
    let size = prop_oneof![0..3_usize, 524_286..524_291_usize, 0..3_000_000_usize];
    site.plain("a", &[], "");
    // Few seeds, so that files share pieces with each other and with earlier pushes.
    check(15, prop::collection::vec((0..3_u64, size, 1..3_usize), 1..5), |files| {
        site.ok("rm -rf manifests/a/files");
        for (number, (seed, size, copies)) in files.into_iter().enumerate() {
            site.write(&format!("manifests/a/files/{number}"), noise(seed, size).repeat(copies));
        }
        site.ok("mlstore build a; mlstore cache push a --to cache --key team.key");
        teammate
            .ok("diff -r manifests/a/files $(mlstore build a --cache cache)")
            .never_says("unpacking");
    });
}
