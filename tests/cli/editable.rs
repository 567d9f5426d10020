//! The project's own Python package: what runs is what its files say now.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::Site;

/// It prints the value of each module of the package `app`.
const SHOW: &str = "import app, importlib, pkgutil
names = sorted(it.name for it in pkgutil.iter_modules(app.__path__))
print([(it, importlib.import_module('app.' + it).value) for it in names])";

fn c_module(name: &str, value: &str) -> String {
    format!(
        "#include <Python.h>\nstatic PyModuleDef def = {{PyModuleDef_HEAD_INIT, \"{name}\"}};
        PyMODINIT_FUNC PyInit_{name}(void) {{ PyObject *module = PyModule_Create(&def);
        PyModule_AddIntConstant(module, \"value\",\n{value}\n); return module; }}"
    )
}

/// `rest` goes on in `[project]`.
fn package(site: &Site, requires: &str, rest: &str) {
    let start = format!("build-system.requires = [{requires}]\n[project]\nname = 'app'");
    site.write("pyproject.toml", format!("{start}\ndescription = '{}'\n{rest}", site.version));
    site.write("src/app/__init__.py", "");
    site.write("mlstore.toml", "packages = ['python@3.12']\npython.project = '.'");
}

/// A repository in the folder `one`, whose package has a module for each C file.
fn native_project() -> Site {
    let site = Site::warm().with_git().with("SHOW", SHOW);
    site.ok("mkdir one");
    let site = site.within("one");
    package(&site, "'setuptools'", "version = '1'");
    site.write(
        "setup.py",
        "import glob, setuptools\nsetuptools.setup(ext_modules=[setuptools.Extension(\
         it[4:-2].replace('/', '.'), [it]) for it in sorted(glob.glob('src/app/*.c'))])",
    );
    site.write("src/app/first.c", c_module("first", "#include \"value.inc\""));
    site.write("src/app/value.inc", "1");
    site.ok("mlstore lock; git init -q; git add -A; git commit -qm first");
    site
}

fn show(site: &Site) -> crate::support::Outcome {
    site.ok(r#"mlstore run -- python -c "$SHOW""#)
}

#[derive(Clone, Debug)]
enum Change {
    Edit(u8),
    Add(&'static str, u8),
    Delete(&'static str),
    Rename(&'static str),
    Ignore(&'static str),
    Track,
    CopyProject,
    MoveProject,
}

impl Change {
    fn any() -> impl Strategy<Value = Self> {
        let file = || prop::sample::select(&["a.c", "b.c", "c.py", "d.py"][..]);
        prop_oneof![
            1 => any::<u8>().prop_map(Self::Edit),
            3 => (file(), any::<u8>()).prop_map(|(file, value)| Self::Add(file, value)),
            1 => file().prop_map(Self::Delete),
            1 => file().prop_map(Self::Rename),
            1 => file().prop_map(Self::Ignore),
            1 => Just(Self::Track),
            1 => Just(Self::CopyProject),
            1 => Just(Self::MoveProject),
        ]
    }

    /// Gives the site at the project's new place.
    fn apply(&self, site: Site, step: usize) -> Site {
        let next = format!("../{step}");
        let script = match *self {
            Self::Edit(value) => format!("echo {value} > src/app/value.inc"),
            Self::Add(file, value) => {
                let text = match file.strip_suffix(".c") {
                    Some(name) => c_module(name, &value.to_string()),
                    None => format!("value = {value}"),
                };
                site.write(&format!("src/app/{file}"), text);
                return site;
            }
            Self::Delete(file) => format!("rm -f src/app/{file}"),
            Self::Rename(file) => {
                let (old, ending) = file.split_once('.').unwrap();
                format!(
                    "cd src/app; [ -e {file} ] || exit 0; mv {file} z{step}.{ending}
                    sed -i s/PyInit_{old}/PyInit_z{step}/ z{step}.{ending}"
                )
            }
            Self::Ignore(file) => format!("echo {file} >> .gitignore"),
            Self::Track => "git add --force src/app/*.{c,inc,py}".into(),
            Self::CopyProject => format!("cp -a . {next}"),
            Self::MoveProject => format!("mv \"$PWD\" {next}"),
        };
        site.ok(&script);
        let has_moved = matches!(self, Self::CopyProject | Self::MoveProject);
        if has_moved {
            site.within(site.folder.with_file_name(step.to_string()).to_str().unwrap())
        } else {
            site
        }
    }
}

#[test]
fn after_any_change_what_runs_is_what_a_fresh_copy_gives_in_a_fresh_home() {
    let config = Config { cases: 1, max_shrink_iters: 0, ..Config::default() };
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..config };
    let config = proptest::test_runner::contextualize_config(config);
    let outcome = TestRunner::new(config).run(&prop::collection::vec(Change::any(), 12), |changes| {
        let mut site = native_project();
        // Unpacking a compiler at each step would take minutes, so that home keeps its tools. A new
        // comment keeps it from having anything of the package.
        let fresh = site.another_home("fresh");
        for (step, change) in changes.iter().enumerate() {
            // The second entry leaves a stamp, which is what could go stale.
            site.ok("mlstore run -- true; sleep 0.1; mlstore run -- true");
            site = change.apply(site, step);
            let launched = site.ok(r#".mlstore/default/bin/python -c "$SHOW""#).text();
            let from = site.folder.display();
            let expected = fresh.within(fresh.home.parent().unwrap().to_str().unwrap()).ok(&format!(
                r#"mkdir {step}; cd {from}; find . -type f ! -path './.mlstore/*' ! -name '*.pyc' |
                    tar -cT - | tar -xC ~/{step}
                cd ~/{step}; echo '# {step}' >> pyproject.toml
                mlstore run -- python -c "$SHOW""#
            ));
            prop_assert_eq!(&launched, &expected.text(), "after {:?}", &changes[..=step]);
            show(&site).prints(&launched);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn only_what_a_build_reads_has_it_run_again() {
    let site = native_project();
    show(&site).prints("[('first', 1)]");
    site.ok("git status --porcelain").never_says(".so");
    site.ok("echo 'value = 2' > src/app/plain.py; echo a > README.md; echo a > train.log
        mkdir data; mkfifo data/pipe; touch data/$'caf\\xe9.jpg'; git add src README.md");
    show(&site).prints("[('first', 1), ('plain', 2)]").never_says("build script");
    site.ok("echo 3 > src/app/value.inc; rm src/app/plain.py; mlstore add pypi:six");
    show(&site).prints("[('first', 3)]");
}

#[test]
fn built_files_lie_beside_the_code_and_win_over_an_old_build() {
    let site = native_project();
    site.write("src/app/first/notes.c", "");
    let beside = "import app, importlib.resources as it, os, pathlib; from app import first
name = os.path.basename(first.__file__)
print(pathlib.Path(app.__file__).with_name(name).is_file(), (it.files(app) / name).is_file())";
    site.with("CODE", beside).ok(r#"mlstore run -- python -c "$CODE""#).prints("True True");
    site.ok("cd src/app; cp --remove-destination $(readlink *.so) *.so; echo 2 > value.inc");
    show(&site).prints("[('first', 2)]");
}

#[test]
fn the_folders_name_is_no_code_and_a_package_may_lie_under_another_name() {
    let site = Site::warm().with("NAME", "a\nimport sys; print('ran')");
    package(
        &site,
        "'setuptools'",
        "version = '1'\n[tool.setuptools]\npackage-dir.other = 'lib'
        package-dir.app = 'src/app'\npackages = ['app', 'other']",
    );
    site.write("lib/__init__.py", "value = 1");
    site.ok(r#"mkdir ~/"$NAME"; mv * ~/"$NAME"; cd ~/"$NAME"; mlstore build > /dev/null
        echo 'value = 2' > lib/__init__.py; cd lib
        mlstore run -- python -c 'import app, other; print(other.value)'"#)
        .prints("2");
}

#[test]
fn a_back_end_gets_from_git_what_it_gets_under_uv() {
    let site = Site::warm().with_git();
    site.ok("mkdir python");
    let inner = site.within("python");
    package(
        &inner,
        "'setuptools', 'setuptools-scm'",
        "dynamic = ['version']\n[tool.setuptools_scm]\nroot = '..'",
    );
    inner.write("src/app/page.html", "");
    inner.ok(
        "git init -q ..; mlstore lock; git add -A; git commit -qm first; git tag -am One v1.2.0
        git commit -qm second --allow-empty",
    );
    let version = inner.ok("echo 1.2.1.dev1+g$(git rev-parse --short=7 HEAD)").text();
    inner
        .ok("mlstore pack --format tar --to ~/a.tar; tar -tf ~/a.tar")
        .says(&format!("/app-{version}"))
        .says("app/page.html");
    let ask =
        "mlstore run -- python -c 'import importlib.metadata as it; print(it.version(\"app\"))'";
    inner.ok(&format!("{ask}; {ask}; git tag v2.0; {ask}")).says(&version).says("\n2.0");

    // The same for a commit, from a shallow clone in which no tag leads to it.
    let clone =
        site.ok("git clone -q --depth 1 --no-tags file://$PWD ~/clone; echo ~/clone").text();
    let requirement = format!("app @ git+file://{clone}#subdirectory=python");
    site.ok(&format!(
        "mlstore init python@3.12 'pypi:{requirement}'; mlstore build >&2
        ls .mlstore/default/lib/*/site-packages/app"
    ))
    .says("page.html");
}

#[test]
fn a_package_in_a_subfolder_builds_with_the_rest_of_its_repository() {
    let site = Site::warm().with_git().with("SHOW", SHOW);
    site.write("core/value.inc", "1");
    site.write("python/src/app/first.c", c_module("first", "#include \"../../../core/value.inc\""));
    let inner = site.within("python");
    let module = "ext-modules = [{ name = 'app.first', sources = ['src/app/first.c'] }]";
    package(&inner, "'setuptools'", &format!("version = '1'\n[tool.setuptools]\n{module}"));
    site.ok("git init -q; git add -A");
    show(&inner).prints("[('first', 1)]");
    site.write("core/value.inc", "2");
    show(&inner).prints("[('first', 2)]");
}

#[test]
fn metadata_follows_the_files_that_it_is_read_from_with_no_compiler() {
    let site = Site::warm();
    let dynamic = "dynamic = ['version', 'dependencies']\n[tool.setuptools.dynamic]
        version.attr = 'app.__version__'\ndependencies.file = ['lists/base']";
    package(&site, "'setuptools'", dynamic);
    site.write("examples/unrelated.c", "");
    let ask = "import importlib.metadata as it; print(it.version('app'), it.version('six'))";
    for (own, other) in [("1", "1.16.0"), ("2", "1.17.0")] {
        site.write("src/app/__init__.py", format!("__version__ = '{own}'"));
        site.write("lists/base", format!("six=={other}"));
        site.ok(&format!("mlstore run -- python -c \"{ask}\"")).prints(&format!("{own} {other}"));
    }
    assert!(!site.read("mlstore.lock").contains("clang"));
}

#[test]
fn pack_names_an_ignored_module_that_it_would_lack() {
    let site = Site::warm().with_git();
    package(&site, "'setuptools'", "version = '1'");
    site.ok("echo '*_pb2.py' > .gitignore; touch src/app/a_pb2.py; git init -q; git add -A");
    let pack = "mlstore pack --format tar --to a.tar";
    site.ok("echo data >> .gitignore; mkdir src/app/data; touch src/app/data/__init__.py");
    site.fails(pack).says("git ignores `src/app/a_pb2.py`, `src/app/data`");
    site.ok(&format!("git add --force src; {pack}; tar -tf a.tar")).says("app/a_pb2.py");
}

#[test]
fn workers_keep_the_jobs_packages_and_a_new_kernel_follows_the_lock() {
    let site = Site::warm();
    site.write(
        "job.py",
        "import os, subprocess, sys
subprocess.run(['mlstore', 'add', 'pypi:six==1.17.0'], check=True)
for more in [{}, {'JPY_PARENT_PID': '1'}, {}]:
    command = [sys.executable, '-c', 'import six; print(six.__version__)']
    subprocess.run(command, env=os.environ | more)",
    );
    site.ok("mlstore init python@3.12 pypi:six==1.16.0; mlstore run -- python job.py")
        .prints("1.16.0\n1.17.0\n1.16.0");
}

#[test]
fn what_a_build_copies_in_from_another_folder_is_read_there() {
    let site = Site::warm().with_git();
    let rest = "version = '1'\n[tool.setuptools]\npackages = ['app', 'app.more']
        package-dir = { app = 'src/app', 'app.more' = 'plugins' }\npackage-data.app = ['settings/*']";
    package(&site, "'setuptools'", rest);
    site.write("tests/app/__init__.py", "");
    site.ok("mkdir plugins settings; ln -s ../../settings src/app; git init -q");
    for value in ["1", "2"] {
        site.write("plugins/__init__.py", format!("value = {value}"));
        site.write("settings/a.yaml", value);
        site.ok("git add -A; mlstore run -- python -c 'import app.more as it; print(it.value)'")
            .prints(value);
    }
    site.ok("git ls-files").never_says("more");
}

#[test]
fn a_script_in_an_image_imports_the_package_with_its_built_files() {
    let site = Site::warm().with_git();
    let modules = "ext-modules = [{ name = 'app.first', sources = ['first.c'] }, \
                   { name = 'alone', sources = ['alone.c'] }]";
    package(
        &site,
        "'setuptools'",
        &format!("version = '1'\n[tool.setuptools]\npackages = ['app']\n{modules}"),
    );
    ["first", "alone"]
        .iter()
        .for_each(|name| site.write(&format!("{name}.c"), c_module(name, "1")));
    site.write("train.py", "import alone, app.first; print(alone.value + app.first.value)");
    site.ok("mv src/app .; rmdir src; git init -q; git add -A; touch a.yaml
        echo broken > alone.abi3.so; mlstore run -- python train.py")
        .prints("2");
    site.fails("mlstore pack --to a.tar -- python train.py a.yaml").says("names `a.yaml`");
    site.ok("mlstore pack --to a.tar -- python train.py");
    site.unpack_image("a.tar", "../one/root");
    site.run_image("a.tar", "../one/root", "", "").prints("2");
}
