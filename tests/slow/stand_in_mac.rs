//! The catalogue's native builds for Macs, on the stand-in Mac.

use crate::support::{Site, assert_signed, repository};

/// Gives the package's prefix.
fn build(site: &Site, name: &str) -> String {
    let prefix = site.ok(&format!("mlstore build {name}")).text();
    site.ok(&format!("mlstore info {name}")).says("built under seatbelt").never_says("owed");
    site.fails(&format!("grep -rl mlstore-build {prefix}"));
    prefix
}

fn assert_loadable(site: &Site, library: &str) {
    assert_signed(library.as_ref());
    site.ok(&format!(
        "$APPLE/otool -D {library}; $APPLE/otool -l {library}; $APPLE/nm -a {library}"
    ))
    .says("minos 12.0")
    .never_says("OSO");
}

#[test]
fn libuv() {
    let site = Site::new().on_a_mac();
    let prefix = build(&site, "libuv");
    site.ok(&format!("$APPLE/lipo -info {prefix}/lib/libuv.a")).says("arm64");
}

#[test]
fn zstd() {
    let site = Site::new().on_a_mac();
    // Tests reach only package registries, so the catalogue's script gets Debian's sources.
    let manifest = std::fs::read_to_string(repository("manifests/zstd/1.5.2.toml")).unwrap();
    let (recipe, _) = manifest.split_once("url = ").unwrap();
    let source = "url = 'mirror://debian/pool/main/libz/libzstd/libzstd_1.5.4+dfsg2.orig.tar.xz'
        sha256 = '8cf4bbb65e77ec348d052c8d6230eba66d435bddf64c8b5be2fcb16880c19953'\nstrip = 1";
    site.write("manifests/zstd/1.5.4.toml", format!("{recipe}{source}"));
    let prefix = build(&site, "zstd@1.5.4");
    assert_loadable(&site, &format!("{prefix}/lib/libzstd.1.5.4.dylib"));
}

#[test]
fn tvm_ffi() {
    let site = Site::new().on_a_mac();
    let prefix = build(&site, "tvm-ffi");
    assert_loadable(&site, &format!("{prefix}/lib/libtvm_ffi.dylib"));
}
