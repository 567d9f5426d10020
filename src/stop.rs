//! Ending in good order when told to stop, as a CI job is at its time limit.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::error::Result;
use crate::parallel::locked;

/// The signal that has come, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether the next signal kills at once.
static IS_FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
static DEFERRALS: Mutex<usize> = Mutex::new(0);

/// While one lives, a first SIGINT or SIGTERM is only noted. A second one kills.
pub struct Deferral(());

pub fn defer() -> Result<Deferral> {
    static HANDLERS: OnceLock<Result<()>> = OnceLock::new();
    let install = || {
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, IS_FATAL.clone())?;
            flag::register(signal, IS_FATAL.clone())?;
            flag::register_usize(signal, SIGNAL.clone(), signal as usize)?;
        }
        Ok(())
    };
    HANDLERS.get_or_init(install).clone()?;
    let mut count = locked(&DEFERRALS);
    *count += 1;
    IS_FATAL.store(is_asked(), SeqCst);
    Ok(Deferral(()))
}

impl Drop for Deferral {
    fn drop(&mut self) {
        let mut count = locked(&DEFERRALS);
        *count -= 1;
        IS_FATAL.fetch_or(*count == 0, SeqCst);
    }
}

pub fn is_asked() -> bool {
    SIGNAL.load(SeqCst) != 0
}

/// Dies of the signal that was put off, if one was, so that the caller's shell sees it.
pub fn obey() {
    if is_asked() {
        let _ = signal_hook::low_level::emulate_default_handler(SIGNAL.load(SeqCst) as i32);
    }
}
