//! What a cache sends, what is trusted, and what is refused.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::{Signer, SigningKey};

use crate::support::{Request, Server, Site, closed_port, noise, sha256, wait_until};

const PUSH: &str = "mlstore cache push --to cache --key team.key";

/// A site whose package `a` is in the folder `cache`.
fn pushed() -> Site {
    let site = Site::new().with_team_key();
    site.plain("a", &[("file", "content")], "");
    site.ok(&format!("mlstore build a; {PUSH} a"));
    site
}

#[test]
fn a_small_insertion_costs_a_small_download() {
    let site = Site::new().with_team_key();
    let server = Server::of_folder(site.path("cache"));
    let teammate = site.teammate("two").with("MLSTORE_CACHES", &server.url);
    let mut content = noise(3, 64 << 20);
    site.plain("a", &[], "");
    let sent = [0, 100].map(|inserted| {
        content.splice(30 << 20..30 << 20, noise(4, inserted));
        site.write("manifests/a/files/large", &content);
        site.ok(&format!("mlstore build a; {PUSH} a"));
        assert_eq!(teammate.built("a")["action"], "pull");
        server.sent_bytes()
    });
    assert!(sent[0] > 64 << 20 && sent[1] - sent[0] < (64 << 20) / 20, "{sent:?}");
    teammate.ok("mlstore verify");
}

#[test]
fn a_server_that_ignores_ranges_will_do() {
    let site = pushed();
    site.plain("b", &[("file", "content"), ("other", "more")], "");
    site.ok(&format!("mlstore build b; {PUSH} b"));
    let folder = site.path("cache");
    let server =
        Server::start(move |request| match std::fs::read(folder.join(&request.path[1..])) {
            Ok(content) => request.send("200 OK", "", &content),
            Err(_) => request.send("404 Not Found", "", b""),
        });
    assert_eq!(site.teammate("two").built(&format!("b --cache {}", server.url))["action"], "pull");
}

#[test]
fn a_changed_cache_file_is_refused_with_the_cause() {
    let site = Site::new().with_team_key();
    site.scripted("a", "", "echo built > $out/file");
    site.plain("b", &[("file", "b")], "");
    site.ok(&format!(
        "mlstore build a b; {PUSH} a --allow-landlock; \
         mlstore cache push b --to other --key team.key"
    ));
    let teammate = site.teammate("two");
    let refused = |cause: &str| {
        teammate.fails("mlstore build a --no-build --cache cache").says("is refused").says(cause);
        teammate.assert_empty_store();
    };
    let only = |folder: &str| mlstore_store::files::list(&site.path(folder)).unwrap().remove(0);
    for (shelf, cause) in
        [("records", "record"), ("indexes", "hash is wrong"), ("packs", "checksum")]
    {
        let path = only(&format!("cache/v1/{shelf}"));
        let whole = std::fs::read(&path).unwrap();
        for at in (0..whole.len()).step_by(whole.len().div_ceil(40)).chain([whole.len() - 1]) {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            std::fs::write(&path, flipped).unwrap();
            refused(cause);
        }
        std::fs::write(&path, whole).unwrap();
    }
    let record = only("cache/v1/records");
    let whole = std::fs::read_to_string(&record).unwrap();
    std::fs::write(&record, whole.replace(whole.lines().nth(1).unwrap(), "")).unwrap();
    refused("signature is missing");
    std::fs::copy(only("other/v1/records"), &record).unwrap();
    refused("signed for another key");
    site.ok("rm -r cache; mlstore cache keygen foreign.key; \
             mlstore cache push a --to cache --key foreign.key --allow-landlock");
    refused("a key that is not trusted");
}

#[test]
fn dead_and_damaged_caches_cost_one_warning_each() {
    let site = pushed();
    site.plain("b", &[("file", "b")], "");
    site.ok(&format!("mlstore build b; {PUSH} b; cp -r cache damaged; rm damaged/v1/packs/*"));
    let silent = Server::start(|_| std::thread::sleep(Duration::from_secs(600)));
    let caches = format!("http://127.0.0.1:{} {} damaged cache", closed_port(), silent.url);
    let outcome = site
        .teammate("two")
        .with("MLSTORE_CACHES", caches)
        .with("MLSTORE_TIMEOUT", 1)
        .ok("mlstore build a b --json")
        .never_says("\"unpack\"");
    assert_eq!(outcome.stderr.matches("warning:").count(), 3, "{}", outcome.stderr);
    assert!(silent.requests() <= 2);
}

