//! `[python]`: solving, joining and compiling.

use crate::support::{Index, Site, wheel, zip_of};

/// A site whose only Python index is a server of its own.
fn indexed() -> (Site, Index) {
    let site = Site::warm();
    let index = Index::start(&site);
    site.write("mlstore.toml", "packages = ['python-numpy@3.9']\n");
    (site.with("PIP_INDEX_URL", &index.url), index)
}

#[test]
fn one_python_imports_numpy_and_attrs_and_a_teammate_needs_no_solving() {
    let site = Site::warm();
    site.ok("mlstore init python-numpy@3.9; mlstore add pypi:attrs==22.1.0");
    let lock = site.read("mlstore.lock");
    site.ok("rm mlstore.lock; mlstore add pypi:attrs==22.1.0");
    assert!(lock == site.read("mlstore.lock") && !lock.contains("http"));
    let show = "python -c 'import attr, numpy; print(attr.__version__, numpy.__version__)'";
    site.ok(&format!("mlstore run -- sh -c \"{show}; echo \\${{PYTHONPATH-unset}}\""))
        .prints("22.1.0 1.22.3\nunset");
    // Root could write bytecode into the store.
    let teammate = site.as_tester("two").with("MLSTORE_OFFLINE", 1);
    teammate
        .ok(&format!("mlstore run --locked -- {show}; mlstore run -- {show}; mlstore verify"))
        .says("22.1.0 1.22.3")
        .never_says("solving");
    teammate.ok("mlstore gc --all").never_says("python-environment");
    let log = teammate.ok("mlstore run -- python -v -c 'import attr, numpy'").stderr;
    let loads = log.lines().filter(|line| line.starts_with("# code object from"));
    let loads =
        Vec::from_iter(loads.filter(|line| line.contains("attr") || line.contains("numpy")));
    assert!(loads.len() > 50 && loads.iter().all(|line| line.ends_with(".pyc'")), "{loads:#?}");
}

#[test]
fn entry_points_work_and_changing_one_requirement_redoes_only_that_one() {
    let (site, index) = indexed();
    index.publish_wheel("low", "1.0", &[]);
    ["1.0", "2.0"].into_iter().for_each(|version| {
        index.publish_wheel(
            "top",
            version,
            &["low", "numpy>=1.20", &format!("absent; os_name == '{}'", site.version)],
        )
    });
    index.publish("numpy-1.22.3-py3-none-any.whl", &wheel("numpy", "1.22.3", &[]));
    site.ok("mlstore add pypi:top==1.0; mlstore run -- sh -c 'top; top-script; low'")
        .prints("top 1.0\ntop 1.0\nlow 1.0");
    index.publish_wheel("low", "1.1", &[]);
    let outcome = site
        .ok("mlstore add pypi:TOP==2.0; mlstore run -- sh -c 'top; low'")
        .prints("top 2.0\nlow 1.0");
    outcome.says("unpacking pypi-top").never_says("unpacking pypi-low").never_says("pypi-numpy");
    site.ok("mlstore why pypi:Low; mlstore why low").says("needs pypi-low");
    site.ok("mlstore update; mlstore run -- low").prints("low 1.1");
    site.sh("mlstore remove pypi:top; mlstore run -- low").exits(127);
}

#[test]
fn of_two_versions_of_a_wheel_only_the_first_is_installed() {
    let (site, index) = indexed();
    index.publish_wheel("twin", "1.0", &[]);
    let faulty = zip_of(&[
        ("twin-2.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: twin\nVersion: 2.0\n"),
        ("twin-2.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n"),
        ("twin-2.0.dist-info/entry_points.txt", "[console_scripts]\ntwin:main\n"),
    ]);
    index.publish("twin-2.0-py3-none-any.whl", &faulty);
    for (name, version) in [("old", "1.0"), ("new", "2.0")] {
        let wheel = format!("python.requirements = ['twin=={version}']");
        site.manifest(name, &format!("deps.run = ['python-numpy@3.9']\n{wheel}"));
    }
    site.ok("mlstore run old new -- twin").prints("twin 1.0").says("twin in versions 1.0 and 2.0");
    site.fails("mlstore run new old -- twin").says("`twin:main` is not an entry point");
}

#[test]
fn a_conflict_names_its_cause_and_changes_nothing() {
    let (site, index) = indexed();
    site.ok(
        "echo 'platforms = [\"linux-x86_64\", \"darwin-arm64\"]' >> mlstore.toml; mlstore lock",
    );
    index.publish("flow-2.4.0-cp39-cp39-manylinux2010_x86_64.whl", &wheel("flow", "2.4.0", &[]));
    index.publish_wheel("flowmac", "2.4.0", &[]);
    index.publish_wheel("app", "1.0", &["flow==2.4.0"]);
    index.publish_wheel("picky", "1.0", &["numpy>=2"]);
    let before = [site.read("mlstore.toml"), site.read("mlstore.lock")];
    site.fails("mlstore add pypi:app")
        .says("flow 2.4.0 has no wheel for darwin-arm64; it has one for linux-x86_64");
    site.fails("mlstore add pypi:picky").says("numpy");
    site.fails("mlstore add pypi:absent").says("absent was not found");
    assert_eq!(before, [site.read("mlstore.toml"), site.read("mlstore.lock")]);
    site.ok("printf '[python.replace.darwin-arm64]\\nflow = \"flowmac\"\\n' >> mlstore.toml; \
             mlstore add pypi:app");
    site.ok("mlstore build --dry-run --platform darwin-arm64")
        .says("pypi-flowmac-")
        .never_says("pypi-flow-");
    site.ok("mlstore build --dry-run --platform linux-x86_64")
        .says("pypi-flow-")
        .never_says("pypi-flowmac-");
}

