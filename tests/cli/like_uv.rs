//! A repository that works with uv gets the same from mlstore: its lock, workspace and settings.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::{Index, Server, Site, compare_seeds, compare_with_uv, wheel};

#[test]
fn random_projects_get_what_uv_sync_gives() {
    // In 771, two indexes have a file of one name.
    compare_seeds((0..36).chain([771]), compare_with_uv);
}

/// A site with uv on its `PATH`, whose main index has `one` and `two` in version 1.
fn with_uv() -> (Site, Index) {
    let site = Site::warm();
    let index = Index::start(&site);
    ["one", "two"].iter().for_each(|name| index.publish_wheel(name, "1", &[]));
    let tools = site.ok("mlstore build uv python@3.12").text().replace('\n', "/bin:");
    let path = site.ok("echo $PATH").text();
    let site =
        site.with("PATH", format!("{tools}/bin:{path}")).with("UV_DEFAULT_INDEX", &index.url);
    (site.with("UV_NO_CACHE", 1).with("UV_PYTHON_DOWNLOADS", "never"), index)
}

fn project(name: &str, needs: &[&str], rest: &str) -> String {
    format!(
        "[project]\nname = '{name}'\nversion = '1'\nrequires-python = '==3.12.*'\ndependencies = {needs:?}\n{rest}"
    )
}

#[test]
fn a_current_uv_lock_is_followed_at_every_lock_and_a_stale_one_moves_nothing() {
    let (site, index) = with_uv();
    site.write("pyproject.toml", project("app", &["one"], "[tool.uv]\nrequired-version = '>=0.9'"));
    site.ok("uv lock");
    index.publish_wheel("one", "2", &[]);
    index.publish("one-1-1-py3-none-any.whl", &wheel("one", "9", &[]));
    site.ok("mlstore init --from pyproject.toml; mlstore run -- one").prints("one 1");
    site.ok("mlstore update; mlstore run -- one").prints("one 1").says("uv lock --upgrade");
    site.ok("uv lock --upgrade");
    site.fails("mlstore build --locked").says("uv.lock");
    site.ok("mlstore run -- one").prints("one 2");

    site.ok("mlstore add pypi:two").says("is not current");
    index.publish_wheel("one", "3", &[]);
    site.ok("mlstore update pypi:one; mlstore remove pypi:two; mlstore run -- one").prints("one 2");
    site.write("mlstore.toml", site.read("mlstore.toml") + "constraints = ['one<2']\n");
    site.ok("mlstore lock").says("one: 1 in place of 2");
}

#[test]
fn a_uv_lock_that_names_pypi_is_followed_through_a_mirror() {
    let (site, index) = with_uv();
    index.publish_wheel("absent", "1", &[]);
    index.publish("Old.Name-1-py3-none-any.whl", &wheel("Old.Name", "1", &[]));
    site.write(
        "pyproject.toml",
        project("app", &["one", "old-name", "absent; os_name == 'nt'"], ""),
    );
    site.ok("uv lock; rm -r index/absent");
    let public = uv_distribution_types::PYPI_URL.as_str();
    let named = |url: &str| format!("registry = \"{url}\"");
    let lock = site.read("uv.lock").replace(&named(&format!("{}/", index.url)), &named(public));
    assert!(lock.contains(public));
    site.write("uv.lock", lock);
    site.ok("mlstore init --from pyproject.toml; mlstore run -- one")
        .prints("one 1")
        .never_says("warning");
    assert!(!site.read("mlstore.lock").contains(public));
}

#[test]
fn a_released_lock_stays_as_it_is_beside_a_uv_lock() {
    let (site, index) = with_uv();
    site.write("pyproject.toml", project("app", &["one"], ""));
    site.ok("mlstore init --from pyproject.toml; sed -i '/^revision = 4/d; s/^version = 3/version = 2/' mlstore.lock");
    let lock = site.read("mlstore.lock");
    index.publish_wheel("one", "2", &[]);
    site.ok("uv lock; mlstore run --locked -- one").prints("one 1").says("other versions than");
    assert_eq!(site.read("mlstore.lock"), lock);
    site.ok("mlstore update; mlstore run -- one").prints("one 2");
}

