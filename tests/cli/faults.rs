//! Kills, races and bad disks. After each, `verify` passes and the same command succeeds.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::{Server, Site, noise, sha256, wait_until};

const MOMENTS: u32 = 16;
const PUSH: &str = "mlstore cache push a --to cache --key team.key";

fn site() -> Site {
    let site = Site::new().with_team_key();
    site.plain("a", &[("bin/hello", "#!/bin/sh\necho @out@\n")], "substitute = true");
    (0..300).for_each(|number| {
        site.write(&format!("manifests/a/files/{}/{number}", number % 7), noise(number, 9000))
    });
    site.write("manifests/a/files/large", noise(0, 9 << 20));
    site
}

/// Stops `command` at moments spread over the time that it takes, each time after `reset`.
fn interrupt(site: &Site, reset: &str, command: &str, afterwards: &str) {
    site.ok(reset);
    let started = Instant::now();
    site.ok(command);
    let whole = started.elapsed();
    for moment in 1..=MOMENTS {
        // On a machine that has since become less busy, the command may be over by then.
        let mut delay = whole * moment / (MOMENTS + 2);
        let has_landed = (0..12).any(|_| {
            site.ok(reset);
            let running = site.spawn(&format!("exec {command}"));
            std::thread::sleep(delay);
            running.signal(if moment % 4 == 0 { Signal::INT } else { Signal::KILL });
            delay /= 2;
            running.finish().code.is_none()
        });
        assert!(has_landed, "`{command}` always ended before the signal");
        site.ok(&format!("mlstore verify; {command}; mlstore verify; {afterwards}"));
    }
    site.ok("mlstore gc --all");
    site.ok(r#"find "$MLSTORE_HOME"/{tmp,work} -mindepth 1 2> /dev/null || true"#).prints("");
}

#[test]
fn an_install_is_killed() {
    let site = site();
    interrupt(&site, "mlstore gc --all", "mlstore build a", "mlstore run a -- hello");
    site.assert_empty_store();
}

#[test]
fn a_build_is_killed() {
    let site = site();
    site.scripted("b", "deps.build = ['a']", "cp -R $(hello)/[0-3] $out; sleep 0.1");
    site.scripted("keeper", "deps.build = ['a']", "touch $out/file");
    site.ok("mlstore init keeper; mlstore build");
    interrupt(&site, "mlstore gc --all", "mlstore build b", "test -d $(mlstore build b)/3");
}

#[test]
fn a_pull_is_killed() {
    let site = site();
    site.ok(&format!("mlstore build a; {PUSH}"));
    interrupt(
        &site,
        "mlstore gc --all",
        "mlstore build a --cache cache",
        "mlstore info a | grep 'pulled from'",
    );
}

#[test]
fn a_push_is_killed() {
    let site = site();
    let pull = "MLSTORE_HOME=$(mktemp -d) mlstore build a --cache cache --json | grep '\"pull\"'";
    interrupt(&site, "mlstore build a; rm -rf cache", PUSH, pull);
}

#[test]
fn a_killed_repair_leaves_no_half_prefix_valid() {
    let site = site();
    for moment in 0..MOMENTS {
        site.ok("p=$(mlstore build a); test $(find $p -type f ! -name stray | wc -l) = 302; \
                 chmod u+w $p; touch $p/stray");
        let repair = site.spawn("exec mlstore verify --repair");
        std::thread::sleep(Duration::from_millis(12) * moment);
        drop(repair);
    }
    site.ok("mlstore verify --repair; mlstore run a -- hello; mlstore verify");
}

#[test]
fn gc_is_killed() {
    let site = site();
    site.manifest("top", "deps.run = ['a']");
    interrupt(
        &site,
        "mlstore build top",
        "mlstore gc --all",
        "test -z \"$(ls $MLSTORE_HOME/store)\"",
    );
}

fn wanting_file(site: &Site, server: &Server, rest: &str) -> Site {
    site.manifest(
        "b",
        &format!(
            "{rest}\n[[source]]\nurl = '{}/file'\nsha256 = '{}'",
            server.url,
            sha256("content")
        ),
    );
    site.with("MLSTORE_DOWNLOADS", "")
}

#[test]
fn eight_first_runs_share_one_download_even_if_the_downloader_dies() {
    for kills in [false, true] {
        let server = Server::start(|request| {
            std::thread::sleep(Duration::from_secs(1));
            request.send_file(b"content");
        });
        let site = wanting_file(&Site::new(), &server, "");
        let doomed = kills
            .then(|| site.spawn("mlstore build b"))
            .inspect(|_| wait_until(|| server.requests() == 1));
        let runs = [(); 8].map(|()| site.spawn("cat $(mlstore build b)/file"));
        drop(doomed);
        runs.into_iter().for_each(|run| drop(run.finish().exits(0).prints("content")));
        assert_eq!(server.requests(), 1 + usize::from(kills));
        site.ok("mlstore verify");
    }
}

#[test]
fn gc_beside_a_build_takes_only_garbage() {
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let server = Server::start(move |request| {
        held.wait();
        request.send_file(b"content");
    });
    let site = wanting_file(&site(), &server, "deps.run = ['a']");
    site.plain("garbage", &[("file", "garbage")], "");
    site.ok("mlstore build a garbage");
    let build = site.spawn("mlstore build b");
    wait_until(|| server.requests() == 1);
    site.ok("mlstore gc --all").says("garbage-").says("deleted 1 package");
    gate.wait();
    build.finish().exits(0);
    site.manifest("c", "deps.run = ['a']");
    for _ in 0..10 {
        let gc = site.spawn("mlstore gc --all");
        site.ok("mlstore run c -- hello; mlstore verify");
        gc.finish().exits(0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_leaves_nothing_valid() {
    let site = site();
    site.ok(&format!("mlstore build a; {PUSH}; mkdir small"));
    for (size, source) in ["8k", "100k", "2m", "9m", "12m"]
        .into_iter()
        .flat_map(|size| [(size, ""), (size, "--cache cache")])
    {
        site.with(
            "SCRIPT",
            format!(
                "mount -t tmpfs -o size={size} none small; export MLSTORE_HOME=$PWD/small/home
            if mlstore build a {source}; then exit 9; fi
            mount --options-mode=ignore -o remount,size=99m small; test -z \"$(mlstore list)\"; \
                mlstore verify; mlstore run a {source} -- hello; mlstore verify"
            ),
        )
        .ok(r#"unshare -Urm bash -ec "$SCRIPT""#)
        .says("No space left")
        .says("mlstore gc");
    }
}

#[test]
fn a_read_only_home_still_runs_what_it_has() {
    let site = site();
    site.plain("b", &[("file", "b")], "");
    site.ok(r#"mlstore init a; mlstore build; chmod -R a-w "$MLSTORE_HOME""#);
    site.ok("mlstore run -- hello; mlstore run a -- hello; mlstore verify; \
             echo hello | SHELL=/bin/bash mlstore shell");
    site.fails("mlstore build b").says("ermission denied").says("MLSTORE_HOME");
    site.ok("chmod u+w $(find \"$MLSTORE_HOME\" -path '*/store/*' -prune -o -type d -print -o \
             -path '*/roots/*' -print); mlstore build b; mlstore verify");
}

#[cfg(target_os = "linux")]
#[test]
fn the_project_lies_on_another_file_system_than_the_home() {
    let site = Site::warm();
    site.write("manifests/a/input", "input");
    site.scripted("a", "source = [{ path = 'input' }]", "cp input $out");
    let tree = site
        .ok("project=$(mktemp -d -p /dev/shm); trap 'rm -r $project' EXIT; \
            cp -r manifests $project; cd $project
        test $(stat -c %d .) != $(stat -c %d \"$MLSTORE_HOME\"); TMPDIR=$project; mlstore init a; \
            mlstore build --json")
        .json();
    site.ok("mlstore build a --check")
        .says(tree["packages"].as_array().unwrap().last().unwrap()["tree"].as_str().unwrap());
}
