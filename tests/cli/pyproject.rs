//! Projects that follow a `pyproject.toml`, or take requirements from git, folders and indexes.

use crate::support::{Index, Server, Site, wheel};

const SETUPTOOLS: &str =
    "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n";
const COMMIT: &str = "git -c user.name=Tester -c user.email=tester@example.org commit -qam next";
/// `me:secret`.
const LOGIN: &str = "Basic bWU6c2VjcmV0";

fn write_project(site: &Site, dependencies: &str, rest: &str) {
    site.write(
        "pyproject.toml",
        format!(
            "[project]\nname = 'demo'\nversion = '1.0'\nrequires-python = '>=3.10,<3.13'\n\
             dependencies = [{dependencies}] # kept\nscripts.demo = 'demo:main'\n{SETUPTOOLS}{rest}"
        ),
    );
    site.write("src/demo/__init__.py", "def main():\n    print('one')\n");
}

/// An index of the team's, as a table of `pyproject.toml`.
fn team_index(url: &str) -> String {
    format!("[[tool.uv.index]]\nname = 'team'\nurl = '{url}'\n")
}

/// A repository outside the project, whose module `from_git` has `VALUE = 1`. Returns its address.
fn repository(site: &Site) -> String {
    let setup = format!("[project]\nname = 'from-git'\nversion = '2.0'\n{SETUPTOOLS}");
    site.with("SETUP", setup).ok(&format!(
        "mkdir -p ~/repository/inner; cd ~/repository; git init -qb main
         echo \"$SETUP\" > inner/pyproject.toml; echo 'VALUE = 1' > inner/from_git.py
         git add -A; {COMMIT}; chmod -R a+rX ~"
    ));
    format!("file://{}", site.ok("echo ~/repository").text())
}

#[test]
fn the_projects_own_package_is_editable_and_has_its_scripts_groups_and_metadata() {
    let site = Site::warm();
    let index = Index::start(&site);
    ["always", "testing", "optional"].iter().for_each(|name| index.publish_wheel(name, "1.0", &[]));
    let lists = "[dependency-groups]\ndev = ['testing']\n\
                 [project.optional-dependencies]\nmore = ['optional']\n\
                 [tool.ruff]\nline-length = 80\n";
    write_project(&site, "'always'", &format!("{}{lists}", team_index(&index.url)));
    site.ok("mlstore init --from pyproject.toml; cat mlstore.toml").says("python@3.12");
    site.ok("mlstore run -- sh -c 'demo; always; testing; ! command -v optional'")
        .prints("one\nalways 1.0\ntesting 1.0");
    site.ok("sed -i s/one/two/ src/demo/__init__.py; mlstore run -- demo")
        .prints("two")
        .never_says("build script");
    let ask = "import importlib.metadata as m; print(m.version('demo'))";
    site.ok(&format!("mlstore run -- python -c \"{ask}\"; find src -name '*.egg-info'"))
        .prints("1.0");

    site.ok("sed -i s/80/100/ pyproject.toml; mlstore run --locked -- true");
    site.ok("sed -i \"s/\\['always'\\]/[]/\" pyproject.toml");
    site.fails("mlstore run --locked -- true").says("stale");
    site.ok("mlstore add pypi:always; cat pyproject.toml")
        .says("dependencies = [\n    \"always\",\n] # kept");

    let lean = "[environment.lean]\npython = { groups = [], extras = [\"more\"] }";
    site.ok(&format!("echo '{lean}' >> mlstore.toml"));
    site.ok("mlstore run -e lean -- sh -c 'optional; ! command -v testing'").prints("optional 1.0");
    site.ok("MLSTORE_ENVIRONMENT=lean mlstore run -- optional; mlstore run -- testing");
    site.fails("mlstore run -e other -- true").says("it has `default`, `lean`");
}

#[test]
fn native_code_is_compiled_in_the_sandbox_and_again_after_an_edit() {
    let site = Site::warm();
    write_project(&site, "", "");
    let setup = "from setuptools import Extension, setup\n\
                 setup(ext_modules=[Extension('demo.fast', ['src/demo/fast.c'])])\n";
    site.write("setup.py", setup);
    site.write(
        "src/demo/fast.c",
        "#include <Python.h>\n\
         static PyModuleDef it = {PyModuleDef_HEAD_INIT, \"fast\", \"first\"};\n\
         PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&it); }\n",
    );
    let ask = "mlstore run -- python -c 'import demo.fast; print(demo.fast.__doc__); demo.main()'";
    site.ok(&format!("mlstore init --from pyproject.toml; {ask}")).prints("first\none");
    site.ok(&format!("sed -i s/one/two/ src/demo/__init__.py; {ask}"))
        .prints("first\ntwo")
        .never_says("build script");
    site.ok(&format!(
        "sed -i s/first/again/ src/demo/fast.c; {ask}; find src -type f -name '*.so'"
    ))
    .prints("again\ntwo");
}

