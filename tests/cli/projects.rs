//! `mlstore.toml` and its lock.

use crate::support::Site;

fn site() -> Site {
    let site = Site::new();
    for name in ["a", "b", "c", "d", "e"] {
        site.plain(name, &[("bin/hello", &format!("#!/bin/sh\necho {name}\n"))], "");
    }
    site
}

#[test]
fn edits_keep_comments_and_line_ends() {
    let site = site();
    let text = "# Ours\npackages = [\n  \"a\", # first\n  # about b\n  \"b\", # second\n]\n\n\
                [env] # below\nX = 'y'\n";
    site.write("mlstore.toml", text.replace('\n', "\r\n"));
    site.ok("mlstore add c a@1.0");
    let added = text.replace("\"a\"", "\"a@1.0\"").replace("second\n", "second\n  \"c\",\n");
    assert_eq!(site.read("mlstore.toml"), added.replace('\n', "\r\n"));
    site.ok("mlstore remove c; mlstore add a");
    assert_eq!(site.read("mlstore.toml"), text.replace('\n', "\r\n"));
}

#[test]
fn a_failed_edit_changes_nothing() {
    let site = site();
    site.ok("mlstore init a");
    let before = [site.read("mlstore.toml"), site.read("mlstore.lock")];
    for command in ["add b nothing-like-it", "remove b", "init", "update zzz"] {
        site.fails(&format!("mlstore {command}"));
    }
    assert_eq!(before, [site.read("mlstore.toml"), site.read("mlstore.lock")]);
}

#[test]
fn a_lock_has_the_same_bytes_however_it_is_made_and_running_leaves_it() {
    let site = site();
    let mut names = ["a", "b", "c", "d", "e"];
    let locks: Vec<_> = (0..10)
        .map(|round| {
            names.rotate_left(1);
            names.swap(0, round % 5);
            site.write(&format!("p {round}/mlstore.toml"), format!("packages = {names:?}"));
            let site = site
                .with("LC_ALL", ["C", "tr_TR.UTF-8"][round % 2])
                .with("MLSTORE_MANIFESTS", site.path("manifests").display());
            site.ok(&format!("cd 'p {round}'; mlstore lock; cat mlstore.lock")).text()
        })
        .collect();
    assert!(locks.iter().all(|lock| *lock == locks[0]));
    site.ok("mlstore init a; echo '# mine' >> mlstore.lock; mlstore run -- true; mlstore build; \
             tail -n 1 mlstore.lock")
        .says("# mine");
}

#[test]
fn locked_refuses_a_missing_or_stale_lock() {
    let site = site();
    site.write("mlstore.toml", "packages = ['a']");
    site.fails("mlstore build --dry-run; mlstore build --locked").says("is missing");
    site.ok("mlstore build; mlstore run --locked -- true");
    site.write("mlstore.toml", "packages = ['a', 'b']");
    site.fails("mlstore run --locked -- true").says("is stale");
}

#[test]
fn a_newer_version_waits_for_update() {
    let site = site();
    site.ok("mlstore init a");
    site.write("manifests/a/2.0.toml", "");
    site.ok("mlstore build").says("-a-1.0");
    site.ok("mlstore update a; mlstore build").says("-a-2.0");
}

#[test]
fn a_lock_holds_the_whole_recipe_and_enforces_its_tree() {
    let site = Site::new();
    site.write("data", "data");
    site.manifest(
        "a",
        &format!(
            "[[source]]\nurl = 'file://{}'\nsha256 = '{}'",
            site.path("data").display(),
            crate::support::sha256("data")
        ),
    );
    let tree = site.built("a")["tree"].as_str().unwrap().to_string();
    site.ok("mlstore init a; mlstore lock; rm -r manifests");
    assert_eq!(site.another_home("two").built("--locked")["tree"], tree);
    site.write(
        "mlstore.lock",
        site.read("mlstore.lock").replace(&tree, &crate::support::sha256("")),
    );
    for site in [&site, &site.another_home("three")] {
        site.fails("mlstore build").says("its lock records");
    }
    site.write("mlstore.lock", "version = 99\nnew = true");
    site.fails("mlstore build").says("format version 99").says("upgrade");
}