#[test]
fn one_lock_serves_each_member_of_a_workspace_from_its_own_folder() {
    let site = Site::warm();
    let index = Index::start(&site);
    index.publish_wheel("one", "1", &[]);
    index.publish_wheel("two", "1", &[]);
    index.publish_wheel("lib", "9", &[]);
    let team = format!("index = [{{ name = 'team', url = '{}' }}]", index.url);
    let members = "workspace = { members = ['packages/*'], exclude = ['packages/old'] }";
    let root = format!("[tool.uv]\n{team}\n{members}\nsources.lib.workspace = true");
    let built =
        "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'";
    site.write("pyproject.toml", &root);
    site.write("packages/lib/pyproject.toml", project("lib", &[], built));
    site.write("packages/lib/src/lib/__init__.py", "print('ours')");
    site.write("packages/app/pyproject.toml", project("app", &["lib", "one"], ""));
    site.write("packages/old/pyproject.toml", project("old", &["one==7"], ""));
    let run = "mlstore run -- python -c 'import lib, one'";
    site.ok(&format!("mlstore init --from pyproject.toml; {run}")).prints("ours");
    let [app, lib] = ["packages/app", "packages/lib"].map(|folder| site.within(folder));
    lib.write("src/lib/__init__.py", "print('edited')");
    app.ok(run).prints("edited");
    lib.fails(run).says("No module named 'one'");
    lib.ok("mlstore add pypi:two");
    assert!(lib.read("pyproject.toml").contains("two"));
    app.ok("mlstore run --locked -- two").prints("two 1");

    // A new member is noticed.
    site.ok("sleep 0.1; mlstore run -- true");
    site.write("packages/new/pyproject.toml", project("new", &["one==7"], ""));
    site.fails("mlstore run -- true").says("one==7");
    site.ok("rm -r packages/new mlstore.*");
    app.ok(&format!("mlstore init --from pyproject.toml; {run}")).prints("edited");
}

#[test]
fn the_python_that_a_project_asks_for_is_taken_or_refused() {
    let site = Site::warm();
    let start =
        "rm -f mlstore.toml; mlstore init --no-lock --from pyproject.toml; cat mlstore.toml";
    site.write(
        "pyproject.toml",
        "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.10'",
    );
    for (wanted, taken) in
        [("3.14", "python@3.14"), ("3.11.4", "python 3.11.4.*"), ("3.13t", "_cp3*t")]
    {
        site.write(".python-version", wanted);
        assert!(site.ok(start).text().contains(taken), "{wanted}");
    }
    for wanted in ["3.9", "pypy3.10"] {
        site.write(".python-version", wanted);
        site.fails(start).says(wanted);
    }
    site.ok("rm .python-version");
    let package =
        "name = 'b'\nsource.registry = '.'\nwheels = [{ path = 'b-1-cp312-cp312-win32.whl' }]";
    site.write("uv.lock", format!("[[package]]\n{package}"));
    site.ok(start).says("python@3.12");
    site.write(
        "pyproject.toml",
        "[tool.poetry]\nname = 'a'\ndependencies.python = '>=3.9,<3.11'\ngroup.dev = {}",
    );
    site.ok(start).says("python@3.10").says("not carried over: `tool.poetry.group`");
}

#[test]
fn a_marker_is_judged_for_the_oldest_system_and_uvs_warnings_are_shown() {
    let (site, index) = with_uv();
    index.publish_wheel(
        "top",
        "1",
        &["one; platform_release >= '23.0'", "two; platform_release < '23.0'"],
    );
    site.write(
        "index/top/index.html",
        site.read("index/top/index.html").replace("<a ", "<a data-yanked "),
    );
    for (system, needed, other) in [("14.0", "one-1", "two-1"), ("13.0", "two-1", "one-1")] {
        site.ok(&format!("rm -f mlstore.*; mlstore init python@3.12 pypi:top==1 --platform darwin-arm64 --min-os {system}"))
            .says("is yanked");
        site.ok("cat mlstore.lock").says(needed).never_says(other);
    }
}

