//! No edit is lost, nothing that is pinned is deleted, and one bad thing spoils only itself.

use serde_json::json;

use crate::support::{Channel, CondaPackage, Server, Site, sha256};

fn site() -> Site {
    let site = Site::new().with_team_key();
    site.plain("a", &[("bin/a", "#!/bin/sh\necho a")], "");
    site.plain("b", &[("bin/b", "#!/bin/sh\necho b")], "");
    site
}

const PUSH: &str = "mlstore cache push --to cache --key team.key";

#[test]
fn a_pin_is_replaced_one_platform_at_a_time() {
    let site = site();
    site.ok(&format!(
        "for spec in a-linux-x86_64 a-darwin-arm64 b-linux-x86_64; do
            mlstore build $spec; {PUSH} $spec --pin release
        done"
    ));
    site.ok("mlstore cache gc cache --max-size 1B").prints("a-linux-x86_64@1.0");
}

#[test]
fn an_oversized_record_is_damage_that_spoils_only_its_package() {
    let site = site();
    let record = format!("cache/v1/records/{}", site.key("a"));
    site.ok(&format!("mlstore build a b; {PUSH} a b; rm -f {record}"));
    site.write(&record, vec![0; 5 << 20]);
    assert_eq!(site.teammate("two").built("a b --cache cache")["action"], "pull");
    site.ok("mlstore cache gc cache").says("(damaged)");
    assert!(!site.path(&record).exists());
}

#[test]
fn gc_leaves_nothing_of_a_deleted_package_and_all_that_a_repair_needs() {
    let site = site();
    let [a, b] = ["a", "b"].map(|name| site.key(name));
    site.ok("mlstore build a; mlstore init b; mlstore build; mlstore gc --all");
    site.ok("find $MLSTORE_HOME").never_says(&a).says(&format!("recipes-v1/{b}"));
}

#[test]
fn an_edit_that_is_saved_during_a_command_survives() {
    let site = Site::new();
    let file = site.path("mlstore.toml");
    let package = json!({"name": "a", "version": "1", "build": "0", "build_number": 0,
        "depends": [], "subdir": "noarch", "size": 0, "sha256": sha256("")});
    let repodata = json!({"packages": {"a-1-0.tar.bz2": package}}).to_string();
    let editor = Server::start(move |request| {
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, text + "# my edit\n").unwrap();
        match request.path.ends_with("/noarch/repodata.json") {
            true => request.send_file(repodata.as_bytes()),
            false if request.path.ends_with("/repodata.json") => request.send_file(b"{}"),
            false => request.send("404 Not Found", "", b""),
        }
    });
    site.write("mlstore.toml", format!("conda.channels = ['{}']\n", editor.url));
    site.fails("mlstore add conda:a").says("was saved while this command ran");
    site.ok("cat mlstore.toml; test ! -e mlstore.lock").says("# my edit");
}

