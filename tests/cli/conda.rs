//! `[conda]`: solving and installing, from a channel that each test makes.

use crate::support::{Channel, CondaPackage, Site, sha256};

const BOTH_PLATFORMS: &str = "platforms = ['linux-x86_64', 'darwin-arm64']";
/// What `info/has_prefix` means when it gives a path alone.
const OLD_PLACEHOLDER: &str = "/opt/anaconda1anaconda2anaconda3";

/// As long as those of conda-build.
fn placeholder() -> String {
    format!("/build/_h_env{}", "_placehold".repeat(30))[..255].into()
}

/// A site with downloads of its own, whose channel has these packages.
fn offering(packages: impl IntoIterator<Item = CondaPackage>) -> (Site, Channel) {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    let mut channel = Channel::new(&site);
    channel.publish(packages);
    (site, channel)
}

/// A package whose program `name` prints its name and version.
fn program(name: &str, version: &str) -> CondaPackage {
    let script = format!("#!/bin/sh\necho {name} {version}\n");
    CondaPackage::new(name, version).file(&format!("bin/{name}"), &script)
}

/// Writes the manifest of the package `set`.
fn ask_for(site: &Site, requests: &[&str]) {
    site.manifest("set", &format!("[conda]\npackages = {requests:?}\n"));
}

/// The site, with the prefix of these packages as `$P`.
#[track_caller]
fn install(site: &Site, requests: &[&str]) -> (Site, String) {
    ask_for(site, requests);
    let prefix = site.ok("mlstore build set").text();
    (site.with("P", &prefix), prefix)
}

/// Each file in the project's lock as `subdir/name`, sorted.
fn locked_files(site: &Site) -> Vec<String> {
    let lock = site.read("mlstore.lock");
    let pins = lock.split("\"conda-forge/").skip(1);
    let mut files: Vec<String> = pins.map(|pin| pin.split(' ').next().unwrap().into()).collect();
    files.sort();
    files
}

#[test]
fn the_newest_versions_that_fit_together_are_installed() {
    let (site, channel) = offering([
        program("app", "1.0").depends(&["low"]),
        program("app", "2.0").depends(&["low >=1.2,<2"]),
        program("app", "3.0").depends(&["low >=9"]),
        program("low", "1.9"),
        program("low", "1.10").tar_bz2(),
        program("low", "1.10").tar_bz2().build_number(1),
        program("low", "2.0"),
        program("unwanted", "1.0"),
    ]);
    let server = channel.serve();
    site.ok("mlstore init conda:app; mlstore run -- sh -c 'app; low'").prints("app 2.0\nlow 1.10");
    assert_eq!(locked_files(&site), ["noarch/app-2.0-0.conda", "noarch/low-1.10-1.tar.bz2"]);
    assert!(!site.read("mlstore.lock").contains(&server.url));
    site.ok("mlstore add conda:app=1; mlstore run -- sh -c 'app; low'").prints("app 1.0\nlow 1.10");
    site.ok("mlstore update conda:low; mlstore run -- low").prints("low 2.0");
}

#[test]
fn a_lock_for_two_platforms_installs_either_without_solving() {
    let native = |subdir| CondaPackage::new("low", "1.0").subdir(subdir).file("subdir", subdir);
    let (site, _channel) = offering([
        program("app", "1.0").depends(&["low"]),
        native("linux-64"),
        native("osx-arm64"),
        native("osx-64"),
    ]);
    site.write("mlstore.toml", format!("{BOTH_PLATFORMS}\nconda.packages = ['app']"));
    site.ok("mlstore lock; rm channel/conda-forge/*/repodata.json");
    let expected =
        ["linux-64/low-1.0-0.conda", "noarch/app-1.0-0.conda", "osx-arm64/low-1.0-0.conda"];
    assert_eq!(locked_files(&site), expected);
    for (platform, subdir) in [("linux-x86_64", "linux-64"), ("darwin-arm64", "osx-arm64")] {
        site.ok(&format!("P=$(mlstore build --locked --platform {platform}); cat $P/subdir"))
            .prints(subdir)
            .never_says("solving");
    }
}

