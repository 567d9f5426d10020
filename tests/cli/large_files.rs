//! A large binary that names its prefix is kept once, and is still as good as any other file.

use crate::support::{Channel, CondaPackage, Site};

const MEGABYTES: usize = 8;
const BIG: &str = "share/big.bin";

fn placeholder() -> String {
    format!("/build/_h_env{}", "_placehold".repeat(30))[..255].into()
}

/// The sets `one` and `two` both have the large file. The site has downloads of its own.
fn site() -> Site {
    let site = Site::new().with_team_key().with("MLSTORE_DOWNLOADS", "");
    let half = "0123456789abcde\0".repeat(MEGABYTES << 15);
    let text = format!("{0}/first\0{half}{0}/second\0{half}", placeholder());
    let big = CondaPackage::new("big", "1").relocated_file(BIG, &text, "binary", &placeholder());
    Channel::new(&site).publish([big, CondaPackage::new("other", "1").file("other", "")]);
    site.manifest("one", "conda.packages = ['big']");
    site.manifest("two", "conda.packages = ['big', 'other']");
    site
}

#[track_caller]
fn assert_names_its_prefix(site: &Site, arguments: &str) {
    let prefix = site.ok(&format!("mlstore build {arguments}")).text();
    site.ok(&format!("tr '\\0' '\\n' < {prefix}/{BIG} | grep / | tr -s /"))
        .prints(&format!("{prefix}/first\n{prefix}/second"));
    site.ok("mlstore verify");
}

#[track_caller]
fn assert_copies(site: &Site, copies: usize) {
    let used: usize = site.ok("du -sm $MLSTORE_HOME | cut -f1").text().parse().unwrap();
    assert_eq!(used / MEGABYTES, copies, "{used} MB");
}

#[test]
fn each_set_costs_one_copy_and_the_second_needs_no_archive() {
    let site = site();
    assert_names_its_prefix(&site, "one");
    assert_copies(&site, 1);
    site.ok("mlstore lock two; rm channel/*/noarch/big-*
        rm $(grep -l pkg-big $MLSTORE_HOME/downloads/*)");
    assert_names_its_prefix(&site, "two");
    assert_copies(&site, 2);
    site.ok("mlstore init two; mlstore gc --all");
    assert_copies(&site, 1);
    assert_names_its_prefix(&site, "two");
    site.ok("rm mlstore.*; mlstore gc --all");
    assert_copies(&site, 0);
}

#[test]
fn it_is_pushed_pulled_packed_and_moved_as_the_blob_it_stands_for() {
    let site = site();
    let tree = site.built("one")["tree"].clone();
    site.ok("mlstore cache push one --to cache --key team.key");
    let teammate = site.teammate("a-longer-name");
    let pulled = teammate.built("one --cache cache");
    assert_eq!((&pulled["action"], &pulled["tree"]), (&"pull".into(), &tree));
    assert_names_its_prefix(&teammate, "one");
    assert_copies(&teammate, 1);
    site.ok("mlstore pack one --format tar --prefix /opt/x --to one.tar");
    site.ok("tr '\\0' '\\n' < one.tar | grep /second$ | tr -s /").says("/opt/x/store/");

    site.ok("mv $MLSTORE_HOME ~/moved");
    let moved = site.clone().at(site.home.with_file_name("moved"));
    moved.ok("mlstore verify --repair --offline").never_says("unpacking");
    assert_names_its_prefix(&moved, "one");
}

#[test]
fn a_build_sees_the_blob_and_not_this_store() {
    let site = site();
    site.manifest("one", "conda.packages = ['big']\nexport.env.ONE = '{out}'");
    let script = format!("tr '\\0' '\\n' < $ONE/{BIG} | grep / | tr -s / > $out/seen");
    site.scripted("user", "deps.run = ['one']", &script);
    let prefix = site.ok("mlstore build one").text();
    // From here on, the base set comes from the real channel.
    site.ok("rm ~/.config/mlstore/config.toml");
    site.ok("cat $(mlstore build user)/seen").prints(&format!("{prefix}/first\n{prefix}/second"));
}

#[test]
fn damage_to_it_is_found_and_mended() {
    let site = site();
    let overwrite = |offset: usize| {
        format!(
            "f=$(mlstore build one)/{BIG}; touch -r $f time; chmod u+w $f
            printf X | dd of=$f bs=1 seek={offset} conv=notrunc; chmod u-w $f; touch -r time $f"
        )
    };
    let cut_patches = "mlstore build one; truncate -s 20 $MLSTORE_HOME/patched-v1/*/patches";
    // The first lies in the store's path, which no hash covers.
    for damage in [&overwrite(1), &overwrite(5000), cut_patches] {
        site.ok(damage);
        site.fails("mlstore verify").says(BIG);
        site.ok("mlstore verify --repair");
        assert_names_its_prefix(&site, "one");
        site.ok("mlstore gc --all");
    }
}

#[test]
fn one_that_the_layout_moves_is_kept_once_too() {
    let site = site();
    site.manifest("one", &format!("conda.packages = ['big']\nlayout.move.'{BIG}' = 'to/big.bin'"));
    site.ok("test -f $(mlstore build one)/to/big.bin; mlstore verify");
    assert_copies(&site, 1);
}

#[test]
fn what_a_cut_off_deletion_leaves_is_not_taken_for_the_blob() {
    let site = site();
    site.ok("mlstore build one; mlstore cache push one --to cache --key team.key
        rm $MLSTORE_HOME/records/* $MLSTORE_HOME/patched-v1/*/patches");
    assert_eq!(site.built("one --cache cache")["action"], "pull");
    assert_names_its_prefix(&site, "one");
}

#[test]
fn sets_that_are_installed_at_once_share_the_blob() {
    let site = site();
    let names = Vec::from_iter((0..6).map(|number| format!("set{number}")));
    names.iter().for_each(|name| site.manifest(name, "conda.packages = ['big']"));
    site.ok(&format!("mlstore lock {}", names.join(" ")));
    let runs =
        Vec::from_iter(names.iter().map(|name| site.spawn(&format!("mlstore build {name}"))));
    runs.into_iter().for_each(|run| drop(run.finish().exits(0)));
    names.iter().for_each(|name| assert_names_its_prefix(&site, name));
    assert_copies(&site, names.len());
}
