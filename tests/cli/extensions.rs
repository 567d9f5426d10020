//! Compiled code in a project's own Python package: edited, shared, cross-compiled and shipped.

use crate::support::{Index, Site, assert_signed};

const IMPORT: &str = "python -c 'from stock import _core; print(_core.__doc__)'";

/// `settings` go on in `mlstore.toml`'s `[python]`.
fn project(back_end: &str, settings: &str) -> Site {
    let site = Site::warm().with_team_key().in_new("project");
    site.stock_project(back_end);
    site.write(
        "mlstore.toml",
        format!("packages = ['python@3.12']\n[python]\nproject = '.'\n{settings}"),
    );
    site
}

fn append(site: &Site, name: &str, text: &str) {
    site.write(name, site.read(name) + "\n" + text);
}

fn for_three_platforms(site: &Site) {
    let platforms = "platforms = ['linux-x86_64', 'linux-arm64', 'darwin-arm64']\n";
    site.write("mlstore.toml", platforms.to_string() + &site.read("mlstore.toml"));
}

fn shows(site: &Site, flags: &str) -> crate::support::Outcome {
    site.ok(&format!("mlstore run {flags} -- {IMPORT}"))
}

#[test]
fn an_edit_compiles_one_file_and_tools_see_the_users_own_paths() {
    let site = project("scikit-build-core", "");
    site.write("other.c", "int other(void) { return 1; }");
    append(&site, "CMakeLists.txt", "target_sources(_core PRIVATE other.c)");
    append(&site, "pyproject.toml", "[tool.uv.config-settings]\n'cmake.build-type' = 'Debug'");
    shows(&site, "").prints("compiled");
    site.ok("sed -i s/compiled/edited/ core.c");
    shows(&site, "--offline").prints("edited");
    site.ok("mlstore log pypi-stock").says("core.c.o").never_says("other.c.o");

    let core = site.path("core.c").display().to_string();
    assert!(site.read(".mlstore/.build/stock/compile_commands.json").contains(&core));
    site.using("test-gdb")
        .ok("gdb -batch -nx -ex 'list PyInit__core' src/stock/_core*.so")
        .says("PyModule_Create");
    append(&site, "core.c", "#error broken");
    site.fails("mlstore build").says(&format!("{core}:7:"));
}

#[test]
fn an_edit_of_rust_needs_no_network_and_compiles_no_other_crate() {
    let site = project("maturin", "");
    shows(&site, "").prints("compiled");
    site.ok("sed -i s/compiled/edited/ src/lib.rs");
    shows(&site, "--offline").prints("edited");
    site.ok("mlstore log pypi-stock").says("Compiling stock").never_says("Compiling pyo3");
}

#[test]
fn a_teammate_pulls_the_module_and_edits_python_with_no_compiler() {
    let site = project("setuptools", "");
    shows(&site, "");
    site.ok("sed -i s/compiled/edited/ core.c");
    shows(&site, "");
    site.ok("mlstore cache push --to ../cache --key ../team.key");
    site.ok("mlstore build --check");

    site.write("src/stock/__init__.py", "print('theirs')");
    let mate = site.teammate("mate");
    shows(&mate, "--cache ../cache").prints("theirs\nedited").never_says("build script");
    mate.ok("mlstore list").never_says("cc-");
}

