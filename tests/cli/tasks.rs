//! Tasks, bare commands, and what `[env]` and features give them.

use rustix::process::Signal;

use crate::support::Site;

/// Prints each argument in brackets.
const SHOW: &str = "#!/bin/sh\nprintf '[%s]' \"$@\"\n";

fn project(text: &str) -> Site {
    let site = Site::new();
    site.plain("tool", &[("bin/show", SHOW)], "");
    site.write("mlstore.toml", format!("packages = ['tool']\n{text}"));
    site
}

#[test]
fn arguments_reach_the_program_unchanged() {
    let site = project(
        "[tasks]\nplain = 'show x'\nlong = 'true && show x > file; show y | cat -; show x'",
    );
    let words = r#"'a  b' "it's" '"' '$(touch made)' $'two\nlines' '' '*' '~' -- -e \\ é"#;
    let expected = site.ok(&format!("sh manifests/tool/files/bin/show x {words}")).text();
    for start in ["plain", "show x", "--locked plain", "-e default show x"] {
        let words = if start.contains("show") { words.replace("-- ", "") } else { words.into() };
        let expected =
            if start.contains("show") { expected.replace("[--]", "") } else { expected.clone() };
        site.ok(&format!("mlstore run {start} {words}")).prints(&expected);
    }
    site.ok(&format!("mlstore run long {words}; test ! -e made")).prints(&format!("[y]{expected}"));
    site.ok("mlstore run tool -- show a").prints("[a]");
}

#[test]
fn tasks_run_once_in_order_and_a_failure_stops_the_rest() {
    let site = project(
        r#"[env]
        PATH = ['{project}/scripts']
        [tasks]
        one = 'show one'
        fail = { run = 'sh -c "exit 7"', depends-on = ['one'] }
        never = { run = 'show never', depends-on = ['fail'] }
        round = { depends-on = ['round'] }
        _hidden = 'show'
        [tasks.all]
        run = 'own $PORT $DATA $WHERE'
        depends-on = ['far', 'one', 'one']
        description = 'Does it all'
        cwd = 'scripts'
        env = { PORT = '80', DATA = '{project}/$PORT' }
        [tasks.far]
        run = 'show $WHERE'
        environment = 'other'
        [feature.f]
        env.WHERE = 'feature'
        [environment.other]
        features = ['f']"#,
    );
    site.write("scripts/own", "#!/bin/sh\nshow ${PWD##*/} \"$@\"");
    let data = site.path("80");
    site.in_new("below")
        .ok("mlstore run all")
        .prints(&format!("[feature][one][scripts][80][{}]", data.display()));
    site.sh("mlstore run never").exits(7).prints("[one]");
    site.fails("mlstore run round").says("round -> round");
    site.sh("mlstore run nevr").exits(127).says("did you mean the task `never`");
    site.ok("mlstore run").says("Does it all").says("show one").never_says("_hidden");
    let complete = "eval \"$(mlstore completions bash)\"; COMP_WORDS=(mlstore run f) COMP_CWORD=2
        _mlstore_with_tasks mlstore f run; echo ${COMPREPLY[@]}";
    site.ok(&format!("set +e; {complete}")).prints("fail far");

    site.write("mlstore.toml", "[tasks.a]\nrun = 'true'\ndepends_on = []");
    site.fails("mlstore run a").says("mlstore.toml:3").says("depends-on");
    site.write("mlstore.toml", "tasks.a = 'for x in 1; do true; done'");
    site.fails("mlstore run a").says("the task `a` cannot be run");
}

#[test]
fn a_task_gets_each_signal_once_and_gives_its_exit_status() {
    let site = project("[tasks]\nplain = './wait'\nlong = './wait; show after'");
    site.write("wait", "#!/bin/bash\ntrap 'echo told; exit 3' TERM INT\necho ready $PPID $$\nwhile sleep 0.1; do :; done");
    for (task, field) in [("plain", 2), ("long", 1)] {
        let mut running = site.spawn(&format!("mlstore run {task}"));
        let mlstore = running.wait_for("ready").text().split(' ').nth(field).unwrap().to_string();
        site.ok(&format!("kill -TERM {mlstore}"));
        let outcome = running.finish().never_says("after");
        assert_eq!(outcome.stdout.matches("told").count(), 1);
        outcome.exits(if task == "plain" { 3 } else { 143 });
    }
    let mut running = site.spawn("exec mlstore run plain");
    running.wait_for("ready");
    running.signal(Signal::KILL);
    assert_eq!(running.finish().code, None);
}

