//! The variables that mlstore gives every script. Changing them changes what builds give, and so
//! takes another key.

use std::collections::BTreeMap;

use mlstore_store::{FIXED_TIME, PrefixName};

use crate::model::{INCLUDE_PATH, LINK_PATH, Os, Target, Variables};

/// Paths as the script sees them.
pub struct Places<'a> {
    pub work_folder: &'a str,
    pub store: &'a str,
    pub out: &'a str,
}

/// `os` is that of the machine.
pub fn fixed(places: &Places, target: &Target, os: Os, jobs: u64) -> BTreeMap<String, String> {
    let Places { work_folder, store, out } = *places;
    let mut variables = vec![
        ("out", out.into()),
        ("jobs", jobs.to_string()),
        ("HOME", format!("{work_folder}/home")),
        ("TMPDIR", format!("{work_folder}/tmp")),
        ("USER", "builder".into()),
        ("HOSTNAME", "localhost".into()),
        ("LC_ALL", "C".into()),
        ("TZ", "UTC".into()),
        ("SOURCE_DATE_EPOCH", FIXED_TIME.to_string()),
        ("PYTHONHASHSEED", "0".into()),
        ("MLSTORE_BUILD_TOP", work_folder.into()),
        ("MLSTORE_BUILD_STORE", store.into()),
    ];
    if os == Os::Linux {
        variables.extend([
            ("TAR_OPTIONS", "--sort=name --numeric-owner --owner=0 --group=0".into()),
            ("SHELL", "/bin/bash".into()),
        ]);
    }
    if target.platform.os == Os::Darwin {
        variables.extend([
            ("ZERO_AR_DATE", "1".into()),
            ("MACOSX_DEPLOYMENT_TARGET", target.min_os.clone()),
        ]);
    }
    variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// A Mac has no base set.
pub fn add_system_path(variables: &mut Variables) {
    let system_path = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(String::from);
    variables.search.entry("PATH".into()).or_default().extend(system_path);
}

/// For a script that calls Apple's compiler without `cc`, as Bazel does. `tools` are the packages
/// that the script sees and its result's users will lack.
pub fn add_for_bare_clang(variables: &mut Variables, places: &Places, tools: &[&PrefixName]) {
    for (ours, theirs) in [(INCLUDE_PATH, "CPATH"), (LINK_PATH, "LIBRARY_PATH")] {
        let folders = variables.folders(ours).to_vec();
        if !folders.is_empty() {
            variables.search.insert(theirs.into(), folders);
        }
    }
    // Every Clang reads this variable: `#` keeps it quiet, and `^` puts an argument first. The maps
    // keep the build folder and the tools out of `__FILE__`.
    let mut edits = format!("# ^-ffile-prefix-map={}=/build", places.work_folder);
    for name in tools {
        edits += &format!(" ^-ffile-prefix-map={}/{name}=/store/{name}", places.store);
    }
    variables.values.entry("CCC_OVERRIDE_OPTIONS".into()).or_insert(edits);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apples_compiler_is_told_of_the_dependencies_and_hides_what_will_go() {
        let mut variables = Variables::default();
        variables.search.insert(LINK_PATH.into(), vec!["/s/zstd/lib".into()]);
        let tool = PrefixName::new(&mlstore_store::Digest::of(""), "llvm", "15").unwrap();
        add_for_bare_clang(
            &mut variables,
            &Places { work_folder: "/w", store: "/s", out: "/o" },
            &[&tool],
        );
        assert_eq!(variables.folders("LIBRARY_PATH"), ["/s/zstd/lib"]);
        assert!(!variables.search.contains_key("CPATH"));
        assert_eq!(
            variables.values["CCC_OVERRIDE_OPTIONS"],
            format!("# ^-ffile-prefix-map=/w=/build ^-ffile-prefix-map=/s/{tool}=/store/{tool}")
        );
    }
}
