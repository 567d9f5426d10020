//! The daily loop: installing wheels, adding a package and entering, beside uv and pixi.

use mlstore_store::files;

use crate::channel::prepare_peers;
use crate::floor::Files;
use crate::measure::{self, HEADING, disk_bytes, in_turns, row, set_aside};
use crate::support::{Index, Site};

const ROUNDS: usize = 5;
const PYPROJECT: &str = "[project]\nname = 'daily'\nversion = '1'\nrequires-python = '==3.12.*'\n\
    dependencies = ['numpy', 'scipy', 'pandas', 'scikit-learn', 'matplotlib', 'onnxruntime', \
    'tokenizers', 'pytest', 'ipykernel']\n[tool.uv]\n\
    environments = [\"sys_platform == 'linux' and platform_machine == 'x86_64' \
    and implementation_name == 'cpython' and platform_python_implementation == 'CPython'\"]\n";
const INIT: &str = "mlstore init --from pyproject.toml";
/// Picks a small wheel that neither project has yet.
const NEXT_WHEEL: &str = "echo small$(($(grep -o small pyproject.toml | wc -l) + 1)) > next";

fn file_names(site: &Site, folder: &str) -> Vec<String> {
    files::list(&site.path(folder)).unwrap().iter().map(|path| files::name(path).into()).collect()
}

/// Locks the project for both tools, against a local index. Returns the number of wheels.
fn prepare_wheels(site: &Site) -> (Site, usize) {
    for folder in ["online", "ours", "theirs"] {
        site.write(&format!("{folder}/pyproject.toml"), PYPROJECT);
        site.write(&format!("{folder}/load.py"), "import sklearn.svm, pandas\n");
    }
    site.ok(&format!("cd online; {INIT}; mlstore fetch --to ../files"));
    let index = Index::start(site);
    let mut wheels = file_names(site, "files");
    wheels.retain(|name| name.ends_with(".whl") && !name.starts_with("uv-"));
    for name in &wheels {
        index.publish(name, &std::fs::read(site.path("files").join(name)).unwrap());
    }
    for number in 1..=2 * (ROUNDS + 1) {
        index.publish_wheel(&format!("small{number}"), "1.0", &[]);
    }
    let [uv, python] =
        ["uv", "python@3.12"].map(|spec| Site::warm().ok(&format!("mlstore build {spec}")).text());
    let site = site
        .with("UV", format!("{uv}/bin/uv"))
        .with("UV_PYTHON_DOWNLOADS", "never")
        .with("UV_DEFAULT_INDEX", format!("file://{}", site.path("index").display()))
        .with("PIP_INDEX_URL", format!("file://{}", site.path("index").display()));
    site.write("theirs/.python-version", format!("{python}/bin/python3.12"));
    site.ok(&format!("(cd ours; {INIT}); cd theirs; $UV lock"));
    (site, wheels.len())
}

/// Writes a script that runs in `folder`, and gives the command that starts it.
fn script(site: &Site, name: &str, folder: &str, lines: &str) -> String {
    site.write(name, format!("set -e; cd {folder}; {lines}\n"));
    format!("sh {name}")
}

/// Locks against the user's own index.
pub fn lock() {
    let site = measure::site();
    let [uv, python] =
        ["uv", "python@3.12"].map(|spec| Site::warm().ok(&format!("mlstore build {spec}")).text());
    site.in_new("ours").write("pyproject.toml", PYPROJECT);
    site.in_new("theirs").write("pyproject.toml", PYPROJECT);
    site.ok(&format!("cd ours; {INIT}"));
    println!("{HEADING}");
    for (work, forget, flag) in [
        ("lock the same wheels, from the index", "; rm -rf $MLSTORE_HOME/uv-v1", "--no-cache"),
        ("lock them again", "", ""),
    ] {
        let theirs =
            format!("{uv}/bin/uv lock {flag} --no-python-downloads -p {python}/bin/python3");
        let contenders = [
            (
                &*format!("rm ours/mlstore.lock{forget}"),
                &*script(&site, "lock", "ours", "mlstore lock"),
            ),
            ("rm -f theirs/uv.lock", &script(&site, "uv-lock", "theirs", &theirs)),
        ];
        let [ours, uv] = in_turns(&site, 9, contenders);
        row(work, 0.67, ours, &[("uv", uv)]);
    }
}

