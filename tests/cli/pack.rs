//! `mlstore pack`: images, and tars for a plain server.

use crate::support::{Index, Site, assert_signed};

/// A project with a Python package of its own, which needs the wheel `small`.
fn python_project() -> (Site, Index) {
    let site = Site::warm();
    let index = Index::start(&site);
    index.publish_wheel("small", "1.0", &[]);
    site.write(
        "pyproject.toml",
        format!(
            "[project]\nname = 'demo'\nversion = '1.0'\nrequires-python = '==3.12.*'\n\
             dependencies = ['small']\nscripts.demo = 'demo:main'\n\
             [build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n\
             [[tool.uv.index]]\nname = 'team'\nurl = '{}'",
            index.url
        ),
    );
    site.write(
        "src/demo/__init__.py",
        "import os, pwd, small, socket, ssl, zoneinfo
def main():
    zoneinfo.ZoneInfo('Europe/Paris'), socket.getprotobyname('tcp'), socket.getservbyname('https')
    certificates = ssl.create_default_context().cert_store_stats()['x509']
    print(os.path.exists(small.__cached__), certificates > 50, pwd.getpwuid(65532).pw_name)",
    );
    site.write(".gitignore", "*.tar\nroot*\n");
    site.ok("mlstore init --from pyproject.toml");
    (site, index)
}

/// A C program `a`, which prints where it lies.
fn program() -> Site {
    let site = Site::warm();
    let script = r#"mkdir $out/bin
        echo "int puts(const char *); int main(void) { puts(\"$out\"); }" |
            cc -xc - -o $out/bin/a"#;
    site.scripted("a", "deps.build = ['cc']", script);
    site
}

#[test]
fn a_python_project_runs_from_its_image_and_a_new_wheel_changes_little() {
    let (site, index) = python_project();
    site.ok("mlstore pack --to one.tar -- demo").never_says("warning");
    site.unpack_image("one.tar", "root");
    site.run_image("one.tar", "root", "", "").prints("True True nonroot");
    let (old, config) = site.image("one.tar");
    assert_eq!(config["config"]["User"], "65532:65532");
    site.fails("grep -rl -e $MLSTORE_HOME -e $PWD root");
    // Work in the project goes on with the editable package.
    site.ok("mlstore run -- python -c 'import demo; print(demo.__file__)'").says("/src/demo/");

    index.publish_wheel("small", "1.1", &[]);
    site.ok("mlstore update pypi:small; mlstore pack --to two.tar -- demo");
    let layers = site.image("two.tar").0["layers"].as_array().unwrap().clone();
    let size = |layer: &serde_json::Value| layer["size"].as_u64().unwrap();
    let is_new = |layer: &&_| !old["layers"].as_array().unwrap().contains(layer);
    let new_bytes: u64 = layers.iter().filter(is_new).map(size).sum();
    assert!(0 < new_bytes && new_bytes * 100 < layers.iter().map(size).sum(), "{layers:#?}");

    site.another_home("elsewhere").ok("mlstore pack --to three.tar -- demo; cmp two.tar three.tar");
}

#[test]
fn an_image_is_named_after_the_python_package_rather_than_a_library() {
    let (site, _index) = python_project();
    site.write("native/share/data", "");
    site.manifest("library", "source = [{ path = '{project}/native' }]");
    site.ok("mlstore add library; mlstore pack --to one.tar").says("`demo:latest`");
}

