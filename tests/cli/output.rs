//! What the main commands print, word for word, and what `--verbose` adds.

use insta::assert_snapshot;

use crate::support::{Channel, CondaPackage, Server, Site, sha256};

/// Patterns for what differs between machines or runs, each with what is shown in its place.
const MASKS: [(&str, &str); 5] = [
    (r"(linux|darwin)-(x86_64|arm64)", "[platform]"),
    (r"\b[0-9a-f]{64}\b", "[hash]"),
    (r"\b[0-9a-f]{32}\b", "[key]"),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d", "[time]"),
    (r"\b[1-9][\d.]* k?B\b", "[size]"),
];

/// A site with `base`, and two versions of `app`, which needs it.
fn with_packages() -> Site {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    site.plain("base", &[("share/base.txt", "base\n")], "");
    site.plain("app", &[("bin/app", "#!/bin/sh\necho app\n")], "[deps]\nrun = ['base']");
    let first = site.read("manifests/app/1.0.toml");
    site.write("manifests/app/2.0.toml", format!("{first}[export.env]\nAPP_MODE = \"it's on\"\n"));
    site
}

/// Each command, its standard error after `!`, its standard output, and any exit code but 0.
fn transcript(site: &Site, commands: &[&str]) -> String {
    let mut text = String::new();
    for command in commands {
        let outcome = site.sh(command);
        text += &format!("$ {command}\n");
        for line in outcome.stderr.lines() {
            text += format!("! {line}").trim_end();
            text += "\n";
        }
        text += &outcome.stdout;
        if outcome.code != Some(0) {
            text += &format!("[exit {}]\n", outcome.code.unwrap());
        }
    }
    text.replace(site.home.to_str().unwrap(), "[home]")
        .replace(site.folder.to_str().unwrap(), "[folder]")
        .replace(&site.ok("echo $PATH").text(), "[inherited]")
}

/// Applies `MASKS` to the snapshots of this thread until the result is dropped.
#[must_use]
fn masked() -> impl Drop {
    let mut settings = insta::Settings::clone_current();
    for (pattern, replacement) in MASKS {
        settings.add_filter(pattern, replacement);
    }
    settings.bind_to_scope()
}

#[test]
fn help() {
    assert_snapshot!(transcript(&Site::new(), &["mlstore --help"]));
}

