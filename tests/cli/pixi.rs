//! `init --from pixi.toml`, with pixi as the judge.

use crate::support::{Channel, CondaPackage, Site};

/// A program that prints its package's name and version.
fn tool(name: &str, version: &str) -> CondaPackage {
    CondaPackage::new(name, version)
        .file(&format!("bin/{name}"), &format!("#!/bin/sh\necho {name} {version}"))
}

fn project(rest: &str) -> (Site, Channel) {
    let site = Site::new().using("test-pixi");
    let mut channel = Channel::new(&site);
    channel.publish(
        ["1.0", "2.0"]
            .map(|version| [tool("one", version), tool("two", version)])
            .into_iter()
            .flatten(),
    );
    let folder = site.path("channel/conda-forge").display().to_string();
    let head = format!("[workspace]\nchannels = ['file://{folder}']\nplatforms = ['linux-64']\n");
    site.write("pixi.toml", head + rest);
    site.ok("pixi lock");
    (site, channel)
}

#[track_caller]
fn agree(site: &Site, arguments: &str) {
    let [theirs, ours] =
        ["pixi run -q", "mlstore run"].map(|run| site.sh(&format!("{run} {arguments}")));
    assert_eq!(
        (&ours.stdout, ours.code),
        (&theirs.stdout, theirs.code),
        "{arguments}: {}",
        ours.stderr
    );
}

#[test]
fn each_environment_gets_what_the_lock_of_pixi_has() {
    let (site, mut channel) = project(
        r#"[dependencies]
        one = "<2"
        [activation.env]
        WHO = "top"
        DATA = "$PIXI_PROJECT_ROOT/data"
        [tasks]
        show = "one; two; echo $WHO $DATA"
        [feature.loose]
        dependencies = { one = "*", two = "*" }
        activation.env.WHO = "loose"
        [feature.old]
        target.unix.dependencies.two = "1.0"
        target.win-64.dependencies.two = "2.0"
        activation.env.WHO = "old"
        [feature.alone]
        dependencies.one = { version = ">=1" }
        tasks.lint = "one; two || echo no two $WHO"
        [environments]
        default = ["loose"]
        old = ["old", "loose"]
        bare = []
        alone = { features = ["alone"], no-default-feature = true }"#,
    );
    channel.publish([tool("one", "1.5"), tool("one", "3.0"), tool("two", "3.0")]);
    site.ok("mlstore init --from pixi.toml").never_says("warning").never_says(" conda:");
    for arguments in ["show", "-e old show", "-e bare show", "lint"] {
        agree(&site, arguments);
    }
    site.ok("mlstore run -e old show").says("one 1.0\ntwo 1.0\nold");
    // Also where the project is locked only later.
    site.ok("rm mlstore.*; mlstore init --from pixi.toml --no-lock; mlstore run lint")
        .says("one 2.0");
}

#[test]
fn each_task_does_what_it_does_under_pixi() {
    let (site, _) = project(
        r#"[activation.env]
        PATH = "$PIXI_PROJECT_ROOT/scripts:$PATH"
        LIBS = "$CONDA_PREFIX/lib"
        [dependencies]
        one = "*"
        [tasks]
        list = { cmd = ["printf", "[%s]", "a b", "$HOME", "&&", "echo", "c"] }
        lines = """
        echo one; false; echo two
        false || echo three \\
          four
        sh -c 'exit 5'
        echo never
        """
        files = "mkdir -p a/b && echo x > a/b/c.txt && cp -r a d && cat d/**/*.txt *.none; rm -r a d"
        pipes = "echo $(one | tr a-z A-Z) && (export A=1; echo $A) && B=2 printenv B"
        vars = { cmd = "echo $Z $A", env = { Z = "$HOME/$(echo z)", A = '$Z "a"' } }
        where = { cmd = "pwd; echo $INIT_CWD $PIXI_PROJECT_ROOT; own", cwd = "scripts" }
        libs = "test $LIBS = $CONDA_PREFIX/lib"
        first = "printf [%s] first"
        last = { cmd = "printf [%s] last", depends-on = ["first", { task = "vars" }] }
        alias = [{ task = "last" }, { task = "first" }]
        missing = "no-such-program""#,
    );
    site.write("scripts/own", "#!/bin/sh\necho own");
    site.ok("mlstore init --from pixi.toml").never_says("warning");
    let below = site.in_new("below");
    for arguments in [
        "list",
        "lines",
        "files",
        "pipes",
        "vars",
        "where",
        "libs",
        "last 'a b' -x",
        "alias",
        "missing",
    ] {
        agree(&below, arguments);
    }
}

#[test]
fn all_that_is_left_out_is_listed() {
    let site = Site::new();
    site.write(
        "pyproject.toml",
        r#"[project]
        name = "demo"
        requires-python = ">=3.11"
        dependencies = ["attrs"]
        [dependency-groups]
        test = ["pytest"]
        [tool.pixi.workspace]
        channels = ["https://me:s3cret@example.org/team", "conda-forge"]
        platforms = ["linux-64", "osx-arm64", "win-64"]
        [tool.pixi.system-requirements]
        cuda = "12"
        libc = { family = "glibc", version = "2.31" }
        linux = "5.4"
        [tool.pixi.activation]
        scripts = ["setup.sh"]
        env.NOW = "$(date)"
        [tool.pixi.pypi-dependencies]
        demo = { path = ".", editable = true }
        tool = { git = "https://example.org/tool", tag = "v1", extras = ["a"] }
        [tool.pixi.tasks]
        greet = { cmd = "echo {{ name }}", args = ["name"] }
        after = { cmd = "true", depends-on = ["greet"] }
        clean = "rm -rf build/$PIXI_PROJECT_NAME"
        odd = { cmd = "true", env = { "a.b" = "2" } }
        [tool.pixi.feature.test.system-requirements]
        libc = "2.17"
        [tool.pixi.environments]
        test = { features = ["test"], solve-group = "all" }"#,
    );
    let outcome = site.ok("mlstore init --from pyproject.toml --no-lock").never_says("s3cret");
    let left =
        ["win-64", "`linux`", "setup.sh", "`NOW`", "`greet`", "`after`", "solve-group", ".netrc"];
    let outcome = outcome.says("`$PIXI_PROJECT_NAME`").says("`odd`");
    left.into_iter().fold(outcome, |outcome, name| outcome.says(name));
    let expected = toml::toml! {
        platforms = ["linux-x86_64", "darwin-arm64"]
        host.cuda = "12.0"
        conda = { channels = ["https://example.org/team", "conda-forge"], packages = ["python >=3.11"] }
        python = { project = ".", groups = [], requirements = ["tool[a] @ git+https://example.org/tool@v1"] }
        platform.darwin-arm64.host.min-os = "13.0"
        platform.linux-x86_64.host.min-os = "2.31"
        feature.test.python.requirements = ["pytest"]
        feature.test.platform.linux-x86_64.host.min-os = "2.17"
        environment.test.features = ["test"]
        environment.test.platform.linux-x86_64.host.min-os = "2.31"
    };
    assert_eq!(site.read("mlstore.toml").parse::<toml::Table>().unwrap(), expected);
}