#[test]
fn the_projects_own_package_is_packed_for_another_platform() {
    let (site, _index) = python_project();
    site.ok(r#"sed -i 's/^platforms = \[/&"darwin-arm64", /' mlstore.toml
        mlstore pack --platform darwin-arm64 --format tar --to mac.tar; tar -tf mac.tar"#)
        .says("site-packages/demo/__pycache__/__init__.cpython-312.pyc")
        .says(".dylib")
        .never_says("linux-gnu.so");
}

#[test]
fn an_image_has_no_compiler_and_can_be_the_base_of_another() {
    let site = program();
    site.ok("mlstore pack a --to a.tar --prefix /srv/app -- a");
    site.unpack_image("a.tar", "root");
    site.run_image("a.tar", "root", "", "").says("/srv/app/store/");
    site.ok("ls root/srv/app/store").never_says("-cc-");

    site.plain("b", &[("bin/b", "#!/bin/sh\n")], "[export]\nenv.B = '{out}'");
    site.ok("mkdir folder; tar -xf a.tar -C folder
        mlstore pack b --to b.tar --base a.tar; mlstore pack b --to again.tar --base folder
        cmp b.tar again.tar");
    site.unpack_image("b.tar", "both");
    site.run_image("b.tar", "both", "", "").says("/srv/app/store/");
    assert!(site.image("b.tar").1["config"]["Env"].to_string().contains("B=/opt/mlstore/store/"));

    site.fails("mlstore pack a-linux-arm64 --to c.tar --base a.tar")
        .says("the base `a.tar`")
        .says("linux/amd64");
    site.fails("mlstore pack b --to c.tar --base manifests").says("no whole OCI image");
    site.fails(
        "chmod -R u+w folder; for file in folder/blobs/*/*; do echo >> $file; done
        mlstore pack b --to c.tar --base folder",
    )
    .says("another hash");
    site.fails("mlstore pack b --to c.tar -- b").says("`/bin/sh`");
    site.fails("mlstore pack b --to c.tar -- nothing").says("`nothing` is in no package");
    site.fails("mlstore pack a-darwin-arm64 --to c.tar").says("`a-darwin-arm64@");
    site.fails("mlstore pack a a-linux-arm64 --to c.tar").says("`a-linux-arm64@");
    site.sh("mlstore pack a --to c.tar --prefix 'two words'").exits(2).says("`--prefix`");
    for arguments in ["--prefix /lib/app", "--prefix /home/nonroot/app --base a.tar"] {
        site.fails(&format!("mlstore pack b --to c.tar {arguments}")).says("no plain folder");
    }
    site.sh("mkfifo pipe; mlstore pack b --to pipe").exits(2).says("no plain file");
    site.ok("test ! -e c.tar; test -p pipe");
}

#[test]
fn a_tar_runs_where_it_was_laid_out_for() {
    let site = program();
    site.ok("mlstore pack a --format tar --prefix $PWD/app --to a.tar.gz
        mkdir app; tar -xzf a.tar.gz -C app; env -i sh -c '. app/activate; a'")
        .says("/work/app/store/");
    site.ok("mlstore pack a-darwin-arm64 --format tar --to mac.tar
        mkdir mac; tar -xf mac.tar -C mac; grep -q /opt/mlstore/store/ mac/store/*/bin/a");
    assert_signed(site.ok("echo $PWD/mac/store/*/bin/a").text().as_ref());
}

#[test]
fn a_wheel_that_would_not_load_is_refused() {
    let site = Site::warm();
    site.ok("mkdir -p manifests/w/files/wheel/w-1.dist-info; cd manifests/w/files/wheel
        printf 'Name: w\\nVersion: 1\\n' > w-1.dist-info/METADATA; touch w-1.dist-info/RECORD
        mlstore run cc -- sh -ec '
            echo \"int draw;\" | cc -xc - -shared -Wl,-soname,libGL.so.1 -o ~/libGL.so
            echo \"int PyInit_w;\" | cc -xc - -shared -x none ~/libGL.so -o w.so'");
    site.plain("w", &[], "[export]\nwheel = 'wheel'");
    site.fails("mlstore pack python@3.12 w --to w.tar").says("libGL.so.1").says("--base");
    // An ordinary system has that library.
    site.ok("test ! -e w.tar; mlstore pack python@3.12 w --format tar --to w.tar");
}

#[test]
fn a_full_disk_or_an_interrupt_leaves_no_image() {
    let site = program();
    site.ok("mlstore pack a --to whole.tar; mkdir small");
    site.ok("unshare -rm sh -c 'mount -t tmpfs -o size=1m none small
        ! mlstore pack a --to small/a.tar && ls -A small'")
        .prints("")
        .says("No space left");

    site.write("out/a.tar", "the last image");
    let mut packing = site.spawn("exec mlstore pack a python@3.12 --to out/a.tar");
    packing.wait_for("writing out/a.tar");
    packing.signal(rustix::process::Signal::INT);
    packing.finish();
    site.ok("cat out/a.tar; echo; ls -A out").prints("the last image\na.tar");
}