#[test]
fn a_projects_key_is_only_proposed_and_untrust_drops_what_it_vouched_for() {
    let site = pushed();
    let key = site.ok("echo $MLSTORE_TRUSTED_KEYS; cp -r cache elsewhere").text();
    site.write(
        "mlstore.toml",
        format!("packages = ['a']\n[[cache]]\nurl = 'cache'\npublic-keys = ['{key}']"),
    );
    let teammate = site.teammate("two").with("MLSTORE_TRUSTED_KEYS", "");
    teammate
        .ok("mlstore build --dry-run")
        .says("unpack")
        .says(&format!("mlstore cache trust {key} --for"));
    teammate.ok(&format!("mlstore cache trust {key} --for cache"));
    assert_eq!(teammate.built("--dry-run --cache elsewhere")["action"], "unpack");
    assert_eq!(teammate.built("")["action"], "pull");
    teammate
        .ok(&format!("mlstore cache untrust {key}; mlstore list"))
        .says("deleted 1 package")
        .says("the store is empty");
}

#[test]
fn a_miss_is_explained_before_the_build_and_a_pull_needs_no_build_dependency() {
    let site = Site::new().with_team_key().with("MLSTORE_CACHES", "cache");
    site.plain("tool", &[("file", "tool")], "");
    site.scripted("a", "deps.build = ['tool']", "echo -O2 > $out/flags");
    let secret = site.ok("cat team.key").text();
    let ci = site
        .with("MLSTORE_PUSH_TO", "cache")
        .with("MLSTORE_SECRET_KEY", &secret)
        .with("MLSTORE_PUSH_LANDLOCK", 1);
    ci.ok("mlstore -v build a").says("pushed 1 package").never_says(&secret);
    let teammate = site.teammate("two");
    teammate.ok("mlstore build a; mlstore list").never_says("tool").never_says("base");
    site.scripted("a", "deps.build = ['tool']", "echo -O3 > $out/flags");
    teammate
        .ok("mlstore build a --dry-run")
        .says("under another key")
        .says("- echo -O2")
        .says("+ echo -O3");
}

#[test]
fn a_miss_names_the_source_that_differs() {
    let site = Site::new().with_team_key().with("MLSTORE_CACHES", "cache");
    site.write("manifests/a/same.txt", "same");
    site.write("manifests/a/code/a.txt", "one");
    site.scripted("a", "source = [{ path = 'same.txt' }, { path = 'code' }]", "cp *.txt $out");
    site.ok(&format!("mlstore build a; {PUSH} a"));
    let pushed = site.key("a");
    site.write("manifests/a/code/forgotten.txt", "two");
    let changed = "source 2 (`code`): content";
    site.teammate("two")
        .ok("mlstore build a --dry-run")
        .says(changed)
        .says("git status")
        .never_says("same.txt");
    site.ok("mlstore build a");
    site.ok(&format!("mlstore diff {pushed} a")).says(changed);
}

#[test]
fn pushed_sources_outlive_their_links() {
    let site = Site::new().with_team_key().with("MLSTORE_DOWNLOADS", "");
    site.write("web/file", "source");
    let source = format!(
        "[[source]]\nurl = '{}/file'\nsha256 = '{}'\n",
        Server::of_folder(site.path("web")).url,
        crate::support::sha256("source")
    );
    site.manifest("a", &source);
    site.ok(&format!("mlstore build a; {PUSH} a --with-sources; rm web/file"));
    site.manifest("a", &(source + "dest = 'elsewhere'"));
    site.teammate("two").ok("mlstore build a --cache cache").says("took `file` from a cache");
}

#[test]
fn a_secret_key_is_private_and_never_repeated() {
    let site = pushed();
    site.ok("find team.key -perm 600").prints("team.key");
    site.sh("mlstore cache push a --to 127.0.0.1:1 --key team.key")
        .exits(2)
        .says("needs its scheme");
    site.fails("mlstore cache keygen team.key").says("never overwritten");
    let secret = site.ok("cat team.key").text();
    site.sh("mlstore cache trust $(cat team.key) --for cache").exits(2).never_says(&secret);
    site.fails("mlstore cache push a --to cache --key $(cat team.key)").never_says(&secret);
}

#[test]
fn gc_beside_pushes_leaves_whole_packages() {
    let site = pushed();
    let pushes = (0..6).map(|round| {
        site.plain(&format!("p{round}"), &[("file", "content")], "");
        site.write(&format!("manifests/p{round}/files/large"), noise(round, 4 << 20));
        format!("mlstore build p{round}; {PUSH} p{round}; ")
    });
    let mut pushing = site.spawn(&pushes.collect::<String>());
    while !pushing.is_done() {
        site.ok("mlstore cache gc cache --drop a");
    }
    pushing.finish().exits(0);
    site.teammate("two").ok("mlstore build p{0..5} --cache cache --json").never_says("\"unpack\"");
}