#[test]
fn the_warm_path_notices_every_edit() {
    let site = site();
    site.ok("mlstore init a; mkdir -p 'deep/é r'");
    let hello = |expected: &str| {
        site.ok("cd deep/*; for _ in 1 2 3; do mlstore run -- hello; done | uniq").prints(expected)
    };
    hello("a");
    site.write("mlstore.toml", site.read("mlstore.toml").replace("\"a\"", "\"b\""));
    hello("b");
    site.write("manifests/b/files/bin/hello", "#!/bin/sh\necho B\n");
    hello("B");
    site.manifest("b", "deps.run = ['c']");
    hello("c");
    site.ok("rm mlstore.lock; mlstore run -- true; test -f mlstore.lock");
    site.ok(r#"p=$(mlstore build c); chmod -R u+w $p; rm -r $p"#);
    hello("c");
    site.write("mlstore.lock", "<<<<<<< ours");
    site.fails("mlstore run -- true").says("mlstore.lock:1");
}

#[test]
fn search_paths_follow_the_list_and_env_settles_a_conflict() {
    let site = site();
    site.manifest("x", "deps.run = ['a']\nexport.env.MODE = 'x'");
    site.manifest("y", "export.env.MODE = 'y'");
    site.write("mlstore.toml", "packages = ['x', 'b', 'y']");
    site.fails("mlstore run -- true").says("export `MODE` differently").says("[env]");
    site.write("mlstore.toml", "packages = ['x', 'b', 'y']\nenv.MODE = '{project}/$HOME'");
    site.ok("mlstore run -- sh -c 'hello; echo $MODE'")
        .prints(&format!("b\n{}/$HOME", site.folder.display()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_conda_package_is_solved_once_and_installed_from_the_lock() {
    let site = Site::new();
    site.ok("mlstore init conda:zstd=1.5.2; mlstore run -- zstd --version").says("v1.5.2");
    site.ok("mlstore info").says("zstd=1.5.2");
    assert!(!site.read("mlstore.lock").contains("://"));
    site.another_home("two").ok("mlstore run --offline --locked -- zstd --version").says("v1.5.2");
    let before = site.read("mlstore.toml");
    site.fails("mlstore add conda:there-is-no-such-package").says("there-is-no-such-package");
    assert_eq!(site.read("mlstore.toml"), before);
}

#[test]
fn a_stamp_notices_every_edit_too() {
    let site = site();
    let files = |name: &str| {
        let script = format!("#!/bin/sh\necho {name}\n");
        site.write(&format!("{name}/hello"), &script);
        site.manifest(
            name,
            &format!(
                "[[source]]\nurl = 'file://{}'\nsha256 = '{}'\ndest = 'bin'",
                site.path(&format!("{name}/hello")).display(),
                crate::support::sha256(script)
            ),
        );
    };
    ["a", "b"].into_iter().for_each(files);
    site.ok("mlstore init a b; mv manifests away");
    let hello = |expected: &str| {
        site.ok("for _ in 1 2 3; do mlstore run -- sh -c 'echo $(hello) $X'; done | uniq")
            .prints(expected)
    };
    hello("a");
    site.ok("ls $MLSTORE_HOME/stamps/*");
    site.write("mlstore.toml", site.read("mlstore.toml") + "env.X = 'x'");
    hello("a x");
    site.write(
        "mlstore.lock",
        site.read("mlstore.lock").replacen("dest = \"bin\"", "dest = \"not\"", 1),
    );
    hello("b x");
    site.ok("rm $MLSTORE_HOME/records/*; mlstore gc --all");
    hello("b x");
    site.ok("cp mlstore.lock old; sed '/^ *.b.,/d' mlstore.toml > new; mv new mlstore.toml; \
             mlstore run -- true; cp old mlstore.lock");
    site.fails("mlstore run --locked -- true").says("is stale");
    site.ok("mv away manifests");
    hello("a x");
}

#[test]
fn no_lock_is_written_that_another_platform_cannot_plan() {
    let site = Site::new();
    let long = "l".repeat(70);
    site.plain(&long, &[("a", "b")], "");
    site.plain("a", &[("a", "b")], &format!("platform.darwin-x86_64.deps.run = ['{long}']"));
    let platforms = "['linux-x86_64', 'linux-arm64', 'darwin-arm64', 'darwin-x86_64']";
    site.write("mlstore.toml", format!("packages = ['a']\nplatforms = {platforms}"));
    site.fails("mlstore build").says(&long);
    assert!(!site.path("mlstore.lock").exists());
}

#[test]
fn a_chain_of_dependencies_may_be_as_deep_as_the_limit_and_no_deeper() {
    let site = Site::new();
    site.manifest("p0", "export.env.A = 'b'");
    for depth in 1..=1000 {
        site.manifest(&format!("p{depth}"), &format!("deps.run = ['p{}']", depth - 1));
    }
    site.ok("mlstore build p999 --dry-run").says("p0-");
    site.fails("mlstore build p1000").says("more than 1000 dependencies deep");
}

#[test]
fn search_takes_a_whole_spec() {
    Site::new().ok("mlstore search zstd-darwin-arm64@1.5").says("zstd@1.5.2");
}
