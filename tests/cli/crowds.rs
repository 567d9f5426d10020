//! Commands beside each other, and under odd limits: nothing needed is taken, and the
//! truth is told.

use mlstore_store::Lock;

use crate::support::Site;

fn site() -> Site {
    let site = Site::new();
    site.plain("a", &[("bin/hello", "#!/bin/sh\necho hello\n")], "");
    site
}

#[test]
fn a_program_keeps_its_packages_whatever_it_does_with_its_descriptors() {
    let site = site();
    // With no variable and no folder of the store, only the hold is left to go by.
    site.ok("p=$(mlstore build a); m=$(command -v mlstore)
        mlstore run a -- env -i MLSTORE_HOME=$MLSTORE_HOME /bin/bash -c \"exec 3>&1 4>&1 5>&1 6>&1 \
            7>&1 8>&1 9>&1
            $m gc --all; $p/bin/hello\"")
        .prints("hello");
    if cfg!(target_os = "linux") {
        site.ok(r#"eval "$(mlstore env a)"; mlstore gc --all; hello"#).prints("hello");
    }
}

#[test]
fn a_project_that_was_away_during_a_gc_is_a_root_again() {
    let site = Site::new();
    site.manifest("b", "export.env.WORD = 'b'");
    site.ok("mkdir p; cd p; MLSTORE_MANIFESTS=../manifests mlstore init b; mlstore run -- true");
    site.ok("mv p away; mlstore gc; mv away p; cd p; mlstore run -- true; mlstore gc --all")
        .says("deleted 0 packages");
}

#[test]
fn whoever_waits_says_for_whom() {
    let site = site();
    site.ok("mlstore init a; mlstore build");
    let gc = Lock::exclusive(&site.home.join("locks/gc"), || ()).unwrap();
    let mut run = site.spawn("mlstore run -- hello");
    let said = run.wait_for("locks/gc").says("waiting for");
    if cfg!(target_os = "linux") {
        said.says(&format!("(process {})", std::process::id()));
    }
    drop(gc);
    run.finish().prints("hello");
}

#[test]
fn commands_that_edit_one_project_agree() {
    let site = site();
    site.ok("mlstore init a");
    for round in 0..4 {
        site.plain(&format!("p{round}"), &[("file", "p")], "");
        site.ok("rm mlstore.lock");
        // They all read the project before any may write.
        let held = Lock::exclusive(&site.folder, || ()).unwrap();
        let commands = [&format!("add p{round}"), "lock", "update", "build"];
        let mut all = commands.map(|command| site.spawn(&format!("mlstore {command}")));
        all.iter_mut().for_each(|command| drop(command.wait_for("waiting for")));
        drop(held);
        all.into_iter().for_each(|command| drop(command.finish().exits(0)));
        site.ok("mlstore build --locked").says(&format!("-p{round}-"));
    }
}

#[test]
fn the_exit_status_is_true_when_the_reader_has_gone() {
    let site = site();
    site.ok(
        "p=$(mlstore build a); chmod u+w $p; touch $p/stray; printf '\\177ELF' > cut; mkfifo pipe",
    );
    let unread =
        |command: &str| site.sh(&format!("exec 3<> pipe 4> pipe 3<&-; mlstore {command} >&4"));
    unread("doctor cut").exits(1);
    unread("verify").exits(1);
    unread("verify --repair").exits(0);
    unread("verify").exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_output_is_named_and_a_full_home_still_runs_what_it_has() {
    let site = site();
    site.fails("mlstore search > /dev/full").says("standard output").never_says("mlstore gc");
    let script =
        "mkdir small; mount -t tmpfs -o size=3m none small; export MLSTORE_HOME=$PWD/small/home
        mlstore init a; mlstore build > /dev/null; mlstore gc --all; ! cat /dev/zero > small/fill; \
            mlstore run -- hello";
    site.with("SCRIPT", script).ok(r#"unshare -Urm bash -ec "$SCRIPT""#).prints("hello");
}

#[test]
fn a_build_may_see_more_packages_than_the_soft_limit_on_open_files() {
    let site = Site::warm();
    let names: Vec<_> = (0..40).map(|number| format!("p{number}")).collect();
    names.iter().for_each(|name| site.plain(name, &[("file", "p")], ""));
    site.scripted("a", &format!("deps.build = {names:?}"), "touch $out/file");
    site.ok("ulimit -Sn 32; mlstore run a -- sh -c 'ulimit -Sn'").prints("32");
}

#[test]
fn an_exported_folder_is_one_entry_of_a_search_path() {
    let site = Site::new().with("GITHUB_ENV", "env").with("GITHUB_PATH", "path");
    for folder in ["x\n/second", "x:/second"] {
        site.plain(
            "a",
            &[(&format!("{folder}/file"), "")],
            &format!("[export]\nsearch.PATH = [{folder:?}]"),
        );
        site.fails("mlstore env a --github").says("two entries of `PATH`");
    }
}
