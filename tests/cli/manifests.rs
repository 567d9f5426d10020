//! Specs, manifests, overlays, patches and keys.

use crate::support::Site;

const HELLO: [(&str, &str); 1] = [("bin/hello", "#!/bin/sh\necho one\n")];
const PATCH: &str =
    "--- a/bin/hello\n+++ b/bin/hello\n@@ -1,2 +1,2 @@\n #!/bin/sh\n-echo one\n+echo two\n";

#[test]
fn unknown_packages_and_versions_list_the_near_ones() {
    let site = Site::new();
    site.fails("mlstore build tensorflow-cpv").says("did you mean").says("tensorflow-cpu@2.8.0");
    site.fails("mlstore build python-numpy@3.1")
        .says("has no version `3.1`")
        .says("python-numpy@3.10");
    site.fails("mlstore build tensorflow-cpu@2.8.0+sorce")
        .says("has no variant `sorce`")
        .says("`source`");
    site.fails("mlstore build zlib").says("`conda:zlib`").never_says("did you mean");
    site.fails("mlstore doctor zstd").says("$(mlstore build SPEC)");
    site.sh("mlstore biuld").exits(2).says("'build'").never_says("__");
    site.sh("mlstore install numpy").exits(2).says("'add'");
    site.sh("mlstore cache install").exits(2).never_says("'add'");
    site.fails("mlstore build polars").says("`pypi:polars`");
    site.fails("mlstore info libtorch-linux-arm64").says("linux-arm64 has `libtorch@2.10.0`");
    site.sh("mlstore run conda:jq -- jq").exits(2).says("mlstore add conda:jq");
    site.sh("mlstore build 'a b'").exits(2).says("not a spec");
    site.fails("mlstore build").says("mlstore init");
}

#[test]
fn a_version_is_itself_or_the_highest_that_starts_with_its_parts() {
    let site = Site::new();
    for version in ["1", "1.9", "1.10", "2.1", "2.1.5", "2.10"] {
        site.write(&format!("manifests/a/{version}.toml"), "");
    }
    for (spec, version) in [
        ("a", "2.10"),
        ("a@1", "1"),
        ("a@2", "2.10"),
        ("a@2.1", "2.1"),
        ("a-osx-aarch64@1.9", "1.9"),
    ] {
        assert!(
            site.built(&format!("--dry-run {spec}"))["spec"]
                .as_str()
                .unwrap()
                .ends_with(&format!("@{version}")),
            "{spec}"
        );
    }
}

#[test]
fn mistakes_in_a_manifest_are_named() {
    let site = Site::new();
    for (text, expected) in [
        ("\n[deps]\nbuidl = []", &["1.0.toml:3:1", "did you mean `build`"][..]),
        ("[[source]]\nurl = 'https://example.org/a'", &["needs its `sha256`"]),
        ("[[source]]\npath = '../secret'", &["1.0.toml:2", "`..`"]),
        (
            "[[source]]\nurl = 'https://me:pw@example.org/a'\nsha256 = 'ab'",
            &["1.0.toml:3", "SHA-256"],
        ),
        ("[build]\nenv = { A = 'b' }", &["has no `script`"]),
        ("[export]\nenv = { 'A;B' = '' }", &["cannot name a variable"]),
        ("[export]\nenv = { A = '$out/lib' }", &["write `{out}`"]),
        ("[source]\npath = 'a'", &["[[source]]"]),
        ("[platform.windows-x86_64]", &["not a platform"]),
        ("[variant.x]\nunset = ['condo']", &["no key of a manifest"]),
        ("[python]\nrequirements = ['-e a']", &["1.0.toml:2", "not a requirement"]),
        ("[python]\nexclude-newer = '15/11/2022'", &["not a day"]),
    ] {
        site.manifest("a", text);
        expected.iter().fold(site.fails("mlstore build a"), |outcome, part| outcome.says(part));
    }
    site.manifest("a", "[[source]]\npath = 'outside'");
    site.fails("ln -s /etc manifests/a/outside; mlstore build a").says("leads outside");
}

#[test]
fn a_cycle_is_spelled_out() {
    let site = Site::new();
    site.manifest("a", "deps.run = ['b']");
    site.manifest("b", "deps.run = ['a']");
    site.fails("mlstore build a-linux-x86_64")
        .says("a-linux-x86_64@1.0 -> b-linux-x86_64@1.0 -> a-linux-x86_64@1.0");
}

