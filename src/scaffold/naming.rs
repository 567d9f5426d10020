//! Guessing a package's name and version from the names that its sources go by.

use url::Url;

use crate::model::{Commit, Download};

/// Words that tags put before a version, and that name no package.
const NOT_NAMES: [&str; 4] = ["release", "rel", "version", "v"];
/// In the address of a repository's archive, one of these follows the repository's name.
const AFTER_REPOSITORY: [&str; 6] = ["-", "archive", "releases", "tarball", "tar.gz", "zip"];
/// After a `-`, only these and numbers go on with a version; `src` and `linux` do not.
const VERSION_WORDS: [&str; 6] = ["alpha", "beta", "dev", "git", "pre", "rc"];

#[derive(Default)]
pub struct Guess {
    pub name: Option<String>,
    pub version: Option<String>,
}

impl Guess {
    /// `wrapper` is the folder on top of the archive.
    pub fn of_archive(url: &Url, wrapper: Option<&str>) -> Self {
        let file = Download::name_in(url.as_str());
        let of_wrapper = wrapper.map(Self::of_label).unwrap_or_default();
        let of_repository = Self { name: repository_in(url), version: None };
        match Self::of_label(Download::archive_stem(&file).unwrap_or(&file)) {
            of_file if of_file.version.is_some() => of_file.or(of_repository).or(of_wrapper),
            // Such as `main.zip` or `download`, which says little.
            of_file if of_wrapper.version.is_some() => of_repository.or(of_wrapper).or(of_file),
            of_file => of_repository.or(of_file),
        }
    }

    pub fn of_commit(url: &Url, reference: Option<&str>, commit: &str) -> Self {
        let path = url.path().trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        let name = Download::name_in(path);
        // The start of a commit's hash may look like a number.
        let tag = reference.filter(|reference| !commit.starts_with(reference));
        let of_tag = tag.and_then(|tag| Self::of_label(tag.rsplit('/').next()?).version);
        Self { name: Some(clean_name(&name)), version: of_tag.or(Self::of_label(commit).version) }
    }

    /// Reads `libfoo-1.2`, `foo_1.2+dfsg.orig`, `v1.2` or a commit's hash.
    fn of_label(label: &str) -> Self {
        if Commit::is_full_hash(label) {
            // It sorts below every release.
            return Self { name: None, version: Some(format!("0-g{}", &label[..7])) };
        }
        let start = version_start(label);
        let name = clean_name(&label[..start.unwrap_or(label.len())]);
        Self {
            name: Some(name).filter(|name| !name.is_empty() && !NOT_NAMES.contains(&&**name)),
            version: start.map(|start| clean_version(&label[start..])),
        }
    }

    fn or(self, other: Self) -> Self {
        Self { name: self.name.or(other.name), version: self.version.or(other.version) }
    }
}

/// The `foo` of `/OWNER/foo/archive/v1.2.tar.gz`.
fn repository_in(url: &Url) -> Option<String> {
    let parts: Vec<_> = url.path_segments()?.skip(1).collect();
    let pair = parts.windows(2).find(|pair| AFTER_REPOSITORY.contains(&pair[1]))?;
    Some(clean_name(pair[0]))
}

fn version_start(label: &str) -> Option<usize> {
    let is_number = |at: &usize| {
        let rest = &label[*at..];
        rest.strip_prefix(['v', 'V']).unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit())
    };
    // Debian's names never have a `_`, and its versions follow one.
    let separators: &[char] = if label.contains(".orig") { &['_'] } else { &['-', '_'] };
    let after_separators = label.match_indices(separators).map(|(at, _)| at + 1);
    let starts: Vec<_> = [0].into_iter().chain(after_separators).filter(is_number).collect();
    // A number with a dot is the likeliest: in `foo-3d-1.2` and `7zip-24.1`, the first is none.
    let is_dotted =
        |at: &&usize| label[**at..].split(separators).next().is_some_and(|it| it.contains('.'));
    let is_plain = |at: &&usize| {
        **at > 0 || label[1..].chars().all(|c| c.is_ascii_digit() || "-_".contains(c))
    };
    starts.iter().find(is_dotted).or(starts.iter().find(is_plain)).copied()
}

fn clean_name(text: &str) -> String {
    let text = text.to_ascii_lowercase().replace("++", "xx");
    let text = text.replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-");
    text.trim_matches(['-', '_', '.']).into()
}

fn clean_version(text: &str) -> String {
    // Debian marks the archives that it has packed again, as in `1.2+dfsg.orig`.
    let marks = [".orig", ".dfsg", ".src"];
    let end = marks.iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len());
    let goes_on = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_digit())
            || VERSION_WORDS.iter().any(|word| part.starts_with(word))
    };
    let parts = text[..end].trim_start_matches(['v', 'V']).split(['-', '+', '~']);
    parts.take_while(goes_on).collect::<Vec<_>>().join("-").replace('_', ".")
}