#[test]
fn a_closure_travels_as_one_signed_file() {
    let site = pushed();
    site.manifest("top", "deps.run = ['a']");
    site.ok("mlstore build top; mlstore export top --to top.mlstore --key team.key; \
             head -c 2048 top.mlstore > short.mlstore");
    let teammate = site.teammate("two").with("MLSTORE_OFFLINE", 1);
    teammate.with("MLSTORE_TRUSTED_KEYS", "").fails("mlstore import top.mlstore").says("--trust");
    teammate.fails("mlstore import short.mlstore").says("cut short");
    site.write(
        "hostile.mlstore",
        crate::support::tar_of(&[(b'0', "v1/packs/../../../../../../work/outside", "x")]),
    );
    teammate.fails("mlstore import hostile.mlstore").says("outside");
    teammate.assert_empty_store();
    teammate.ok("mlstore import top.mlstore; mlstore verify");
    assert_eq!(teammate.built("top")["action"], "present");
}

#[test]
fn a_large_file_that_names_its_prefix_is_pulled_into_two_places() {
    let site = Site::new().with_team_key();
    let content = [noise(1, 3 << 20), b"@out@".into(), noise(2, 1 << 20)].concat();
    site.plain("a", &[], "substitute = true");
    ["one", "two"]
        .into_iter()
        .for_each(|name| site.write(&format!("manifests/a/files/{name}"), &content));
    site.ok(&format!("mlstore build a; {PUSH} a"));
    site.teammate("two")
        .ok("cd $(mlstore build a --cache cache); cmp one two; grep -qaF $MLSTORE_HOME one; \
             mlstore verify")
        .says("pulling");
}

/// Signs the one record of `cache` again, for an index in which `forged` stands for `honest`.
fn forge(site: &Site, honest: &[u8], forged: &[u8]) {
    let only = |shelf: &str| {
        mlstore_store::files::list(&site.path(&format!("cache/v1/{shelf}"))).unwrap().remove(0)
    };
    let mut index = zstd::decode_all(&std::fs::read(only("indexes")).unwrap()[..]).unwrap();
    let at = memchr::memmem::find(&index, honest).unwrap();
    index[at..at + honest.len()].copy_from_slice(forged);
    let tree =
        sha256(&index[20..][..u32::from_le_bytes(index[16..20].try_into().unwrap()) as usize]);
    let index = zstd::encode_all(&index[..], 1).unwrap();
    site.write(&format!("cache/v1/indexes/{}", sha256(&index)), &index);

    let record = std::fs::read_to_string(only("records")).unwrap();
    let [format, signer, body] = record.lines().collect::<Vec<_>>()[..] else { panic!("{record}") };
    let mut body: serde_json::Value = serde_json::from_str(body).unwrap();
    (body["record"]["tree"], body["index"]) = (tree.into(), sha256(&index).into());
    let seed = BASE64.decode(site.read("team.key").trim().rsplit(':').next().unwrap()).unwrap();
    let signature = SigningKey::from_bytes(&seed.try_into().unwrap())
        .sign(format!("{format}\n{body}\n").as_bytes());
    let signer = signer.split(' ').next().unwrap();
    let signature = BASE64.encode(signature.to_bytes());
    std::fs::write(only("records"), format!("{format}\n{signer} {signature}\n{body}\n")).unwrap();
}

#[test]
fn even_a_trusted_signer_cannot_write_outside_the_prefix() {
    let site = Site::new().with_team_key();
    site.plain("a", &[("dd/outside", "content"), ("ee", "other")], "");
    site.ok("ln -s ../../.. manifests/a/files/cc; mlstore build a");
    let teammate = site.teammate("two");
    let hash = sha256("content");
    for (honest, forged, cause) in [
        ("dd/outside", "../outside", "`..`"),
        ("dd/outside", "/d/outside", "is absolute"),
        ("dd/outside", "cc/outside", "not a folder"),
        ("ee\0f", "cc\0f", "a name twice"),
        ("ee\0f", "ee\0b", "malformed"),
        (&format!("- 7 {hash}"), &format!("- 8 {hash}"), "do not add up"),
        (&format!("- 7 {hash}"), &format!("t 7 {hash}"), "signed hash"),
    ] {
        site.ok(&format!("rm -rf cache; {PUSH} a"));
        forge(&site, honest.as_bytes(), forged.as_bytes());
        teammate
            .ok("mlstore build a --cache cache; mlstore verify; mlstore gc --all")
            .says("is refused")
            .says(cause);
        teammate.ok("find $HOME -name outside").prints("");
    }
}

