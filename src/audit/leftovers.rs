//! Paths that a build left in its files, which will be wrong once it is over.

use std::collections::BTreeSet;
use std::io::{self, Read};

use memchr::memmem::Finder;
use mlstore_store::PrefixName;
use mlstore_store::relocate::{PLACEHOLDER, Replace};

use super::finding::{Finding, FindingKind};

/// Stands for a whole copy of the placeholder, so that what remains of it is a cut-up one.
const STORE: &str = "\0\x01store\x01";
/// Longer than any path that is looked for.
const OVERLAP: usize = 1024;
const FRAGMENT_BYTES: usize = 8;

pub struct Leftovers {
    allowed: BTreeSet<String>,
    /// How the names of other packages that may be named start.
    tools: Vec<String>,
    store: Finder<'static>,
    fragments: Vec<Finder<'static>>,
    folders: Vec<(String, Finder<'static>)>,
}

impl Leftovers {
    /// `allowed` is the package's own prefix and those of its run dependencies.
    pub fn new<'a>(allowed: impl Iterator<Item = &'a PrefixName>, build_folder: &str) -> Self {
        let finder = |bytes: &[u8]| Finder::new(bytes).into_owned();
        // Only the end is looked for, because a padded folder starts with the home's own path.
        let end = &PLACEHOLDER.as_bytes()[PLACEHOLDER.len() - 2 * FRAGMENT_BYTES..];
        let wide = |width: usize| {
            let bytes: Vec<_> =
                end.iter().flat_map(|byte| [*byte, 0, 0, 0][..width].to_vec()).collect();
            finder(&bytes[..(end.len() - 1) * width])
        };
        let fragments = PLACEHOLDER
            .as_bytes()
            .chunks(FRAGMENT_BYTES)
            .map(finder)
            .chain([wide(2), wide(4)])
            .collect();
        let folders = [build_folder, "/opt/homebrew/"]
            .map(|folder| (folder.into(), finder(folder.as_bytes())))
            .into();
        Self {
            allowed: allowed.map(PrefixName::to_string).collect(),
            tools: Vec::new(),
            store: finder(STORE.as_bytes()),
            fragments,
            folders,
        }
    }

    /// For a file that only tells of the build: it may name the build folder, and these packages.
    pub fn of_notes(mut self, tools: &[String]) -> Self {
        self.folders.clear();
        self.tools = tools.iter().map(|name| format!("{name}-")).collect();
        self
    }

    pub fn check(&self, name: &str, content: impl Read) -> io::Result<Vec<Finding>> {
        let mut content = Replace::new(content, PLACEHOLDER, STORE);
        let mut window = Vec::new();
        let mut is_hidden = false;
        let mut folders = BTreeSet::new();
        let mut undeclared = BTreeSet::new();
        loop {
            let is_last = (&mut content).take(1 << 20).read_to_end(&mut window)? < 1 << 20;
            is_hidden |= self.fragments.iter().any(|fragment| fragment.find(&window).is_some());
            folders.extend(
                self.folders
                    .iter()
                    .filter(|(_, finder)| finder.find(&window).is_some())
                    .map(|(folder, _)| folder),
            );
            for at in
                self.store.find_iter(&window).filter(|at| is_last || at + OVERLAP <= window.len())
            {
                let rest = window[at + STORE.len()..].iter().skip_while(|byte| **byte == b'/');
                let word: String = rest
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte))
                    .take(97)
                    .map(|byte| *byte as char)
                    .collect();
                if word.parse::<PrefixName>().is_ok()
                    && !self.allowed.iter().any(|allowed| allowed[..32] == word[..32])
                    && !self.tools.iter().any(|tool| word[33..].starts_with(tool))
                {
                    undeclared.insert(word);
                }
            }
            if is_last {
                break;
            }
            window.drain(..window.len() - OVERLAP);
        }
        let hidden = is_hidden.then(|| {
            let finding = Finding::error(
                FindingKind::HiddenPrefix,
                name,
                "it holds the store's path cut up or in wide characters, which cannot be rewritten",
            );
            finding
                .seen_as("a path of random letters that is not found")
                .remedy("keep the path in a plain string, or work it out at run time")
        });
        let folders = folders.into_iter().map(|folder| {
            let finding = Finding::error(
                FindingKind::HostReference,
                name,
                format!("it names `{folder}`, which users do not have"),
            );
            finding
                .seen_as("a file that is not found, or a build that differs between machines")
                .remedy("refer to `$out` or a run dependency in its place")
        });
        let undeclared = undeclared.into_iter().map(|prefix| {
            let finding = Finding::error(
                FindingKind::UndeclaredReference,
                name,
                format!("it refers to `{}`, which is not a run dependency", &prefix[33..]),
            );
            finding
                .seen_as("it works here, and fails after `gc` or a pull")
                .remedy("list that package in `deps.run`, or drop the reference")
        });
        Ok(hidden.into_iter().chain(folders).chain(undeclared).collect())
    }
}
