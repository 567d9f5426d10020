//! Compiling on executors. Whatever they do, the build ends with the right files.

use rustix::process::Signal;

use crate::support::{Compiled, Executor, Site, closed_port, start_sshd, wait_until};

#[test]
fn an_executor_compiles_for_any_platform_and_the_record_says_so() {
    let package = Compiled::new(Site::warm(), 3);
    let executor = Executor::start(&package.site);
    let package =
        package.on(package.site.with("MLSTORE_EXECUTOR", format!("{}?jobs=17", executor.url)));
    let (site, name) = (&package.site, &package.name);
    package.write("2.c", "#warning heard\n#include <stdio.h>\n");
    let before = "flags='-Wno-error -MD'";
    package.manifest(
        "deps.build = ['cc']",
        before,
        r#"grep -q value.h "$out"/share/0.c.d; rm "$out"/share/*.d"#,
    );
    assert_eq!(package.build_and_compare(""), [0, 0, 3]);
    site.ok(&format!("mlstore build {name} --check -v")).says("warning: heard").says("3 elsewhere");
    site.ok(&format!("mlstore info {name}")).says(&executor.url);

    let for_macs = format!("{name}-darwin-arm64");
    site.ok(&format!("mlstore build {for_macs}")).says("3 elsewhere");
    site.ok(&format!("MLSTORE_EXECUTOR= mlstore build {for_macs} --check")).says("3 compiled here");
    site.ok(&format!("MLSTORE_SANDBOX=landlock mlstore build {name} --check")).says("3 elsewhere");

    package.manifest(
        "deps.build = ['cc']",
        "echo $jobs jobs; env | grep -i -e executor -e s3cret",
        "",
    );
    let build = format!("MLSTORE_EXECUTOR_TOKEN=s3cret mlstore build {name}");
    site.fails(&build).says("17 jobs").never_says("s3cret");
    package.write("2.c", "int wrong = ;");
    package.manifest("deps.build = ['cc']", "", "");
    site.fails(&build).says("expected expression").never_says("warning");
}

#[test]
fn two_executors_share_a_build_that_outlives_one_of_them() {
    for signal in [Signal::KILL, Signal::STOP] {
        let package = Compiled::new(Site::warm().with("MLSTORE_TIMEOUT", 10), 16);
        let (site, name) = (&package.site, &package.name);
        let [one, other] = [(); 2].map(|()| Executor::start(site));
        let both = format!("{}?jobs=2,{}?jobs=2", one.url, other.url);
        let running = site.spawn(&format!("mlstore build {name} --executor '{both}'"));
        let remote = format!("cat $MLSTORE_HOME/work/*{name}*/objects/remote || true");
        wait_until(|| site.ok(&remote).text().len() >= 5);
        one.server.signal(signal);
        running.finish().exits(0).says("is left out for now").says("16 elsewhere");
        site.ok(&format!("mlstore build {name} --check")).says("came out the same");
        site.ok(&format!("mlstore info {name}")).says(&other.url);
    }
}

#[test]
fn an_executor_that_is_not_there_only_costs_a_warning() {
    let package = Compiled::new(Site::warm(), 3);
    let build = format!("mlstore build {} --executor", package.name);
    package.site.sh(&format!("{build} http://127.0.0.1:1")).exits(2).says("grpc://HOST:PORT");
    let outcome = package.site.ok(&format!("{build} grpc://127.0.0.1:{}", closed_port()));
    assert_eq!(outcome.says("3 compiled here").stderr.matches("warning").count(), 1);
    package.site.write("mlstore.toml", "executor = 'grpc://127.0.0.1:1'");
    package.site.fails("mlstore build").says("unknown");
}

#[test]
fn ssh_starts_an_executor_for_as_long_as_the_build() {
    let (site, address, _server) = start_sshd(&Site::warm());
    let package = Compiled::new(site, 3);
    assert_eq!(package.build_and_compare(&format!("--executor {address}")), [0, 0, 3]);
    let is_running = "grep -lsa 'bind=unix:/tmp/mlstore[-]' /proc/*/cmdline";
    wait_until(|| package.site.sh(is_running).text().is_empty());
}
