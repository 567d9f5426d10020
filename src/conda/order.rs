//! The order in which conda lays packages out, and runs their link scripts.

use std::collections::{BTreeMap, BTreeSet};

/// `needs` has each package with the names of its dependencies. Those come first, and packages that
/// are ready at the same time go by name.
pub fn dependencies_first(mut needs: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    let mut order = Vec::new();
    while !needs.is_empty() {
        let waits = |name: &String| {
            // conda has Python need pip, only so that pip is there.
            let counts = |other: &&String| (&**name, &***other) != ("python", "pip");
            needs[name]
                .iter()
                .filter(counts)
                .filter(|it| *it != name && needs.contains_key(*it))
                .count()
        };
        let mut ready = Vec::from_iter(needs.keys().filter(|name| waits(name) == 0).cloned());
        if ready.is_empty() {
            ready.extend(needs.keys().min_by_key(|name| waits(name)).cloned());
        }
        needs.retain(|name, _| !ready.contains(name));
        order.extend(ready);
    }
    order
}

#[test]
fn a_package_follows_what_it_needs_even_in_a_circle() {
    let order = |pairs: &[(&str, &str)]| {
        let names = |text: &str| text.split_whitespace().map(String::from).collect();
        dependencies_first(
            pairs.iter().map(|(name, text)| (name.to_string(), names(text))).collect(),
        )
    };
    assert_eq!(order(&[("a", "z __unix"), ("b", ""), ("z", "")]), ["b", "z", "a"]);
    assert_eq!(order(&[("pip", "python"), ("python", "pip")]), ["python", "pip"]);
    assert_eq!(order(&[("a", "b c"), ("b", "a"), ("c", "b")]), ["b", "c", "a"]);
}
