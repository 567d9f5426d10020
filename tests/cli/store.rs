//! The store: the same everywhere, read-only, verified, repaired and collected.

use crate::support::Site;

const FILES: [(&str, &str); 2] =
    [("bin/hello", "#!/bin/sh\ncat @out@/share/word\n"), ("share/word", "hello\n")];

fn site() -> Site {
    let site = Site::new();
    site.plain("a", &FILES, "substitute = true");
    site
}

#[test]
fn keys_trees_and_modes_are_the_same_in_any_home_under_any_umask() {
    let site = site();
    site.scripted(
        "b",
        "deps.run = ['a']",
        r#"mkdir "$out/lib"; echo "$out $(command -v hello)" > "$out/lib/paths""#,
    );
    let results = [("077", "x"), ("022", "naïve/störe"), ("000", "a-home-with-a-much-longer-path")]
        .map(|(umask, name)| {
            let site = site.another_home(name);
            let listing = site.ok(&format!("umask {umask}; mlstore build b --json")).json();
            site.ok("mlstore run b -- hello; mlstore verify").prints("hello");
            site.ok("cd \"$MLSTORE_HOME\"; find . ! -type l -perm -002; \
                     find store -mindepth 1 ! -type l ! -perm 444 ! -perm 555")
                .prints("");
            listing["packages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|package| [package["key"].clone(), package["tree"].clone()])
                .collect::<Vec<_>>()
        });
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn a_home_that_could_not_work_is_refused_at_once() {
    let site = site();
    for (name, reason) in [
        ("my störe".into(), "white space"),
        ("a:b".into(), "colon"),
        (vec!["d".repeat(70); 4].join("/"), "too long"),
    ] {
        site.clone()
            .at(site.path(&name))
            .fails("mlstore build a")
            .says(reason)
            .says("MLSTORE_HOME");
        assert!(!site.path(&name).exists());
    }
}

// macOS takes no script for an interpreter.
#[cfg(target_os = "linux")]
#[test]
fn the_longest_home_still_passes_a_shebangs_option() {
    let site = Site::new();
    let content = [
        ("bin/interpreter", "#!/bin/sh\necho \"$1 $3\"\n"),
        ("bin/script", "#!@out@/bin/interpreter -x\n"),
    ];
    site.plain("a", &content, "substitute = true");
    let home = format!("{:d<122}", site.path("d").display().to_string());
    site.clone().at(home.into()).ok("mlstore run a -- script argument").prints("-x argument");
}

#[test]
fn an_edit_through_a_hard_link_is_found_refused_and_repaired() {
    let site = site().with_team_key();
    site.plain("b", &FILES[1..], "");
    let prefix = site.ok("mlstore build b > /dev/null; mlstore build a").text();
    site.fails(&format!("echo more >> {prefix}/share/word")).says("ermission denied");
    site.ok(&format!("chmod u+w {prefix}/share/word; echo more >> {prefix}/share/word"));
    let report = site.fails("mlstore verify").says("a-").says("`share/word`").says("--repair");
    if cfg!(target_os = "linux") {
        report.says("2 packages damaged");
        site.fails("mlstore cache push a --to cache --key team.key").says("damaged");
        assert!(!site.path("cache/v1/records").exists());
    }
    site.ok("mlstore verify --repair > /dev/null; mlstore verify; mlstore run a -- hello")
        .prints("hello");
}

#[test]
fn damage_that_keeps_size_and_time_is_never_pushed() {
    let site = site().with_team_key();
    site.ok(r#"mlstore build a; blob=$(grep -rlx hello "$MLSTORE_HOME/blobs"); touch -r $blob time
        chmod u+w $blob; echo jello > $blob; chmod u-w $blob; touch -r time $blob"#);
    site.fails("mlstore cache push a --to cache --key team.key").says("`share/word` is damaged");
    site.fails("mlstore verify");
}

#[test]
fn every_kind_of_damage_is_repaired() {
    let site = site();
    for damage in [
        "chmod u+w $p/bin/hello; echo x > $p/bin/hello",
        "chmod u+w $p; touch $p/stray",
        "chmod u+w $p/share; rm -f $p/share/word",
        "chmod -R u+w $p; rm -r $p",
        "rm -rf $MLSTORE_HOME/blobs",
        "rm $MLSTORE_HOME/trees/*",
        "for record in $MLSTORE_HOME/records/*; do : > $record; done",
    ] {
        site.ok(&format!("p=$(mlstore build a); {damage}"));
        site.fails("mlstore verify");
        site.ok("mlstore verify --repair > /dev/null; mlstore verify; mlstore run a -- hello")
            .prints("hello");
    }
}

#[test]
fn a_built_package_is_repaired_from_a_cache_or_by_a_build() {
    let site = Site::new().with_team_key();
    site.scripted("a", "", r#"echo built > "$out/file""#);
    let damage = "file=$(mlstore build a)/file; chmod u+w $file; echo x > $file; \
                  rm -f $(grep -rlx built \"$MLSTORE_HOME/blobs\")";
    site.ok(&format!("{damage}; mlstore verify --repair; cat $file"))
        .says("running the build script")
        .says("built");
    site.ok("mlstore cache push a --to cache --key team.key --allow-landlock");
    site.ok(&format!("{damage}; mlstore verify --repair --cache cache; cat $file"))
        .says("pulling a")
        .never_says("build script")
        .says("built");
}

#[test]
fn a_moved_home_is_noticed_and_laid_out_again() {
    let site = site();
    site.ok(r#"mlstore build a; mv "$MLSTORE_HOME" moved"#);
    let moved = site.clone().at(site.path("moved"));
    moved.fails("mlstore run a -- hello").says("verify --repair");
    moved.ok("mlstore verify --repair > /dev/null; mlstore run a -- hello").prints("hello");
}

#[test]
fn gc_keeps_projects_open_shells_and_what_was_used_lately() {
    let site = site();
    ["loose", "running"].into_iter().for_each(|name| site.plain(name, &[("file", name)], ""));
    site.ok("mlstore init a; mlstore build; mlstore build loose");
    site.ok("mlstore gc").prints("");
    let mut shell = site.spawn("mlstore run running -- sh -c 'echo inside; sleep 600'");
    shell.wait_for("inside");
    site.ok("mlstore gc --all --dry-run; mlstore list")
        .says("would delete 1 package")
        .says("\nloose-");
    site.ok("mlstore gc --all > /dev/null; mlstore verify; mlstore list")
        .says("running-")
        .says("\na-")
        .never_says("loose-");
    drop(shell);
    crate::support::wait_until(|| {
        site.ok("rm -f mlstore.*; mlstore gc --all > /dev/null; mlstore list").text().is_empty()
    });
    site.ok(r#"find "$MLSTORE_HOME"/{store,blobs,trees} -type f"#).prints("");
}

#[test]
fn list_shows_sizes_and_what_deleting_would_free() {
    let site = Site::new();
    site.plain("a", &[("shared", "1234567"), ("own", "abc")], "");
    site.plain("b", &[("shared", "1234567")], "");
    let listing = site.ok("mlstore build a b > /dev/null; mlstore list --json").json();
    let sizes: Vec<_> = listing["packages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|package| ["size", "frees"].map(|key| package[key].as_u64().unwrap()))
        .collect();
    assert_eq!(sizes, [[10, 3], [7, 0]]);
    let listing = site.ok("mlstore init b; mlstore list --json").json();
    assert_eq!(listing["packages"][0]["projects"], serde_json::json!([]));
    assert_eq!(listing["packages"][1]["projects"], serde_json::json!([site.folder]));
    site.ok("mv mlstore.toml away; echo broken > mlstore.lock; mlstore list")
        .says("cannot tell what")
        .says("b-");
}
