//! What the unit tests share: small locks, seeded cases, and a fuzzer for the parsers.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

use crate::model::{Arch, Id, LockFile, Os, Platform, Recipe, Spec};
use crate::report::{Reporter, Task};

pub const LINUX: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };
pub const MAC: Platform = Platform { os: Os::Darwin, arch: Arch::Arm64 };

/// Few enough for the inner loop. `.ci/run` asks for more.
const FUZZ_CASES: u32 = 250;

/// A lock for Linux with version 1 of each package, which is given as its name and its manifest.
pub fn lock_of(manifests: &[(&str, &str)]) -> (LockFile, Vec<Id>) {
    let mut lock = LockFile::default();
    let mut ids = Vec::new();
    for (name, manifest) in manifests {
        let id: Id = format!("{name}-{LINUX}@1").parse().unwrap();
        lock.resolved.insert(Spec::named(name).on(LINUX), id.clone());
        lock.put(Recipe::new(id.clone(), toml::from_str(manifest).unwrap()));
        ids.push(id);
    }
    (lock, ids)
}

/// A reporter that shows nothing.
pub struct Silent;

impl Reporter for Silent {
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
    fn start(&self, _: &str, _: Option<u64>) -> Box<dyn Task + '_> {
        Box::new(Self)
    }
}

impl Task for Silent {
    fn advance(&self, _: u64) {}
    fn grow(&self, _: u64) {}
    fn output(&self, _: &str) {}
}

/// The same cases on every run, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> Config {
    contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Gives `parse` garbled copies of `seeds`. It may refuse them, but neither panic nor take long.
pub fn fuzz(seeds: &[&[u8]], parse: impl Fn(&[u8])) {
    const ODD: [&[u8]; 10] = [
        b"\0\0\0\0",
        b"\xff\xff\xff\xff",
        b"\xff\xff\xff\xff\xff\xff\xff\x7f",
        b"\x01",
        b"\n",
        b" ",
        b"-",
        b"\"",
        b"\\",
        "é".as_bytes(),
    ];
    // Changes to the zeros that pad a binary would reach no code.
    let busy: Vec<Vec<_>> = seeds
        .iter()
        .map(|seed| {
            (0..seed.len())
                .filter(|at| seed[at.saturating_sub(7)..=*at].iter().any(|byte| *byte != 0))
                .collect()
        })
        .collect();
    let edits = prop::collection::vec((0..12_u8, any::<Index>(), any::<Index>()), 0..6);
    let case = |(which, edits): (usize, Vec<(u8, Index, Index)>)| {
        let mut bytes = seeds[which].to_vec();
        for (kind, place, choice) in edits {
            let [at, other] =
                [place, choice].map(|index| (*index.get(&busy[which])).min(bytes.len()));
            let end = |length: usize| (at + length).min(bytes.len());
            let odd = *choice.get(&ODD);
            let (range, new) = match kind {
                0 => (at..bytes.len(), Vec::new()),
                1 => (at..end(1), Vec::new()),
                2 => (at..at, odd.to_vec()),
                3 => (at..end(8), bytes[other..].iter().take(8).copied().collect()),
                4..8 => (at..end(odd.len()), odd.to_vec()),
                _ => (at..end(1), vec![choice.index(256) as u8]),
            };
            bytes.splice(range, new);
        }
        let attempt = || catch_unwind(AssertUnwindSafe(|| parse(&bytes)));
        prop_assert!(watch(Duration::from_secs(20), attempt, || report_hang(&bytes)).is_ok());
        Ok(())
    };
    TestRunner::new(seeded(FUZZ_CASES)).run(&(0..seeds.len(), edits), case).unwrap();
}

pub fn fuzz_text(seeds: &[&str], parse: impl Fn(&str)) {
    fuzz(&seeds.iter().map(|seed| seed.as_bytes()).collect::<Vec<_>>(), |bytes| {
        parse(&String::from_utf8_lossy(bytes))
    });
}

/// Runs `work`. If it is still running after `limit`, another thread calls `on_hang`.
fn watch<T>(limit: Duration, work: impl FnOnce() -> T, on_hang: impl FnOnce() + Send) -> T {
    std::thread::scope(|scope| {
        // The sender is dropped when the work ends, and that wakes the watcher.
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                on_hang();
            }
        });
        work()
    })
}

/// A thread that hangs cannot be stopped, so the whole test program fails.
fn report_hang(input: &[u8]) {
    // The test harness would hold back what `eprintln!` prints.
    let _ = writeln!(std::io::stderr(), "a parser hangs on b\"{}\"", input.escape_ascii());
    std::process::exit(101);
}

#[test]
fn a_hang_is_noticed_while_it_lasts() {
    let (alarm, heard) = mpsc::channel();
    let hang = || heard.recv_timeout(Duration::from_secs(20));
    assert_eq!(watch(Duration::from_millis(10), hang, || alarm.send(()).unwrap()), Ok(()));
    assert_eq!(watch(Duration::from_secs(20), || 7, || panic!("nothing hangs")), 7);
}
