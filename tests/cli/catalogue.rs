//! The built-in manifests as a whole.

use crate::support::{Site, repository};

#[cfg(target_os = "linux")]
fn scripts(value: &toml::Value, found: &mut Vec<String>) {
    for (key, inner) in value.as_table().into_iter().flatten() {
        found.extend(inner.as_str().filter(|_| key == "script").map(String::from));
        scripts(inner, found);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn every_script_passes_shellcheck() {
    let site = Site::warm();
    let mut found = Vec::new();
    let files = ["manifests", "examples"].into_iter().flat_map(|folder| {
        walkdir::WalkDir::new(repository(folder))
            .into_iter()
            .filter_entry(|item| item.file_name() != "target")
    });
    for path in files
        .flatten()
        .map(walkdir::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|ending| ending == "toml"))
    {
        scripts(&toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap(), &mut found);
    }
    assert!(found.len() > 30);
    for (number, script) in found.iter().enumerate() {
        site.write(
            &format!("scripts/{number}"),
            format!("#!/bin/bash\nset -e\nexport out='' jobs='' fetched=''\n{script}"),
        );
    }
    site.using("test-shellcheck").ok("shellcheck scripts/*");
}

/// Each spec with its platform and status.
fn statuses(site: &Site) -> Vec<[String; 3]> {
    let listing = site.ok("mlstore search --json").json();
    let of_package = |package: &serde_json::Value| {
        let platforms = package["platforms"].as_object().unwrap().iter();
        platforms
            .map(|(platform, status)| {
                [package["spec"].as_str().unwrap(), platform, status.as_str().unwrap()]
                    .map(String::from)
            })
            .collect::<Vec<_>>()
    };
    listing["packages"].as_array().unwrap().iter().flat_map(of_package).collect()
}

#[test]
fn what_has_been_made_is_locked_and_has_its_tree_recorded() {
    // A Mac would plan its own builds in place of the cross builds that are recorded.
    let site = Site::new().with("MLSTORE_TEST_MACHINE", "linux-x86_64");
    let is_made = |[_, _, status]: &[String; 3]| status != "never built";
    let unrecorded = statuses(&site).into_iter().filter(is_made).filter(|[spec, platform, _]| {
        let info = site
            .ok(&format!(
                "mlstore info --offline --json {}",
                spec.replace('@', &format!("-{platform}@"))
            ))
            .json();
        let package = &info["packages"][0];
        let observed = &package["recipe"]["pins"]["observed"];
        !observed["tree"].is_string() || observed["key"] != package["key"]
    });
    assert_eq!(unrecorded.collect::<Vec<_>>(), Vec::<[String; 3]>::new());
}

#[test]
fn the_table_in_the_docs_agrees_with_search() {
    let page = std::fs::read_to_string(repository("docs/catalogue.md")).unwrap();
    for [spec, platform, status] in statuses(&Site::new()) {
        let row = page
            .lines()
            .find(|line| line.starts_with(&format!("| `{spec}` |")))
            .unwrap_or_else(|| panic!("{spec}"));
        let column = ["linux-x86_64", "darwin-arm64", "linux-arm64"]
            .iter()
            .position(|name| *name == platform);
        assert_eq!(
            column.map_or("never built", |at| row.split('|').nth(at + 2).unwrap().trim()),
            status,
            "{spec} {platform}"
        );
    }
}

#[test]
fn search_has_a_line_for_each_package_but_the_internal_ones() {
    let site = Site::new();
    site.ok("mlstore search | grep -c '^python@'").prints("1");
    site.ok("mlstore search").says("python@3.9").never_says("cxx-runtime");
    site.ok("mlstore search cxx-runtime").says("cxx-runtime@16");
    site.fails("mlstore search polars").says("conda:polars").says("pypi:polars");
}