#[test]
fn a_teammate_gets_a_commit_a_folder_and_a_private_wheel_from_the_lock_and_the_cache() {
    let site = Site::warm().with_team_key();
    let index = Index::start(&site);
    index.publish_wheel("secret", "1.0", &[]);
    let files = site.path("index");
    let private = Server::start(move |request| match request.header("authorization") {
        LOGIN => request.send_from(&files),
        _ => request.send("401 Unauthorized", "", b""),
    });
    let git = repository(&site);
    site.write(
        "libs/near/pyproject.toml",
        format!("[project]\nname = 'near'\nversion = '3'\n{SETUPTOOLS}"),
    );
    site.write("libs/near/near.py", "VALUE = 3\n");
    site.write(".gitignore", "index\ncache\nteam.key\n");
    let sources = format!(
        "explicit = true\n[tool.uv.sources]\nsecret.index = 'team'\nnear.path = 'libs/near'\n\
         from-git = {{ git = '{git}', branch = 'main', subdirectory = 'inner' }}\n"
    );
    write_project(&site, "'secret', 'near', 'from-git'", &(team_index(&private.url) + &sources));

    let wrong = site.with("UV_INDEX_TEAM_USERNAME", "me").with("UV_INDEX_TEAM_PASSWORD", "guess");
    wrong.fails("mlstore init --from pyproject.toml").says("login").never_says("guess");
    site.ok("! ls mlstore.*");
    let site = wrong.with("UV_INDEX_TEAM_PASSWORD", "secret");
    site.ok("mlstore init --from pyproject.toml; mlstore build");
    site.ok("mlstore cache push --to cache --key team.key")
        .says("pypi-from-git")
        .never_says("pypi-demo");
    site.ok("cat mlstore.lock").says(&format!("index:team={}", private.url)).never_says("//me:");

    let ask = "python -c 'import from_git, near, secret, demo; print(from_git.VALUE + near.VALUE)'";
    let teammate = site.another_home("two").with("MLSTORE_DOWNLOADS", "");
    teammate.ok(&format!("mlstore run --locked --no-build --cache cache -- {ask}")).prints("4");
    let without_login =
        site.another_home("three").with("MLSTORE_DOWNLOADS", "").with("UV_INDEX_TEAM_PASSWORD", "");
    without_login.fails("mlstore fetch --locked").says("UV_INDEX_TEAM_PASSWORD");

    // The branch moves, and the lock stays at its commit until that is asked for.
    site.ok(&format!("cd ~/repository; echo 'VALUE = 5' > inner/from_git.py; {COMMIT}"));
    site.ok(&format!("echo 'VALUE = 30' > libs/near/near.py; mlstore run -- {ask}")).prints("31");
    site.ok(&format!("mlstore update pypi:from-git; mlstore run -- {ask}"))
        .prints("35")
        .says("~ pypi:from-git 2.0: ");
}

#[test]
fn a_failed_edit_names_its_cause_and_changes_no_file() {
    let site = Site::warm();
    let index = Index::start(&site);
    index.publish_wheel("always", "1.0", &[]);
    write_project(&site, "", &team_index(&index.url));
    let git = repository(&site);
    site.ok("mlstore init --from pyproject.toml; cksum pyproject.toml mlstore.* > ~/before");
    let missing = "1".repeat(40);
    for (requirement, cause) in [
        ("always>1".into(), "found no solution"),
        (format!("from-git @ git+{git}@{missing}"), &*missing),
        (format!("from-git @ git+{git}-gone"), "cannot fetch"),
        ("./nowhere".into(), "has no `./nowhere`"),
    ] {
        site.fails(&format!("mlstore add 'pypi:{requirement}'")).says(cause);
        site.ok("cksum pyproject.toml mlstore.* | cmp - ~/before");
    }
}