#[test]
fn a_signal_ends_a_chain_of_tasks_wherever_it_comes() {
    let site = Site::warm();
    site.write(
        "wait",
        "#!/bin/bash\ntrap 'echo told; exit 0' TERM\necho ready\nsleep 20 >&- 2>&- & wait",
    );
    site.write("manifests/own/1.toml", "deps.build = ['cc']\nbuild.script = 'touch $out/a'");
    site.write(
        "mlstore.toml",
        "packages = ['own']
        [tasks]
        quick = 'echo ready'
        calm = './wait'
        after-a-build = './wait && false'
        next = { run = 'echo went on', depends-on = ['calm'] }
        own = { run = 'sleep 20', depends-on = ['quick'] }",
    );
    for (task, is_told) in [("after-a-build", true), ("next", true), ("own", false)] {
        let mut running = site.spawn(&format!("exec mlstore run {task}"));
        running.wait_for(if is_told { "ready" } else { "task own" });
        running.signal(Signal::TERM);
        let outcome = running.finish();
        assert_eq!(outcome.stdout.contains("told"), is_told, "{task}");
        assert!(!outcome.stdout.contains("went on") && outcome.code != Some(0), "{task}");
    }
    site.write("mlstore.toml", "tasks.a = 'true && bash -c \"trap -p HUP\"'");
    site.ok("nohup mlstore run a").says("'' SIGHUP");
}

#[test]
fn a_task_for_another_platform_hides_no_command() {
    let site = project("platform.linux-arm64.tasks.show = 'false'");
    site.ok("mlstore run show a").prints("[a]");
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_reaches_the_program_once_and_ends_the_task() {
    let site = project("tasks.long = './wait; show after'");
    site.write(
        "wait",
        "#!/bin/bash\ntrap 'echo told' INT\ntouch ready\nsleep 9; sleep 1; echo cleaned",
    );
    let typing = "until test -e ready; do sleep 0.1; done; sleep 0.2; printf '\\003'; sleep 2";
    let outcome = site
        .sh(&format!("mlstore build; ({typing}) | script -qec 'exec mlstore run long' /dev/null"));
    assert_eq!(
        outcome.exits(130).says("cleaned").never_says("after").stdout.matches("told").count(),
        1
    );
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_mac_a_task_keeps_the_loaders_path() {
    let site = Site::new().on_a_mac();
    site.write(
        "mlstore.toml",
        "env.DYLD_LIBRARY_PATH = ['/own']\ntasks.a = 'true && echo $DYLD_LIBRARY_PATH'",
    );
    site.ok("mlstore run a").prints("/own");
}

#[test]
fn a_task_of_another_users_project_is_refused() {
    let site = project("tasks.a = 'show ran'");
    site.ok("mlstore lock; mkdir -m 777 below");
    let other = site.teammate("two").within("below");
    match site.ok("id -u").text() == other.ok("id -u").text() {
        true => other.ok("mlstore run a").prints("[ran]"),
        false => other.fails("mlstore run a").says("another user's").never_says("[ran]"),
    };
}

#[test]
fn a_variable_that_names_itself_keeps_what_it_held() {
    let site = project("[env]\nPATH = '/first:$PATH:/last'\nFLAGS = '${FLAGS} -x'");
    let path = site.ok("mlstore run sh -c 'show; echo $PATH'").text();
    assert!(path.starts_with("[]/first:") && path.ends_with(":/usr/bin:/bin:/last"), "{path}");
    site.ok("FLAGS=-g mlstore run mlstore run printenv FLAGS").prints("-g -x");
    let unpack = "mkdir out; mlstore pack --format tar --prefix $PWD/out --to ~/a.tar; tar -xf ~/a.tar -C out";
    site.ok(&format!("{unpack}; FLAGS=-g; . out/activate; show $FLAGS ${{PATH##*/bin:}}"))
        .prints("[-g][-x][/last]");
    site.write("mlstore.toml", "env.PATH = ['a', '$PATH']");
    site.fails("mlstore run true").says("is not one folder");
}
