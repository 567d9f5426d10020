//! What a newcomer meets first: a bare machine, `doctor`, a system that is too old, and CMake.

use crate::support::{Index, Server, Site, closed_port, sha256, tar_of, wheel};

#[test]
fn the_default_index_is_asked_with_no_other_program() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "").with("PIP_INDEX_URL", "");
    let (sender, asked) = std::sync::mpsc::channel();
    let proxy = Server::start(move |request| {
        sender.send(request.path.clone()).unwrap();
        request.send("403 Forbidden", "", b"");
    });
    let source = format!("url = 'mirror://pypi/six/six-1.16.0.tar.gz'\nsha256 = '{}'", sha256(""));
    site.manifest("a", &format!("[[source]]\n{source}"));
    let site = site.with("HTTPS_PROXY", &proxy.url).with("NO_PROXY", "").with("no_proxy", "");
    site.fails("program=$(command -v mlstore); PATH=/nowhere $program fetch a");
    let default = uv_distribution_types::PYPI_URL.host_str().unwrap();
    assert_eq!(asked.try_recv(), Ok(format!("{default}:443")));
}

#[test]
fn doctor_compiles_and_asks_each_server_and_shows_no_secret() {
    let site = Site::warm();
    let server = Server::start(|request| match request.path.contains("closed") {
        true => request.send("401 Unauthorized", "", b""),
        false => request.send_file(b""),
    });
    let with_login = server.url.replace("//", "//me:secret-1@");
    let site = site.with("PIP_INDEX_URL", format!("{with_login}/secret-2/simple"));
    site.with("PYTHONPATH", "/secret-3")
        .ok("mlstore doctor")
        .says(concat!("ok mlstore: ", env!("CARGO_PKG_VERSION")))
        .says("ok sandbox")
        .says("ok compiler")
        .says(&format!("ok index {}/…", server.url))
        .says("ok channel conda-forge")
        .says("PYTHONPATH")
        .never_says("secret");
    // An earlier success proves nothing about today.
    site.ok("mlstore doctor").says("running the build script of compiler-test");

    let gone = format!("http://127.0.0.1:{}/secret-4", closed_port());
    site.write(
        "mlstore.toml",
        format!(
            "conda.channels = ['{}/closed/secret-5']\n\
             environment.other.python.index = [{{ name = 'team', url = '{gone}' }}]",
            server.url
        ),
    );
    site.fails("mlstore doctor --cache nowhere --json")
        .says("401 Unauthorized")
        .says("Connection refused")
        .says("no such folder")
        .says("\"errors\": 3")
        .never_says("secret");
    let requests = server.requests();
    site.ok("mlstore doctor --offline").says("not asked");
    assert_eq!(server.requests(), requests);
}

#[test]
fn doctor_reports_a_broken_compiler_and_not_the_users_name() {
    let site = Site::warm();
    site.write("manifests/cc/99.toml", "source = [{ path = 'cc', dest = 'bin' }]");
    site.write("manifests/cc/cc", "#!/bin/sh\necho 'no licence' >&2; exit 1");
    let home = site.home.parent().unwrap().display().to_string();
    site.with("HOME", &home)
        .fails("mlstore doctor")
        .says("no licence")
        .says("free for ~/home")
        .never_says(&home);
}

#[test]
fn doctor_quotes_no_line_of_settings_and_hides_the_user_also_when_it_cannot_start() {
    let site = Site::warm().with("USER", "tester");
    site.write("mlstore.toml", "env.TOKEN = secret");
    let place = format!("{}/mlstore.toml:1", site.folder.display());
    site.fails("mlstore doctor --offline").says(&place).never_says("secret");
    site.fails("MLSTORE_HOME='/srv/tester/a b' mlstore doctor").says("/USER/").never_says("tester");
}

#[test]
fn with_no_sandbox_prebuilt_packages_install_and_owe_their_checks() {
    let site = Site::warm();
    site.plain("a", &[("bin/a", "#!/bin/sh\necho a")], "[check]\nscript = 'a'");
    site.scripted("b", "", "touch $out/file");
    // A Mac's sandbox does not start on Linux, as it does not inside another.
    let mac = site.another_home("mac").with("MLSTORE_TEST_MACHINE", "darwin-arm64");
    mac.ok("mlstore run a -- a").prints("a").says("still owed: no sandbox starts here");
    mac.fails("mlstore build b").says("no sandbox works here");
    mac.fails("mlstore doctor --offline").says("prebuilt packages install");

    site.with("MLSTORE_SANDBOX", "seatbelt").ok("mlstore build a; mlstore info a").says("owed by");
    site.ok("mlstore build a --check; mlstore info a").says("passed");
}

#[test]
fn a_wheel_that_needs_a_newer_macos_is_reported_with_the_one_step_to_take() {
    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_INDEX_URL", &index.url);
    // An old version for another Python must not be taken for the cause.
    index.publish("engine-1.0-cp38-cp38-macosx_11_0_arm64.whl", &wheel("engine", "1.0", &[]));
    index.publish("engine-2.0-cp312-cp312-macosx_14_0_arm64.whl", &wheel("engine", "2.0", &[]));
    let failure = site
        .fails("mlstore init python@3.12 'pypi:engine>0' --platform darwin-arm64")
        .says("the wheels of engine 2.0 for darwin-arm64 need macOS 14.0 or later");
    assert_eq!(failure.stderr.matches("\nhint: ").count(), 1);
    site.ok(&format!("{}; cat mlstore.toml", failure.suggests("mlstore init")))
        .says("[platform.darwin-arm64]\nhost.min-os = \"14.0\"");

    site.ok("rm mlstore.*; mlstore init python@3.12 --platform darwin-arm64");
    site.fails("mlstore add pypi:engine")
        .says("set `host.min-os = \"14.0\"` under `[platform.darwin-arm64]`");
    site.fails("rm mlstore.*; mlstore init --min-os 14.0").says("no version of the system");
}

