//! What lies under the packages in an image: the C library, and whatever else its base has.

use std::collections::HashSet;

use mlstore_store::Tree;

#[derive(Default)]
pub struct System {
    /// What messages call it.
    pub name: String,
    /// Every file and link, with no slash at the start.
    pub paths: HashSet<String>,
    pub glibc: Option<String>,
}

impl System {
    pub fn of_tree(tree: &Tree, glibc: String) -> Self {
        let paths = tree.iter().map(|(path, _)| path.to_string()).collect();
        Self { name: "mlstore's own base".into(), paths, glibc: Some(glibc) }
    }

    /// The file names of its shared libraries.
    pub fn libraries(&self) -> Vec<&str> {
        let names = self.paths.iter().filter_map(|path| path.rsplit('/').next());
        names.filter(|name| name.contains(".so")).collect()
    }

    /// `/bin` is a link to `/usr/bin` on most systems.
    pub fn has_program(&self, path: &str) -> bool {
        let path = path.trim_start_matches('/');
        self.paths.contains(path) || self.paths.contains(&format!("usr/{path}"))
    }
}
