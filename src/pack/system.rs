//! What lies under the packages in an image: the C library, and whatever else its base has.

use std::collections::BTreeSet;

use mlstore_store::{Entry, Tree};

use crate::error::{Result, bail};
use crate::model::{Arch, Platform};

/// The user of an image with mlstore's own base, whose `etc/passwd` has the same.
pub const USER: u64 = 65532;
pub const HOME: &str = "home/nonroot";
pub const TEMPORARY: &str = "tmp";
pub const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// As images name it.
pub fn architecture(platform: Platform) -> &'static str {
    match platform.arch {
        Arch::Arm64 => "arm64",
        Arch::X86_64 => "amd64",
    }
}

#[derive(Default)]
pub struct System {
    /// What messages call it.
    pub name: String,
    /// Every entry, with no slash at the start.
    pub paths: BTreeSet<String>,
    /// Those that are no plain folders of root's.
    pub special: BTreeSet<String>,
    /// Its own `PATH`.
    pub search_path: String,
    pub glibc: Option<String>,
}

impl System {
    pub fn of_tree(tree: &Tree, glibc: String) -> Self {
        let leaves = tree.iter().filter(|(_, entry)| **entry != Entry::Folder);
        let special = leaves.map(|(path, _)| path.as_str()).chain([HOME, TEMPORARY]);
        Self {
            name: "mlstore's own base".into(),
            paths: tree.iter().map(|(path, _)| path.to_string()).collect(),
            special: special.map(String::from).collect(),
            search_path: USUAL_PATH.into(),
            glibc: Some(glibc),
        }
    }

    /// The file names of its shared libraries.
    pub fn libraries(&self) -> Vec<&str> {
        let names = self.paths.iter().filter_map(|path| path.rsplit('/').next());
        names.filter(|name| name.contains(".so")).collect()
    }

    /// `name` is a path, or is looked for on its `PATH`.
    pub fn has_program(&self, name: &str) -> bool {
        if !name.contains('/') {
            return self.search_path.split(':').any(|it| self.has_program(&format!("{it}/{name}")));
        }
        // `/bin` is a link to `/usr/bin` on most systems.
        let path = name.trim_start_matches('/');
        self.paths.contains(path) || self.paths.contains(&format!("usr/{path}"))
    }

    /// Each layer makes the folders above the store anew, as plain folders of root's.
    pub fn check_room_for(&self, store: &str) -> Result<()> {
        let is_above = |path: &&String| format!("{store}/").starts_with(&format!("/{path}/"));
        if let Some(path) = self.special.iter().find(is_above) {
            bail!(
                "`--prefix` would replace `/{path}` of {}, which is no plain folder", self.name;
                "give one that is not below it, such as `/opt/mlstore`"
            );
        }
        Ok(())
    }

    /// Takes out all that lies below `folder`, as a layer's whiteout does.
    pub fn empty(&mut self, folder: &str) {
        let start = format!("{folder}/");
        for paths in [&mut self.paths, &mut self.special] {
            paths.retain(|path| !path.starts_with(start.trim_start_matches('/')));
        }
    }
}