#[test]
fn each_platform_gets_the_wheel_that_fits_it_best() {
    let (site, index) = indexed();
    let best = ["cp39-cp39-manylinux_2_28_x86_64", "cp39-cp39-macosx_11_0_arm64"];
    let others = [
        // These would run, but are more general.
        "py3-none-any",
        "cp37-abi3-manylinux_2_28_x86_64",
        "cp39-cp39-manylinux2014_x86_64",
        "cp39-cp39-macosx_12_0_universal2",
        // These need a newer system, or another Python, C library or processor.
        "cp39-cp39-manylinux_2_31_x86_64",
        "cp39-cp39-macosx_13_0_arm64",
        "cp310-cp310-manylinux_2_28_x86_64",
        "cp39-cp39-musllinux_1_1_x86_64",
        "cp39-cp39-manylinux_2_28_aarch64",
        "cp39-cp39-macosx_11_0_x86_64",
    ];
    let file = |tags| format!("fast-1.0-{tags}.whl");
    for tags in others.into_iter().chain(best) {
        index.publish(&file(tags), &wheel("fast", "1.0", &[]));
    }
    site.ok("echo 'platforms = [\"linux-x86_64\", \"darwin-arm64\"]' >> mlstore.toml");
    site.ok("mlstore add pypi:fast");
    let lock: toml::Table = site.read("mlstore.lock").parse().unwrap();
    let groups = lock["files"].as_array().unwrap();
    for (platform, expected) in ["linux-x86_64", "darwin-arm64"].into_iter().zip(best) {
        let owner = format!("project-python-{platform}@0");
        let own = groups.iter().filter(|group| group["for"].to_string().contains(&owner));
        let recipe: String = own.map(ToString::to_string).collect();
        let named = others.into_iter().chain(best).filter(|tags| recipe.contains(&file(tags)));
        assert_eq!(named.collect::<Vec<_>>(), [expected], "{recipe}");
    }
}

#[test]
fn an_environment_has_one_python_and_takes_the_packages_own_code() {
    let site = Site::warm();
    site.plain(
        "a",
        &[("code/mine.py", "print('mine')")],
        "[deps]\nrun = ['python-numpy@3.9']\n[export]\npython-path = ['code']\n[check]\n\
         script = 'python -m mine'",
    );
    site.ok("mlstore run a -- python -c 'import mine, numpy'").prints("mine");
    site.fails("mlstore run a python-numpy@3.10 -- true").says("an environment has one");
    site.fails("mlstore init a python-numpy@3.10").says("an environment has one");
    site.fails("mlstore init pypi:attrs").says("python-numpy@3.9");
}

#[cfg(target_os = "linux")]
#[test]
fn an_sdist_is_compiled_in_the_sandbox_with_what_the_project_gives_it() {
    use std::io::Write;

    use crate::support::tar_of;

    let site = Site::warm();
    let index = Index::start(&site);
    let site = site.with("PIP_EXTRA_INDEX_URL", &index.url);
    site.write("secret", "");
    let setup = format!(
        "import os, setuptools\nassert not os.path.exists('{}')\n\
         setuptools.setup(name='mlstoredemo', version='1.0', \
         ext_modules=[setuptools.Extension('demo', ['demo.c'], libraries=['zstd'], \
         define_macros=[('GIVEN', os.environ.get('GIVEN'))])])\n",
        site.path("secret").display()
    );
    let code = "#include <Python.h>\n#include <zstd.h>\n\
                static PyModuleDef module = {PyModuleDef_HEAD_INIT, \"demo\"};\n\
                PyMODINIT_FUNC PyInit_demo(void) { printf(\"%s %d %d\\n\", ZSTD_versionString(), \
                GIVEN,\n0\n); return PyModule_Create(&module); }\n";
    let mut sdist = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    sdist
        .write_all(&tar_of(&[
            (b'0', "mlstoredemo-1.0/setup.py", &setup),
            (b'0', "mlstoredemo-1.0/demo.c", code),
        ]))
        .unwrap();
    index.publish("mlstoredemo-1.0.tar.gz", &sdist.finish().unwrap());
    site.write("one.patch", "--- a/demo.c\n+++ b/demo.c\n@@ -5 +5 @@\n-0\n+1\n");
    let project = "packages = ['python-numpy@3.9']\n[python]\nrequirements = ['mlstoredemo']\n\
                   [python.sdist.mlstoredemo]\nenv.GIVEN = '7'\npatches = ['one.patch']\n";
    site.write("mlstore.toml", project);
    site.fails("mlstore build").says("`zstd.h` is in `zstd@1.5.2`");
    site.write("mlstore.toml", format!("{project}deps.run = ['zstd@1.5.2']"));
    site.ok("mlstore build --dry-run")
        .says("build    pypi-mlstoredemo")
        .says("to compile: 1 package");
    site.ok("mlstore run -- python -c 'import demo'; mlstore gc --dry-run > /dev/null")
        .prints("1.5.2 7 1");
}

