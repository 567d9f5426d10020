//! Writing recipes: git sources, a project's own files, `new`, and build folders that go stale.

use crate::support::{Server, Site, sha256, tar_of, zip_of};

/// With a `git` that may commit, and two repositories: `lib.git`, and its submodule `inner.git`.
/// Returns the commit that `lib.git` tags as `v1.2`; its branch has gone on since.
fn site_with_repositories() -> (Site, String) {
    let site = Site::new();
    site.write("inner.git/deep.txt", "deep\n");
    site.write("lib.git/src/a.txt", "one\n");
    let script = "git config --global user.name A; git config --global user.email a@example.org
        for name in inner lib; do (cd $name.git; git init -q; git add .; git commit -qm a); done
        cd lib.git
        git -c protocol.file.allow=always submodule -q add ../inner.git src/inner
        git commit -qm b; git tag -am tag v1.2; git rev-parse HEAD
        echo later > src/a.txt; git commit -qam c";
    let commit = site.ok(script).text();
    (site, commit)
}

fn git_source(site: &Site, repository: &str, rev: &str) -> String {
    format!("[[source]]\ngit = 'file://{}'\nrev = '{rev}'\n", site.path(repository).display())
}

/// A builder on this machine with a home of its own, which sees neither the project nor `lib.git`.
#[cfg(target_os = "linux")]
fn with_builder(site: &Site) -> Site {
    let script = r#"#!/bin/bash
        here=$PWD; cd "$HOME"; chmod 0 "$here"; trap 'chmod 777 "$here"' EXIT
        mkdir -p far/git; echo '*' > far/git/ignore
        export XDG_CONFIG_HOME=$HOME/far MLSTORE_HOME=$HOME/far/m MLSTORE_DOWNLOADS=
        sh -c "${@: -1}""#;
    site.write("../ssh", script);
    site.with("MLSTORE_SSH", site.path("../ssh").display())
}

#[test]
fn a_commit_comes_with_its_submodules_and_is_stripped_patched_and_placed() {
    let (site, commit) = site_with_repositories();
    site.write("manifests/a/fix.patch", "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+two\n");
    let rest = "strip = 1\ndest = 'share'\npatches = ['fix.patch']";
    site.manifest("a", &(git_source(&site, "lib.git", &commit) + rest));
    site.ok("cd $(mlstore build a); cat share/a.txt share/inner/deep.txt; find . -name '.git*'")
        .prints("two\ndeep");
    site.ok("mlstore sbom a").says(&commit);

    let key = site.key("a");
    site.manifest("a", &(git_source(&site, "elsewhere.git", &commit.to_uppercase()) + rest));
    assert_eq!(site.key("a"), key);
    site.manifest("a", &(git_source(&site, "lib.git", &"1".repeat(40)) + rest));
    assert_ne!(site.key("a"), key);
    site.fails("mlstore build a").says("has no commit 1111");

    let top = site.folder.display();
    let mirrors = format!("git = ['file://{top}/gone.git', 'file://{top}/lib.git']");
    site.manifest("a", &format!("[[source]]\n{mirrors}\nrev = '{commit}'"));
    site.another_home("two").ok("cat $(mlstore build a)/src/a.txt").prints("one");
}