#[test]
fn an_index_in_the_projects_folder_is_found_in_every_clone() {
    let (site, _index) = with_uv();
    site.write(
        "app/wheels/own-1-py3-none-any.whl",
        wheel("own", "1", &[&format!("one!=7.{}", std::process::id())]),
    );
    site.write(
        "app/pyproject.toml",
        project("app", &["own"], "[tool.uv]\nfind-links = ['wheels']"),
    );
    site.ok("(cd app; mlstore init --from pyproject.toml); mv app clone");
    let clone = site.within("clone").with("MLSTORE_DOWNLOADS", site.path("fresh").display());
    clone.ok("mlstore run --locked -- own").prints("own 1");
}

#[test]
fn an_index_is_read_behind_a_private_authority_however_it_sends_its_pages() {
    let (site, index) = with_uv();
    let content = wheel("large", "1", &[&format!("one!=7.{}", std::process::id())]);
    index.publish("large-1-py3-none-any.whl", &content);
    let (folder, is_busy) = (site.path("index"), AtomicBool::new(true));
    let started = std::sync::OnceLock::new();
    let server = Server::start(move |request| {
        // Longer than uv goes on asking.
        let since = started.get_or_init(std::time::Instant::now).elapsed().as_secs();
        if since < 9 || request.path.ends_with(".whl") && is_busy.swap(false, SeqCst) {
            return request.send(
                "429 Too Many Requests",
                &format!("Retry-After: {}\r\n", 9u64.saturating_sub(since)),
                b"",
            );
        } else if !request.path.ends_with('/') {
            return request.send_from(&folder);
        }
        let page = std::fs::read(folder.join(format!("{}index.html", &request.path[1..]))).unwrap();
        let mut packed = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(&page[..], flate2::Compression::fast());
        std::io::Read::read_to_end(&mut encoder, &mut packed).unwrap();
        request.send("200 OK", "Content-Type: text/html\r\nContent-Encoding: gzip\r\n", &packed);
    });
    let (url, authority) = server.over_tls();
    site.write("company.pem", authority);
    let site = site.with("UV_DEFAULT_INDEX", url);
    site.fails("mlstore init python@3.12 pypi:large").says("certificate");
    let site = site.with("PIP_CERT", site.path("company.pem").display());
    site.ok("mlstore init python@3.12 pypi:large");
    let downloaded = format!("test -e $MLSTORE_DOWNLOADS/{}", crate::support::sha256(&content));
    site.fails(&downloaded);
    site.ok(&format!("mlstore run -- large; {downloaded}")).prints("large 1");
}

