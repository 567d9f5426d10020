//! Archives from real tools, and hostile ones.

use std::io::Write;

use crate::support::{Outcome, Site, sha256, tar_of, zip_of};

fn pin(site: &Site, file: &str, options: &str) {
    let path = site.path(file);
    let hash = sha256(std::fs::read(site.path(file)).unwrap());
    site.manifest(
        "a",
        &format!("[[source]]\nurl = 'file://{}'\nsha256 = '{hash}'\n{options}", path.display()),
    );
}

fn build(site: &Site, file: &str, options: &str) -> Outcome {
    pin(site, file, options);
    site.sh("mlstore build a")
}

fn site() -> Site {
    Site::new().with("MLSTORE_DOWNLOADS", "")
}

#[test]
fn archives_of_real_tools_give_the_tree_that_tar_and_unzip_give() {
    let site = site().using("test-tools");
    site.ok("mkdir -p top/{doc,empty,lib,\"a b\"}; cd top
        echo text > README; : > nothing; echo é > 'a b/naïve 名前'; printf '#!/bin/sh\\n' > run; \
            chmod 755 run
        seq 200000 > lib/libx.so.1; ln -s libx.so.1 lib/libx.so; ln -s ../README doc/README; \
            ln README hard; ln -s top/gone dangling
        echo long > \"doc/$(printf 'n%.0s' {1..90})\"; mkdir \"$(printf 'd%.0s' {1..60})\"; \
            cp -P doc/n* ddd*
        truncate -s 3M holes; echo end >> holes");
    let cases = [
        ("gnu.tar", "tar -cf $0 top"),
        ("posix.tar.gz", "tar --format=posix -czf $0 top"),
        ("ustar.tar.xz", "tar --format=ustar -cJf $0 top"),
        ("sparse.tar.bz2", "tar --format=gnu --sparse -cjf $0 top"),
        ("label.tar.zst", "tar --label=disk --zstd -cf $0 top"),
        ("bsd.tar.gz", "bsdtar --no-read-sparse -czf - top > $0"),
        ("members.tar.gz", "(head -c 9000 gnu.tar | gzip; tail -c +9001 gnu.tar | gzip) > $0"),
        (
            "members.tar.bz2",
            "(head -c 9000 gnu.tar | bzip2; tail -c +9001 gnu.tar | bzip2 -1) > $0",
        ),
        ("blocks.tar.bz2", "bzip2 -1 < gnu.tar > $0"),
        ("threads.tar.xz", "xz -T2 --block-size=100KiB < gnu.tar > $0"),
        ("misnamed.tar.gz", "xz < gnu.tar > $0"),
        (
            "appended.tar",
            "cp gnu.tar $0; cp -r top/doc kept; echo new > top/nothing; tar -rf $0 top/nothing; \
             : > top/nothing",
        ),
        (
            "git.tar.gz",
            "git init -q repo; cp -a top repo; cd repo; git add .; \
             git -c user.name=t -c user.email=t@example.org commit -qm t; \
             git archive -o ../$0 HEAD",
        ),
        ("info.zip", "zip -qry $0 top"),
        ("stored.zip", "zip -qryD0 $0 top"),
        ("wide.zip", "zip -qry -fz $0 top"),
        ("streamed.zip", "zip -qr - top -x top/dangling | cat > $0"),
        ("bsd.zip", "bsdtar --format zip -cf $0 top"),
    ];
    for (name, command) in cases {
        let extract = if name.ends_with(".zip") {
            "unzip -q ../$0"
        } else {
            "tar -xf - < <(bsdcat ../$0 || true)"
        };
        let run =
            |script: &str| site.with("SCRIPT", script).ok(&format!("bash -ec \"$SCRIPT\" {name}"));
        run(command);
        run(&format!("rm -rf theirs; mkdir theirs; cd theirs; {extract}"));
        let ours = build(&site, name, "strip = 1").exits(0).text();
        site.ok(&format!(
            "list() {{ (cd $1; {{ find . -type d; find . -type f -perm -100; \
             find . -type l -print -exec readlink {{}} ';'; }} | sort); }}
            diff -r --no-dereference theirs/top {ours}; \
                diff <(list theirs/top) <(list {ours}) # {name}"
        ));
    }
    for (name, command, cause) in [
        ("pax.tar", "tar --format=posix --sparse -cf pax.tar top", "sparse"),
        ("secret.zip", "zip -qry -P word secret.zip top", "assword"),
        ("short.tar", "head -c 700000 gnu.tar > short.tar", "cannot unpack"),
        (
            "short.tar.gz",
            "head -c $(($(wc -c < posix.tar.gz) - 6)) posix.tar.gz > short.tar.gz",
            "cannot unpack",
        ),
        (
            "short.tar.bz2",
            "head -c $(($(wc -c < blocks.tar.bz2) - 6)) blocks.tar.bz2 > short.tar.bz2",
            "cannot unpack",
        ),
        (
            "short.tar.xz",
            "head -c $(($(wc -c < ustar.tar.xz) - 20)) ustar.tar.xz > short.tar.xz",
            "cannot unpack",
        ),
        ("short.zip", "head -c 5000 info.zip > short.zip", "cannot unpack"),
        ("page.tar.gz", "echo '<html>' > page.tar.gz", "not a tar"),
    ] {
        site.ok(command);
        build(&site, name, "").exits(1).says(cause);
    }
}

#[test]
fn hostile_archives_are_refused_and_nothing_lands_outside() {
    let site = site();
    let outside = site.path("outside").display().to_string();
    let deep = "a/".repeat(200) + "b";
    let mut bomb = tar::Header::new_gnu();
    bomb.set_path("zeros").unwrap();
    bomb.set_size(1 << 40);
    bomb.set_cksum();
    let cases = [
        (tar_of(&[(b'0', "../../../../work/outside", "x")]), "`..`"),
        (tar_of(&[(b'0', &outside, "x")]), "is absolute"),
        (
            tar_of(&[(b'2', "link", site.folder.to_str().unwrap()), (b'0', "link/outside", "x")]),
            "not a folder",
        ),
        (tar_of(&[(b'1', "hard", "/etc/passwd")]), "is absolute"),
        (tar_of(&[(b'1', "hard", "later")]), "hard link"),
        (tar_of(&[(b'3', "null", "")]), "device"),
        (tar_of(&[(b'6', "pipe", "")]), "pipe"),
        (tar_of(&[(b'5', "both", ""), (b'2', "both", "/")]), "both a folder and a file"),
        (tar_of(&[(b'L', "././@LongLink", &"n".repeat(9 << 20)), (b'0', "n", "")]), "8 MiB"),
        (bomb.as_bytes().to_vec(), "unpacks to more than"),
        (zip_of(&[("../outside", "x")]), "`..`"),
        (zip_of(&[("..\\outside", "x")]), "`..`"),
        (zip_of(&[(&deep, "x")]), "nested more than 128"),
    ];
    for (bytes, cause) in cases {
        site.write("bad.tar", bytes);
        build(&site, "bad.tar", "").exits(1).says(cause);
        site.assert_empty_store();
        assert!(!site.path("outside").exists());
    }
}

#[test]
fn set_uid_bits_are_dropped_and_the_last_of_two_entries_wins() {
    let site = site();
    let outside = site.path("outside").display().to_string();
    site.write(
        "odd.tar",
        tar_of(&[(b'0', "su", "#!/bin/sh"), (b'2', "twice", &outside), (b'0', "twice", "last")]),
    );
    let prefix = build(&site, "odd.tar", "").exits(0).text();
    site.ok(&format!("cd {prefix}; find su twice -perm 555 -o -perm 444 | xargs cat"))
        .prints("#!/bin/shlast");
    assert!(!site.path("outside").exists());
}

#[test]
fn bombs_are_refused_within_a_cap_on_memory_and_time() {
    let site = site();
    let frames = |tar: Vec<u8>, copies| {
        zstd::encode_all(&tar[..tar.len() - 1024], 1).unwrap().repeat(copies)
    };
    let long = |kind, text: &str, then| tar_of(&[(kind, "././@LongLink", text), then]);
    let deep = |top| {
        frames(long(b'L', &format!("{top}{}", "/fifteen-letters".repeat(126)), (b'0', "n", "")), 1)
    };
    let mut wide = zstd::Encoder::new(Vec::new(), 1).unwrap();
    wide.window_log(30).unwrap();
    wide.write_all(&tar_of(&[(b'0', "a", "")])).unwrap();
    let mut old_pax = tar::Header::new_old();
    old_pax.set_entry_type(tar::EntryType::XHeader);
    old_pax.set_size(1 << 30);
    old_pax.set_cksum();
    let zeros = "\0".repeat(8 << 20);
    let mut sparse = tar::Header::new_gnu();
    sparse.set_entry_type(tar::EntryType::GNUSparse);
    sparse.set_size(0);
    sparse.as_gnu_mut().unwrap().set_real_size(0);
    sparse.as_gnu_mut().unwrap().set_is_extended(true);
    sparse.set_cksum();
    let mut holes = tar::GnuExtSparseHeader::new();
    holes.set_is_extended(true);
    let cases = [
        (
            [
                frames([&old_pax.as_bytes()[..], &[0; 1024]].concat(), 1),
                frames(zeros.clone().into(), 200),
            ]
            .concat(),
            "PAX header",
        ),
        (
            frames(
                [&sparse.as_bytes()[..], &holes.as_bytes().repeat(10_000), &[0; 2048]].concat(),
                1,
            ),
            "holes",
        ),
        (
            [frames(tar_of(&[(b'0', "a", &zeros)]), 1), frames(tar_of(&[(b'1', "b", "a")]), 1000)]
                .concat(),
            "unpacks to more than",
        ),
        (frames(tar_of(&[(b'5', "a", ""); 1000]), 1001), "more than 1000000 entries"),
        (
            frames(long(b'K', &"t".repeat(7 << 20), (b'2', "link", "t")), 1000),
            "more than 4095 bytes",
        ),
        (frames(long(b'K', &"t".repeat(4000), (b'2', "link", "t")), 40_000), "128 MiB"),
        ((0..8000).flat_map(deep).collect(), "128 MiB"),
        (
            frames(long(b'K', &"t".repeat(7 << 20), (b'0', "file", "")), 1000),
            "unpacks to more than",
        ),
        (wide.finish().unwrap(), "too much memory"),
    ];
    for (bytes, cause) in cases {
        site.write("bomb.tar.zst", bytes);
        pin(&site, "bomb.tar.zst", "");
        // macOS cannot cap a process's memory.
        let memory = if cfg!(target_os = "linux") { "-d 400000" } else { "" };
        site.fails(&format!("ulimit {memory} -t 120; mlstore build a")).says(cause);
        site.assert_empty_store();
    }
}