#[test]
fn the_oldest_supported_system_decides_and_not_this_machine() {
    let needing = |version, subdir, system| program("a", version).subdir(subdir).depends(&[system]);
    let (site, _channel) = offering([
        needing("1.0", "linux-64", "__glibc >=2.17"),
        needing("2.0", "linux-64", "__glibc >=2.28"),
        needing("3.0", "linux-64", "__glibc >=2.29"),
        needing("1.0", "osx-arm64", "__osx >=11.0"),
        needing("2.1", "osx-arm64", "__osx >=12.0"),
        needing("3.0", "osx-arm64", "__osx >=12.1"),
        needing("4.0", "noarch", "__cuda"),
        needing("5.0", "noarch", "__win"),
    ]);
    site.write("mlstore.toml", format!("{BOTH_PLATFORMS}\nconda.packages = ['a']"));
    site.ok("mlstore lock");
    assert_eq!(locked_files(&site), ["linux-64/a-2.0-0.conda", "osx-arm64/a-2.1-0.conda"]);
    site.fails("mlstore add conda:a=3").says("cannot solve");
}

/// `path` holds the prefix and then `/lib`, padded with slashes so that no offset has moved.
#[track_caller]
fn assert_relocated_in_place(prefix: &str, path: &str) {
    let text = fs_err::read_to_string(format!("{prefix}/{path}")).unwrap();
    assert_eq!(text.len(), binary_naming(&placeholder()).len());
    let folder = text.strip_prefix("head\0").unwrap().strip_suffix("/lib\0tail").unwrap();
    assert_eq!(std::path::Path::new(folder), std::path::Path::new(prefix));
}

fn binary_naming(prefix: &str) -> String {
    format!("head\0{prefix}/lib\0tail")
}

#[test]
fn placeholders_become_the_prefix_in_the_files_that_are_listed() {
    let old = placeholder();
    let (site, _channel) = offering([CondaPackage::new("a", "1.0")
        .relocated_file("bin/a", &format!("#!/bin/sh\necho {old}/etc:{old}\n"), "text", &old)
        .relocated_file("share/binary", &binary_naming(&old), "binary", &old)
        .file("share/unlisted", &old)]);
    // The second home shows that nothing of the first one's path is kept.
    let other = site.clone().at(site.home.with_file_name("a-longer-name"));
    for site in [site, other] {
        let (site, prefix) = install(&site, &["a"]);
        site.ok("$P/bin/a").prints(&format!("{prefix}/etc:{prefix}"));
        assert_relocated_in_place(&prefix, "share/binary");
        site.ok("cat $P/share/unlisted").prints(&old);
        site.ok("test ! -e $P/info; mlstore verify");
    }
}

#[test]
fn an_old_package_lists_its_placeholders_in_has_prefix() {
    let old = placeholder();
    let lines = format!("etc/bare\n/old text \"etc/two words\"\n\n{old} binary share/binary\n");
    let (site, _channel) = offering([CondaPackage::new("a", "1.0")
        .tar_bz2()
        .file("etc/bare", &format!("{OLD_PLACEHOLDER}/one\n"))
        .file("etc/two words", "/old/two\n")
        .file("share/binary", &binary_naming(&old))
        .has_prefix(&lines)]);
    let (site, prefix) = install(&site, &["a"]);
    site.ok("cat $P/etc/bare $P/etc/'two words'").prints(&format!("{prefix}/one\n{prefix}/two"));
    assert_relocated_in_place(&prefix, "share/binary");
}

#[test]
fn a_binary_with_no_room_for_the_prefix_is_refused() {
    let binary = binary_naming(OLD_PLACEHOLDER);
    let package = CondaPackage::new("cramped", "1.0");
    let (site, _channel) =
        offering([package.relocated_file("share/binary", &binary, "binary", OLD_PLACEHOLDER)]);
    ask_for(&site, &["cramped"]);
    site.fails("mlstore build set")
        .says("`cramped`")
        .says("`share/binary` has room for a prefix of only 32 bytes");
    site.ok("mlstore list").never_says("set-");
}

fn python() -> CondaPackage {
    CondaPackage::new("python", "3.11.4")
        .file("bin/python3.11", "#!/bin/sh\n")
        .link("bin/python", "python3.11")
}

fn python_code() -> CondaPackage {
    CondaPackage::new("tool", "1.0")
        .noarch_python(&["tool = tool.cli:main", "tool-admin = tool.cli:Admin.run"])
        .file("site-packages/tool/cli.py", "def main(): pass\n")
        .file("python-scripts/tool-script", "#!/bin/sh\necho script\n")
        .file("share/tool/data", "data\n")
}

