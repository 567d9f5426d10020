//! Keeps pushes and `cache gc` apart, with nothing but files.
//!
//! Each side writes its lease and then looks for the other's, so at least one sees the other.
//! `gc` is the one that steps back. A lease that is not renewed runs out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::access::Cache;
use super::backend::{Object, ObjectKind};
use super::keys;
use crate::error::{Result, WithContext, bail};
use crate::parallel;
use crate::report::Reporter;
use crate::settings::now;

const LIFETIME_SECONDS: u64 = 60;
const RENEWAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Push,
    Gc,
}

pub struct Lease {
    renewed: AtomicU64,
    lapsed: AtomicBool,
}

impl Lease {
    /// Call before each step that counts on the other side's absence.
    pub fn confirm(&self) -> Result<()> {
        if now().saturating_sub(self.renewed.load(Relaxed)) > LIFETIME_SECONDS * 3 / 4 {
            self.lapsed.store(true, Relaxed);
        }
        if self.lapsed.load(Relaxed) {
            bail!(
                "the cache was out of reach for so long that it may have changed";
                "run the command again"
            );
        }
        Ok(())
    }
}

/// When each lease was first seen with the time that it has now.
#[derive(Default)]
struct Sightings(HashMap<(String, u64), Instant>);

impl Sightings {
    /// A lease's own time may come from a clock that was ahead, so it is also watched from here.
    fn is_live(&mut self, lease: &Object, cache_time: u64, now: Instant) -> bool {
        let first_seen = *self.0.entry((lease.name.clone(), lease.modified)).or_insert(now);
        let age = cache_time.saturating_sub(lease.modified);
        age.max((now - first_seen).as_secs()) < LIFETIME_SECONDS
    }
}

pub fn with_lease<T>(
    cache: &Cache,
    role: Role,
    reporter: &dyn Reporter,
    work: impl FnOnce(&Lease) -> Result<T>,
) -> Result<T> {
    let name = format!("{role:?}-{}", hex::encode(keys::random::<8>()?));
    // An empty file needs no room, so a full disk can still be collected.
    let renew = || cache.put(ObjectKind::Leases, &name, "");
    let mut sightings = Sightings::default();
    let mut waiting = None;
    loop {
        match renew() {
            Err(error) if role == Role::Gc && error.is_disk_full() => bail!(
                "the cache's disk has no room for one more file, and `cache gc` needs one";
                "delete any one file of `v1/inputs` by hand, which only explain misses"
            ),
            outcome => outcome?,
        };
        let leases = cache.backend.list(ObjectKind::Leases)?;
        let ours = leases.iter().find(|lease| lease.name == name);
        let time = ours.context(|| "it does not list what was just written")?.modified;
        let (live, dead): (Vec<_>, Vec<_>) =
            leases.iter().partition(|lease| sightings.is_live(lease, time, Instant::now()));
        if live.iter().all(|lease| lease.name.starts_with(&format!("{role:?}"))) {
            for lease in dead {
                let deleted = cache.backend.delete(ObjectKind::Leases, &lease.name);
                // A push only spares the next one the wait, and may have no right to delete.
                if role == Role::Gc {
                    deleted?;
                }
            }
            break;
        } else if role == Role::Gc {
            cache.backend.delete(ObjectKind::Leases, &name)?;
        }
        let other = if role == Role::Gc { "a push" } else { "`cache gc`" };
        let label = format!("waiting for {other}; one that died is given up after a minute");
        waiting.get_or_insert_with(|| reporter.start(&label, None));
        std::thread::sleep(Duration::from_millis(500));
    }
    drop(waiting);
    let lease = &Lease { renewed: now().into(), lapsed: false.into() };
    let outcome = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let renewer = move || {
            while ended.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                if renew().is_ok() && lease.confirm().is_ok() {
                    lease.renewed.store(now(), Relaxed);
                }
            }
        };
        std::thread::Builder::new().spawn_scoped(scope, renewer).map_err(parallel::no_thread)?;
        work(lease)
    });
    // If this fails, the lease runs out by itself.
    let _ = cache.backend.delete(ObjectKind::Leases, &name);
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_from_the_future_runs_out_unless_it_is_renewed() {
        let lease = |modified| Object { name: "Push-1".into(), size: 0, modified };
        let mut sightings = Sightings::default();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        assert!(sightings.is_live(&lease(90_000), 1000, start));
        assert!(sightings.is_live(&lease(90_000), 1059, after(59)));
        assert!(!sightings.is_live(&lease(90_000), 1060, after(60)));
        assert!(sightings.is_live(&lease(90_005), 1061, after(61)));
        assert!(!sightings.is_live(&lease(1000), 1061, after(61)));
    }
}
