//! mlstore deletes and writes only what is its own, and uses only what is the user's.

use crate::support::Site;

fn site() -> Site {
    let site = Site::new();
    site.plain("a", &[("bin/hello", "#!/bin/sh\necho hello\n")], "");
    site
}

const FOLDERS: &str = "blobs blobs/0 bytecode downloads logs projects pulls records roots scripts \
    stamps store tmp tmp/samples trees unpacked-v1 views work";

#[test]
fn a_folder_with_other_files_is_no_home_and_a_home_keeps_those_that_it_has() {
    let site = site().with("MLSTORE_DOWNLOADS", "");
    for file in ["notes", "tmp/run7/weights", "format.json"] {
        site.ok("rm -rf used");
        site.write(&format!("used/{file}"), "mine");
        site.clone().at(site.path("used")).fails("mlstore verify --repair").says("has other files");
        site.ok("find used -type f | xargs cat").prints("mine");
    }
    site.ok(&format!(
        "mlstore build a; cd $MLSTORE_HOME; umask 077
        for folder in {FOLDERS}; do mkdir -p $folder; echo mine > $folder/mine; done"
    ));
    site.ok("mlstore gc --all; mlstore build a; mlstore verify --repair; mlstore gc --all");
    site.ok("cat $(find $MLSTORE_HOME -name mine) | wc -l | tr -d ' '")
        .prints(&FOLDERS.split(' ').count().to_string());
}

#[test]
fn nothing_of_a_newer_format_is_called_damaged_or_deleted() {
    let site = site();
    site.ok(r#"mlstore build a; cd $MLSTORE_HOME
        work=work/$(ls store); mkdir -p $work; echo '{"version": 2}' > $work/state.json"#);
    site.ok("mlstore gc --all; ls $MLSTORE_HOME/work/*/state.json; mlstore build a");
    for change in [
        r#"sed -i.old 's/"version": 1/"version": 3/' records/*"#,
        r#"echo '{"version": 2, "store": {}}' > format.json"#,
    ] {
        site.ok(&format!("cd $MLSTORE_HOME; {change}"));
        for command in ["verify --repair", "gc --all"] {
            site.fails(&format!("mlstore {command}")).says("upgrade mlstore").never_says("damaged");
        }
        site.ok("$MLSTORE_HOME/store/*/bin/hello").prints("hello");
    }
}

#[test]
fn resuming_follows_no_link_that_the_script_left() {
    let site = Site::warm();
    site.write("outside/docs/thesis", "mine");
    for link in ["source", "source/docs"] {
        site.write("manifests/a/files/docs/thesis", "one");
        let script = format!(
            "cd ..; rm -r {link}; ln -s {}/outside{} {link}; exit 1",
            site.folder.display(),
            &link[6..]
        );
        site.scripted("a", "source = [{ path = 'files' }]", &script);
        site.fails("mlstore build a --keep-failed");
        site.write("manifests/a/files/docs/thesis", "two");
        site.fails("mlstore build a --resume").says("resuming");
        assert_eq!(site.read("outside/docs/thesis"), "mine");
    }
}

#[test]
fn kept_work_outlives_a_plain_run() {
    let site = Site::warm();
    site.scripted("a", "", "test -e halfway || { touch halfway; exit 1; }; touch $out/done");
    site.fails("mlstore build a --keep-failed");
    site.ok("mlstore debug a -- touch mark");
    for command in ["run a -- true", "build a"] {
        site.fails(&format!("mlstore {command}")).says("earlier work on it is still kept");
    }
    site.ok("mlstore debug a -- ls mark; mlstore build a --resume");
}

#[test]
fn dead_drafts_are_cleared_wherever_they_were_made() {
    let site = site();
    site.ok("mlstore init; mlstore build a; \
             touch {.,$MLSTORE_HOME,$MLSTORE_HOME/trees}/.mlstore-draft-abcdef");
    site.ok("mlstore add a; mlstore gc; find . $MLSTORE_HOME -name '.mlstore-draft*'").prints("");
}

#[test]
fn a_linked_lock_stays_a_link_and_showing_writes_none() {
    let site = site().with("MLSTORE_MANIFESTS", "../manifests");
    site.write("shared/mlstore.toml", "packages = ['a']");
    site.ok("cd shared; mlstore why a; mlstore info; mlstore sbom; mlstore build --dry-run; \
             test ! -e mlstore.lock");
    site.ok("mkdir app; cd app; ln -s ../shared/mlstore.{toml,lock} .");
    site.fails("cd app; mlstore lock").says("a link to a file that is not there");
    site.ok("cd shared; mlstore lock; cd ../app; mlstore remove a; test -L mlstore.lock
        cd ../shared; mlstore build --locked");
}

#[cfg(target_os = "linux")]
#[test]
fn another_users_project_above_is_used_only_when_asked() {
    let site = site();
    // In a user namespace, what root owns is another user's.
    site.ok("mv manifests own; ln -s /etc manifests; mkdir below");
    site.write("outsider", "#!/bin/sh\nexec unshare --map-user=4242 \"$@\"");
    let site = site.with("MLSTORE_MANIFESTS", site.path("own").display());
    site.ok("mlstore init a");
    let other = site.entered_by(site.path("outsider"));
    for command in ["run -- hello", "build"] {
        other
            .fails(&format!("cd below; mlstore {command}"))
            .says("another user's")
            .says("MLSTORE_SAFE_PROJECTS");
    }
    other
        .ok("mlstore run -- hello; cd below; MLSTORE_SAFE_PROJECTS=.. mlstore run -- hello")
        .prints("hello\nhello");
}
