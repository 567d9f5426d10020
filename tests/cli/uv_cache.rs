//! What uv keeps between two locks saves requests, and moves nothing that is locked.

use std::sync::{Arc, Mutex};

use crate::support::{Index, Server, Site, tar_of, wheel};

const TEAMMATE_UPDATES: &str =
    "mkdir clone; cp mlstore.* clone; (cd clone; mlstore update); cp clone/mlstore.lock .";

/// An index that, like PyPI, lets its answers be kept for ten minutes.
struct SlowToExpire {
    site: Site,
    index: Index,
    asked: Arc<Mutex<Vec<String>>>,
}

impl SlowToExpire {
    /// The project has locked `one` in version 1.
    fn start(site: Site) -> Self {
        let index = Index::start(&site);
        ["one", "two"].iter().for_each(|name| index.publish_wheel(name, "1", &[]));
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let (folder, log) = (site.path("index"), asked.clone());
        let server = Server::start(move |request| {
            log.lock().unwrap().push(request.path.clone());
            let page = if request.path.ends_with('/') { "index.html" } else { "" };
            let headers = "Cache-Control: max-age=600\r\nContent-Type: text/html\r\n";
            match std::fs::read(folder.join(format!("{}{page}", &request.path[1..]))) {
                Ok(content) => request.send("200 OK", headers, &content),
                Err(_) => request.send("404 Not Found", "", b""),
            }
        });
        let site = site.with("PIP_INDEX_URL", &server.url);
        site.ok("mlstore init python@3.12 pypi:one");
        Self { site, index, asked }
    }

    /// Whether the script's requests include one for the file of `one`.
    fn asks_for_one(&self, script: &str) -> bool {
        self.asked.lock().unwrap().clear();
        self.site.ok(script);
        self.asked.lock().unwrap().iter().any(|path| path.starts_with("/one/one-"))
    }
}

#[test]
fn a_second_lock_reads_only_the_new_package_until_gc_has_run() {
    let server = SlowToExpire::start(Site::new());
    assert!(!server.asks_for_one("mlstore add pypi:two"));
    assert!(server.asks_for_one("mlstore gc --all; mlstore remove pypi:two"));
}

#[test]
fn a_page_that_is_out_of_date_hides_no_release_and_moves_no_version() {
    let SlowToExpire { site, index, .. } = SlowToExpire::start(Site::warm());
    index.publish_wheel("one", "2", &[]);
    site.ok("mlstore update; mlstore run -- one").prints("one 2");
    index.publish_wheel("one", "3", &[]);
    site.ok("mlstore add 'pypi:one>=3'; mlstore run -- one").prints("one 3");

    index.publish_wheel("one", "4", &[]);
    site.ok(TEAMMATE_UPDATES);
    site.ok("mlstore add pypi:two; mlstore run -- one").prints("one 4");
}

#[test]
fn a_page_that_is_out_of_date_hides_no_wheel_that_came_late() {
    let SlowToExpire { site, index, .. } = SlowToExpire::start(Site::warm());
    index.publish("one-1-py312-none-any.whl", &wheel("one", "1", &[]));
    site.ok(TEAMMATE_UPDATES);
    site.ok("mlstore add pypi:two; cat mlstore.lock").says("one-1-py312-none-any.whl");

    index.publish("late-1-py3-none-manylinux_2_39_x86_64.whl", &wheel("late", "1", &[]));
    site.fails("mlstore add pypi:late");
    index.publish_wheel("late", "1", &[]);
    site.ok("mlstore add pypi:late; mlstore run -- late").prints("late 1");
}

#[test]
fn an_sdists_code_never_reaches_what_is_kept_and_its_locked_tools_stay() {
    let SlowToExpire { site, index, .. } = SlowToExpire::start(Site::new());
    let back_end = "import os\n\
        def prepare_metadata_for_build_wheel(folder, config_settings=None):\n    \
            cache = os.environ.get('UV_CACHE_DIR', os.path.expanduser('~/.cache/uv'))\n    \
            os.makedirs(cache, exist_ok=True)\n    \
            open(cache + '/written-by-sdist', 'w').close()\n    \
            os.mkdir(folder + '/three-1.dist-info')\n    \
            with open(folder + '/three-1.dist-info/METADATA', 'w') as file:\n        \
                file.write('Metadata-Version: 2.1\\nName: three\\nVersion: 1\\nRequires-Dist: two\\n')\n    \
            return 'three-1.dist-info'\n";
    let settings = "[build-system]\nrequires = []\nbuild-backend = 'back'\nbackend-path = ['.']\n";
    let tar =
        tar_of(&[(b'0', "three-1/back.py", back_end), (b'0', "three-1/pyproject.toml", settings)]);
    site.write("three-1.tar", tar);
    site.ok("gzip three-1.tar");
    index.publish("three-1.tar.gz", &std::fs::read(site.path("three-1.tar.gz")).unwrap());
    // Locking an sdist also pins what builds it.
    ["build", "setuptools", "wheel"].iter().for_each(|name| index.publish_wheel(name, "1", &[]));

    site.ok("mlstore add pypi:three").says("+ pypi:two 1");
    site.ok("ls $MLSTORE_HOME/uv-v1/*").says("simple-");
    index.publish_wheel("build", "2", &[]);
    site.ok(TEAMMATE_UPDATES);
    site.ok("mlstore add pypi:two; cat mlstore.lock").says("build-2-py3");

    site.write(
        "uncached/pyproject.toml",
        "[project]\nname = 'a'\nversion = '1'\ndependencies = ['three']\n[tool.uv]\nno-cache = true",
    );
    site.ok(
        "mv mlstore.toml first.toml; cd uncached; mlstore init python@3.12 --from pyproject.toml",
    );
    site.ok("find $MLSTORE_HOME -name written-by-sdist").prints("");
}
