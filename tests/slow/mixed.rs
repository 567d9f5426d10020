//! conda packages and wheels together, beside the same environment from micromamba and uv.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::support::Site;

/// The oldest system that mlstore solves for here. The peers must solve for the same.
const GLIBC: &str = "2.28";

const DESCRIBE: &str = r#"
import importlib.metadata, json, os, re
def line(found):
    return re.sub("[-_.]+", "-", found.name).lower() + " " + found.version
distributions = sorted(map(line, importlib.metadata.distributions()))
print(json.dumps({"distributions": distributions, "variables": dict(os.environ)}))
"#;

/// What `DESCRIBE` prints.
#[derive(Deserialize)]
struct Description {
    distributions: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Description {
    /// The variables that the packages have set, with `PREFIX` for each of `prefixes`.
    fn activated(&self, prefixes: &[String]) -> BTreeMap<&str, String> {
        let normal = |value: &String| {
            prefixes.iter().fold(value.clone(), |text, prefix| text.replace(prefix, "PREFIX"))
        };
        let of_packages = self.variables.iter().filter(|(name, _)| !is_of_the_tool(name));
        of_packages.map(|(name, value)| (name.as_str(), normal(value))).collect()
    }
}

/// Each tool has variables and search paths of its own.
fn is_of_the_tool(name: &str) -> bool {
    let of_shell = ["_", "SHLVL", "PS1", "PATH"];
    let of_mamba = ["CONDA_DEFAULT_ENV", "CONDA_PROMPT_MODIFIER", "CONDA_SHLVL"];
    let of_mlstore = ["CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH", "RUSTC_WORKSPACE_WRAPPER"];
    [&of_shell[..], &of_mamba, &of_mlstore].concat().contains(&name)
        || name.starts_with("MAMBA_")
        || name.starts_with("MLSTORE_")
}

fn words(prefix: &str, requests: &[&str]) -> String {
    requests.iter().map(|request| format!("'{prefix}{request}' ")).collect()
}

/// Makes the environment `peer`. Returns the shell code that activates it.
fn make_peer(site: &Site, conda: &[&str], wheels: &[&str]) -> String {
    let site = site.using("test-micromamba").using("uv");
    site.write("condarc.yml", "add_pip_as_python_dependency: false\n");
    site.with("CONDA_OVERRIDE_GLIBC", GLIBC).ok(&format!(
        // The downloads are kept between runs, beside ours.
        r#"export CONDA_PKGS_DIRS="$(dirname "$MLSTORE_DOWNLOADS")/micromamba"
            micromamba create -qy -p "$PWD/peer" --rc-file condarc.yml \
                --override-channels -c conda-forge {} >&2
            uv pip install --no-python-downloads --system-certs --python peer/bin/python \
                ${{PIP_INDEX_URL:+--default-index "$PIP_INDEX_URL"}} \
                --python-platform x86_64-manylinux_{} {}"#,
        words("", conda),
        GLIBC.replace('.', "_"),
        words("", wheels),
    ));
    // Only the peer is on its `PATH`, so that neither tool can stand in for a missing program.
    let micromamba = site.program("micromamba");
    format!(r#"eval "$({} shell activate -s bash -p "$PWD/peer")""#, micromamba.display())
}

/// Both environments must have the same distributions and variables, and in both the shell code
/// `usage` must print `expected`.
#[track_caller]
fn compare(site: &Site, conda: &[&str], wheels: &[&str], usage: &str, expected: &str) {
    site.write("describe.py", DESCRIBE);
    site.write("use.sh", usage);
    site.ok(&format!("mlstore init {} {}", words("conda:", conda), words("pypi:", wheels)));
    let activate = make_peer(site, conda, wheels);
    let in_peer = |command: &str| site.ok(&format!("set +e; {activate}\n{command}"));
    let in_ours = |command: &str| site.ok(&format!("mlstore run -- {command}"));

    in_peer("bash -e use.sh").prints(expected);
    in_ours("bash -e use.sh").prints(expected);

    let [theirs, ours] = [in_peer("python describe.py"), in_ours("python describe.py")]
        .map(|outcome| serde_json::from_value::<Description>(outcome.json()).unwrap());
    assert_eq!(ours.distributions, theirs.distributions);
    let packages = site.ok(r#"ls -d "$MLSTORE_HOME"/store/*"#).text();
    let mut prefixes: Vec<_> = packages.lines().map(String::from).collect();
    prefixes.push(ours.variables["CONDA_PREFIX"].clone());
    prefixes.push(site.path("peer").display().to_string());
    let [mut theirs, mut ours] = [&theirs, &ours].map(|it| it.activated(&prefixes));
    // So that a failure shows only the differences.
    ours.retain(|name, value| theirs.get(name) != Some(value) || theirs.remove(name).is_none());
    assert_eq!(ours, theirs);
    site.ok("mlstore verify");
}

#[test]
fn a_notebook_imports_a_wheel() {
    let site = Site::new();
    site.write(
        "make.py",
        "import nbformat
cell = nbformat.v4.new_code_cell('import humanize; print(humanize.intcomma(1234567))')
nbformat.write(nbformat.v4.new_notebook(cells=[cell]), 'a.ipynb')",
    );
    // The HTML templates are data, which nbconvert looks for under `sys.prefix`.
    let usage = "python make.py
        jupyter nbconvert --execute --to html a.ipynb
        grep -o 1,234,567 a.html; rm a.html";
    let conda = ["python=3.12", "ipykernel", "nbconvert-core"];
    compare(&site, &conda, &["humanize"], usage, "1,234,567");
}

#[test]
fn audio_is_written_by_a_conda_library_and_resampled_by_a_wheel() {
    let usage = r#"python -c 'import numpy, soundfile, soxr
soundfile.write("a.flac", numpy.sin(numpy.arange(8000) / 10) / 2, 8000)
sound, rate = soundfile.read("a.flac")
print(len(soxr.resample(sound, rate, 16000)))'"#;
    compare(&Site::new(), &["python=3.12", "pysoundfile"], &["soxr"], usage, "16000");
}

#[test]
fn maps_find_the_database_of_projections() {
    let usage = r#"test -f "$PROJ_DATA/proj.db"
python -c 'import geojson, pyproj
project = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform
print(round(geojson.Point(project(10, 50)).coordinates[0]))'"#;
    compare(&Site::new(), &["python=3.12", "pyproj"], &["geojson"], usage, "1113195");
}

#[test]
fn a_wheel_starts_the_pinned_java() {
    let usage = r#"python -c 'import jpype
jpype.startJVM()
print(jpype.JClass("java.lang.System").getProperty("java.specification.version"))'"#;
    compare(&Site::new(), &["python=3.12", "openjdk=17"], &["jpype1"], usage, "17");
}

#[test]
fn the_pinned_compiler_builds_an_extension_for_a_wheel() {
    let site = Site::new();
    site.write(
        "make.py",
        "import cffi
builder = cffi.FFI()
builder.cdef('int version(void);')
builder.set_source('made', 'int version(void) { return __GNUC__; }')
builder.compile()",
    );
    let usage = "python make.py >&2; python -c 'import made; print(made.lib.version())'; rm made.*";
    compare(&site, &["python=3.12", "gcc_linux-64=13"], &["cffi", "setuptools"], usage, "13");
}

#[test]
fn a_vision_wheel_reads_what_conda_s_pillow_wrote() {
    let usage = r#"python -c 'import cv2, PIL.Image
PIL.Image.new("RGB", (3, 2), "red").save("a.png")
print(cv2.imread("a.png")[0, 0].tolist())'"#;
    let conda = ["python=3.12", "numpy", "pillow"];
    compare(&Site::new(), &conda, &["opencv-python-headless"], usage, "[0, 0, 255]");
}

#[test]
fn an_old_scikit_learn_keeps_its_numpy_beside_imageio() {
    let usage = r#"python -c 'import imageio.v3, numpy, sklearn.cluster
imageio.v3.imwrite("a.png", numpy.array([[0, 2, 250, 252]], "uint8"))
model = sklearn.cluster.KMeans(2, n_init=3).fit(imageio.v3.imread("a.png").T)
print(sorted(round(centre) for [centre] in model.cluster_centers_))'"#;
    compare(&Site::new(), &["python=3.11", "scikit-learn=1.3"], &["imageio"], usage, "[1, 251]");
}

#[test]
fn a_wheel_adds_a_filter_to_conda_s_hdf5() {
    let usage = r#"python -c 'import h5py, hdf5plugin
with h5py.File("a.h5", "w") as file:
    file.create_dataset("numbers", data=range(1000), **hdf5plugin.Zstd())
print(h5py.File("a.h5")["numbers"][:].sum())'
h5dump -pH a.h5 | grep -o 'FILTER_ID.*'"#;
    let expected = "499500\nFILTER_ID 32015";
    compare(&Site::new(), &["python=3.12", "h5py"], &["hdf5plugin"], usage, expected);
}