pub fn wheels() {
    let (site, count) = prepare_wheels(&measure::site().with_team_key());
    let ours = |name, lines| script(&site, name, "ours", lines);
    let theirs = |name, lines| script(&site, name, "theirs", lines);
    let only_python = format!("{}; mlstore build python@3.12", set_aside("$MLSTORE_HOME"));
    let no_wheels = &set_aside("~/.cache/uv theirs/.venv");
    let race = |work: &str, goal, contenders: [(&str, &str); 2]| {
        let [ours, uv] = in_turns(&site, ROUNDS, contenders);
        row(work, goal, ours, &[("uv", uv)]);
    };
    println!("{HEADING}");
    race(
        &format!("lock {count} wheels, from a folder"),
        0.67,
        [
            ("rm ours/mlstore.lock", &ours("lock", "mlstore lock")),
            ("rm theirs/uv.lock", &theirs("uv-lock", "$UV lock")),
        ],
    );
    race(
        &format!("install {count} wheels"),
        1.3,
        [
            (&only_python, &ours("install", "mlstore build")),
            (no_wheels, &theirs("sync", "$UV sync --frozen; sync")),
        ],
    );
    let push =
        measure::once(&site, &ours("push", "mlstore cache push --to ../cache --key ../team.key"));
    race(
        "a teammate's first import",
        2.0,
        [
            (&only_python, &ours("pull", "mlstore run --cache ../cache -- python load.py")),
            (no_wheels, &theirs("first", "$UV run --frozen python load.py")),
        ],
    );
    let add_a_wheel = |work, folder| {
        let add = "mlstore add pypi:$(cat next); mlstore run -- python load.py";
        let uv_add = "$UV add $(cat next); $UV run python load.py";
        let contenders = [
            (&*format!("cd {folder}; {NEXT_WHEEL}"), &*script(&site, "add", folder, add)),
            (&format!("cd theirs; {NEXT_WHEEL}"), &theirs("uv-add", uv_add)),
        ];
        race(work, 1.0, contenders);
    };
    add_a_wheel("add a wheel, then import", "ours");
    site.in_new("mixed")
        .write("mlstore.toml", "conda.packages = ['python=3.12']\npython.project = '.'");
    site.ok("cp ours/pyproject.toml ours/load.py mixed; cd mixed; mlstore run -- python load.py");
    add_a_wheel("the same, with Python from `[conda]`", "mixed");
    race(
        "the import alone",
        1.0,
        [
            ("", &ours("load", "mlstore run -- python load.py")),
            ("", &theirs("uv-load", "$UV run python load.py")),
        ],
    );
    let block =
        "# /// script\n# requires-python = '==3.12.*'\n# dependencies = ['small1']\n# ///\n";
    site.write("tool.py", block);
    let start = "mlstore run ../tool.py";
    site.ok(&format!("cd ours; {start}; sleep 1; {start}"));
    let uv_start = "read -r python < .python-version || true; $UV run --python $python ../tool.py";
    let contenders = [("", &*ours("script", start)), ("", &theirs("uv-script", uv_start))];
    let [own, uv] = in_turns(&site, 101, contenders);
    row("start a script again", 1.0, own, &[("uv", uv)]);
    println!(
        "\nThe first push, which compiles the bytecode: {push}, for {:.0} MB",
        disk_bytes(&site, "cache") / 1e6
    );
    let ways = [
        ("from wheels", Files::Inflated),
        ("from a cache", Files::FromZstd),
        ("by links", Files::Linked),
    ];
    floors(&site, "prefix", &ways);
}

/// What a folder of the project `ours` costs with no mlstore. Python's `prefix` holds the wheels,
/// and its `base_prefix` the conda packages.
fn floors(site: &Site, folder: &str, ways: &[(&str, Files)]) {
    let show = format!("python -c 'import sys; print(sys.{folder})'");
    let prefix = site.ok(&format!("cd ours; mlstore run -- {show}")).text();
    for (way, files) in ways {
        println!("The floor, {way}: {:.2?}", files.time(prefix.as_ref(), &site.folder));
    }
}