#[test]
fn noarch_python_goes_to_the_sets_python_and_gets_its_entry_points() {
    let (site, _channel) = offering([python(), python_code().depends(&["python >=3.8"])]);
    let (site, prefix) = install(&site, &["tool"]);
    site.ok("cd $P; cat lib/python3.11/site-packages/tool/cli.py share/tool/data; bin/tool-script")
        .prints("def main(): pass\ndata\nscript");
    site.ok("ls $P").prints("bin\nlib\nshare");
    site.ok("test -x $P/bin/tool; cat $P/bin/tool")
        .says(&format!("#!{prefix}/bin/python3.11\n"))
        .says("from tool.cli import main\n")
        .says("sys.exit(main())");
    site.ok("cat $P/bin/tool-admin").says("import Admin\n").says("sys.exit(Admin.run())");
}

#[test]
fn an_entry_point_may_name_extras() {
    let tool = CondaPackage::new("tool", "1.0").noarch_python(&["daemon = tool:serve [d]"]);
    let (site, _channel) = offering([python(), tool.depends(&["python"])]);
    let (site, _) = install(&site, &["tool"]);
    site.ok("cat $P/bin/daemon").says("sys.exit(serve())");
}

#[test]
fn noarch_python_is_refused_in_a_set_without_python() {
    let (site, _channel) = offering([python_code()]);
    ask_for(&site, &["tool"]);
    site.fails("mlstore build set").says("`tool`").says("the set has no Python");
}

fn with_folder_link(name: &str) -> CondaPackage {
    CondaPackage::new(name, "1.0").file("lib/own", "").link("lib64", "lib")
}

#[test]
fn a_file_goes_through_another_packages_link_to_a_folder() {
    let (site, _channel) = offering([
        with_folder_link("base"),
        CondaPackage::new("guest", "1.0").depends(&["base"]).file("lib64/deep/guest", "guest"),
    ]);
    let (site, _) = install(&site, &["guest"]);
    site.ok("cd $P; readlink lib64; ls lib; cat lib/deep/guest").prints("lib\ndeep\nown\nguest");
}

#[test]
fn a_package_wins_a_clash_with_its_dependency_unless_a_released_lock_says_otherwise() {
    let claiming = |name| CondaPackage::new(name, "1.0").file("etc/same", name);
    let (site, _channel) = offering([claiming("a").depends(&["z"]), claiming("z")]);
    let show = "mlstore run -- sh -c 'cat $CONDA_PREFIX/etc/same'";
    site.ok(&format!("mlstore init conda:a; {show}")).prints("a").says("those of `a` are used");
    site.ok("sed -i.old 's/^revision = .*/revision = 2/' mlstore.lock");
    site.ok(show).prints("z").says("mlstore update");
    site.ok(&format!("mlstore update; {show}")).prints("a");
}

fn scripted(name: &str, script: &str) -> CondaPackage {
    program(name, "1.0").file(&format!("bin/.{name}-post-link.sh"), script)
}

