//! Ending in good order when told to stop, as a CI job is at its time limit.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::{SigId, flag, low_level};

use crate::error::Result;
use crate::parallel::locked;

/// The signal that was put off, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// A handler cannot be taken out again, so each acts as the default would unless it is told not to.
static HANDLERS: Mutex<BTreeMap<i32, Handler>> = Mutex::new(BTreeMap::new());

struct Handler {
    is_fatal: Arc<AtomicBool>,
    deferrals: usize,
}

/// While one lives, its signals do not kill.
#[derive(Default)]
pub struct Deferral {
    pub signals: Vec<i32>,
    actions: Vec<SigId>,
}

/// A first SIGINT or SIGTERM is only noted. A second one kills.
pub fn defer() -> Result<Deferral> {
    let mut deferral = take_over(&[SIGINT, SIGTERM])?;
    let handlers = locked(&HANDLERS);
    for &signal in &deferral.signals {
        for other in &deferral.signals {
            deferral.actions.push(flag::register(signal, handlers[other].is_fatal.clone())?);
        }
    }
    drop(handlers);
    deferral.note_in(&SIGNAL)?;
    Ok(deferral)
}

/// For a caller that listens for itself. What is ignored, as under `nohup`, stays so.
pub fn take_over(signals: &[i32]) -> Result<Deferral> {
    let mut deferral = Deferral::default();
    let mut handlers = locked(&HANDLERS);
    for &signal in signals.iter().filter(|&&signal| !is_ignored(signal)) {
        let handler = match handlers.entry(signal) {
            Entry::Occupied(place) => place.into_mut(),
            Entry::Vacant(place) => {
                let is_fatal = Arc::new(AtomicBool::new(true));
                flag::register_conditional_default(signal, is_fatal.clone())?;
                place.insert(Handler { is_fatal, deferrals: 0 })
            }
        };
        handler.deferrals += 1;
        handler.is_fatal.store(is_asked(), SeqCst);
        deferral.signals.push(signal);
    }
    Ok(deferral)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

impl Deferral {
    /// Has each signal that asks to stop write its number to `note`, the moment that it comes.
    pub fn note_in(&mut self, note: &Arc<AtomicUsize>) -> Result<()> {
        for &signal in self.signals.iter().filter(|it| ![SIGUSR1, SIGUSR2].contains(it)) {
            self.actions.push(flag::register_usize(signal, note.clone(), signal as usize)?);
        }
        Ok(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        for (_, handler) in locked(&HANDLERS).iter_mut().filter(|it| self.signals.contains(it.0)) {
            handler.deferrals -= 1;
            handler.is_fatal.fetch_or(handler.deferrals == 0, SeqCst);
        }
        for &action in &self.actions {
            low_level::unregister(action);
        }
    }
}

pub fn is_asked() -> bool {
    SIGNAL.load(SeqCst) != 0
}

/// Dies of the signal that was put off, if one was, so that the caller's shell sees it.
pub fn obey() {
    if is_asked() {
        let _ = low_level::emulate_default_handler(SIGNAL.load(SeqCst) as i32);
    }
}