#[test]
fn an_sdist_that_stands_in_for_a_newer_systems_wheel_says_so() {
    let site = Site::warm();
    let index = Index::start(&site);
    index.publish("engine-2.0-py3-none-macosx_14_0_arm64.whl", &wheel("engine", "2.0", &[]));
    let metadata = "Metadata-Version: 2.2\nName: engine\nVersion: 2.0\n";
    let sdist =
        tar_of(&[(b'0', "engine-2.0/PKG-INFO", metadata), (b'0', "engine-2.0/setup.py", "")]);
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, &sdist).unwrap();
    index.publish("engine-2.0.tar.gz", &packed.finish().unwrap());
    site.write(
        "mlstore.toml",
        format!(
            "packages = ['python@3.12']\nplatforms = ['darwin-arm64']\n\
             python.requirements = ['engine']\n\
             python.index = [{{ url = '{}', packages = ['engine'] }}]",
            index.url
        ),
    );
    site.ok("mlstore lock").says("need macOS 14.0 or later, so it will be built from its source");
}

#[test]
fn a_failed_init_says_how_to_get_the_file_that_its_other_hints_name() {
    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_INDEX_URL", &index.url);
    index.publish("engine-1.0-py3-none-macosx_11_0_arm64.whl", &wheel("engine", "1.0", &[]));
    index.publish_wheel("other", "1.0", &[]);
    let failure = site.fails("mlstore init python@3.12 pypi:engine").says("[python.replace.");
    site.ok(&format!("{}; test ! -e mlstore.lock", failure.suggests("mlstore init")));
    let stand_in = "[python.replace.linux-x86_64]\nengine = 'other==1.0'";
    site.write("mlstore.toml", site.read("mlstore.toml") + stand_in);
    site.ok("mlstore run -- other").prints("other 1.0");
}

#[test]
fn cmake_finds_a_library_wherever_its_package_keeps_it() {
    let site = Site::warm();
    site.scripted(
        "a",
        "deps.build = ['cc']\nexport.library-path = ['lib/a']\nexport.search.CMAKE_PREFIX_PATH = []
        export.pkg-config.answer = { libs = ['answer', 'm'], cflags = ['-DOFFSET=2'] }",
        "mkdir -p $out/lib/a $out/include; echo 'int answer(void);' > $out/include/answer.h
        echo 'int answer(void) { return 40; }' | cc -xc -shared - -o $out/lib/a/libanswer.so",
    );
    site.write("main.c", "#include <answer.h>\nint main(void) { return answer() + OFFSET; }");
    site.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)
        project(main C)
        find_path(HEADERS answer.h REQUIRED)
        find_library(LIBRARY answer REQUIRED)
        find_package(Answer REQUIRED)
        add_executable(main main.c)
        target_link_libraries(main Answer::Answer)",
    );
    site.ok("mlstore init a cmake ninja; mlstore run -- sh -ec 'cmake -G Ninja -B b; ninja -C b'");
    site.sh("env -i b/main").exits(42);
    site.ok("mlstore run -- true").never_says("warning");
}

#[test]
fn what_finder_leaves_in_a_folder_changes_no_key() {
    let site = Site::new();
    site.plain("a", &[("inner/file", "")], "");
    let key = site.key("a");
    site.write("manifests/a/files/inner/.DS_Store", "icons");
    assert_eq!(site.key("a"), key);
    site.ok("ls -A $(mlstore build a)/inner").prints("file");
}

#[test]
fn a_fetch_script_trusts_the_authorities_that_mlstore_does() {
    let site = Site::warm();
    site.ok("mlstore build base");
    let certificate =
        "-----BEGIN CERTIFICATE-----\nb3VyIG93biBhdXRob3JpdHk=\n-----END CERTIFICATE-----\n";
    site.write("authorities/team.pem", certificate);
    let fetch = "fetch.script = 'grep b3VyIG93biBhdXRob3JpdHk= $SSL_CERT_FILE $CARGO_HTTP_CAINFO'";
    site.scripted("a", fetch, "touch $out/file");
    site.fails("mlstore build a");
    site.with("SSL_CERT_DIR", site.path("authorities").display()).ok("mlstore build a");
}

#[test]
fn a_work_folder_outside_the_home_goes_when_the_work_does() {
    let site = Site::new().with("MLSTORE_SANDBOX", "landlock");
    site.scripted(
        "a",
        "",
        "echo in $PWD; test -e again || { touch again; false; }; touch $out/file",
    );
    let failed_in = |flag: &str| {
        let said = site.fails(&format!("mlstore build a {flag}")).stderr;
        std::path::PathBuf::from(said.split("| in ").nth(1).unwrap().lines().next().unwrap())
    };
    let folder = failed_in("");
    assert!(!folder.starts_with(site.home.parent().unwrap()) && !folder.exists());
    let folder = failed_in("--keep-failed");
    assert!(folder.exists());
    site.ok("mlstore gc --all");
    assert!(!folder.exists());
    let folder = failed_in("--keep-failed");
    site.ok("mlstore build a --resume");
    assert!(!folder.exists());
}