#[test]
fn a_name_that_is_tied_to_an_index_is_asked_of_no_other() {
    let site = Site::warm();
    let team = Index::start(&site);
    team.publish_wheel("inner", "1.0", &[]);
    let outer = wheel("outer", "1.0", &["inner"]);
    let public = Server::start(move |request| match request.path.as_str() {
        "/outer/" => request
            .send_file(b"<a href='outer-1.0-py3-none-any.whl'>outer-1.0-py3-none-any.whl</a>"),
        "/outer/outer-1.0-py3-none-any.whl" => request.send_file(&outer),
        _ => request.send("500 Private Name", "", b""),
    });
    site.write("loose-1.0-py3-none-any.whl", wheel("loose", "1.0", &[]));
    let files = Server::of_folder(site.path(""));
    site.write(
        "mlstore.toml",
        format!(
            "packages = ['python@3.12']\n\
             python.requirements = ['outer', 'loose @ {}/loose-1.0-py3-none-any.whl']\n\
             python.index = [{{ name = 'team', url = '{}', packages = ['inner', 'unused'] }}]",
            files.url, team.url
        ),
    );
    site.with("PIP_INDEX_URL", &public.url)
        .ok("mlstore run -- sh -c 'outer; inner; loose'; mlstore why inner")
        .says("outer 1.0\ninner 1.0\nloose 1.0")
        .says("inner is required by outer");
}

#[test]
fn an_upgrade_moves_one_name_and_what_that_forces() {
    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_INDEX_URL", &index.url);
    index.publish_wheel("tables", "1.0", &["arrays", "dates"]);
    ["arrays", "dates", "apart"].iter().for_each(|name| index.publish_wheel(name, "1.0", &[]));
    site.ok("mlstore init python@3.12 pypi:apart pypi:arrays pypi:tables \
             --platform linux-x86_64 --platform darwin-arm64; cp mlstore.lock before");
    index.publish_wheel("tables", "2.0", &["arrays>=2", "dates"]);
    ["arrays", "dates", "apart"].iter().for_each(|name| index.publish_wheel(name, "2.0", &[]));

    site.ok("mlstore update --dry-run; cmp before mlstore.lock").says("~ pypi:apart 1.0 -> 2.0");
    site.fails("mlstore update pypi:absent").says("the lock has no `pypi:absent`");
    site.ok("mlstore update pypi:tables 2>&1 | grep '^[-+~]'")
        .prints("~ pypi:arrays 1.0 -> 2.0\n~ pypi:tables 1.0 -> 2.0");
    site.ok("diff before mlstore.lock | grep -c '^>' || true").prints("2");
    site.ok("mlstore remove pypi:apart").says("- pypi:apart 1.0\n");
}

#[test]
fn the_stable_python_follows_the_lock_and_runs_no_old_bytecode() {
    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_INDEX_URL", &index.url);
    index.publish_wheel("first", "1.0", &[]);
    index.publish_wheel("second", "1.0", &[]);
    site.ok("git config --global safe.directory \"$PWD\"; git init -q");
    site.ok("mlstore init python@3.12 pypi:first");
    let noted = site.ok("mlstore run -- python -c 'import sys; print(sys.executable)'").text();
    assert_eq!(noted, site.path(".mlstore/default/bin/python").display().to_string());
    site.ok("git status --porcelain").never_says(".mlstore");

    let call = |name: &str| format!("cd /; {noted} -c 'import {name}; {name}.main()'");
    site.ok(&call("first")).prints("first 1.0");
    site.ok(&format!("mlstore add pypi:second; {}", call("second"))).prints("second 1.0");
    index.publish_wheel("first", "1.1", &[]);
    site.ok(&format!("mlstore update pypi:first; {}", call("first"))).prints("first 1.1");
    site.ok("rm -r .mlstore; chmod a-w . 2> /dev/null || true; mlstore run -- first")
        .prints("first 1.1");
}

#[test]
fn platforms_that_get_different_versions_are_told_which_setting_ends_that() {
    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_INDEX_URL", &index.url);
    index.publish_wheel("engine", "1.0", &[]);
    for tag in ["macosx_14_0_arm64", "manylinux_2_28_x86_64"] {
        index.publish(&format!("engine-2.0-py3-none-{tag}.whl"), &wheel("engine", "2.0", &[]));
    }
    site.ok("mlstore init python@3.12 pypi:engine --platform linux-x86_64 --platform darwin-arm64")
        .says("pypi:engine: 1.0 on darwin-arm64, 2.0 on linux-x86_64")
        .says("`host.min-os = \"14.0\"` under `[platform.darwin-arm64]`");
    site.ok(
        "printf '[platform.darwin-arm64]\\nhost.min-os = \"14.0\"' >> mlstore.toml; mlstore lock",
    )
    .says("~ pypi:engine 1.0 -> 2.0 (darwin-arm64)")
    .never_says("different versions");
}

