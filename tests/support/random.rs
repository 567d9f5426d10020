//! Choices that follow from a seed.

use super::sha256;

pub struct Random(String);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed.to_string())
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0 = sha256(&self.0);
        usize::from_str_radix(&self.0[..8], 16).unwrap() % end
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Tries each seed, and fails at the end if any has panicked. `compare` says whether there was
/// something to install, as there must be for most.
pub fn compare_seeds(seeds: impl Iterator<Item = u64>, compare: fn(u64) -> bool) {
    let outcomes =
        Vec::from_iter(seeds.map(|seed| (seed, std::panic::catch_unwind(|| compare(seed)).ok())));
    let differing = Vec::from_iter(outcomes.iter().filter(|it| it.1.is_none()).map(|it| it.0));
    let installed = outcomes.iter().filter(|it| it.1 == Some(true)).count();
    assert!(
        differing.is_empty() && 2 * installed > outcomes.len(),
        "{installed} were installed, and these differ: {differing:?}"
    );
}
