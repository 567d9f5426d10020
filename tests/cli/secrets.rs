//! A login reaches its own server, and nothing else.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::{Channel, CondaPackage, Index, Server, Site, sha256, tar_of, wheel};

const MARK: &str = "planted-4711";

/// A build back end that fails if it can find the mark, whose halves it knows.
const SEARCHER: &str = r#"import base64, os, zipfile
def search():
    mark = "-".join(["planted", "4711"])
    marks = [mark.encode(), base64.b64encode(b"me:" + mark.encode())]
    seen = {"variables": repr(os.environ).encode()}
    for top in {os.path.dirname(os.environ["HOME"]), "/tmp"}:
        for folder, _, names in os.walk(top):
            if "/store/" not in folder:
                paths = [os.path.join(folder, name) for name in names]
                seen.update({path: open(path, "rb").read() for path in paths if os.path.isfile(path)})
    assert len(seen) > 1
    assert not [place for place, content in seen.items() if any(it in content for it in marks)]
def get_requires_for_build_wheel(config_settings=None):
    search()
    return []
def build_wheel(folder, config_settings=None, metadata_directory=None):
    search()
    name = "searcher-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("searcher-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: searcher\nVersion: 1\n")
        wheel.writestr("searcher-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("searcher-1.dist-info/RECORD", "")
    return name
"#;

/// Serves the site's folder to whoever has the mark: as a password, in the query or in the path.
fn guarded(site: &Site) -> Server {
    let folder = site.folder.clone();
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{MARK}")));
    Server::start(move |request| {
        if request.header("authorization") != login && !request.path.contains(MARK) {
            return request.send("401 Unauthorized", "", b"");
        }
        request.path = request.path.split('?').next().unwrap().replace(&format!("/t/{MARK}"), "");
        request.send_from(&folder);
    })
}

#[test]
fn a_planted_login_is_in_nothing_that_mlstore_writes_prints_or_confines() {
    let site = Site::warm().with_team_key();
    let index = Index::start(&site);
    let mut channel = Channel::new(&site.another_home("unused"));
    channel.publish([CondaPackage::new("tool", "1.0").file("bin/tool", "#!/bin/sh\n")]);
    let build_system = "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']";
    let files = [("searcher-1/pyproject.toml", build_system), ("searcher-1/own.py", SEARCHER)];
    let mut sdist = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut sdist, &tar_of(&files.map(|(a, b)| (b'0', a, b)))).unwrap();
    index.publish("searcher-1.tar.gz", &sdist.finish().unwrap());
    let names = ["one", "two", "three", "four"];
    names.iter().for_each(|name| index.publish_wheel(name, "1", &[]));
    site.write("files/direct-1-py3-none-any.whl", wheel("direct", "1", &[]));
    site.write("files/data", &site.version);

    let [by_variable, by_pip, by_uv, by_conda, by_mirror, by_netrc] =
        [(); 6].map(|()| guarded(&site));
    let (by_variable, authority) = by_variable.over_tls();
    let by_netrc = by_netrc.url.replace("127.0.0.1", "localhost");
    let with_login = |server: &Server| server.url.replace("//", &format!("//me:{MARK}@"));
    let roots =
        std::env::var("SSL_CERT_FILE").unwrap_or("/etc/ssl/certs/ca-certificates.crt".into());
    site.write("../roots.pem", std::fs::read_to_string(roots).unwrap() + &authority);
    let settings = [
        (".netrc", format!("machine localhost login me password {MARK}")),
        (".condarc", format!("channels: ['{}/t/{MARK}/channel/conda-forge']", by_conda.url)),
        (
            ".config/uv/uv.toml",
            format!(
                "index = [{{ url = '{}/index?token={MARK}', name = 'u', explicit = true }}]",
                by_uv.url
            ),
        ),
        (".config/mlstore/config.toml", format!("mirrors.own = ['{}']", with_login(&by_mirror))),
    ];
    settings.iter().for_each(|(name, text)| site.write(&format!("../one/{name}"), text));
    let site = site
        .with("SSL_CERT_FILE", site.path("../roots.pem").display())
        .with("UV_INDEX_TEAM_USERNAME", "me")
        .with("UV_INDEX_TEAM_PASSWORD", MARK)
        .with("PIP_FIND_LINKS", format!("{}/index/two/", with_login(&by_pip)))
        .with("MLSTORE_CACHES", format!("{}/no-cache", with_login(&by_mirror)))
        .with("MLSTORE_CACHE_TOKEN", MARK)
        .with("AWS_SECRET_ACCESS_KEY", MARK)
        .with("ALL_PROXY", format!("http://me:{MARK}@127.0.0.1:1"))
        .with("NO_PROXY", "*,127.0.0.1");

    site.write("app/mlstore.toml", "");
    let app = site.within("app");
    let fetch = "[fetch]\nscript = '! env | grep planted-471[1]'\n[build]\nscript = 'cp data $out'";
    let hash = sha256(&site.version);
    app.manifest(
        "a",
        &format!("source = [{{ url = 'mirror://own/files/data', sha256 = '{hash}' }}]\n{fetch}"),
    );
    app.write(
        "mlstore.toml",
        format!(
            "packages = ['python@3.12', 'a', 'set']
            [python]
            requirements = ['searcher', 'one', 'three', 'four',
                'direct @ {by_netrc}/files/direct-1-py3-none-any.whl']
            index = [
                {{ name = 'team', url = '{by_variable}/index', packages = ['searcher', 'one'] }},
                {{ url = '{}/index', packages = ['three'] }},
                {{ url = '{by_netrc}/index', packages = ['four'] }},
            ]",
            by_uv.url
        ),
    );
    let channel = format!("{}/channel/conda-forge", by_conda.url);
    app.manifest("set", &format!("conda = {{ packages = ['tool'], channels = ['{channel}'] }}"));
    let key = "--key ../team.key";
    let outcome = app.ok(&format!(
        "export MLSTORE_LOG=debug
        for command in lock 'build -v --json' update 'fetch --to fetched' sbom env list 'info a' \\
            'why pypi:one' 'log a' 'cache push --to cache {key}' 'export --to bundle {key}' \\
            'pack --to image.tar -- one' 'run -- three' 'gc --dry-run'; do
          mlstore $command
        done
        mlstore doctor || true"
    ));
    outcome.never_says(MARK).says("three 1");
    app.unpack_image("image.tar", "root");
    let home = "$MLSTORE_HOME/{records,logs,inputs,recipes-v1,stamps}";
    app.ok(&format!("grep -rlsa {MARK} . {home} || true")).prints("");
}

