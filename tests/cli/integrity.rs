//! What is built, repaired and signed is right, whatever was done to the home.

use crate::support::{Site, noise};

const PUSH: &str = "mlstore cache push --to cache --key team.key --allow-landlock";
/// `rot FILE TEXT` changes a file's bytes, and neither its size, its mode nor its time.
const ROT: &str =
    "rot() { touch -r $1 time; chmod u+w $1; echo $2 > $1; chmod u-w $1; touch -r time $1; }";

#[test]
fn a_build_sees_true_bytes_or_is_refused() {
    let site = Site::new();
    site.plain(
        "dep",
        &[("data/one", "true\n"), ("data/two", "two\n")],
        "[export]\nenv.DEP = '{out}'",
    );
    for name in ["first", "second", "third"] {
        site.scripted(name, "deps.build = ['dep']", "cat $DEP/data/* > $out/all");
    }
    site.ok(
        "mlstore build first; cd $MLSTORE_HOME/views/*/*-dep-1.0/data; chmod u+w .; mv two three; \
         echo x > zero",
    );
    site.ok("cat $(mlstore build second)/all").prints("true\ntwo");
    site.ok(&format!("{ROT}; rot $(grep -rlx true $MLSTORE_HOME/blobs | xargs grep -Lx two) fake"));
    site.fails("mlstore build third").says("verify --repair");
    // The same goes for a source that the store has a copy of.
    site.write("manifests/copy/input", "true\n");
    site.scripted("copy", "source = [{ path = 'input' }]", "cp input $out");
    site.fails("mlstore build copy").says("verify --repair");
    site.ok("mlstore verify --repair > /dev/null; cat $(mlstore build third)/all")
        .prints("true\ntwo");
}

#[test]
fn a_dependency_that_comes_out_otherwise_takes_its_users_along() {
    let site = Site::new().with_team_key();
    site.scripted("dep", "", "head -c 9 /dev/urandom | od > $out/roll");
    site.scripted("top", "deps.run = ['dep']", "echo x > $out/x");
    let lose_prefix = "chmod -R u+w $dep; rm -r $dep; mlstore build dep";
    for damage in [
        "rm -f $(find $MLSTORE_HOME/blobs -type f -size -2 -exec cmp -s $dep/roll {} ';' -print)
            chmod u+w $dep/roll; echo x > $dep/roll; mlstore verify --repair",
        &format!(
            "{lose_prefix}; if mlstore verify || {PUSH} top; then exit 9; fi; mlstore build top"
        ),
    ] {
        site.ok(&format!(
            "rm -rf cache; mlstore build top; dep=$(mlstore build dep); {damage}; mlstore verify; \
             {PUSH} top"
        ));
        site.ok("MLSTORE_HOME=$(mktemp -d) mlstore build top --cache cache --no-build");
    }
}

fn with_many_files() -> Site {
    let site = Site::new();
    site.plain("a", &[("bin/hello", "#!/bin/sh\necho hello\n")], "");
    (0..800).for_each(|number| {
        site.write(&format!("manifests/a/files/data/{number}"), noise(number, 99))
    });
    site
}