#[test]
fn a_fetched_commit_needs_no_repository() {
    let (site, commit) = site_with_repositories();
    let site = site.with("MLSTORE_DOWNLOADS", "");
    site.ok("for name in inner lib; do git clone -q --bare $name.git www/$name.git
             git -C www/$name.git update-server-info; done");
    let server = Server::start({
        let folder = site.path("www");
        move |request| {
            request.path = request.path.split('?').next().unwrap().into();
            request.send_from(&folder)
        }
    });
    site.manifest("a", &format!("[[source]]\ngit = '{}/lib.git'\nrev = '{commit}'", server.url));
    site.fails("mlstore build a --offline").says("with a network");
    assert_eq!(server.requests(), 0);
    site.ok("mlstore fetch a --to usb; mlstore lock a").says("1 file");
    let requests = server.requests();
    let read = "cat $(mlstore build a --offline)/src/inner/deep.txt";
    site.ok(read).prints("deep");
    site.another_home("two").ok(&format!("mlstore fetch a --offline --from usb; {read}"));
    // The home's copy of the repository has the commit, and so has that of its submodule.
    site.ok("rm $MLSTORE_HOME/downloads/*; mlstore fetch a --offline");
    assert_eq!(server.requests(), requests);
}

#[test]
fn a_bad_git_source_says_how_to_mend_it() {
    let site = Site::new();
    let git = "git = 'file:///a.git'";
    let rev = format!("rev = '{}'", "a".repeat(40));
    for (source, message) in [
        (git.to_string(), "git ls-remote file:///a.git"),
        (format!("{git}\nrev = 'main'"), "full commit hash"),
        (format!("{git}\nrev = 'abc1234'"), "git rev-parse"),
        (format!("{git}\n{rev}\npath = 'a'"), "takes no `url`"),
        (format!("{git}\n{rev}\nunpack = false"), "takes no `url`"),
        (rev.clone(), "needs `git`"),
        (format!("git = []\n{rev}"), "no address"),
        (format!("git = 'git@localhost:a.git'\n{rev}"), "ssh://git@HOST/PATH"),
        (format!("git = 'https://secret@localhost/a.git'\n{rev}"), ".netrc"),
        (format!("git = 'https://me:secret@localhost/a.git'\n{rev}"), ".netrc"),
    ] {
        site.manifest("a", &format!("[[source]]\n{source}"));
        site.fails("mlstore build a --offline").says(message).never_says("secret");
    }
}

#[test]
fn the_key_follows_the_projects_files_and_not_its_locks() {
    let (site, commit) = site_with_repositories();
    site.write(".gitignore", "*.git\nignored\n");
    site.write("Cargo.toml", "");
    site.write("Cargo.lock", "version = 1\n");
    let commit = git_source(&site, "lib.git", &commit);
    site.manifest("a", &format!("{commit}[[source]]\npath = '{{project}}'\ndest = 'own'"));
    site.fails("mlstore build a").says("mlstore init");
    site.ok("git init -q; echo > ignored; mlstore init a; mlstore run -- true");
    let key = site.key("a");
    site.ok("mlstore lock a; mlstore lock; echo more > ignored; test -f manifests/a/1.0.lock");
    assert_eq!(site.key("a"), key);
    site.ok("cd $(mlstore build --locked)/own; find . -type f | LC_ALL=C sort | xargs")
        .prints("./.gitignore ./Cargo.lock ./Cargo.toml ./manifests/a/1.0.toml ./mlstore.toml");
    site.write("Cargo.lock", "version = 2\n");
    assert_ne!(site.key("a"), key);

    site.scripted("a", "source = [{ path = '{project}' }]\nfetch.script = 'true'", "true");
    site.ok("mlstore lock a; mlstore lock");
}

#[cfg(target_os = "linux")]
#[test]
fn a_builder_is_sent_commits_and_the_projects_files() {
    let (site, commit) = site_with_repositories();
    let site = with_builder(&site).with_git();
    site.write(".gitignore", "*.git\nignored\n");
    site.write("tools/say", "#!/bin/sh\necho said\n");
    let sources = git_source(&site, "lib.git", &commit)
        + "[[source]]\npath = '{project}'\ndest = 'all'\n\
           [[source]]\npath = '{project}/tools/say'";
    let script = "test ! -e all/ignored; { ./say; all/link; cat src/inner/deep.txt; } > $out/a";
    site.scripted("a", &sources, script);
    site.ok("git init -q; echo > ignored; ln -s tools/say link; mlstore init a; git add -A");
    site.ok("cat $(mlstore build --builder ssh://localhost)/a")
        .says("building a")
        .prints("said\nsaid\ndeep");
}

/// Writes a tar with these empty files.
fn archive(site: &Site, name: &str, files: &[&str]) {
    site.write(name, tar_of(&Vec::from_iter(files.iter().map(|file| (b'0', *file, "")))));
}

#[test]
fn new_writes_a_manifest_that_builds_and_never_overwrites() {
    let site = Site::new();
    let bytes = tar_of(&[(b'0', "./foo-1.2/share/a.txt", "hello")]);
    site.write("www/pool/main/f/foo/foo_1.2+dfsg.orig.tar.xz", &bytes);
    let server = Server::of_folder(site.path("www"));
    site.use_mirror("debian", &server.url);
    let address = "mirror://debian/pool/main/f/foo/foo_1.2+dfsg.orig.tar.xz";
    site.ok(&format!("mlstore init; mkdir sub; cd sub; mlstore new {address}"))
        .says("only unpacks")
        .says("mlstore build foo@1.2")
        .prints(site.path("manifests/foo/1.2.toml").to_str().unwrap());
    let (hash, size) = (sha256(&bytes), bytes.len());
    assert_eq!(
        site.read("manifests/foo/1.2.toml"),
        format!("[[source]]\nurl = \"{address}\"\nsha256 = \"{hash}\"\nsize = {size}\nstrip = 2\n")
    );
    site.ok("cat $(mlstore build foo@1.2 --offline)/share/a.txt").prints("hello");
    site.write("manifests/foo/1.2.toml", "# mine");
    site.fails(&format!("mlstore new {address}")).says("exists already");
    site.ok("cat manifests/foo/*; ls -A manifests/foo").prints("# mine1.2.toml");

    site.write("tool-2.zip", zip_of(&[("bin/tool", "")]));
    site.ok("mlstore new tool-2.zip --name t --version 3; test -f $(mlstore build t@3)/bin/tool");
}

#[test]
fn new_takes_a_folder_of_the_project_and_wrong_paths_to_one_are_explained() {
    let site = Site::warm();
    site.write("libs/count/a.c", "int main(void) { return 0; }");
    let lists = "project(count C)\nadd_executable(count a.c)\ninstall(TARGETS count)\n";
    site.write("libs/count/CMakeLists.txt", format!("{lists}find_package(ZLIB REQUIRED)"));
    site.ok("mlstore init; cd libs; mlstore new count");
    assert!(site.read("manifests/count/0.toml").contains("path = \"{project}/libs/count\"\n"));
    site.fails("mlstore add count; mlstore build").says("`ZLIB` is in no declared dependency");
    site.write("libs/count/CMakeLists.txt", lists);
    site.ok("mlstore run -- count");

    site.fails("mlstore new ~").says("outside the project");
    for (source, advice) in [
        ("path = 'libs/count'", "`{project}/libs/count`"),
        ("path = '../../libs/count'", "as in `{project}/"),
        ("path = '{project}/libs/count', patches = ['gone.patch']", "put the patch there"),
    ] {
        site.manifest("other", &format!("source = [{{ {source} }}]"));
        site.fails("mlstore add other").says(advice);
    }

    site.ok("cd libs/count; git init -q; git add .
        git -c user.name=a -c user.email=a@example.org commit -qm a; mlstore new . --name pinned")
        .says("path = \"{project}/libs/count\"");
}

#[test]
fn new_guesses_names_and_versions() {
    let site = Site::new();
    let server = Server::start(|request| {
        request.send_file(&tar_of(&[(b'0', "Wrapped-9.1/a", "")]));
    });
    for (path, expected) in [
        ("libfoo-1.2.tar.gz", "libfoo/1.2"),
        ("foo-3d-1.2.3-src.tgz", "foo-3d/1.2.3"),
        ("7zip-24.1.zip", "7zip/24.1"),
        ("SDL2_image-2.8.tar.xz", "sdl2_image/2.8"),
        ("boost_1_84_0.tar.bz2", "boost/1.84.0"),
        ("gtk-2.0_2.24~rc1+ds1.orig.tar.xz", "gtk-2.0/2.24-rc1"),
        ("re2_20240702.orig.tar.gz", "re2/20240702"),
        ("owner/Repo/archive/refs/tags/v1.2.tar.gz", "repo/1.2"),
        ("owner/repo/archive/release-1.3.tar.gz", "repo/1.3"),
        ("owner/repo/archive/0123456789abcdef0123456789abcdef01234567.zip", "repo/0-g0123456"),
        ("download", "wrapped/9.1"),
    ] {
        site.ok(&format!("mlstore new {}/{path}", server.url)).says(&format!("/{expected}.toml"));
    }
}

#[test]
fn new_picks_the_script_by_the_best_build_system() {
    let site = Site::new();
    let systems = [
        ("configure", "'''\n./configure --prefix"),
        ("meson.build", "meson setup"),
        ("configure.ac", "autoreconf -fi"),
        ("CMakeLists.txt", "cmake -G Ninja"),
        ("Cargo.toml", "cargo install"),
        ("Makefile", "PREFIX=\"$out\""),
    ];
    ["cc", "meson", "autotools"].into_iter().for_each(|name| site.manifest(name, ""));
    for (at, (file, script)) in systems.iter().enumerate() {
        let files = Vec::from_iter(systems[at..].iter().map(|(file, _)| *file));
        archive(&site, &format!("a-{at}.tar"), &files);
        let outcome = site.ok(&format!("cat $(mlstore new a-{at}.tar)")).says(script);
        assert_eq!(outcome.stderr.contains("no `Cargo.lock`"), *file == "Cargo.toml");
        site.ok(&format!("mlstore info a@{at} --offline"));
    }
    archive(&site, "b-1.tar", &["b/configure/notes", "b/sub/meson.build"]);
    site.ok("mlstore new b-1.tar").says("only unpacks");
}

#[test]
fn new_pins_the_commit_of_a_tag_a_branch_or_a_hash() {
    let (site, commit) = site_with_repositories();
    site.ok("cat $(mlstore new git+file://$PWD/lib.git@v1.2)").says(&commit).never_says("strip");
    site.ok("cat $(mlstore build lib@1.2)/src/a.txt").prints("one");
    site.ok(&format!("mlstore new lib.git@{commit}")).says(&format!("lib@0-g{}", &commit[..7]));
    site.ok("mlstore new lib.git --name b; cat $(mlstore build b)/src/a.txt").says("later");
    site.fails("mlstore new git+file://$PWD/lib.git@v9").says("no branch, tag or commit `v9`");
    site.fails("mlstore new file://$PWD/gone.git").says("cannot fetch");
}

#[test]
fn new_refuses_bad_input_and_shows_no_login() {
    let site = Site::new();
    site.write("www/page-1.tar.gz", "<html>");
    let server = Server::of_folder(site.path("www"));
    let host = server.url.trim_start_matches("http://");
    for address in [
        format!("http://me:secret@{host}/a-1.tar"),
        format!("http://secret@{host}/a.git"),
        format!("git+http://me:secret@{host}/a@v1"),
        format!("git+http://localhost:1/secret@{host}/a.git"),
        format!("http://{host}/a-1.tar?token=secret"),
        format!("http://{host}/t/secret/a-1.tar"),
        format!("http://me:se/secret@{host}/a-1.tar"),
        format!("ftp://me:secret@{host}/a-1.tar"),
    ] {
        site.fails(&format!("mlstore new '{address}'")).says("hint").never_says("secret");
    }
    assert_eq!(server.requests(), 0);
    archive(&site, "plain.tar", &["a"]);
    for (address, message) in [
        (format!("{}/page-1.tar.gz", server.url), "not a tar"),
        (format!("{}/gone-1.tar.gz", server.url), "404"),
        ("gone.tar".into(), "neither a known address nor a file"),
        ("''".into(), "neither"),
        ("www".into(), "mlstore init"),
        ("plain.tar".into(), "--version"),
    ] {
        site.fails(&format!("mlstore new {address}")).says(message);
    }
    let long = format!("--name {}", "a".repeat(70));
    for flag in ["--name ../a", "--version 1/2", "--name a-linux-arm64", &long] {
        site.sh(&format!("mlstore new plain.tar {flag}")).exits(2).says("--");
    }
    assert!(!site.path("manifests").exists());
}

/// A project with version 1 of the library `num`, whose `num()` gives its version. 2 is there too.
#[cfg(target_os = "linux")]
fn project_with_library(tools: &str) -> Site {
    let site = Site::warm();
    for version in ["1", "2"] {
        let rest = "deps.build = ['clang@18']\nexport.pkg-config.num.libs = ['num']";
        let script = format!(
            "mkdir $out/lib; echo 'int num(void) {{ return {version}; }}' > num.c
             cc -shared -fPIC num.c -o $out/lib/libnum.so"
        );
        let mut author = site.clone();
        author.version = version.into();
        author.scripted("num", rest, &script);
    }
    site.ok(&format!("mlstore init num@1 clang@18 {tools}"));
    site
}

#[cfg(target_os = "linux")]
#[test]
fn a_stale_cmake_folder_is_named_at_each_entry_until_it_is_mended() {
    let site = project_with_library("cmake ninja");
    site.write("a.c", "int num(void); int main(void) { return num(); }");
    site.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nproject(a C)\nfind_library(NUM num)\n\
         add_executable(a a.c)\ntarget_link_libraries(a ${NUM})",
    );
    let build = "mlstore run -- cmake --build out/debug; out/debug/a";
    site.ok("mlstore run -- cmake -G Ninja -B out/debug");
    site.sh(build).exits(1).never_says("--fresh");
    site.ok("sed -i s/num@1/num@2/ mlstore.toml");
    for command in ["run -- true", "run -- true", "env"] {
        site.ok(&format!("mlstore {command}")).says("out/debug").says("`num-1`").says("--fresh");
    }
    site.ok("mlstore run num@2 -- true").never_says("--fresh");
    site.ok("mlstore run -- cmake --fresh -G Ninja -B out/debug");
    site.sh(build).exits(2).never_says("--fresh");

    // Going back is a change too, but the folder of another environment is not stale.
    site.ok("sed -i s/num@2/num@1/ mlstore.toml; mlstore run -- true").says("`num-2`");
    site.ok("printf '[environment.next]\\npackages = [\"num@2\"]' >> mlstore.toml");
    site.ok("mlstore run -- true").never_says("--fresh");
}

#[cfg(target_os = "linux")]
#[test]
fn cargo_follows_the_lock_or_says_that_it_has_not() {
    let site = project_with_library("rust pkg-config");
    let script = r#"fn main() {
        use std::process::Command;
        let flags = Command::new("pkg-config").args(["--libs-only-L", "num"]).output();
        let flags = String::from_utf8(flags.unwrap().stdout).unwrap();
        println!("cargo:rustc-link-search=native={}", &flags.trim()[2..]);
        println!("cargo:rustc-link-lib=num");
        // WATCH
    }"#;
    let watching = r#"println!("cargo:rerun-if-env-changed=PKG_CONFIG_PATH");"#;
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    let main = r#"extern "C" { fn num() -> i32; } fn main() { print!("{}", unsafe { num() }) }"#;
    site.write("own/Cargo.toml", package("own"));
    site.write("own/build.rs", script);
    site.write("own/src/main.rs", main);
    // These two have the script in a dependency outside their workspace, as a registry's would be.
    for (name, line) in [("careful", watching), ("careless", "")] {
        let dependency = format!("[dependencies]\nsys.path = '../{name}-sys'");
        site.write(&format!("{name}/Cargo.toml"), package(name) + &dependency);
        site.write(&format!("{name}/src/main.rs"), format!("use sys as _; {main}"));
        site.write(&format!("{name}-sys/Cargo.toml"), package("sys"));
        site.write(&format!("{name}-sys/build.rs"), script.replace("// WATCH", line));
        site.write(&format!("{name}-sys/src/lib.rs"), "");
    }
    let run = |name: &str| {
        site.ok(&format!("cd {name}; mlstore run -- cargo build --offline; target/debug/{name}"))
    };
    for name in ["own", "careful", "careless"] {
        run(name).prints("1").never_says("cargo clean");
    }
    site.ok("sed -i s/num@1/num@2/ mlstore.toml");
    for name in ["own", "careful"] {
        run(name).prints("2").never_says("cargo clean");
    }
    for _ in 0..2 {
        run("careless").says("`num-1`").says("cargo clean");
    }
    site.ok("cd careless; mlstore run -- cargo clean");
    run("careless").prints("2").never_says("cargo clean");
}