#[test]
fn init_takes_over_a_requirements_file_and_lists_the_rest() {
    let (site, index) = indexed();
    ["low", "top"].into_iter().for_each(|name| index.publish_wheel(name, "1.0", &[]));
    site.write("base.txt", "\u{feff}low == 1.0 \\\r\n    --hash=sha256:00  # pinned\r\n");
    site.write(
        "requirements.txt",
        "# Ours\n-r base.txt\n\nTop>=1; python_version >= '3'\n-c limits.txt\n--pre\n",
    );
    index.publish_wheel("top", "2.0", &[]);
    site.write("limits.txt", "top<2\n");
    site.ok("rm mlstore.toml; mlstore init python-numpy@3.9 --from requirements.txt; \
             mlstore run -- sh -c 'low; top'")
        .prints("low 1.0\ntop 1.0")
        .says("`--pre`")
        .never_says("hash");
    site.write("bad.txt", "low\ntop 1.0\n");
    site.fails("rm mlstore.*; mlstore init --from bad.txt").says("bad.txt:2");
    assert!(!site.path("mlstore.toml").exists());

    site.write(
        "environment.yml",
        "name: ours\nchannels: [defaults, conda-forge]\n\
         dependencies:\n  - python=3.9.9\n  - sel(win): absent\n  - pip:\n    - top==1.0\n\
         variables: {A: b}\n",
    );
    site.ok("mlstore init --from environment.yml; mlstore run -- sh -c 'top; echo $A'")
        .prints("top 1.0\nb")
        .says("`defaults`");
    site.ok("mlstore log").never_says("libX11").never_says("cgi.py");
    site.write("bad.yml", "dependencies:\n  - pip:\n    - top\n    - top 1.0  # slip\n");
    site.fails("mkdir other; cd other; mlstore init --from ../bad.yml").says("bad.yml:4");
    // conda-forge's zstd is no Python package, and its pydoc is a program of the interpreter's.
    index.publish_wheel("zstd", "9.0", &[]);
    site.ok("mlstore add conda:zstd pypi:zstd; mlstore run -- sh -c 'zstd-script; pydoc top'")
        .says("zstd 9.0")
        .says("main()");
}

#[test]
fn the_bill_of_materials_fits_the_cyclonedx_schema() {
    let site = Site::warm();
    site.write(
        "mlstore.toml",
        "packages = ['python-numpy@3.10']\n[python]\n\
         requirements = ['cyclonedx-python-lib[json-validation]']\nexclude-newer = 2025-06-01",
    );
    site.ok("mlstore sbom --all > bom.json; cat bom.json")
        .says("pkg:conda/numpy@1.23.5")
        .says("pkg:pypi/cyclonedx-python-lib@")
        .says("\"BSD-3-Clause\"")
        .says("SHA-256");
    site.ok(r#"mlstore run -- python -c '
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
check, text = JsonStrictValidator(SchemaVersion.V1_5).validate_str, open("bom.json").read()
print(check(text), check(text.replace("SHA-256", "SHA-0")) is None)'"#)
        .prints("None False");
}

/// With links to the wheels' own folders, coverage tools would take all of them for the user's code.
#[test]
fn a_wheels_files_really_lie_in_the_environment_beside_those_of_the_others() {
    let site = Site::warm();
    let index = Index::start(&site);
    for name in ["left", "right"] {
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1\n");
        let wheel = crate::support::zip_of(&[
            (&format!("{name}/__init__.py"), ""),
            (&format!("{name}-1.dist-info/METADATA"), &metadata),
            (&format!("{name}-1.dist-info/WHEEL"), "Wheel-Version: 1.0\n"),
        ]);
        index.publish(&format!("{name}-1-py3-none-any.whl"), &wheel);
    }
    site.write(
        "look.py",
        "import left, os, sysconfig\ntop = sysconfig.get_path('purelib')\n\
         print(os.path.realpath(left.__file__) == top + '/left/__init__.py')\n\
         print(os.path.isdir(left.__path__[0] + '/../right'))\n\
         print(top + '/right' in [folder for folder, _, _ in os.walk(top)])\n",
    );
    site.with("PIP_INDEX_URL", &index.url)
        .ok("mlstore init python@3.12 pypi:left pypi:right; mlstore run python look.py")
        .prints("True\nTrue\nTrue");
}
