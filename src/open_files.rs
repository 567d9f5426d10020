//! The limit on open files. A build keeps one open for each package that it sees, and a Mac starts
//! with room for 256.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS refuses more, whatever its hard limit says.
const WANTED: u64 = 10_240;

static USERS_LIMIT: OnceLock<Rlimit> = OnceLock::new();

pub fn raise_limit() {
    let limit = *USERS_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let raised = limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    if limit.current.is_some_and(|current| current < raised) {
        // If this is refused, the old limit may still do.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    }
}

/// For the user's own program: one that uses `select` fails with a higher limit.
pub fn restore_limit() {
    if let Some(limit) = USERS_LIMIT.get() {
        let _ = setrlimit(Resource::Nofile, *limit);
    }
}