#[test]
fn a_machine_that_is_too_old_or_has_no_driver_is_told_before_anything_is_installed() {
    let site = Site::new();
    site.plain("a", &[("bin/a", "#!/bin/sh\necho a")], "");
    site.write(
        "mlstore.toml",
        "packages = ['a']\nenvironment.gpu.host.cuda = '99.1'\n\
         environment.new = { host.min-os = '2.99', platform.darwin-arm64.host.min-os = '99' }",
    );
    site.fails("mlstore run -e new -- a").says("and this machine has");
    if cfg!(target_os = "linux") {
        site.fails("mlstore run -e gpu -- a").says("an NVIDIA driver for CUDA 99.1");
    }
    site.assert_empty_store();
    site.ok("mlstore build -e gpu; CONDA_OVERRIDE_CUDA=99.1 mlstore run -e gpu -- a");
}

#[test]
fn a_lock_with_conflict_marks_is_mended_with_both_sides_versions() {
    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_INDEX_URL", &index.url);
    ["base", "left", "right"].iter().for_each(|name| index.publish_wheel(name, "1.0", &[]));
    site.ok(&format!(
        "git config --global safe.directory \"$PWD\"; git init -qb main
         mlstore init python@3.12 pypi:base; git add mlstore.*; {COMMIT}
         git checkout -qb side; mlstore add pypi:left; {COMMIT}
         git checkout -q main; mlstore add pypi:right; {COMMIT}
         ! git -c user.name=Tester -c user.email=tester@example.org merge side"
    ));
    site.fails("mlstore lock").says("conflict marks");
    site.ok("sed -i '/^[<=>]\\{7\\}/d' mlstore.toml");
    site.fails("mlstore run -- left").says("run `mlstore lock`, which mends it");
    ["left", "right"].iter().for_each(|name| index.publish_wheel(name, "2.0", &[]));
    site.ok("mlstore lock; mlstore run --locked -- sh -c 'left; right'")
        .prints("left 1.0\nright 1.0");
}

#[test]
fn a_newcomers_slips_each_get_the_next_step() {
    let site = Site::warm();
    let index = Index::start(&site);
    index.publish_wheel("requests", "1.0", &[]);
    index.publish_wheel("rich", "1.0", &["requests; extra == 'web'"]);
    site.write(
        "pyproject.toml",
        format!(
            "[project]\nname = 'a'\nversion = '1'\nrequires-python = '==3.12.*'\n\
             dependencies = ['requests', 'rich']\n{}",
            team_index(&index.url)
        ),
    );
    site.fails("mlstore add pypi:rich")
        .says("`mlstore init --from pyproject.toml`")
        .never_says("name a package");
    site.ok("mlstore init").says("`pyproject.toml` is not used");
    site.fails("mlstore init --from pyproject.toml").says("delete it to start again");
    site.ok("rm mlstore.toml; mlstore init --from pyproject.toml")
        .says("the project gets `python@3.12`")
        .never_says("is not used");
    site.ok("mlstore why requests").says("listed by the project").never_says("required by");
    for (command, advice) in [
        ("add rich==1.0", "write `pypi:rich==1.0`"),
        ("add pypi:rich@1.0", "write `pypi:rich==1.0`"),
        ("remove rich", "the project does not list `rich`"),
        ("remove rich", "did you mean `pypi:rich`?"),
        ("remove pypi:reqests", "pyproject.toml` does not list `pypi:reqests`"),
        ("remove pypi:reqests", "did you mean `pypi:requests`?"),
    ] {
        site.fails(&format!("mlstore {command}")).says(advice);
    }
    site.sh("mlstore run pytest -q").exits(127).says("cannot run `pytest`");
    site.fails("sed -i \"s/, 'rich'//\" pyproject.toml; mlstore build --locked")
        .says("the project's packages for linux-x86_64 are missing or stale");
}

#[test]
fn native_code_beside_a_pure_package_need_not_bring_a_compiler() {
    let site = Site::warm();
    write_project(&site, "", "");
    site.ok("mlstore init --from pyproject.toml");
    site.write("native/a.cpp", "int a;");
    site.fails("mlstore lock; mlstore why cc").says("needs `cc`");
    site.write("setup.py", "import setuptools; setuptools.setup()");
    site.ok("mlstore lock; mlstore why cc");
    site.ok("printf '[python.sdist.demo]\\npure = true' >> mlstore.toml; mlstore run -- demo")
        .prints("one");
    site.fails("mlstore why cc");
}
