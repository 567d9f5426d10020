//! Generated patches, as several tools write and editors save them, against GNU patch.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Site, noise};

/// Few lines, so that context repeats. Some look like the patch's own syntax.
const LINES: [&str; 9] = ["a", "a", "a", "b", "", "\tc", "-- d", "++ e", "@@ -1 +1 @@"];
const NAMES: [&str; 6] = ["f", "g.c", "deep/er/h", "deep/i", "é\"j", "k l"];

/// Each turns the folders `a` and `b`, with `half` between them, into a patch.
const WRITERS: [&str; 7] = [
    "commit a; commit b; git diff -M HEAD~ HEAD",
    "commit a; commit b; git diff -C -C -U1 HEAD~ HEAD",
    "commit a; commit half; commit b; git format-patch --stdout --no-renames -2",
    "diff -urN a b",
    "TZ=PST8 diff -rN -U0 a b",
    "diff -ur a b",
    // quilt names a folder and its `.orig`, with no dates and an `Index:` before each file.
    r"echo Description; diff -urN a b | sed -E '
        s,^diff .* (\S+)$,Index: \1\n==========,; s,^(--- .?)a/,\1a.orig/,; s,\t2[0-9-]+ .*,\t,'",
];

/// Each saves the patch as some editor does.
const EDITORS: [&str; 5] =
    ["cat", r"sed 's/$/\r/'", r"printf '\357\273\277'; cat", "sed 's/[ \t]*$//'", "head -c -1"];
const LOSES_NEWLINE: usize = 4;

/// Files by name, each with its lines, whether the last has a newline, and its run bit.
type Files = BTreeMap<&'static str, (Vec<&'static str>, bool, bool)>;

struct Dice(std::vec::IntoIter<u8>);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        usize::from(self.0.next().unwrap()) % limit
    }

    fn lines(&mut self, count: usize) -> Vec<&'static str> {
        (0..count).map(|_| LINES[self.below(LINES.len())]).collect()
    }

    fn create(&mut self, files: &mut Files, name: &'static str) {
        let count = 1 + self.below(40);
        files.insert(name, (self.lines(count), self.below(5) > 0, self.below(4) == 0));
    }

    fn edit(&mut self, lines: &mut Vec<&'static str>, most_removed: usize) {
        let start = self.below(lines.len() + 1);
        let end = lines.len().min(start + self.below(most_removed + 1));
        let count = 1 + self.below(3);
        lines.splice(start..end, self.lines(count));
    }

    fn change(&mut self, old: &Files) -> Files {
        let mut files = old.clone();
        for name in NAMES {
            let other = NAMES[self.below(NAMES.len())];
            match (files.get_mut(name), self.below(14)) {
                (None, 0..4) => self.create(&mut files, name),
                (Some(_), 0) => drop(files.remove(name)),
                (Some(file), 1) => file.0.clear(),
                (Some(file), 2) => file.1 ^= true,
                (Some(file), 3) => file.2 ^= true,
                (Some(_), 4) if !old.contains_key(other) => {
                    let file = files.remove(name).unwrap();
                    files.insert(other, file);
                }
                (Some(file), 5..11) => (0..3).for_each(|_| self.edit(&mut file.0, 3)),
                _ => {}
            }
        }
        files
    }
}

fn write(site: &Site, folder: &str, files: &Files) {
    site.write(&format!("{folder}/kept"), "kept\n");
    for (name, (lines, has_newline, executable)) in files {
        let path = format!("{folder}/{name}");
        let ending = if *has_newline && !lines.is_empty() { "\n" } else { "" };
        site.write(&path, lines.join("\n") + ending);
        let mode = if *executable { 0o755 } else { 0o644 };
        mlstore_store::files::set_mode(&site.path(&path), mode).unwrap();
    }
}