#[test]
fn linux_builds_the_module_for_macs_and_arm_or_names_the_builder() {
    let site = project("setuptools", "");
    for_three_platforms(&site);
    site.ok("mlstore pack --format wheel --platform linux-arm64 --to ../dist
        mlstore pack --format wheel --platform darwin-arm64 --to ../dist
        mlstore build --platform darwin-arm64
        mlstore cache push --platform darwin-arm64 --to ../cache --key ../team.key");
    site.ok("cd ../dist; ls; for file in *; do mlstore run python@3.12 -- python -m zipfile -e $file .; done").prints(
        "stock-0.1.0-cp312-cp312-macosx_12_0_arm64.whl\nstock-0.1.0-cp312-cp312-manylinux_2_28_aarch64.whl",
    );
    assert_signed(&site.path("../dist/stock/_core.cpython-312-darwin.so"));
    site.using("test-gdb")
        .ok("readelf -h ../dist/stock/_core.cpython-312-aarch64-linux-gnu.so")
        .says("AArch64");
    let mac = site.teammate("mac").with("MLSTORE_TEST_MACHINE", "darwin-arm64");
    mac.ok("mlstore build --locked --cache ../cache; mlstore list")
        .says("pypi-stock")
        .never_says("cc-");

    let probe = "import os, setuptools, sys\nif 'bdist_wheel' in sys.argv: \
        assert os.system('echo \"int main() {}\" | cc -xc - -o probe && ./probe') == 0\nsetuptools.setup()";
    site.write("setup.py", probe);
    site.fails("mlstore build --platform darwin-arm64").says("--builder");
}

#[test]
fn a_wheel_with_a_conda_library_passes_auditwheel_and_needs_no_store() {
    let site = project("setuptools", "sdist.stock.deps.run = ['conda:yaml']");
    site.ok(r#"sed -i 's/sources =/libraries = ["yaml"], &/' pyproject.toml
        sed -i 's/return Py/module.m_doc = yaml_get_version_string(); &/; 1a #include <yaml.h>' core.c"#);
    let version = shows(&site, "").text();
    site.ok("mlstore pack --format wheel --to ../dist");
    let plain = site.in_new("../plain").another_home("elsewhere");
    plain.write(
        "mlstore.toml",
        "packages = ['python@3.12']\npython.requirements = ['auditwheel', 'pip']",
    );
    let report =
        plain.ok("mlstore run -- auditwheel show ../dist/*-manylinux_2_28_x86_64.whl").text();
    let tag = report.split("\"manylinux_2_").nth(1).and_then(|rest| rest.split('_').next());
    assert!(tag.is_some_and(|minor| minor.parse::<u32>().unwrap() <= 28), "{report}");
    plain.ok("python=$(mlstore build python@3.12)/bin/python3; $python -m venv --without-pip venv
        mlstore run -- pip --python venv/bin/python install --no-index ../dist/*.whl");
    let loaded = "import stock._core; print(open('/proc/self/maps').read())";
    plain.ok(&format!("venv/bin/{IMPORT}")).prints(&version);
    plain
        .ok(&format!("venv/bin/python -c \"{loaded}\" | grep yaml"))
        .says("stock.libs")
        .never_says("/store/");
}

#[test]
fn a_module_may_use_openmp_and_another_wheels_library() {
    let site = project("setuptools", "");
    let file = "build-system.requires = ['setuptools']\n[project]\nname = 'stock'\nversion = '1'\n\
        dependencies = ['scipy-openblas32']";
    site.write("pyproject.toml", format!("# {}\n{file}", site.version));
    // As a torch extension's does, it imports what it has not asked for.
    site.write(
        "setup.py",
        "import scipy_openblas32 as blas, setuptools
setuptools.setup(ext_modules=[setuptools.Extension('stock._core', ['core.c'], libraries=['scipy_openblas'],
    library_dirs=[blas.get_lib_dir()], extra_compile_args=['-fopenmp'], extra_link_args=['-fopenmp'])])",
    );
    site.write("src/stock/__init__.py", "import scipy_openblas32");
    let calls = "int scipy_openblas_get_num_threads(void);\n#include <omp.h>\n\
        int threads(void) { return omp_get_max_threads() + scipy_openblas_get_num_threads(); }";
    append(&site, "core.c", calls);
    shows(&site, "").prints("compiled");
}

#[test]
fn a_build_has_the_environments_versions_and_uvs_settings_and_no_needless_compiler() {
    let site = project("setuptools", "");
    let index = Index::start(&site.within(".."));
    for (name, version) in
        ["array", "tool", "added"].into_iter().flat_map(|it| [(it, "1"), (it, "2")])
    {
        index.publish_wheel(name, version, &[]);
    }
    let file = format!(
        "build-system.requires = ['setuptools', 'array', 'tool']
        project = {{ name = 'stock', version = '1', dependencies = ['array==1'] }}
        [tool.uv]
        index = [{{ name = 'team', url = '{}' }}]
        build-constraint-dependencies = ['tool<2']
        extra-build-dependencies.stock = ['added']
        extra-build-variables.stock.WORD = 'set'
        cache-keys = [{{ file = 'src/stock/table.py' }}]",
        index.url
    );
    site.write("pyproject.toml", file);
    site.write("src/stock/table.py", "");
    site.write(
        "setup.py",
        "import importlib.metadata as found, os, setuptools, shutil, sys
if 'bdist_wheel' in sys.argv:
    print('saw', *map(found.version, ['array', 'tool', 'added']), os.environ['WORD'], shutil.which('cc'))
setuptools.setup()",
    );
    site.ok("rm core.c; mlstore build; mlstore log pypi-stock").says("saw 1 1 2 set None");
    site.ok("echo > src/stock/table.py; mlstore build").says("build script");
}

#[test]
fn the_users_choice_of_rust_and_compiler_replaces_the_usual_ones() {
    let site = project("maturin", "sdist.stock.deps.build = ['rust@1.82', 'clang@18']");
    site.ok("mlstore lock; mlstore why --dot")
        .says("rust-linux-x86_64@1.82")
        .says("clang-linux-x86_64@18")
        .never_says("@1.94")
        .never_says("cc-linux");
}

#[test]
fn a_project_may_have_its_name_and_dependencies_only_in_setup_py() {
    let site = project("setuptools", "extras = ['old']");
    site.write("pyproject.toml", "build-system.requires = ['setuptools']");
    site.write(
        "setup.py",
        "from setuptools import *
setup(name='stock', version='2', extras_require={'old': ['six']}, package_dir={'': 'src'},
    packages=['stock'], ext_modules=[Extension('stock._core', ['core.c'])])",
    );
    site.write("src/stock/__init__.py", "import six");
    shows(&site, "").prints("compiled");
    site.ok("mlstore pack --format wheel --to ../dist").says("stock-2-cp312");
}
