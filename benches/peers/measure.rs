//! Timing commands in turns.

use std::fmt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::Site;

#[derive(Clone, Copy)]
pub struct Figure {
    pub time: Duration,
    pub peak_bytes: u64,
    /// The time that all cores have worked, which leaves out waiting for the disk.
    pub cpu_time: Duration,
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2?}, {} MB", self.time, self.peak_bytes / 1_000_000)
    }
}

pub const HEADING: &str = "| Work | mlstore | Peer | Ratio | Goal |\n|---|---|---|---|---|";

pub fn row(work: &str, goal: f64, ours: Figure, peers: &[(&str, Figure)]) {
    let best = peers.iter().map(|(_, figure)| figure.time).min().unwrap();
    let peers: Vec<_> = peers.iter().map(|(name, figure)| format!("{name}: {figure}")).collect();
    let ratio = best.div_duration_f64(ours.time);
    println!("| {work} | {ours} | {} | {ratio:.2} | {goal} |", peers.join("; "));
}

/// A site with pixi, micromamba and GNU time on its `PATH`.
pub fn site() -> Site {
    let site = Site::new().using_from("benches/manifests", "peers");
    site.with("MAMBA_ROOT_PREFIX", site.path("mamba").display())
        .with("PIXI_CACHE_DIR", site.path("pixi").display())
}

/// Runs `command`, whose words are split at spaces, with no shell around it.
fn time(site: &Site, command: &str) -> Duration {
    let words: Vec<_> = command.split(' ').collect();
    let mut process = site.command(site.program(words[0]));
    process.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null());
    let started = Instant::now();
    let output = process.output().unwrap();
    let time = started.elapsed();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    time
}

/// The peak is that of the largest process, scripts in the sandbox included.
pub fn once(site: &Site, command: &str) -> Figure {
    let time = time(site, &format!("time -f %M,%U,%S -o usage {command}"));
    let usage = site.read("usage");
    let numbers: Vec<f64> = usage.trim().split(',').map(|part| part.parse().unwrap()).collect();
    let [kibibytes, user, system] = numbers[..] else { panic!("{usage}") };
    let cpu_time = Duration::from_secs_f64(user + system);
    Figure { time, peak_bytes: kibibytes as u64 * 1024, cpu_time }
}

/// Each contender is a script that prepares, and the command that is timed. Gives median times,
/// with the other figures of one more run before those.
pub fn in_turns<const N: usize>(
    site: &Site,
    rounds: usize,
    contenders: [(&str, &str); N],
) -> [Figure; N] {
    let prepare =
        |script: &str| drop((!script.is_empty()).then(|| site.ok(&format!("{script}; sync"))));
    let first_runs = contenders.map(|(script, command)| {
        prepare(script);
        once(site, command)
    });
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for ((script, command), times) in contenders.iter().zip(&mut times) {
            prepare(script);
            times.push(time(site, command));
        }
    }
    std::array::from_fn(|at| {
        times[at].sort();
        Figure { time: times[at][rounds / 2], ..first_runs[at] }
    })
}

/// A script that deletes read-only folders.
pub fn wipe(folders: &str) -> String {
    format!(
        "for folder in {folders}; do find $folder -type d -exec chmod u+w {{}} + 2> /dev/null \
         || true; rm -rf $folder; done"
    )
}

/// As `wipe`, but the files go only with the site. ext4 is slow to make files where many have just
/// been deleted, which no new machine suffers.
pub fn set_aside(folders: &str) -> String {
    format!("for folder in {folders}; do ! test -e $folder || mv $folder $(mktemp -d); done")
}

pub fn disk_bytes(site: &Site, folder: &str) -> f64 {
    site.ok(&format!("du -sB1 {folder} | cut -f1")).text().parse().unwrap()
}
