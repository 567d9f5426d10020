//! Keeps pushes and `cache gc` apart, with nothing but files.
//!
//! Each side writes its lease and then looks for the other's, so at least one sees the other.
//! `gc` is the one that steps back. A lease that is not renewed runs out.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::backend::Shelf;
use super::{Cache, keys};
use crate::error::{Context, Result, bail};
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
            bail!("the cache was out of reach for so long that it may have changed"; "run the command again");
        }
        Ok(())
    }
}

pub fn with_lease<T>(
    cache: &Cache,
    role: Role,
    reporter: &dyn Reporter,
    work: impl FnOnce(&Lease) -> Result<T>,
) -> Result<T> {
    let name = format!("{role:?}-{}", hex::encode(keys::random::<8>()?));
    let renew = || cache.put(Shelf::Leases, &name, "1");
    let mut waiting = None;
    loop {
        renew()?;
        let leases = cache.backend.list(Shelf::Leases)?;
        let time = leases
            .iter()
            .find(|lease| lease.name == name)
            .context(|| "it does not list what was just written")?
            .modified;
        let (live, dead): (Vec<_>, Vec<_>) =
            leases.iter().partition(|lease| time.saturating_sub(lease.modified) < LIFETIME_SECONDS);
        if live.iter().all(|lease| {
            lease.name.starts_with(&format!("{role:?}")) || lease.name.starts_with('.')
        }) {
            dead.iter()
                .filter(|_| role == Role::Gc)
                .try_for_each(|lease| cache.backend.delete(Shelf::Leases, &lease.name))?;
            break;
        } else if role == Role::Gc {
            cache.backend.delete(Shelf::Leases, &name)?;
        }
        let other = if role == Role::Gc { "a push" } else { "`cache gc`" };
        waiting.get_or_insert_with(|| {
            reporter.start(
                &format!("waiting for {other}; one that died is given up after a minute"),
                None,
            )
        });
        std::thread::sleep(Duration::from_millis(500));
    }
    drop(waiting);
    let lease = &Lease { renewed: now().into(), lapsed: false.into() };
    let outcome = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                if renew().is_ok() && lease.confirm().is_ok() {
                    lease.renewed.store(now(), Relaxed);
                }
            }
        });
        work(lease)
    });
    // If this fails, the lease runs out by itself.
    let _ = cache.backend.delete(Shelf::Leases, &name);
    outcome
}