#[test]
fn link_scripts_run_in_order_on_each_machine_and_change_no_shared_tree() {
    let note = "echo $PKG_NAME $PKG_VERSION >> $PREFIX/etc/list";
    let first = format!("{note}; echo $PREFIX > $PREFIX/own; echo $RANDOM$RANDOM > $PREFIX/random");
    let second = format!("{note}; rm $PREFIX/bin/z; echo read me > $PREFIX/.messages.txt");
    let packages =
        [scripted("a", &second).depends(&["z"]), scripted("z", &first).file("etc/list", "top\n")];
    let (site, _channel) = offering(packages);
    let site = site.with_team_key();
    ask_for(&site, &["a"]);
    let show = "P=$(mlstore build set --cache cache); cat $P/etc/list; ls $P/bin
        test $P -ef $(cat $P/own); mlstore gc > /dev/null; mlstore verify > /dev/null";
    let linked = "top\nz 1.0\na 1.0\na";
    site.ok(show).prints(linked).says("read me");
    // A release that knows no link scripts must leave this record alone.
    site.ok(r#"grep -l '"linked"' $MLSTORE_HOME/records/* | xargs cat"#).says(r#""version": 2"#);
    site.ok("mlstore gc; mlstore cache push set --to cache --key team.key");
    let other = site.teammate("two");
    let other =
        if cfg!(target_os = "linux") { other.with("MLSTORE_SANDBOX", "landlock") } else { other };
    let [mine, theirs] = [site.built("set"), other.built("set --cache cache")];
    assert_eq!((&theirs["action"], &theirs["tree"]), (&"pull".into(), &mine["tree"]));
    other.ok(show).prints(linked);

    site.ok("mlstore export set --to bundle --key team.key");
    site.teammate("three").ok(&format!("mlstore import bundle > /dev/null; {show}")).prints(linked);
    site.ok("P=$(mlstore build set); chmod u+w $P/own; echo damage > $P/own");
    site.ok(&format!("mlstore verify --repair > /dev/null; {show}")).prints(linked);
}

#[test]
fn a_link_script_that_fails_in_the_sandbox_stops_the_install_until_it_is_skipped() {
    let (site, mut channel) = offering([]);
    channel.publish([scripted("a", &format!("touch {}", site.path("ran").display()))]);
    site.ok("mlstore init conda:a");
    let setting = "conda.skip-link-scripts = [\"a\"]";
    site.fails("mlstore run -- a").says("link script failed").says(setting);
    assert!(!site.path("ran").exists());
    site.write("mlstore.toml", format!("conda.packages = ['a']\n{setting}"));
    site.ok("mlstore run -- a").prints("a 1.0");
}

#[test]
fn a_set_whose_link_scripts_cannot_run_here_is_assembled_but_not_packed() {
    let (site, _channel) = offering([scripted("a", "true")]);
    site.ok("mlstore init conda:a --platform linux-arm64; mlstore build --platform linux-arm64");
    site.fails("mlstore pack --platform linux-arm64 --format tar --prefix /opt/a --to a.tar")
        .says("only a linux-arm64 machine can run");
}

#[test]
fn a_file_with_another_hash_than_the_channel_gave_is_refused() {
    let package = program("a", "1.0");
    let (site, _channel) = offering([package.clone()]);
    let mut changed = package.archive();
    changed[100] ^= 1;
    site.write(&package.path(), &changed);
    site.fails("mlstore init conda:a; mlstore build")
        .says(&sha256(package.archive()))
        .says(&sha256(&changed));
    site.assert_empty_store();
    site.write(&package.path(), package.archive());
    site.ok("mlstore run -- a").prints("a 1.0");
}

#[test]
fn a_request_that_cannot_be_solved_names_its_cause_and_changes_nothing() {
    let (site, _channel) = offering([
        program("low", "1.0"),
        program("low", "2.0"),
        program("picky", "1.0").depends(&["low >=2"]),
    ]);
    site.ok("mlstore init conda:low=1");
    let before = [site.read("mlstore.toml"), site.read("mlstore.lock")];
    site.fails("mlstore add conda:picky").says("cannot solve").says("picky").says("low >=2");
    site.fails("mlstore add conda:absent").says("cannot solve").says("absent");
    site.fails("mlstore add conda:elsewhere::picky").says("names another channel");
    assert_eq!(before, [site.read("mlstore.toml"), site.read("mlstore.lock")]);
}

#[test]
fn only_update_moves_to_a_newer_version_and_it_keeps_to_the_request() {
    let (site, mut channel) = offering([program("a", "1.0")]);
    site.ok("mlstore init 'conda:a<2'");
    channel.publish([program("a", "1.1"), program("a", "2.0")]);
    site.ok("mlstore lock; mlstore run -- a").prints("a 1.0").never_says("solving");
    site.ok("mlstore update; mlstore run -- a").prints("a 1.1");
    assert_eq!(locked_files(&site), ["noarch/a-1.1-0.conda"]);
}

#[test]
fn the_bill_of_materials_has_each_packages_purl_licence_and_hash() {
    let app = program("app", "1.0").depends(&["low"]).licence("MIT");
    let low = program("low", "2.1").build_number(3).licence("BSD-3-Clause").tar_bz2();
    let (site, _channel) = offering([app.clone(), low.clone()]);
    let bill = site.ok("mlstore init conda:app; mlstore sbom").json();
    for (package, purl, licence) in [
        (app, "pkg:conda/app@1.0?build=0&channel=conda-forge", "\"MIT\""),
        (low, "pkg:conda/low@2.1?build=3&channel=conda-forge", "\"BSD-3-Clause\""),
    ] {
        // Scanners read only the top level.
        let component = bill["components"].as_array().unwrap().iter().find(|it| it["purl"] == purl);
        let component = component.unwrap_or_else(|| panic!("{purl}: {bill:#}"));
        assert_eq!(component["type"], "library");
        assert!(component["licenses"].to_string().contains(licence), "{component:#}");
        assert_eq!(component["hashes"][0]["content"], sha256(package.archive()));
    }
}

#[test]
fn both_archive_formats_give_the_same_tree() {
    let package = with_folder_link("a").file("bin/a", "#!/bin/sh\n");
    let [conda, tar_bz2] = [package.clone(), package.tar_bz2()].map(|package| {
        let (site, _channel) = offering([package]);
        ask_for(&site, &["a"]);
        site.built("set")
    });
    assert_ne!(conda["key"], tar_bz2["key"]);
    assert_eq!(conda["tree"], tar_bz2["tree"]);
}

/// Locks record trees, so an installer that gives another tree under the same key breaks them.
#[test]
fn a_fixed_set_keeps_its_key_and_its_tree() {
    let old = placeholder();
    let packages = [
        python(),
        python_code(),
        with_folder_link("base").file("etc/same", "base"),
        CondaPackage::new("guest", "1.0").file("lib64/guest", "").file("etc/same", "guest"),
        CondaPackage::new("new", "1.0")
            .relocated_file("bin/new", &format!("#!{old}/bin/python\n"), "text", &old)
            .relocated_file("share/binary", &binary_naming(&old), "binary", &old),
        CondaPackage::new("old", "1.0").file("etc/old", OLD_PLACEHOLDER).has_prefix("etc/old\n"),
    ];
    // The key covers the archives' bytes, and zstd's output changes between its releases.
    let (site, _channel) = offering(packages.map(CondaPackage::tar_bz2));
    ask_for(&site, &["python", "tool", "base", "guest", "new", "old"]);
    let hashes = ["linux-x86_64", "darwin-arm64"].map(|platform| {
        // As version 2 of the lock has it.
        site.ok(&format!(
            "mlstore fetch set-{platform}
            sed -i.old 's/^revision = .*/activates = true/' manifests/set/1.0.lock"
        ));
        let built = site.built(&format!("set-{platform}"));
        format!("{platform}\nkey {}\ntree {}", built["key"], built["tree"])
    });
    insta::assert_snapshot!(hashes.join("\n"), @r#"
    linux-x86_64
    key "a0c31a6079d0a306d68601116f91e99a47762db8ea29bd5ecac1e916e04e3540"
    tree "bee0301e0e1bbafde81af0824c6a74a0e936123875ea489851d8de7cf5deda20"
    darwin-arm64
    key "adaf17886e59b17c6375c751fade0ea3bca55d26947687ace557ac2860466565"
    tree "a36351d9b06a0e7311f9889bcf5ff27915c728360892f7783ff7009a0e351054"
    "#);
}

#[cfg(target_os = "linux")]
#[test]
fn random_sets_get_what_micromamba_gives() {
    // In 665, a package puts a limit on its own name.
    crate::support::compare_seeds((0..36).chain([665]), crate::support::compare_with_micromamba);
}

#[test]
fn a_busy_bucket_behind_a_private_authority_serves_old_packages_from_elsewhere() {
    let package = program("a", "1.0").tar_bz2();
    let (site, _channel) = offering([package.clone()]);
    let path = "channel/conda-forge/noarch/repodata.json";
    let mut repodata: serde_json::Value = serde_json::from_str(&site.read(path)).unwrap();
    let record = repodata["packages"]["a-1.0-0.tar.bz2"].as_object_mut().unwrap();
    record.retain(|key, _| key != "sha256" && key != "size");
    let md5 = hex::encode(<md5::Md5 as md5::Digest>::digest(package.archive()));
    record.insert("md5".into(), md5.clone().into());
    repodata["info"]["base_url"] = "/pool/".into();
    site.ok(&format!("mkdir channel/pool; mv {} channel/pool", package.path()));

    let folder = site.path("channel");
    let bucket = crate::support::Server::start(move |request| match request.number {
        0..6 => request.send(
            ["429 Too Many Requests", "503 Busy"][request.number % 2],
            "Retry-After: 1\r\n",
            b"",
        ),
        _ if folder.join(&request.path[1..]).exists() => request.send_from(&folder),
        _ => request.send("403 Forbidden", "", b""),
    });
    let (url, authority) = bucket.over_tls();
    site.use_mirror("conda", &url);
    site.write("../one/company.pem", authority);
    site.write("../one/.condarc", "ssl_verify: ~/company.pem");
    site.write(path, repodata.to_string().replace(&md5, &"0".repeat(32)));
    site.fails("mlstore init conda:a").says("MD5");
    site.write(path, repodata.to_string());
    site.ok("rm -r $MLSTORE_HOME/downloads; mlstore init conda:a; rm -r $MLSTORE_HOME/downloads");
    site.ok("mlstore run -- a").prints("a 1.0");
}