#[test]
fn a_403_for_one_key_is_a_miss() {
    let site = pushed();
    site.manifest("top", "deps.run = ['a']");
    let folder = site.path("cache");
    let server = Server::start(move |request| match folder.join(&request.path[1..]).exists() {
        true => request.send_from(&folder),
        false => request.send("403 Forbidden", "", b""),
    });
    site.teammate("two")
        .ok(&format!("mlstore build top --json --cache {}", server.url))
        .says("\"pull\"")
        .says("taken as a miss")
        .never_says("warning");
}

#[test]
fn a_pull_rides_out_trouble_of_any_kind() {
    let site = pushed();
    let troubles: [fn(&mut Request); 7] = [
        |request| request.send("503 Busy", "", b""),
        |request| request.send("404 Not Found", "", b""),
        |request| request.send("403 Forbidden", "", b""),
        |request| request.send("200 OK", "", &[b'x'; 5000]),
        |request| request.send_part("200 OK", "", 5000, b"cut"),
        |_| std::thread::sleep(Duration::from_secs(2)),
        |_| (),
    ];
    let mut pulls = Vec::new();
    for trouble in troubles {
        for shelf in ["indexes", "packs"] {
            let folder = site.path("cache");
            let began = OnceLock::new();
            let server = Server::start(move |request| {
                if request.path.contains(shelf) {
                    began.get_or_init(Instant::now);
                }
                match began.get() {
                    Some(time) if time.elapsed() < Duration::from_secs(1) => trouble(request),
                    _ => request.send_from(&folder),
                }
            });
            let teammate = site.teammate(&format!("h{}", pulls.len())).with("MLSTORE_TIMEOUT", 1);
            pulls.push((teammate, server));
        }
    }
    for some in pulls.chunks(4) {
        let start = |(teammate, server): &(Site, Server)| {
            teammate.spawn(&format!("mlstore build a --json --cache {}", server.url))
        };
        for pull in some.iter().map(start).collect::<Vec<_>>() {
            pull.finish().exits(0).says("\"pull\"").never_says("warning");
        }
    }
}

#[test]
fn a_cut_record_is_asked_for_again() {
    let site = pushed();
    let folder = site.path("cache");
    let server = Server::start(move |request| match request.number {
        0 => request.send_part("200 OK", "", 500, b"mlstore"),
        _ => request.send_from(&folder),
    });
    assert_eq!(site.teammate("two").built(&format!("a --cache {}", server.url))["action"], "pull");
}

#[test]
fn an_interrupted_pull_goes_on_from_where_it_was() {
    static IS_STUCK: AtomicBool = AtomicBool::new(true);
    let site = Site::new().with_team_key();
    site.plain("a", &[], "");
    site.write("manifests/a/files/large", noise(6, 6 << 20));
    site.ok(&format!("mlstore build a; {PUSH} a"));
    let folder = site.path("cache");
    let server = Server::start(move |request| {
        if !request.path.contains("packs") || !IS_STUCK.load(SeqCst) {
            return request.send_from(&folder);
        }
        let pack = std::fs::read(folder.join(&request.path[1..])).unwrap();
        request.send_part("200 OK", "", pack.len(), &pack[..5 << 20]);
        std::thread::sleep(Duration::from_secs(600));
    });
    let teammate = site.teammate("two").with("MLSTORE_CACHES", &server.url);
    let first = teammate.spawn("mlstore build a");
    let kept = "find $MLSTORE_HOME/pulls -type f -size +4096k";
    wait_until(|| !teammate.sh(kept).text().is_empty());
    first.signal(rustix::process::Signal::INT);
    assert_ne!(first.finish().code, Some(0));
    // What was kept is not trusted.
    teammate.ok(&format!("echo rot | dd of=$({kept}) seek=9 conv=notrunc"));
    IS_STUCK.store(false, SeqCst);
    let before = server.sent_bytes();
    assert_eq!(teammate.built("a")["action"], "pull");
    assert!(server.sent_bytes() - before < 3 << 20);
    teammate.ok("mlstore verify > /dev/null; ls $MLSTORE_HOME/pulls").prints("");
}

