//! Python scripts with a PEP 723 block, and dependency groups.

use crate::support::{Index, Site};

fn script(block: &str, code: &str) -> String {
    let lines: String = block.lines().map(|line| format!("# {}\n", line.trim())).collect();
    format!("#!/usr/bin/env -S mlstore run\n# /// script\n{lines}# ///\n{code}\n")
}

#[test]
fn a_script_has_its_own_wheels_conda_packages_and_lock() {
    let site = Site::warm();
    let index = Index::start(&site);
    index.publish_wheel("small", "1.0", &[]);
    let block = format!(
        "requires-python = '>=3.11,<3.13'
        dependencies = ['small']
        tool.uv.index = [{{ name = 'team', url = '{}' }}]
        [tool.mlstore]
        packages = ['pkg-config']
        conda.packages = ['jq']
        env.OWN = 'yes'",
        index.url
    );
    let code = "import importlib.metadata as m, os, shutil, sys
print(sys.version[:4], m.version('small'), os.environ['OWN'], sys.argv[1:],
      all('/store/' in shutil.which(name) for name in ['jq', 'pkg-config']))";
    site.write("tool.py", script(&block, code));
    site.write("tool", script(&block, code));
    site.write("mlstore.toml", "broken");
    let printed = "3.12 1.0 yes ['-x', '--', 'a b'] True";
    site.ok("mlstore run tool.py -x -- 'a b'").prints(printed);
    site.ok("mlstore run --offline -v tool.py -x -- 'a b'").prints(printed).says("has not changed");
    site.ok("./tool -x -- 'a b'").prints(printed);
    site.ok("sed -i '1s/$/ --offline/' tool; ./tool -x -- 'a b'").prints(printed);
    site.sh("mlstore run -e nope tool.py").says("nope").never_says("3.12");
    site.ok("ls -A | grep -v index").prints("mlstore.toml\ntool\ntool.py");

    // The lock has what it ran with, and then counts for everybody.
    index.publish_wheel("small", "2.0", &[]);
    site.ok("mlstore lock tool.py; mkdir copy; cp tool.py* copy").says("tool.py.mlstore.lock");
    site.ok("mlstore run --locked copy/tool.py").says("3.12 1.0");
    site.ok("mlstore lock --refresh tool.py; mlstore run tool.py").says("3.12 2.0");
}

#[test]
fn a_slip_in_a_block_is_named_with_its_line() {
    let site = Site::new();
    for (block, said) in [
        ("dependencies = ['a']\n[tool.mlstore]\npackage = []", "a.py:5"),
        ("dependencies = 'a'", "a.py:3"),
        ("requires-python = 'three'", "is no range"),
        ("tool.uv.prerelease = 'allow'", "prerelease"),
        (
            "requires-python = '>=3.12'\ntool.mlstore.packages = ['python-numpy@3.9']",
            "change one of",
        ),
        ("requires-python = '>=3.12'\ntool.mlstore.conda.packages = ['python <3.12']", "solve"),
    ] {
        site.write("a.py", script(block, ""));
        site.fails("mlstore run a.py").says(said);
    }
    site.write("a.py", "# /// script\n# dependencies = []\nprint()");
    site.fails("mlstore run a.py").says("has no end");
    site.write("a.py", "print()");
    site.fails("mlstore lock a.py").says("has no `# /// script` block");
}

#[test]
fn add_and_remove_edit_a_dependency_group() {
    let site = Site::warm();
    let index = Index::start(&site);
    ["small", "other"].iter().for_each(|name| index.publish_wheel(name, "1.0", &[]));
    let head = "[project]\nname = 'demo'\nversion = '1'\nrequires-python = '==3.12.*'\n";
    site.write("pyproject.toml", format!("{head}[[tool.uv.index]]\nurl = '{}'\n", index.url));
    site.write("main.py", "import small; print('found')");
    site.ok(
        "mlstore init --from pyproject.toml; mlstore add --dev pypi:small; mlstore run main.py",
    )
    .prints("found");
    site.ok("mlstore add --group Docs 'other>=1'").says("does not install the group `Docs`");
    let groups =
        || site.read("pyproject.toml").parse::<toml::Table>().unwrap()["dependency-groups"].clone();
    assert_eq!(groups(), toml::toml!(dev = ["small"] Docs = ["other>=1"]).into());
    site.fails("mlstore remove --group docs small").says("does not list `small`");
    site.fails("mlstore add --dev conda:jq").says("only packages from PyPI");
    site.ok("mlstore remove --group docs pypi:other; mlstore remove --dev small");
    assert_eq!(groups(), toml::toml!(dev = [] Docs = []).into());
    site.fails("mlstore run main.py").says("No module named 'small'");
}
