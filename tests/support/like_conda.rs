//! Random conda sets on a channel in a folder, with micromamba as the judge of what is installed.

use std::collections::BTreeMap;

use super::{Channel, CondaPackage, Random, Site};

const NAMES: usize = 7;
const RANGES: [&str; 10] = ["", "", "", "", "", " <3", " >=2", " !=2", " 1.*", " 1|3"];
const SHOW: &str = r#"find bin share -type f | sort | while read -r file; do
  echo "$file: $(sed "s|$PWD|PREFIX|" "$file")"
done"#;

/// Each package in what `SHOW` prints → its version and build.
fn builds(listing: &str) -> BTreeMap<String, String> {
    let labels = listing.lines().filter(|line| line.starts_with("bin/p"));
    let pairs = labels.filter_map(|line| line.split_once(": ")?.1.split_once(' '));
    pairs.map(|(name, build)| (name.into(), build.into())).collect()
}

/// Panics if the two differ. True if both have installed the set, and false if both refuse it.
pub fn compare_with_micromamba(seed: u64) -> bool {
    let site = Site::new().using("test-micromamba").with("MLSTORE_DOWNLOADS", "");
    let mut random = Random::new(seed);
    // The order of the names is not that of the dependencies.
    let mut names = Vec::from_iter((0..NAMES).map(|number| format!("p{number}")));
    (1..NAMES).for_each(|at| names.swap(at, random.below(at + 1)));
    let mut packages = Vec::new();
    for (at, name) in names.iter().enumerate() {
        // Every version needs the next name, and both have one file.
        let below = names.get(at + 1).filter(|_| random.one_in(2));
        let subdir = random.pick(&["noarch", "linux-64"]);
        for (version, build) in [(1, 0), (2, 0), (2, 1), (3, 0)] {
            let others = names[at + 1..].iter().filter(|_| random.one_in(4));
            let others = Vec::from_iter(others.chain(below));
            let needs =
                Vec::from_iter(others.iter().map(|it| format!("{it}{}", random.pick(&RANGES))));
            let label = format!("{name} {version} {build}");
            let mut package = CondaPackage::new(name, &version.to_string())
                .subdir(subdir)
                .build_number(build)
                .with("depends", needs)
                .file(&format!("bin/{name}"), &label)
                .file(&format!("share/with-{name}"), &label)
                .relocated_file(&format!("share/{name}"), "in /old/prefix", "text", "/old/prefix");
            if let Some(below) = below {
                package = package.file(&format!("share/with-{below}"), &label);
            }
            if random.one_in(6) {
                package = package
                    .with("constrains", [format!("{}{}", names[NAMES - 1], random.pick(&RANGES))]);
            }
            if random.one_in(5) {
                let script =
                    "echo $PKG_NAME $PKG_VERSION $PKG_BUILDNUM > $PREFIX/share/linked-$PKG_NAME";
                package = package.file(&format!("bin/.{name}-post-link.sh"), script);
            }
            let package = package.with_sizes();
            packages.push(if random.one_in(4) { package.tar_bz2() } else { package });
        }
    }
    Channel::new(&site).publish(packages);
    let wanted =
        [0, 1 + random.below(NAMES - 1)].map(|at| format!("{}{}", names[at], random.pick(&RANGES)));
    site.manifest("set", &format!("conda.packages = {wanted:?}"));
    let ours = site.sh(&format!("prefix=$(mlstore build set); cd $prefix; {SHOW}"));
    let create = |more: &[String]| {
        site.sh(&format!(
            "rm -rf ~/set; micromamba create --quiet --no-rc --yes --root-prefix ~/root \\
                --prefix ~/set --override-channels --channel file://$PWD/channel/conda-forge \\
                '{}' >&2; cd ~/set; {SHOW}",
            [&wanted, more].concat().join("' '")
        ))
    };
    let mut theirs = create(&[]);
    // Where one package's newest version rules out another's, solvers are free to choose. Ours must
    // then be no worse in every package, and micromamba must make the same of it.
    let [own, other] = [&ours, &theirs].map(|outcome| builds(&outcome.text()));
    if !other.is_empty()
        && own.iter().any(|(name, build)| other.get(name).is_none_or(|it| build > it))
    {
        theirs = create(&Vec::from_iter(own.iter().map(|(name, build)| format!("{name} {build}"))));
    }
    assert_eq!(
        (ours.code == Some(0), ours.text()),
        (theirs.code == Some(0), theirs.text()),
        "seed {seed}, {wanted:?}\n--- mlstore\n{}\n--- micromamba\n{}",
        ours.stderr,
        theirs.stderr
    );
    ours.code == Some(0)
}