#[test]
fn what_a_newer_mlstore_wrote_is_neither_damaged_nor_deleted() {
    let site = pushed();
    let key = site.key("a");
    site.ok("sed -i.old '1s/record 1/record 2/' cache/v1/records/*; rm cache/v1/records/*.old");
    let files = site.ok("find cache -type f | sort").text();
    for command in ["mlstore cache gc cache --verify --max-size 0B", &format!("{PUSH} a")] {
        site.fails(command).says("upgrade mlstore").never_says("damaged");
    }
    site.teammate("two").ok("mlstore build a --cache cache").says("upgrade").never_says("damaged");
    site.ok("find cache -type f | sort").prints(&files);
    site.ok(&format!("mlstore cache gc cache --drop {key}")).says("of a newer mlstore");

    site.ok(r#"echo '{"version": 2, "keys": {}}' > $MLSTORE_HOME/trust.json"#);
    site.fails("mlstore cache trust $MLSTORE_TRUSTED_KEYS --for cache")
        .says("upgrade mlstore")
        .never_says("delete");
}

#[test]
fn gc_clears_drafts_and_leaves_what_is_not_mlstores() {
    let site = pushed();
    for name in ["packs/.tmpa", "records/.tmpb", "pins/.tmpc", "packs/notes.txt", "files/.tmplive"]
    {
        site.write(&format!("cache/v1/{name}"), "x");
    }
    let live = std::fs::File::open(site.path("cache/v1/files/.tmplive")).unwrap();
    live.lock().unwrap();
    site.ok("mlstore cache gc cache; find cache -name '.tmp*' -o -name '*.txt' | sort")
        .prints("cache/v1/files/.tmplive\ncache/v1/packs/notes.txt");
}

#[test]
fn no_argument_or_setting_shows_its_password() {
    let site = pushed();
    site.manifest(
        "w",
        &format!("[[source]]\nurl = 'mirror://pypi/a/a.whl'\nsha256 = '{}'", sha256("w")),
    );
    for address in ["http://me:hun/ter2@127.0.0.1/c", "me:hunter2@127.0.0.1/c"] {
        for command in [
            "mlstore cache gc $URL",
            "mlstore cache push a --key team.key --to $URL",
            "mlstore cache trust $MLSTORE_TRUSTED_KEYS --for $URL",
            "mlstore list --cache $URL",
            "PIP_INDEX_URL=$URL mlstore build w",
        ] {
            let outcome = site.with("URL", address).with("MLSTORE_OFFLINE", 1).sh(command);
            assert_ne!(outcome.says("***@127.0.0.1").never_says("ter2").code, Some(0));
        }
    }
}

#[test]
fn a_secret_key_does_not_leave_in_a_package() {
    let site = Site::new();
    site.manifest("a", "source = [{ path = '{project}' }]");
    site.ok("mlstore init a; mlstore cache keygen team.key").says("among the project's files");
    site.ok("mlstore cache keygen ~/other.key").never_says("warning");
    site.ok("cp team.key ~/team.key");
    // As it was written, as an editor on Windows saves it, and as a variable in a file.
    let key = site.read("team.key");
    for text in [key.clone(), key.replace('\n', "\r\n"), format!("export KEY={key}")] {
        site.ok(&format!("printf %s '{text}' > team.key; mlstore build"));
        for command in [
            "cache push --to ~/cache --key ~/team.key",
            "export --to ~/a.mlstore --key ~/other.key",
            "pack --to ~/a.tar --format tar",
        ] {
            site.fails(&format!("mlstore {command}"))
                .says("has a secret key in its file `team.key`");
        }
    }
    site.ok("find ~ -path '*/packs/*' -o -name a.mlstore -o -name a.tar").prints("");
    site.write(
        "notes.txt",
        "A key is `mlstore-secret-ed25519:` and 43 characters, which keygen picks.",
    );
    site.ok("echo '*.key' > .gitignore; mlstore cache keygen third.key; mlstore build
        mlstore cache push --to ~/cache --key ~/team.key")
        .says("pushed 1 package")
        .never_says("warning");
}

#[test]
fn a_push_names_the_platforms_that_it_leaves_out_and_trust_names_a_missing_folder() {
    let site = Site::new().with_team_key();
    site.plain("a", &[("file", "a")], "");
    site.ok("mlstore init a --platform linux-x86_64 --platform darwin-arm64; mlstore build");
    site.ok(PUSH).says("the project is also for `").says("`--platform`");
    site.ok(&format!("{PUSH} a")).never_says("also for");
    site.ok("mlstore cache trust $MLSTORE_TRUSTED_KEYS --for cahce").says("does not exist");
    site.ok("mlstore cache trust $MLSTORE_TRUSTED_KEYS --for cache").never_says("warning");
}