#[test]
fn a_login_in_a_shared_file_is_refused_and_never_repeated() {
    let site = Site::warm();
    let hash = sha256("");
    let server = Server::start(|request| request.send("404 Not Found", "", b""));
    let place = &server.url["http://".len()..];
    for form in [
        format!("{MARK}@{place}/a.zip"),
        format!("me:{MARK}@{place}/a.zip"),
        format!("{place}/a.zip?token={MARK}"),
    ] {
        let url = format!("http://{form}");
        for manifest in [
            format!("source = [{{ url = '{url}', sha256 = '{hash}' }}]"),
            format!("source = [{{ url = 'http://{place}/a', sha256-url = '{url}' }}]"),
            format!("source = [{{ git = '{url}', rev = '{}' }}]", &hash[..40]),
            format!("conda = {{ packages = ['a'], channels = ['{url}'] }}"),
            format!("deps.run = ['python@3.12']\npython.requirements = ['a @ {url}']"),
            format!("python.index = [{{ url = '{url}' }}]"),
        ] {
            site.manifest("a", &manifest);
            site.fails("mlstore build a").says("login").never_says(MARK);
        }
        site.write(
            "pyproject.toml",
            format!("project = {{ name = 'p', version = '1', dependencies = ['a @ {url}'] }}"),
        );
        site.fails("mlstore init python@3.12 --from pyproject.toml").says("login").never_says(MARK);
        site.write("requirements.txt", format!("a @ {url}"));
        site.sh(
            "mlstore init --no-lock --from requirements.txt; cat mlstore.toml; rm mlstore.toml",
        )
        .never_says(MARK);
    }
    assert_eq!(server.requests(), 0);
}

#[test]
fn a_lock_that_has_a_login_is_cleaned_and_its_owner_is_told() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    site.write("web/file", "content");
    let server = Server::of_folder(site.path("web"));
    site.manifest(
        "a",
        &format!("source = [{{ url = '{}/file', sha256 = '{}' }}]", server.url, sha256("content")),
    );
    site.ok("mlstore init a");
    let clean = site.read("mlstore.lock");
    for (from, to) in
        [("http://", format!("http://{MARK}@")), ("/file\"", format!("/file?token={MARK}\""))]
    {
        site.write("mlstore.lock", clean.replace(from, &to));
        site.ok("mlstore build").says("change that password or token").never_says(MARK);
        assert_eq!(site.read("mlstore.lock"), clean);
    }
}
