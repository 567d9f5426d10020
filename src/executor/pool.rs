//! The executors of one command: which takes the next compile, and which is left to rest.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use super::action::Action;
use super::address::Address;
use super::client::{Client, Outcome, explain};
use crate::error::{Result, bail};
use crate::net;
use crate::parallel::locked;
use crate::report::Reporter;
use crate::settings::Settings;

/// After this many compiles in a row have failed on it, the fault is the executor's.
const FAILURES_IN_A_ROW: usize = 5;

pub struct Executors {
    addresses: Vec<Address>,
    clients: Vec<tokio::sync::Mutex<Option<Arc<Client>>>>,
    loads: Mutex<Vec<Load>>,
    freed: Condvar,
    timeout: Duration,
    runtime: Runtime,
}

#[derive(Clone, Default)]
struct Load {
    running: usize,
    failures: usize,
    /// How often it has been left to rest. Each rest is twice as long as the last.
    rests: u32,
    resting_until: Option<Instant>,
}

impl Load {
    fn is_resting(&self) -> bool {
        self.resting_until.is_some_and(|end| Instant::now() < end)
    }
}

impl Executors {
    /// It opens no connection yet.
    pub fn named_in(settings: &Settings) -> Result<Option<Self>> {
        let addresses = Address::list(settings)?;
        if addresses.is_empty() || settings.offline {
            return Ok(None);
        }
        Ok(Some(Self {
            clients: addresses.iter().map(|_| None.into()).collect(),
            loads: vec![Load::default(); addresses.len()].into(),
            addresses,
            freed: Condvar::new(),
            timeout: settings.timeout,
            runtime: net::http::runtime()?,
        }))
    }

    /// How many compiles they take at once.
    pub fn jobs(&self) -> usize {
        self.addresses.iter().map(|address| address.jobs).sum()
    }

    pub(super) fn are_all_resting(&self) -> bool {
        locked(&self.loads).iter().all(Load::is_resting)
    }

    /// `None` if no executor could run it, or `is_wanted` no more.
    pub(super) fn run(
        &self,
        action: &Action,
        is_wanted: &dyn Fn() -> bool,
        reporter: &dyn Reporter,
    ) -> Option<(&Address, Outcome)> {
        for _ in &self.addresses {
            let at = self.take_turn()?;
            let outcome = self.runtime.block_on(async {
                let abandoned = async {
                    while is_wanted() {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = abandoned => None,
                    outcome = self.attempt(at, action) => Some(outcome),
                }
            });
            self.end_turn(at, outcome.as_ref(), reporter);
            if let Ok(outcome) = outcome? {
                return Some((&self.addresses[at], outcome));
            }
        }
        None
    }

    async fn attempt(&self, at: usize, action: &Action) -> Result<Outcome> {
        let mut slot = self.clients[at].lock().await;
        let client = match &*slot {
            Some(client) => client.clone(),
            None if locked(&self.loads)[at].is_resting() => bail!("it has just failed"),
            None => {
                let client = Client::connect(&self.addresses[at], self.timeout).await?;
                slot.insert(client.into()).clone()
            }
        };
        drop(slot);
        let outcome = client.run(action).await;
        if outcome.is_err() {
            // It may have lost its files too.
            *self.clients[at].lock().await = None;
        }
        outcome
    }

    /// Waits for room on an executor, and takes the least busy.
    fn take_turn(&self) -> Option<usize> {
        let mut loads = locked(&self.loads);
        while !loads.iter().all(Load::is_resting) {
            let jobs = |at: usize| self.addresses[at].jobs;
            let has_room = |at: &usize| !loads[*at].is_resting() && loads[*at].running < jobs(*at);
            let busyness = |at: &usize| loads[*at].running * 1000 / jobs(*at);
            if let Some(at) = (0..loads.len()).filter(has_room).min_by_key(busyness) {
                loads[at].running += 1;
                return Some(at);
            }
            loads = self.freed.wait(loads).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn end_turn(&self, at: usize, outcome: Option<&Result<Outcome>>, reporter: &dyn Reporter) {
        let load = &mut locked(&self.loads)[at];
        load.running -= 1;
        self.freed.notify_all();
        load.failures = match outcome {
            None => return,
            Some(Ok(Outcome { files: Some(_), .. })) => 0,
            Some(Ok(_)) => load.failures + 1,
            Some(Err(_)) => FAILURES_IN_A_ROW,
        };
        if load.failures < FAILURES_IN_A_ROW || load.is_resting() {
            return;
        } else if let (Some(Err(error)), 0) = (outcome, load.rests) {
            let (address, cause) = (&self.addresses[at], explain(error));
            reporter.warn(&format!("the executor `{address}` is left out for now: {cause}"));
        }
        load.resting_until = Some(Instant::now() + self.timeout * (1 << load.rests.min(5)));
        load.rests += 1;
    }
}
