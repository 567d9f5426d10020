//! A patch applies whole, or gives an error that names the cause.

use crate::support::Site;

const EDIT: &str = "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n one\n-two\n+TWO\n three\n";

fn site_with(patch: impl AsRef<[u8]>) -> Site {
    let site = Site::new();
    site.write("manifests/a/fix.patch", patch);
    let files = [("f", "one\ntwo\nthree\n"), ("g", "one\n"), ("dos", "one\r\ntwo\r\nthree\r\n")];
    site.plain("a", &files, "patches = ['fix.patch']");
    site
}

#[test]
fn every_part_is_applied_whatever_wrote_it() {
    let git = format!("diff --git a/f b/f\n{EDIT}");
    let plain = "--- a/g\n+++ b/g\n@@ -1 +1 @@\n-one\n+ONE\n";
    let moving = |how: &str, from: &str, to: &str| {
        format!("diff --git a/{from} b/{to}\n{how} from {from}\n{how} to {to}\n")
    };
    let mail = "From 0 Mon Sep 17 00:00:00 2001\n\nIt quotes:\n  @@ -1 +1 @@\n---\n";
    for (patch, expected) in [
        (format!("{git}{plain}"), "f:one f:TWO f:three g:ONE"),
        (format!("{plain}{git}").replace('\n', "\r\n"), "f:one f:TWO f:three g:ONE"),
        (moving("rename", "f", "g") + &moving("rename", "g", "f"), "f:one g:one g:two g:three"),
        (git.clone() + &moving("copy", "f", "g"), "f:one f:TWO f:three g:one g:two g:three"),
        (format!("{mail}{git}-- \n2\n{mail}") + &moving("rename", "f", "g"), "g:one g:TWO g:three"),
    ] {
        site_with(patch).ok("cd $(mlstore build a); echo $(grep -H . [fg])").prints(expected);
    }
    site_with("--- a/dos\n+++ b/dos\n@@ -2 +2 @@\n-two\r\n+TWO\r\n")
        .ok("cat $(mlstore build a)/dos")
        .prints("one\r\nTWO\r\nthree");
}

#[test]
fn a_change_that_cannot_be_made_is_refused_with_the_cause() {
    let then = |rest: &str| format!("{EDIT}{rest}");
    for (patch, cause) in [
        (then("+four\n"), "line 8 does not fit the counts"),
        (then("\n@@ -3 +3 @@\n-three\n+3\n"), "hunk at line 9 follows neither"),
        (then("*** a/g\n--- b/g\n***************\n*** 1 ****\n! one\n"), "not a unified diff"),
        (then("diff a/g b/g\n1c1\n< one\n---\n> 1\n"), "not a unified diff"),
        (then("  --- a/g\n  +++ b/g\n  @@ -1 +1 @@\n  -one\n  +1\n"), "is indented"),
        (then("Binary files a/x and b/x differ\n"), "binary file"),
        (then("diff --git a/g b/g\nindex 1..2\nGIT binary patch\n"), "binary file"),
        (then("diff --git a/g b/g\nindex 1..2\n"), "no change follows"),
        (then("diff --git a/x b/x\nnew file mode 120000\n"), "link or submodule"),
        (then("--- a/g\n+++ b/g\n"), "no hunk follows"),
        (then(EDIT), "seems to have this change already"),
        (EDIT.trim_end().into(), "has no newline"),
        (EDIT.replace('\n', "\r"), "CR alone"),
        (EDIT.replace("/f", "/dos"), "line endings differ"),
        (EDIT.replace("a/", "").replace("b/", ""), "without a folder"),
        (EDIT.replace("/f", "/../f"), "leaves its folder"),
        ("--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n".into(), "less context on one side"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n".into(), "lines that the patch does not"),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+one\n".into(), "`f`, which exists"),
    ] {
        site_with(patch).fails("mlstore build a").says(cause).says("hint:");
    }
    site_with(b"\xff\xfe-\0-\0-\0").fails("mlstore build a").says("UTF-16");
}