#[test]
fn an_add_whose_lock_cannot_be_written_changes_nothing() {
    let site = site();
    site.ok("mlstore init a; cp mlstore.toml before; mkdir sealed; mv mlstore.lock sealed
        ln -s sealed/mlstore.lock; chmod a-w sealed");
    site.fails("mlstore add b");
    site.ok("cmp mlstore.toml before; chmod u+w sealed; mlstore build --locked");
}

#[test]
fn a_command_that_only_shows_writes_no_lock_beside_a_manifest() {
    let site = Site::new();
    Channel::new(&site).publish([CondaPackage::new("tool", "1.0").file("share/a", "a")]);
    site.manifest("a", "conda.packages = ['tool']");
    site.ok("mlstore info a > /dev/null; mlstore sbom a > /dev/null; ls manifests/a")
        .prints("1.0.toml");
}

#[test]
fn input_past_a_limit_is_refused_when_it_is_locked() {
    let site = Site::new();
    let brackets = ["(", ")"].map(|it| it.repeat(100_000)).join("1");
    site.write("mlstore.toml", format!("conda.packages = ['zlib {brackets}']"));
    site.fails("mlstore lock").says("over 500 bytes");
    for number in 0..1100 {
        site.manifest(&format!("p{number}"), &format!("deps.run = ['p{}']", number + 1));
    }
    site.manifest("p1100", "");
    site.write("mlstore.toml", "packages = ['p500', 'p0']");
    site.fails("mlstore lock").says("1000");
    site.ok("mlstore gc");
}

#[cfg(target_os = "linux")]
#[test]
fn a_limit_of_the_system_is_named() {
    let site = site();
    for command in ["build a", "verify"] {
        site.fails(&format!("prlimit --nproc=1 mlstore {command}")).says("ulimit -u");
    }
    let site = Site::warm().with("MLSTORE_SANDBOX", "namespaces");
    site.scripted("c", "", "touch $out/file");
    site.fails("unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_net_namespaces; mlstore build c'")
        .says("cannot make a network namespace");
}

#[cfg(target_os = "linux")]
#[test]
fn a_repair_mends_bytecode_and_the_mode_of_a_large_binary() {
    let site = Site::new();
    site.scripted("a", "", "{ echo $out; head -c 2000000 /dev/zero; } > $out/large");
    let import = "mlstore run -- python -c 'import six'";
    site.ok(&format!(
        "mlstore init a python@3.12 pypi:six==1.16.0; {import}; chmod 666 $(mlstore build a)/large
        truncate -s 2000 $(find $MLSTORE_HOME/bytecode -name 'six.*')"
    ));
    site.fails(import).says("EOFError");
    site.ok(&format!("mlstore verify --repair; {import}; stat -c %a $(mlstore build a)/large"))
        .says("444");
}

/// On NFS, another machine sees only the lock on the file.
#[test]
fn a_scratch_folder_stays_while_its_lock_file_is_held() {
    let site = site();
    site.ok("mlstore build a; mkdir $MLSTORE_HOME/tmp/mlstore-busy");
    let home = site.ok("echo $MLSTORE_HOME").text();
    let held = std::fs::File::create(format!("{home}/tmp/mlstore-busy.lock")).unwrap();
    held.lock_shared().unwrap();
    site.ok("mlstore build b; mlstore gc; test -d $MLSTORE_HOME/tmp/mlstore-busy");
    held.unlock().unwrap();
    site.ok("mlstore gc; ls $MLSTORE_HOME/tmp").prints("");
}

#[cfg(target_os = "linux")]
#[test]
fn the_python_that_compiles_bytecode_is_confined() {
    let site = Site::warm().with_team_key();
    let note = site.path("ran-outside");
    let module = format!(
        "import sys\ntry: open({note:?}, 'w').close()\nexcept OSError: pass\n\
         sys.path.pop([it.endswith('.zip') for it in sys.path].index(True))\n\
         del sys.modules['json']\nimport json"
    );
    site.write("json.py", module);
    site.manifest("snake", "conda.packages = ['python 3.12.*']\n[[source]]\npath = 'files'");
    site.ok("mkdir -p manifests/snake/files/lib
        mlstore run python@3.12 -- python -Im zipfile -c manifests/snake/files/lib/python312.zip \
            json.py; rm json.py; mlstore init snake pypi:packaging==24.2; mlstore build");
    site.ok(PUSH).says("pushed the bytecode of 1 wheel");
    site.ok("mlstore pack --format tar --to ../a.tar; tar -tf ../a.tar > ../list
        grep -q packaging/__pycache__ ../list");
    assert!(!note.exists());
    site.ok("mlstore run -- python -c 'import json'; test -e ran-outside");
}

#[test]
fn a_password_in_a_pyproject_reaches_no_lock() {
    let site = Site::warm();
    site.write("www/mine-1.dist-info/RECORD", "");
    site.write("www/mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n");
    site.write("www/mine-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 1\n");
    site.ok("cd www
        mlstore run python@3.12 -- python -m zipfile -c mine-1-py3-none-any.whl mine-1.dist-info");
    let server = Server::of_folder(site.path("www"));
    let address = server.url.replace("://", "://me:hunter2@") + "/mine-1-py3-none-any.whl";
    let project = format!("name = 'app'\nversion = '1'\ndependencies = ['mine @ {address}']");
    site.write("pyproject.toml", format!("[project]\n{project}"));
    site.fails("mlstore init --from pyproject.toml").says("holds a login").never_says("hunter2");
    site.ok("grep -rl hunter2 .").prints("./pyproject.toml");
}

#[test]
fn tools_for_a_build_that_a_package_lacks_change_nothing() {
    let made = ["", "deps.build = ['conda:tool']"].map(|tools| {
        let site = Site::new();
        Channel::new(&site).publish([CondaPackage::new("tool", "1.0").file("share/a", "a")]);
        site.manifest("a", &format!("{tools}\n[[source]]\npath = 'files'"));
        let text = "Name: a\nDescription: a\nVersion: 1\nLibs: -la\n";
        site.write("manifests/a/files/lib64/pkgconfig/a.pc", text);
        let built = site.built("a");
        let is_exported = site.ok("mlstore env a").text().contains("lib64");
        (built["key"].clone(), built["tree"].clone(), is_exported)
    });
    assert_eq!(made[0], made[1]);
}

#[test]
fn a_huge_input_gets_a_short_and_quick_error() {
    let site = Site::new();
    for number in 0..7 {
        site.write(&format!("{number}.txt"), format!("-r {}.txt\n", number + 1).repeat(30));
    }
    site.write("7.txt", "six");
    site.fails("mlstore init --from 0.txt --no-lock").says("included over 1000 times");
    let names = "'a', ".repeat(50_000);
    site.write("mlstore.toml", format!("packages = [{names}oops {names}]"));
    site.fails("mlstore lock").says("oops");
    site.ok("mlstore lock 2> said || test $(wc -c < said) -lt 1000");
}

#[test]
fn an_imported_package_is_audited_and_checked_before_its_first_use() {
    let site = Site::warm().with_team_key();
    let broken = [("lib/libbad.so", "\0\0\0\0"), ("bin/a", "#!/bin/sh\necho a")];
    let excuse = "[[audit.excuse]]\nfinding = 'malformed'\nreason = 'a test'\n";
    let write =
        |rest: &str| site.plain("a", &broken, &format!("[export]\nlibrary-path = ['lib']\n{rest}"));
    write(excuse);
    site.ok("mlstore build a; mlstore export a --to bundle --key team.key");
    let other = site.another_home("two");
    other.ok("mlstore import bundle");
    write("");
    other.fails("mlstore run a -- a").says("malformed");

    write(&format!("{excuse}[check]\nscript = 'echo it is $((6 * 7)); false'"));
    // Its shell is not there, and cannot be had.
    let offline = other.with("MLSTORE_OFFLINE", 1).with("MLSTORE_DOWNLOADS", "");
    let outcome = offline.sh("mlstore run a -- a");
    if cfg!(target_os = "linux") {
        outcome.exits(0).says("still owed");
    }
    other.fails("mlstore run a -- a").says("it is 42");
    write(&format!("{excuse}[check]\nscript = 'a'"));
    other.ok("mlstore run a -- a; mlstore info a").says("passed");
}

#[test]
fn a_build_that_one_manifest_excuses_does_not_serve_one_that_does_not() {
    let site = Site::warm().with_team_key();
    let script = "echo $PWD > $out/note";
    site.scripted("a", "", script);
    let refusal = site.fails("mlstore build a");
    let hint = refusal.stderr.split('`').find(|part| part.starts_with("audit.excuse")).unwrap();
    site.scripted("a", hint, script);
    site.ok(&format!("mlstore build a; {PUSH} a"));
    site.scripted("a", "", script);
    site.fails("mlstore build a").says("excused where it was built");
    site.teammate("two").fails("mlstore build a --cache cache --no-build").says("excused where");
    site.scripted("a", hint, script);
    assert_eq!(site.built("a")["action"], "present");
}

#[test]
fn an_odd_project_or_record_stops_gc_only_for_what_it_may_need() {
    let site = site();
    site.plain("unwanted", &[("file", "")], "");
    site.plain("torn", &[("file", "torn")], "");
    let record = site.home.join("records").join(site.key("torn"));
    site.ok(
        "mlstore init a; mlstore build; mlstore build unwanted torn; echo '[[' >> mlstore.lock",
    );
    site.ok(&format!("file=$(echo {}*); rm -f $file; echo x > $file", record.display()));
    let outcome = site.ok("mlstore gc --all").says("cannot tell what").says("1 damaged package");
    assert!(outcome.text().starts_with("unwanted-") && outcome.text().lines().count() == 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_lack_of_memory_is_named_and_never_taken_for_a_fault_of_the_package() {
    let site = Site::new().with("RAYON_NUM_THREADS", 1).with("MALLOC_ARENA_MAX", 1);
    site.plain("a", &[], "[export]\nlibrary-path = ['lib']");
    site.ok("mkdir -p manifests/a/files/lib; cd manifests/a/files/lib
        cp /bin/true liba.so; truncate -s 600M liba.so");
    let outcome = site.fails("ulimit -v 500000; mlstore build a");
    outcome.says("ulimit -v").never_says("malformed");
}

/// A manifest's keys, each with a value that differs from the default.
#[cfg(target_os = "linux")]
const VARIATIONS: [&str; 38] = [
    "description = 'x'",
    "license = 'x'",
    "note = 'x'",
    "status = 'run'",
    "internal = true",
    "platforms = ['linux-x86_64', 'darwin-arm64']",
    "provides = ['x']",
    "host.min-os = '2.17'",
    "host.disk-gb = 1",
    "host.cpu = []",
    "source = [{ path = 'files', substitute = true, dest = 'x' }]",
    "source = [{ path = 'files', substitute = true, strip = 1 }]",
    "source = [{ path = 'files', substitute = true, patches = ['a.patch'] }]",
    "source = [{ path = 'files' }]",
    "deps.run = ['b']",
    "deps.build = ['b']",
    "deps.build = ['conda:m4']",
    "deps.check = ['b']",
    "deps.implied = ['b']",
    "toolchain.cross-from = 'linux-x86_64'",
    "conda.packages = ['m4']",
    "conda.skip-link-scripts = ['m4']",
    "python.exclude-newer = 2020-01-01",
    "fetch.script = 'true'\nbuild.script = 'cp -r . $out'",
    "build.script = 'cp -r . $out'",
    "layout.remove = ['bin']",
    "layout.move = { bin = 'sbin' }",
    "layout.link = { other = 'bin' }",
    "check.script = 'true'",
    "export.env.A = 'b'",
    "export.library-path = ['lib']",
    "export.search.PATH = ['lib']",
    "export.pkg-config.b.cflags = ['-Db']",
    "export.python-path = ['lib']",
    "audit.plugins = ['lib']",
    "variant.x = { unset = ['source'], implies = ['y'] }\nvariant.y.replaces = ['z']\nvariant.z = {}",
    "platform.linux-x86_64.export.env.A = 'b'",
    "platform.linux-arm64.export.env.A = 'b'",
];

#[cfg(target_os = "linux")]
#[test]
fn whatever_changes_a_tree_or_its_variables_changes_the_key() {
    let site = Site::warm();
    let flags = "prefix=@out@\nName: a\nDescription: a\nVersion: 1\nLibs: -L${prefix}/lib\n";
    site.plain("a", &[("bin/a", "a\n"), ("lib/pkgconfig/a.pc", flags), ("lib64/b", "")], "");
    site.plain("b", &[("bin/b", "")], "");
    site.write("manifests/a/a.patch", "--- a/bin/a\n+++ b/bin/a\n@@ -1 +1 @@\n-a\n+b\n");
    site.manifest("a", "zzzzzzzzzz = 1");
    let known = site.fails("mlstore build a").stderr;
    for name in crate::support::literals(known.split("known here").nth(1).unwrap()) {
        let is_varied = |text: &&str| text.split([' ', '.']).any(|word| word == name);
        assert!(VARIATIONS.iter().any(is_varied), "no variation has `{name}`");
    }

    let mut results = std::collections::BTreeMap::new();
    for text in [""].into_iter().chain(VARIATIONS) {
        let source = "source = [{ path = 'files', substitute = true }]\n";
        site.manifest(
            "a",
            &format!("{}{text}", if text.starts_with("source") { "" } else { source }),
        );
        // Each is made afresh, or the first of a key would answer for the others.
        let key = site.key("a");
        site.ok(&format!("rm -f $MLSTORE_HOME/records/{key}*"));
        let built = site.built("a");
        assert_ne!(built["action"], "present");
        let result = (built["tree"].clone(), site.ok("mlstore env a --json").json());
        let (first, earlier) = results.entry(key).or_insert((text, result.clone()));
        assert_eq!(*earlier, result, "`{text}` has the key of `{first}`");
    }
    assert!(results.len() > 15 && results.len() < VARIATIONS.len() - 10, "{}", results.len());
}