#[test]
fn a_repair_takes_no_whole_file_from_a_running_program() {
    let site = with_many_files();
    let mut program = site.spawn(
        "cd $(mlstore build a); echo inside
        until test -e $HOME/stop; do test -e $PWD/data/1 -a -e $PWD/data/799 -a -e data/400; done",
    );
    program.wait_for("inside");
    site.ok("p=$(mlstore build a); touch $p/data/0; mlstore verify --repair
        chmod u+w $p/data/2; echo lost > $p/data/2; mlstore verify --repair; touch ~/stop");
    program.finish().exits(0);
}

#[test]
fn a_killed_repair_loses_nothing_that_was_whole() {
    let site = with_many_files();
    site.ok("mlstore build a; rm -r manifests");
    for moment in 0..10 {
        // A plain copy has lost its times and hard links.
        site.ok("cp -r $MLSTORE_HOME copy; chmod -R u+w $MLSTORE_HOME; rm -r $MLSTORE_HOME; \
                 mv copy $MLSTORE_HOME");
        let mut repair = site.spawn("exec mlstore verify --repair");
        repair.wait_for("more");
        std::thread::sleep(std::time::Duration::from_millis(8 * moment));
        drop(repair);
        site.ok("mlstore verify --repair > /dev/null; $MLSTORE_HOME/store/*/bin/hello")
            .prints("hello")
            .never_says("deleted");
    }
}

#[test]
fn damaged_stamps_and_scripts_are_made_again() {
    let site = Site::new().with("SHELL", "/bin/bash");
    // The lock holds a package without files of its own whole, so the project gets a stamp.
    site.manifest("b", "export.env.WORD = 'right'");
    site.ok("mlstore init b; mlstore build; mv manifests away; echo true | mlstore shell");
    site.ok("LC_ALL=C sed -i.old s/right/wrong/ $MLSTORE_HOME/stamps/*; \
             echo 'echo broken' | tee $MLSTORE_HOME/scripts/*/bashrc");
    site.ok("echo 'echo $WORD' | mlstore shell").prints("right");
}

#[test]
fn a_push_comes_after_the_check_and_keeps_the_origin() {
    let site = Site::warm().with_team_key();
    let ci = site.with("MLSTORE_PUSH_TO", "cache").with("MLSTORE_PUSH_LANDLOCK", 1);
    let signing = ci.with("MLSTORE_SECRET_KEY", site.read("team.key"));
    site.scripted("dice", "", "head -c 16 /dev/urandom > $out/roll");
    signing.fails("mlstore build dice --check").says("came out differently");
    assert!(!site.path("cache/v1/records").exists());
    ci.with("MLSTORE_SECRET_KEY", "").ok("mlstore build dice").says("nothing will be pushed");

    let third_party = site.ok("mlstore cache keygen theirs.key").text();
    site.plain("theirs", &[("file", "theirs")], "");
    site.manifest("ours", "deps.run = ['theirs']");
    site.ok("mlstore build theirs; mlstore cache push theirs --to public --key theirs.key");
    let signing = signing.another_home("ci").with("MLSTORE_TRUSTED_KEYS", &third_party);
    signing.ok("mlstore build theirs --cache public").says("pushed 0 packages");
    signing.ok("mlstore build ours").says("pushed 2 packages");
    site.another_home("teammate")
        .ok("mlstore build ours --cache cache; mlstore info theirs")
        .says(&third_party);
}

#[test]
fn a_pulled_package_is_audited() {
    let site = Site::new().with_team_key();
    let content = [("lib/liba.so", "\0cut short")];
    let exports = "[export]\nlibrary-path = ['lib']\n";
    site.plain(
        "a",
        &content,
        &format!("{exports}[[audit.excuse]]\nfinding = 'malformed'\nreason = 'a test'"),
    );
    site.ok(&format!("mlstore build a; {PUSH} a"));
    site.plain("a", &content, exports);
    let teammate = site.teammate("two");
    teammate.fails("mlstore build a --cache cache").says("pulling").says("malformed");
    teammate.assert_empty_store();
}

#[test]
fn untrust_names_what_was_compiled_with_a_tool_of_that_key() {
    let site = Site::new();
    let key = site.ok("mlstore cache keygen team.key").text();
    site.plain("tool", &[("file", "tool")], "");
    site.scripted("app", "deps.build = ['tool']", "touch $out/file");
    site.another_home("maker").ok(&format!("mlstore build tool; {PUSH} tool"));
    site.ok(&format!("mlstore cache trust {key} --for cache; mlstore build app --cache cache"));
    site.ok(&format!("mlstore cache untrust {key}"))
        .says("deleted 1 package")
        .says("warning: app-");
}