pub fn conda() {
    let site = measure::site();
    site.ok("mkdir online; cd online; mlstore init conda:scikit-learn conda:python=3.12 conda:tqdm
        mlstore fetch --to ../channel/linux-64; cp mlstore.lock ../with.lock
        mlstore remove conda:tqdm");
    let pinned_in = |lock: &str| {
        let lock = site.read(lock);
        // The base set is pinned too, and has other builds of some of the same packages.
        let tables = lock.split("[[files]]").filter(|table| table.contains("\"project-conda-"));
        let tables: String = tables.collect();
        let mut names = file_names(&site, "channel/linux-64");
        names.retain(|name| tables.contains(&format!("/{name} ")));
        names
    };
    let sets = ["online/mlstore.lock", "with.lock"].map(pinned_in);
    prepare_peers(&site, &sets);
    let quoted = |files: &[String]| {
        Vec::from_iter(files.iter().map(|file| file.rsplitn(3, '-').last().unwrap().to_string()))
    };
    let added: Vec<_> = sets[1].iter().filter(|file| !sets[0].contains(file)).cloned().collect();
    let added = quoted(&added);
    let project = format!(
        "[conda]\nchannels = ['file://{}']\npackages = {:?}\n",
        site.path("channel").display(),
        quoted(&sets[0])
    );
    site.write("ours/mlstore.toml", &project);
    site.ok("(cd ours; mlstore lock); mkdir kept; cp ours/mlstore.* first/pixi.* kept");

    let specs: String = added.iter().map(|name| format!(" conda:{name}")).collect();
    let [ours, pixi] = in_turns(
        &site,
        ROUNDS,
        [
            (
                &format!(
                    "{}; cp kept/mlstore.* ours; (cd ours; mlstore run -- /bin/true)",
                    set_aside("$MLSTORE_HOME")
                ),
                &script(
                    &site,
                    "add",
                    "ours",
                    &format!("mlstore add{specs}; mlstore run -- /bin/true"),
                ),
            ),
            (
                "cp kept/pixi.* first; (cd first; pixi run /bin/true)",
                &script(
                    &site,
                    "pixi-add",
                    "first",
                    &format!("pixi add {}; pixi run /bin/true", added.join(" ")),
                ),
            ),
        ],
    );
    println!("{HEADING}");
    row(
        &format!("add {added:?} to {} packages, and enter", sets[0].len()),
        0.7,
        ours,
        &[("pixi", pixi)],
    );
    floors(&site, "base_prefix", &[("by links", Files::Linked)]);
    entering(&site);
}

/// Projects whose environment depends on more files than `mlstore.toml` and the lock.
fn entering(site: &Site) {
    site.write("own/mlstore.toml", "packages = ['python@3.12', 'tool']\n");
    site.within("own").plain("tool", &[("bin/tool", "#!/bin/sh\n")], "");
    site.write("python/pyproject.toml", "[project]\nname = 'a'\nversion = '1'\nrequires-python = '==3.12.*'\ndependencies = ['attrs']\n");
    site.ok(&format!("cd python; {INIT}"));
    for (folder, work) in [("own", "manifests of its own"), ("python", "a `pyproject.toml`")] {
        let site = site.within(folder);
        site.ok("cp ../first/pixi.* .; pixi install --frozen; mlstore run -- true; sleep 1; mlstore run -- true");
        // Changing the user takes a `fork`, which costs as much as the whole command.
        let [ours, pixi] = in_turns(
            &site.as_tester("tester").at(site.home.clone()),
            301,
            [("", "mlstore run -- /bin/true"), ("", "pixi run --frozen --no-install /bin/true")],
        );
        row(&format!("enter a project with {work}"), 10.0, ours, &[("pixi", pixi)]);
    }
    let site = site.within("own");
    site.ok("printf '\n[tasks]\nnothing = \"/bin/true\"\n' | tee -a mlstore.toml >> pixi.toml
        sleep 1; mlstore run nothing");
    let [ours, pixi] = in_turns(
        &site.as_tester("tester").at(site.home.clone()),
        301,
        [("", "mlstore run nothing"), ("", "pixi run --frozen --no-install nothing")],
    );
    row("start a task", 10.0, ours, &[("pixi", pixi)]);
}
