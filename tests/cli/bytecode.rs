//! Bytecode outlives an environment, and a cache carries it beside the wheels.

use crate::support::{Index, Site, zip_of};

const PUSH: &str = "mlstore cache push --to cache --key team.key";
/// Prints the files that Python compiles, and then what `lib` says of itself.
const LOAD: &str = "import sys
sys.addaudithook(lambda event, it: event == 'compile' and print('compiled', str(it[1]).split('/')[-1]))
import lib
print(lib.version(), lib.version.__code__.co_filename == lib.__file__)
";

fn publish(index: &Index, version: &str) {
    let padding = "# A large module.\n".repeat(10_000);
    let metadata = |file: &str| format!("lib-{version}.dist-info/{file}");
    let wheel = zip_of(&[
        ("lib/__init__.py", &format!("{padding}def version():\n    return '{version}'\n")),
        ("lib/template.py", "def {name}():\n"),
        (&metadata("METADATA"), &format!("Metadata-Version: 2.1\nName: lib\nVersion: {version}\n")),
        (&metadata("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (&metadata("RECORD"), ""),
    ]);
    index.publish(&format!("lib-{version}-py3-none-any.whl"), &wheel);
}

/// Each site has its own store, so that it has no bytecode yet.
fn project() -> Site {
    let site = Site::new().with_team_key();
    let index = Index::start(&site);
    ["1.0", "2.0"].into_iter().for_each(|version| publish(&index, version));
    index.publish_wheel("small", "1.0", &[]);
    site.write("load.py", LOAD);
    let site = site.with("PIP_INDEX_URL", &index.url);
    site.ok(
        "mlstore init python@3.12 pypi:lib==1.0 --platform linux-x86_64 --platform darwin-arm64",
    );
    site
}

#[test]
fn bytecode_outlives_an_add_and_never_an_upgrade() {
    let site = project();
    let load = "mlstore run -- python load.py";
    site.ok(load).prints("compiled __init__.py\n1.0 True");
    site.ok(&format!("mlstore add pypi:small; {load}")).prints("1.0 True");
    site.ok(&format!("mlstore add pypi:lib==2.0; {load}")).prints("compiled __init__.py\n2.0 True");
}

#[test]
fn a_teammate_compiles_nothing_that_the_cache_has() {
    let site = project();
    site.ok(&format!("mlstore add pypi:small; mlstore build; {PUSH} --pin main"))
        .says("bytecode of 1 wheel");
    site.ok(PUSH).never_says("bytecode");
    // It stays with its wheel, though no pin names it.
    site.ok("mlstore cache gc cache --max-size 1B");

    let teammate = site.another_home("two");
    teammate.ok("mlstore run --cache cache -- python load.py").prints("1.0 True");
    teammate
        .ok("mlstore gc --all; mlstore verify; mlstore run -- python load.py")
        .says("1.0 True")
        .never_says("compiled");
    teammate.ok("mlstore run -- python -O load.py").prints("compiled __init__.py\n1.0 True");
    teammate.fails("mlstore run -- python -c 'import lib.template'").says("SyntaxError");
    teammate
        .ok("rm $(grep -l python-bytecode $MLSTORE_HOME/records/*); mlstore run -- python load.py")
        .prints("compiled __init__.py\n1.0 True");

    site.ok(&format!("mlstore build --platform darwin-arm64; {PUSH} --platform darwin-arm64"));
    site.another_home("three")
        .ok("mlstore build --platform darwin-arm64 --cache cache; mlstore list")
        .says("python-bytecode-darwin-arm64@3.12+pypi-lib");
}

#[test]
fn damaged_bytecode_is_pushed_again_and_never_fails_an_import() {
    let site = project();
    site.ok(&format!("mlstore build; {PUSH}; rm cache/v1/indexes/*"));
    site.ok(PUSH).says("pushed the bytecode of 1 wheel");
    let teammate = site.another_home("two");
    teammate.ok("mlstore run --cache cache -- python load.py").prints("1.0 True");
    teammate
        .ok("f=$(echo $MLSTORE_HOME/store/*-python-bytecode-*/modules); chmod u+w $f
            truncate -s -20 $f; mlstore run -- python load.py")
        .prints("compiled __init__.py\n1.0 True");
}
