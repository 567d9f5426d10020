//! A seeded random mix of commands, signals and damage on one home. `CHAOS_SEED` picks another mix.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Site, noise};

const ROUNDS: usize = 40;
const COMMANDS: [&str; 13] = [
    "build",
    "build loose",
    "build compiled",
    "build compiled --check",
    "run -- hello",
    "run loose -- true",
    "gc --all",
    "gc",
    "verify --repair",
    "add loose",
    "remove loose",
    "lock",
    "cache push --to cache --key team.key",
];
/// `$low` and `$compiled` are prefixes. Each kind leaves the home to be repaired, or mends itself.
const DAMAGE: [&str; 10] = [
    "true",
    "chmod u+w $low/data/7; echo edited > $low/data/7",
    "touch -r $low/data/3 time; chmod u+w $low/data/3; printf X 1<> $low/data/3; \
     chmod u-w $low/data/3; touch -r time $low/data/3",
    "chmod u+w $low/data; rm -f $low/data/9; touch $low/data/stray",
    "chmod -R u+w $compiled; rm -r $compiled",
    "chmod u+w $compiled/sum; echo edited > $compiled/sum",
    "for view in $MLSTORE_HOME/views/*/*-low-*/data; do chmod u+w $view && rm -f $view/5; done; \
     true",
    "for record in $(grep -l '\"compiled-' $MLSTORE_HOME/records/*); do : > $record; done",
    "touch $low/data/*",
    "rm -rf $MLSTORE_HOME/{stamps,scripts,unpacked-v1,roots,tmp}",
];

#[test]
fn random_commands_signals_and_damage_leave_every_promise_kept() {
    let seed = std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut bytes = noise(seed, 1 << 16).into_iter();
    let mut below = |limit: usize| usize::from(bytes.next().unwrap()) % limit;

    let site = Site::new().with_team_key();
    site.plain("low", &[("bin/hello", "#!/bin/sh\necho @out@\n")], "substitute = true");
    (0..200).for_each(|number| {
        site.write(&format!("manifests/low/files/data/{number}"), noise(number, 9000))
    });
    site.plain("loose", &[("file", "loose")], "[deps]\nrun = ['low']");
    site.scripted("compiled", "deps.run = ['low']", "cat $(hello)/data/* | cksum > $out/sum");
    let sum = site.ok("export LC_ALL=C; cat manifests/low/files/data/* | cksum").text();
    site.ok("mlstore init compiled; mlstore build; mkdir -p $MLSTORE_HOME/logs; \
             echo mine | tee $MLSTORE_HOME/{store,logs}/mine");

    for round in 0..ROUNDS {
        let damage = DAMAGE[below(DAMAGE.len())];
        site.ok(&format!("low=$(mlstore build low); compiled=$(mlstore build compiled); {damage}"));
        let commands = [(); 4].map(|()| COMMANDS[below(COMMANDS.len())]);
        println!("round {round}: `{damage}`, then {commands:?}");
        let running = commands.map(|command| site.spawn(&format!("exec mlstore {command}")));
        for command in &running {
            std::thread::sleep(Duration::from_millis(below(120) as u64));
            if let Some(signal) = [Signal::KILL, Signal::INT, Signal::TERM].get(below(6)) {
                command.signal(*signal);
            }
        }
        running.into_iter().for_each(|command| drop(command.finish().never_says("panicked")));

        // The store can be made whole, and no `gc` has taken what the lock needs.
        site.ok("mlstore verify --repair; mlstore verify; mlstore list")
            .says("\nlow-")
            .says("\ncompiled-");
        // What was compiled saw true bytes, here and for whoever pulls it.
        site.ok("cat $(mlstore build compiled)/sum").prints(&sum);
        site.ok("mlstore cache push compiled --to cache --key team.key > /dev/null; \
                export MLSTORE_HOME=$(mktemp -d)
            cat $(mlstore build compiled --cache cache --no-build)/sum")
            .prints(&sum);
        // The project's files can be read, and the user's own are there.
        site.ok("mlstore build; mlstore build --locked");
        site.ok("cat $MLSTORE_HOME/{store,logs}/mine").prints("mine\nmine");
    }
    site.ok("rm mlstore.*; mlstore gc --all > /dev/null; cd $MLSTORE_HOME
        find store blobs trees tmp work views -type f ! -name mine 2> /dev/null; \
            find . -name '.mlstore-draft*'")
        .prints("");
}
