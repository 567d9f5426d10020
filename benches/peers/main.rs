//! `cargo bench --bench peers [-- PART…]`. `docs/performance.md` describes the parts.

#![allow(clippy::print_stdout, reason = "the figures are the output")]

mod alone;
mod beside_data;
mod channel;
mod daily;
mod edits;
mod floor;
mod long_build;
mod measure;
mod race;
mod scale;
#[path = "../../tests/support/mod.rs"]
mod support;

const PARTS: [(&str, fn()); 13] = [
    ("python", || race::run("python-numpy", "3.9", 1.0)),
    ("tensorflow", || race::run("tensorflow-cpu", "2.8.0", 0.7)),
    ("wheels", daily::wheels),
    ("lock", daily::lock),
    ("conda", daily::conda),
    ("edits", edits::run),
    ("data", beside_data::run),
    ("goals", alone::goals),
    ("scale", scale::run),
    ("graph", scale::graph),
    ("many-wheels", scale::wheels),
    ("stacks", alone::stacks),
    ("long-build", long_build::run),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for word in &wanted {
        assert!(
            PARTS.iter().any(|(name, _)| name == word),
            "the parts are {:?}",
            PARTS.map(|(name, _)| name)
        );
    }
    for (name, run) in PARTS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n## {name}");
        run();
    }
}
