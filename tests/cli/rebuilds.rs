//! `--check`, `--keep-failed`, `debug`, `--resume`, and the fetch step.

use crate::support::{Server, Site, sha256};

#[test]
fn check_names_each_file_that_differs() {
    let site = Site::warm();
    site.scripted("steady", "", "echo $out > $out/file");
    site.ok("mlstore build steady --check").says("came out the same");
    site.scripted("shaky", "", "echo same > $out/same; head -c 16 /dev/urandom > $out/random");
    site.fails("mlstore build shaky --check").says("in 1 file:\n  random");
}

#[test]
fn a_failed_build_is_entered_and_resumed_and_then_never_pushed() {
    let site = Site::warm().with_team_key();
    site.write(
        "manifests/a/files/Makefile",
        "all: slow last\nslow:\n\techo the slow step; touch slow\nlast: step\n\tsh step\n\
         \ttouch last\n",
    );
    site.write("manifests/a/files/step", "exit 3\n");
    site.write("manifests/a/fix.patch", "--- a/step\n+++ b/step\n@@ -1 +1 @@\n-exit 3\n+exit 0\n");
    let script = "make; echo $out > $out/place";
    // On a Mac, `make` comes with Apple's tools.
    let tools = "platform.darwin-arm64.host.tools.apple-clang = '>=13'";
    site.scripted("a", &format!("{tools}\nsource = [{{ path = 'files' }}]"), script);
    site.fails("mlstore build a; mlstore debug a").never_says("kept in");
    site.fails("mlstore build a --keep-failed").says("mlstore debug").says("--resume");
    site.ok("mlstore debug a -- sh -c 'ls slow; echo $USER'").prints("slow\nbuilder");

    let patched = format!("{tools}\nsource = [{{ path = 'files', patches = ['fix.patch'] }}]");
    site.scripted("a", &patched, script);
    let prefix =
        site.ok("mlstore -v build a --resume").says("resuming").never_says("the slow step").text();
    site.ok(&format!("cat {prefix}/place")).prints(&prefix);
    site.ok("mlstore info a").says("resumed");
    site.fails("mlstore cache push a --to cache --key team.key").says("resumed");
    site.ok(
        "mlstore build a --check; mlstore cache push a --to cache --key team.key --allow-landlock",
    );
}

#[test]
fn the_fetch_step_keeps_only_what_the_source_declares_and_the_lock_lists_it() {
    let site = Site::new();
    let declared = format!("declared by {}", site.folder.display());
    let stray = "stray";
    site.write("web/declared", &declared);
    site.write("web/stray", stray);
    let server = Server::of_folder(site.path("web"));
    site.write(
        "manifests/a/pins",
        format!("pin(url = \"{}/declared\", sha256 = \"{}\")\n", server.url, sha256(&declared)),
    );
    let fetch = format!(
        "for name in declared stray; do exec 3<> /dev/tcp/{}; \
         printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' $name >&3; \
         tail -n 1 <&3 | tr -d '\\n' > $fetched/$name; done",
        server.url[7..].replace(':', "/")
    );
    site.scripted(
        "a",
        &format!("source = [{{ path = 'pins' }}]\nfetch.script = '''{fetch}'''"),
        "cp $fetched/* $out",
    );
    site.fails("mlstore build a --offline").says("offline");
    site.ok("mlstore init a; ls $(mlstore build); mlstore lock")
        .prints("declared")
        .says("dropped 1 file")
        .says("`stray`");
    assert!(site.read("mlstore.lock").contains(&sha256(&declared)));
    site.another_home("two").ok("mlstore build --offline --locked").never_says("fetch script");
    assert_eq!(server.requests(), 2);
}