#[test]
fn overlays_apply_in_order_and_variants_must_agree() {
    let site = Site::new();
    site.manifest(
        "a",
        r#"
        export.env = { BASE = "base", ORDER = "base", GONE = "base" }
        platform.darwin-arm64 = { unset = ["export.env.GONE"], export.env.ORDER = "platform" }
        variant.x = { export.env.ORDER = "x", platform.darwin-arm64.export.env.LAST = "both" }
        variant.y.export.env.ORDER = "y"
        variant.z.implies = ["x"]
        variant.bare.unset = ["export.env"]
    "#,
    );
    let env = |spec: &str| site.ok(&format!("mlstore env --json {spec}")).json();
    assert_eq!(env("a-darwin-arm64"), serde_json::json!({ "BASE": "base", "ORDER": "platform" }));
    assert_eq!(
        env("a-darwin-arm64+z"),
        serde_json::json!({ "BASE": "base", "ORDER": "x", "LAST": "both" })
    );
    assert_eq!(site.key("a+z"), site.key("a+x+z"));
    site.fails("mlstore env a+bare+y").says("differently");
    site.fails("mlstore env a+x+y").says("`x` and `y` set `export.env.ORDER` differently");
}

#[test]
fn a_key_follows_what_can_change_the_result_and_nothing_else() {
    let site = Site::new();
    let source = |host: &str, rest: &str| {
        format!(
            "[[source]]\nurl = 'https://{host}/a.tar.gz'\nsha256 = '{}'\n{rest}",
            crate::support::sha256("")
        )
    };
    let key = |text: &str| {
        site.manifest("a", text);
        site.key("a")
    };
    let first = key(&source("example.org", ""));
    assert_eq!(
        first,
        key(&format!("\u{feff}# A comment\ndescription = 'new'\n{}", source("example.net", ""))
            .replace('\n', "\r\n"))
    );
    assert_ne!(first, key(&source("example.org", "strip = 1")));
}

#[test]
fn diff_and_why_follow_dependencies() {
    let site = Site::new();
    site.plain("low", &HELLO, "");
    site.manifest("mid", "deps.run = ['low']");
    site.manifest(
        "top",
        "deps.run = ['mid']\nexport.env.MODE = 'slow'\nvariant.fast.export.env.MODE = 'fast'",
    );
    let before = site.built("top")["key"].as_str().unwrap().to_string();
    site.ok("mlstore diff top top+fast").says("export.env.MODE: `slow` -> `fast`");
    site.write("manifests/low/fix.patch", PATCH);
    site.plain("low", &HELLO, "patches = ['fix.patch']");
    site.ok(&format!("mlstore diff {} top", &before[..12])).says(
        "dependency mid (run):\n  dependency low (run):\n    source 1: patch 1 (fix.patch): added",
    );
    site.ok("mlstore run top -- hello").prints("two");
    site.ok("mlstore why low top").says("needs mid-").says("needs low-");
    site.ok("mlstore why --dot top-linux-arm64")
        .says("\"mid-linux-arm64@1.0\" -> \"low-linux-arm64@1.0\"");
}

#[test]
fn a_patch_that_does_not_apply_names_itself_and_the_hunk() {
    let site = Site::new();
    site.write("manifests/a/fix.patch", PATCH.replace("-echo one", "-echo none"));
    site.plain("a", &HELLO, "patches = ['fix.patch']");
    site.fails("mlstore build a")
        .says("`fix.patch` does not apply")
        .says("hunk #1 does not match `bin/hello`");
    site.assert_empty_store();
}

#[test]
fn the_first_folder_with_a_matching_version_wins() {
    let site = Site::new().with("MLSTORE_MANIFESTS", "more");
    site.write("more/zstd/1.5.2.toml", "description = 'From the variable'");
    site.ok("mlstore info zstd@1.5.2").says("From the variable");
    site.write("manifests/zstd/1.5.0.toml", "description = 'From the folder'");
    site.ok("mlstore info zstd@1.5").says("From the folder");
    site.ok("mlstore search zstd").says("zstd@1.5.0").says("zstd@1.5.2");
}

#[test]
fn an_empty_manifest_and_a_forgotten_strip_are_pointed_out() {
    let site = Site::warm();
    site.manifest("blank", "");
    site.ok("mlstore build blank").says("is empty");
    site.plain("a", &[("a-1.0/bin/a", "")], "");
    site.ok("mlstore build a").says("`strip = 1`");
    site.plain("a", &[], "[build]\nscript = 'cp -r bin $out'");
    site.fails("mlstore build a").says("all the sources lie in `a-1.0`");
    site.plain("a", &[], "strip = 1\n[build]\nscript = 'cp -r bin $out'");
    site.ok("mlstore build a").never_says("warning");
}