#[test]
fn build() {
    let _masks = masked();
    let commands = [
        "mlstore build --dry-run app",
        "mlstore build app",
        "mlstore build app",
        "mlstore build --dry-run app@1",
    ];
    assert_snapshot!(transcript(&with_packages(), &commands), @r"
    $ mlstore build --dry-run app
    unpack  base-[platform]@1.0
    unpack  app-[platform]@2.0
    to download: 0 B; to compile: 0 packages
    $ mlstore build app
    ! unpacking base-[platform]@1.0
    ! unpacking app-[platform]@2.0
    [home]/store/[key]-app-2.0
    $ mlstore build app
    [home]/store/[key]-app-2.0
    $ mlstore build --dry-run app@1
    present  base-[platform]@1.0
    unpack   app-[platform]@1.0
    to download: 0 B; to compile: 0 packages
    ");
}

#[test]
fn build_as_json() {
    let _masks = masked();
    let commands = ["mlstore build --json --dry-run base", "mlstore build --json app"];
    assert_snapshot!(transcript(&with_packages(), &commands), @r#"
    $ mlstore build --json --dry-run base
    {
      "packages": [
        {
          "action": "unpack",
          "key": "[hash]",
          "obstacle": null,
          "path": "[home]/store/[key]-base-1.0",
          "spec": "base-[platform]@1.0",
          "tree": null
        }
      ]
    }
    $ mlstore build --json app
    ! unpacking base-[platform]@1.0
    ! unpacking app-[platform]@2.0
    {
      "packages": [
        {
          "action": "unpack",
          "key": "[hash]",
          "obstacle": null,
          "path": "[home]/store/[key]-base-1.0",
          "spec": "base-[platform]@1.0",
          "tree": "[hash]"
        },
        {
          "action": "unpack",
          "key": "[hash]",
          "obstacle": null,
          "path": "[home]/store/[key]-app-2.0",
          "spec": "app-[platform]@2.0",
          "tree": "[hash]"
        }
      ]
    }
    "#);
}

/// The columns' widths depend on the platform's name, so this names one.
#[test]
fn list() {
    let site = with_packages();
    site.write("mlstore.toml", "packages = ['base']\nplatforms = ['darwin-arm64']");
    site.ok("mlstore lock; mlstore build app-darwin-arm64");
    assert_snapshot!(transcript(&site, &["mlstore list"]), @r"
    $ mlstore list
    PACKAGE                KEY           SIZE  FREES  PROJECTS
    app-darwin-arm64@2.0   6674ad3ed914  19 B  19 B
    base-darwin-arm64@1.0  0fcddc2dceab  5 B   5 B    [folder]
    ");
}

#[test]
fn info() {
    let _masks = masked();
    let site = with_packages();
    site.ok("mlstore build app@2");
    assert_snapshot!(transcript(&site, &["mlstore info app@1", "mlstore info app@2"]), @r"
    $ mlstore info app@1
    app-[platform]@1.0
      key     [hash]
      pinned  0 files
      needs   base-[platform]@1.0 (run)
      store   not in the store
    $ mlstore info app@2
    app-[platform]@2.0
      key      [hash]
      pinned   0 files
      needs    base-[platform]@1.0 (run)
      path     [home]/store/[key]-app-2.0
      tree     [hash]
      size     [size]
      made     unpacked, [time] UTC
      check    not run
      exports  PATH APP_MODE
    ");
}

#[test]
fn why_and_diff() {
    let _masks = masked();
    let commands = ["mlstore why base app", "mlstore diff app@1 app@2", "mlstore diff base base"];
    assert_snapshot!(transcript(&with_packages(), &commands), @r"
    $ mlstore why base app
    app-[platform]@2.0
      needs base-[platform]@1.0 (run)
    $ mlstore diff app@1 app@2
    export.env.APP_MODE: added `it's on`
    spec: `app-[platform]@1.0` -> `app-[platform]@2.0`
    $ mlstore diff base base
    both have the key [hash]
    ");
}

#[test]
fn env() {
    let _masks = masked();
    let site = with_packages();
    site.ok("mlstore build app");
    assert_snapshot!(transcript(&site, &["mlstore env --shell bash app"]), @r"
    $ mlstore env --shell bash app
    export APP_MODE='it'\''s on';
    export CMAKE_PREFIX_PATH='[home]/store/[key]-base-1.0';
    export PATH='[home]/store/[key]-app-2.0/bin:[inherited]';
    ");
}

#[test]
fn init_add_and_remove() {
    let _masks = masked();
    let commands = [
        "mlstore init base",
        "mlstore add app@1",
        "cat mlstore.toml",
        "mlstore remove app",
        "cat mlstore.toml",
    ];
    assert_snapshot!(transcript(&with_packages(), &commands), @r#"
    $ mlstore init base
    ! wrote [folder]/mlstore.toml
    ! wrote [folder]/mlstore.lock
    $ mlstore add app@1
    ! wrote [folder]/mlstore.toml
    ! + app 1.0
    ! wrote [folder]/mlstore.lock
    $ cat mlstore.toml
    packages = [
        "base",
        "app@1",
    ]
    platforms = ["[platform]"]
    $ mlstore remove app
    ! wrote [folder]/mlstore.toml
    ! - app 1.0
    ! wrote [folder]/mlstore.lock
    $ cat mlstore.toml
    packages = [
        "base",
    ]
    platforms = ["[platform]"]
    "#);
}

#[test]
fn verify() {
    let _masks = masked();
    let site = with_packages();
    site.ok("mlstore build app");
    let commands = [
        "mlstore verify",
        "cd $MLSTORE_HOME/store/*-base-1.0/share; chmod u+w .; rm -f base.txt; chmod u-w .",
        "mlstore verify",
        "mlstore verify --repair",
    ];
    assert_snapshot!(transcript(&site, &commands), @r"
    $ mlstore verify
    ! 2 packages with 2 files: no damage
    $ cd $MLSTORE_HOME/store/*-base-1.0/share; chmod u+w .; rm -f base.txt; chmod u-w .
    $ mlstore verify
    ! error: 1 package damaged
    ! hint: run `mlstore verify --repair`
    base-[platform]@1.0
      `share/base.txt` is missing
    [exit 1]
    $ mlstore verify --repair
    ! repaired 1 package
    ! 2 packages with 2 files: no damage
    base-[platform]@1.0
      `share/base.txt` is missing
    ");
}

#[test]
fn gc() {
    let _masks = masked();
    let site = with_packages();
    site.ok("mlstore init base; mlstore build app");
    let commands = ["mlstore gc", "mlstore gc --all --dry-run", "mlstore gc --all"];
    assert_snapshot!(transcript(&site, &commands), @r"
    $ mlstore gc
    ! deleted 0 packages, and 0 B of unused files, downloads and kept work; 2 kept
    $ mlstore gc --all --dry-run
    ! would delete 1 package, and [size] of unused files, downloads and kept work; 1 kept
    app-[platform]@2.0
    $ mlstore gc --all
    ! deleted 1 package, and [size] of unused files, downloads and kept work; 1 kept
    app-[platform]@2.0
    ");
}

#[test]
fn push_and_pull() {
    let _masks = masked();
    let site = with_packages().with_team_key();
    site.ok("mlstore build app");
    let push = "mlstore cache push app --to cache --key team.key";
    assert_snapshot!(transcript(&site, &[push, push]), @r"
    $ mlstore cache push app --to cache --key team.key
    ! pushing base-[platform]@1.0 ([size])
    ! pushing app-[platform]@2.0 ([size])
    ! pushed 2 packages ([size]) to [folder]/cache
    base-[platform]@1.0
    app-[platform]@2.0
    $ mlstore cache push app --to cache --key team.key
    ! pushed 0 packages (0 B) to [folder]/cache; it had 2 packages already
    ");
    let other = site.another_home("two").with("MLSTORE_CACHES", site.path("cache").display());
    assert_snapshot!(transcript(&other, &["mlstore build --dry-run app", "mlstore build app"]), @r"
    $ mlstore build --dry-run app
    pull  base-[platform]@1.0  [size]
    pull  app-[platform]@2.0   [size]
    to download: [size]; to compile: 0 packages
    $ mlstore build app
    ! pulling base-[platform]@1.0 ([size])
    ! pulling app-[platform]@2.0 ([size])
    [home]/store/[key]-app-2.0
    ");
}

#[test]
fn errors() {
    let _masks = masked();
    let site = with_packages();
    site.manifest("slip", "[deps]\nrnu = ['base']\n");
    let commands = [
        "mlstore build apq",
        "mlstore build app@3",
        "mlstore build slip",
        "mlstore build",
        "mlstore serch",
    ];
    assert_snapshot!(transcript(&site, &commands), @r"
    $ mlstore build apq
    ! error: there is no package `apq`
    ! hint: did you mean `app@1.0`, `app@2.0`?
    ! hint: if PyPI or conda-forge has it, a project takes it as `pypi:apq` or `conda:apq`
    [exit 1]
    $ mlstore build app@3
    ! error: `app` has no version `3`
    ! hint: there is `app@1.0`, `app@2.0`
    [exit 1]
    $ mlstore build slip
    ! error: [folder]/manifests/slip/1.0.toml:2:1: unknown key `rnu`
    !     2 | rnu = ['base']
    !       | ^^^
    ! hint: known here: `build`, `run`, `check`, `implied`
    [exit 1]
    $ mlstore build
    ! error: there is no `mlstore.toml` to use in this folder or above it
    ! hint: start a project with `mlstore init`
    ! hint: or name a package
    [exit 1]
    $ mlstore serch
    ! error: unrecognized subcommand 'serch'
    !
    !   tip: some similar subcommands exist: 'fetch', 'search'
    !
    ! Usage: mlstore [OPTIONS] <COMMAND>
    !
    ! For more information, try '--help'.
    [exit 2]
    ");
}

const OWN_STEPS: [&str; 3] = ["has the key", "asking", "admitted"];

fn with_password(server: &Server) -> String {
    server.url.replace("://", "://me:hunter2@")
}

/// A site whose package `a` is a file on a mirror that has a password in its address.
fn behind_a_login() -> (Site, Server) {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    let server = Server::start(|request| match request.header("authorization") {
        "" => request.send("401 Unauthorized", "", b""),
        _ => request.send_file(b"content"),
    });
    site.use_mirror("ours", &with_password(&server));
    let hash = sha256("content");
    site.manifest("a", &format!("[[source]]\nurl = ['mirror://ours/a.txt']\nsha256 = '{hash}'"));
    (site, server)
}

#[test]
fn verbose_shows_what_mlstore_did_on_standard_error_and_no_password() {
    let (site, server) = behind_a_login();
    let outcome = site.ok("mlstore build -v a").never_says("hunter2");
    for step in OWN_STEPS {
        assert!(outcome.stderr.contains(step), "no {step:?} in {}", outcome.stderr);
    }
    let built = site.built("a");
    outcome
        .says(&format!("{}/a.txt", server.url.trim_start_matches("http://")))
        .says(&built["key"].as_str().unwrap()[..12])
        .says(built["tree"].as_str().unwrap())
        .prints(built["path"].as_str().unwrap());
}

#[test]
fn without_verbose_those_lines_are_absent() {
    let (site, _server) = behind_a_login();
    let outcome = site.with("RUST_LOG", "trace").ok("mlstore build a").never_says("hunter2");
    OWN_STEPS.into_iter().fold(outcome, |outcome, step| outcome.never_says(step));
}

#[test]
fn verbose_shows_no_password_while_solving_or_failing() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "").with("RUST_LOG", "trace");
    let mut channel = Channel::new(&site);
    let [kept, lost] = ["kept", "lost"].map(|name| CondaPackage::new(name, "1.0").file(name, ""));
    channel.publish([kept, lost.clone()]);
    std::fs::remove_file(site.path(&lost.path())).unwrap();
    site.use_mirror("conda", &with_password(&channel.serve()));
    site.ok("mlstore -v init conda:kept; mlstore -v build").says("asking").never_says("hunter2");
    site.fails("mlstore -v add conda:lost; mlstore -v build").says("404").never_says("hunter2");
}