/// Every path under `root`, with the content and run bit of each file.
fn listing(root: &Path) -> BTreeMap<String, Option<(String, bool)>> {
    let entries = walkdir::WalkDir::new(root).min_depth(1).into_iter().map(Result::unwrap);
    let describe = |entry: walkdir::DirEntry| {
        let executable = entry.metadata().unwrap().permissions().mode() & 0o100 != 0;
        let content = std::fs::read_to_string(entry.path()).ok();
        let name = entry.path().strip_prefix(root).unwrap().display().to_string();
        (name, content.map(|content| (content, executable)))
    };
    entries.map(describe).collect()
}

/// Writes one generated source and patch. Returns whether the source differs from the patch's.
fn generate(site: &Site, seed: usize) -> bool {
    let mut dice = Dice(noise(seed as u64, 4096).into_iter());
    let mut old = Files::new();
    for name in NAMES {
        if dice.below(3) > 0 {
            dice.create(&mut old, name);
        }
    }
    let mut half = dice.change(&old);
    let mut new = dice.change(&half);
    new.insert("added", (vec!["new"], true, false));
    let mut source = old.clone();
    source.insert("added", Default::default());
    old.insert("added", Default::default());
    let has_drifted = dice.below(2) == 0;
    for file in source.values_mut().filter(|file| has_drifted && file.0.len() > 20) {
        dice.edit(&mut file.0, 0);
    }
    let folders = [("a", &mut old), ("half", &mut half), ("b", &mut new), ("source", &mut source)];
    for (folder, files) in folders {
        // GNU patch may misread this name, and only it knows the result for a drifted source.
        files.retain(|name, _| !(has_drifted && name.contains(' ')));
        write(site, &format!("manifests/p{seed}/{folder}"), files);
    }
    site.manifest(&format!("p{seed}"), "source = [{ path = 'source', patches = ['saved'] }]");
    has_drifted
}

#[test]
fn generated_patches_give_what_gnu_patch_gives() {
    const COMMIT: &str = "commit() {
        git init -q; git config user.name A; git config user.email a@example.org
        git --work-tree=$1 add -A; git --work-tree=$1 commit -q --allow-empty -m $1 -m '- why'
    }";
    // By default, each writer meets each editor twice.
    let cases = std::env::var("PROPTEST_CASES").map_or(70, |count| count.parse().unwrap());
    let site = Site::new().using("test-tools").with("GIT_DIR", "repository");
    let mut applied = 0;
    for seed in 0..cases {
        let has_drifted = generate(&site, seed);
        let writer = WRITERS[seed % WRITERS.len()];
        let editor = seed % EDITORS.len();
        site.ok(&format!(
            "{COMMIT}; cd manifests/p{seed}; ({writer}) > written || test $? = 1
            ({}) < written > saved",
            EDITORS[editor]
        ));
        // GNU patch reads the patch as it was written, so that no editor makes it lose a change.
        let gnu = site.sh(&format!(
            "cd manifests/p{seed}; cp -r source gnu; cd gnu
            patch -p1 --fuzz=0 --force --no-backup-if-mismatch -i ../written"
        ));
        let ours = site.sh(&format!("mlstore build p{seed}"));
        let folder = site.path(&format!("manifests/p{seed}"));
        let patch = site.read(&format!("manifests/p{seed}/saved"));
        let story = format!("seed {seed}\n{patch}\n{}{}{}", gnu.stdout, gnu.stderr, ours.stderr);
        if ours.code == Some(0) {
            // GNU patch cannot read git's header for a name with a space and no hunk.
            let is_beyond_gnu = patch.contains("diff --git") && patch.contains("k l");
            let tree = listing(Path::new(&ours.text()));
            let is_as_meant = is_beyond_gnu && !has_drifted && tree == listing(&folder.join("b"));
            let is_as_gnu = gnu.code == Some(0) && tree == listing(&folder.join("gnu"));
            assert!(is_as_gnu || is_as_meant, "{story}");
            applied += 1;
        } else if editor != LOSES_NEWLINE || !ours.stderr.contains("has no newline") {
            assert!(has_drifted && gnu.code == Some(1), "{story}");
            ours.exits(1).says("does not apply").says("hint:");
        }
    }
    assert!(applied > cases / 2, "only {applied} applied");
}
