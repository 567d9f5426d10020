//! How long a remote cache is waited for.
//!
//! One that has never answered gets five seconds, since it may be gone for good. One that has
//! answered gets over half a minute, since giving up on it may cost a build of hours.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::net::http::Failure;

pub const FIRST_ANSWER_TIME: Duration = Duration::from_secs(5);
const OUTAGE_TIME: Duration = Duration::from_secs(35);
const OUT_OF_REACH: &str = "it has been out of reach for over half a minute";
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often a wrong answer must come from a server that is otherwise well to be believed.
const WRONG_ANSWERS: u32 = 2;

pub struct Retry {
    first_answer_time: Duration,
    outage_time: Duration,
    has_answered: AtomicBool,
    has_given_up: AtomicBool,
}

impl Retry {
    pub fn new(timeout: Duration) -> Self {
        Self {
            first_answer_time: FIRST_ANSWER_TIME.min(timeout),
            outage_time: OUTAGE_TIME,
            has_answered: false.into(),
            has_given_up: false.into(),
        }
    }

    /// Whether an outage has lasted too long. No request is made after that.
    pub fn has_given_up(&self) -> bool {
        self.has_given_up.load(Relaxed)
    }

    /// Calls `attempt`, with the time that it may take if that is limited, until it succeeds.
    ///
    /// A proxy whose server is away may send anything, such as a 404 or a login page. So after
    /// a wrong answer, `is_well` is asked whether the cache still gives a file that it gave before.
    pub fn run<T>(
        &self,
        is_well: impl Fn() -> bool,
        mut attempt: impl FnMut(Option<Duration>) -> Result<T, Failure>,
    ) -> Result<T> {
        let first_deadline = Instant::now() + self.first_answer_time;
        let mut outage_deadline = None;
        let mut pause = FIRST_PAUSE;
        let mut wrong_answers = 0;
        loop {
            if self.has_given_up() {
                return Err(Error::new(OUT_OF_REACH));
            }
            let is_known = self.has_answered.load(Relaxed);
            let failure = match attempt((!is_known).then(|| time_until(first_deadline))) {
                Ok(value) => {
                    self.has_answered.store(true, Relaxed);
                    return Ok(value);
                }
                Err(failure) => failure,
            };
            tracing::debug!("a request to a cache failed: {}", failure.error);
            let wait = failure.retry_after.unwrap_or_default().max(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
            if !self.has_answered.load(Relaxed) {
                if failure.retry_after.is_none() || wait >= time_until(first_deadline) {
                    return Err(failure.error);
                }
                std::thread::sleep(wait);
            } else if failure.retry_after.is_none() && !failure.error.is_refused() && is_well() {
                wrong_answers += 1;
                if wrong_answers == WRONG_ANSWERS {
                    return Err(failure.error);
                }
            } else {
                let deadline = *outage_deadline.get_or_insert(Instant::now() + self.outage_time);
                if time_until(deadline).is_zero() {
                    self.has_given_up.store(true, Relaxed);
                    // Only the words are kept, so that nobody takes an outage for damage.
                    return Err(Error::new(failure.error).context(OUT_OF_REACH));
                }
                std::thread::sleep(wait.min(time_until(deadline)));
            }
        }
    }
}

fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind};

    use super::*;

    /// How many attempts are made when each of them fails so.
    fn attempts(retry: &Retry, is_well: bool, failure: fn() -> Failure) -> u32 {
        let mut count = 0;
        let attempt = |_| {
            count += 1;
            Err::<(), _>(failure())
        };
        assert!(retry.run(|| is_well, attempt).is_err());
        count
    }

    fn answered() -> Retry {
        let outage_time = Duration::from_millis(700);
        Retry { has_answered: true.into(), outage_time, ..Retry::new(FIRST_ANSWER_TIME) }
    }

    #[test]
    fn a_closed_port_is_waited_for_only_after_an_answer() {
        let refused = || io::Error::from(ErrorKind::ConnectionRefused).into();
        assert_eq!(attempts(&Retry::new(FIRST_ANSWER_TIME), true, refused), 1);
        let retry = answered();
        assert!(attempts(&retry, true, refused) > 1);
        assert!(retry.has_given_up());
        assert_eq!(attempts(&retry, true, refused), 0);
    }

    #[test]
    fn a_wrong_answer_is_believed_only_from_a_server_that_is_well() {
        let missing = || Error::new("missing").into();
        let retry = answered();
        assert_eq!(attempts(&retry, true, missing), WRONG_ANSWERS);
        assert!(!retry.has_given_up());
        attempts(&retry, false, missing);
        assert!(retry.has_given_up());
    }
}