#[test]
fn what_comes_from_no_index_says_where_it_is_from() {
    let site = Site::warm().with_git();
    let index = Index::start(&site);
    index.publish_wheel("direct", "1", &[]);
    for name in ["folder", "fork"] {
        site.write(
            &format!("{name}/pyproject.toml"),
            project(name, &[], "[tool.setuptools]\npackages = []"),
        );
    }
    // Only a pull request's ref leads to the commit.
    let commit = site.ok("cd fork; git init -q; git add .; git commit -qm one; git clone -q --bare . ../forge
        git commit -qm two --allow-empty; git push -q ../forge HEAD:refs/pull/7/head; git rev-parse HEAD").text();
    let address = format!("{}/direct/direct-1-py3-none-any.whl", index.url);
    let forge = format!("file://{}", site.path("forge").display());
    let wanted =
        [format!("direct @ {address}"), "./folder".into(), format!("fork @ git+{forge}@{commit}")];
    site.write(
        "mlstore.toml",
        format!("packages = ['python@3.12']\npython.requirements = {wanted:?}"),
    );
    let show = "import importlib.metadata as m, json
print(json.dumps({it.name: json.loads(it.read_text('direct_url.json')) for it in m.distributions()}))";
    let origins = site.with("SHOW", show).ok("mlstore run -- python -c \"$SHOW\"").json();
    assert_eq!(origins["direct"]["url"], address);
    assert_eq!(origins["folder"]["url"], format!("file://{}", site.path("folder").display()));
    assert_eq!(
        (&origins["fork"]["url"], &origins["fork"]["vcs_info"]["commit_id"]),
        (&forge.into(), &commit.into())
    );
}

#[test]
fn what_mlstore_adds_moves_no_commit_and_no_version_of_an_explicit_index() {
    let (site, _index) = with_uv();
    let other = Index::start(&site.within("other"));
    other.publish_wheel("three", "1", &[]);
    let library = site.in_new("library");
    let built = "[build-system]\nrequires = []\nbuild-backend = 'setuptools.build_meta'";
    library.write("pyproject.toml", project("lib", &[], built));
    let commit = "git add -A; git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m a; git rev-parse HEAD";
    let first = library.ok(&format!("git init -qb main; {commit}")).text();
    let settings = format!(
        "[tool.uv]\nindex = [{{ name = 'o', url = '{}', explicit = true }}]\n\
         sources = {{ three.index = 'o', lib = {{ git = 'file://{}', branch = 'main' }} }}",
        other.url,
        library.ok("pwd").text()
    );
    let app = site.in_new("app");
    app.write("pyproject.toml", project("app", &["three", "lib"], &settings));
    app.ok("uv lock");
    let second = library.ok(commit).text();
    other.publish_wheel("three", "2", &[]);
    let file = "packages = ['python@3.12']\n[python]\nproject = '.'\nrequirements = ['two']\nsdist.lib.requirements = []";
    app.write("mlstore.toml", file);
    let locks = |commit: &str, wheel: &str| {
        app.ok("unset UV_DEFAULT_INDEX; mlstore lock").never_says("in place of");
        let lock = app.read("mlstore.lock");
        assert!(lock.contains(commit) && lock.contains(wheel), "{lock}");
    };
    locks(&first, "three-1-");
    app.ok("uv lock --upgrade");
    locks(&second, "three-2-");
}

#[test]
fn an_extra_counts_exactly_when_something_that_is_installed_asks_for_it() {
    let (site, index) = with_uv();
    index.publish_wheel("one", "2", &[]);
    index.publish_wheel("plug", "1", &["app[viz]"]);
    index.publish_wheel("three", "1", &[]);
    let lists = "[project.optional-dependencies]\nviz = ['two']\nx = ['one==1']\ny = ['one==2']\nall = ['app[y]']\n\
        [dependency-groups]\ndev = [{ include-group = 'a.b' }]\na-b = ['three']";
    site.write("pyproject.toml", project("app", &[], lists));
    let python = "project = '.'\nextras = ['x']\nrequirements = ['plug']";
    site.write("mlstore.toml", format!("packages = ['python@3.12']\n[python]\n{python}"));
    site.ok("mlstore run -- sh -c 'one; two; three'").prints("one 1\ntwo 1\nthree 1");
}

#[test]
fn a_member_does_not_get_the_extras_of_its_root() {
    let (site, _index) = with_uv();
    let rest = "optional-dependencies.viz = ['one']\n[tool.uv.workspace]\nmembers = ['lib']";
    site.write("pyproject.toml", project("app", &[], rest));
    site.write("lib/pyproject.toml", project("lib", &["two"], ""));
    site.ok("mlstore init --from pyproject.toml");
    site.write(
        "mlstore.toml",
        site.read("mlstore.toml").replace("[python]", "[python]\nextras = ['viz']"),
    );
    site.ok("mlstore run -- one; cd lib; mlstore run -- two").prints("one 1\ntwo 1");
    site.fails("rm -r lib; mlstore lock").says("[environment.NAME]");
}

#[test]
fn a_dependency_that_only_conda_has_does_not_stop_a_project_of_uvs() {
    let (site, _index) = with_uv();
    site.write("pyproject.toml", project("app", &["six", "one"], "[tool.uv]\npackage = false"));
    site.write("mlstore.toml", "conda.packages = ['python =3.12', 'six']\npython.project = '.'");
    site.ok("mlstore run -- python -c 'import one, six; print(six.__name__)'").prints("six");
}
