//! Files that two packages bring under one path, each with its own content.

use std::collections::BTreeMap;

use crate::words;

/// The winner and the loser → the paths.
#[derive(Default)]
pub struct Clashes(BTreeMap<(String, String), Vec<String>>);

impl Clashes {
    pub fn add(&mut self, winner: &str, loser: &str, path: &str) {
        // Bytecode only follows its source.
        if !path.ends_with(".pyc") && winner != loser {
            self.0.entry((winner.into(), loser.into())).or_default().push(path.into());
        }
    }

    /// One for each pair of packages.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|((winner, loser), paths)| {
            let others = match paths.len() - 1 {
                0 => String::new(),
                count => format!(" and {}", words::count(count, "more file")),
            };
            format!(
                "`{winner}` and `{loser}` both bring `{}`{others}; those of `{winner}` are used",
                paths[0]
            )
        })
    }
}
