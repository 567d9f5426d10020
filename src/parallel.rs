//! Threads for work that mostly waits, or that waits for rayon's pool.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::error::{Error, Result};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Starts rayon's threads, which would panic if that failed at their first use.
pub fn start_pool() -> Result<()> {
    static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
    let start = || match rayon::ThreadPoolBuilder::new().build_global() {
        // One with no cause says that they run already.
        Err(error) if std::error::Error::source(&error).is_some() => Err(no_thread(error)),
        _ => Ok(()),
    };
    OUTCOME.get_or_init(start).clone()
}

pub fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot start a thread: {cause}"))
        .hint("raise the limit on processes (`ulimit -u`), or set `RAYON_NUM_THREADS` to fewer")
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on each item, `width` at a time. No item starts after one has failed.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    width: usize,
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let failed = AtomicBool::new(false);
    let results = Mutex::new(Vec::new());
    let worker = || {
        while !failed.load(Relaxed) {
            let index = next.fetch_add(1, Relaxed);
            let Some(result) = items.get(index).map(&work) else { break };
            failed.fetch_or(result.is_err(), Relaxed);
            locked(&results).push((index, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..width.min(items.len()) {
            // With fewer threads the work only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let mut results = std::mem::take(&mut *locked(&results));
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Lets a limited number of threads do one kind of work at once.
pub struct Slots(Mutex<usize>, Condvar);

pub struct Slot<'a>(&'a Slots);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Mutex::new(count), Condvar::new())
    }

    pub fn take(&self) -> Slot<'_> {
        let free = self.1.wait_while(locked(&self.0), |free| *free == 0);
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        Slot(self)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *locked(&self.0.0) += 1;
        self.0.1.notify_one();
    }
}
