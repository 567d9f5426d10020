//! `cache serve` and `--builder`.

use std::io::Write;
use std::net::TcpStream;

use crate::support::{Backend, Site, noise, sha256};

#[test]
fn the_server_wants_tokens_and_checks_uploads() {
    let site = Site::new().using("test-tools");
    site.write("read", "read-token\n");
    let backend = Backend::served(&site, "--read-token-file read");
    let status = |token: &str, options: &str, path: &str| {
        site.ok(&format!(
            "curl -so /dev/null -w '%{{http_code}}' --path-as-is \
             -H 'Authorization: Bearer {token}' {options} {}{path} || true",
            backend.write_to
        ))
        .text()
    };
    let (pack, put) = (format!("/v1/packs/{}", sha256("pack")), "-X PUT -d pack");
    for (token, options, path, expected) in [
        ("none", "", "/health", "200"),
        ("none", "", "/", "401"),
        ("read-token", "", "/", "200"),
        ("read-token", put, &pack, "401"),
        ("write-token", "-X PUT -d other", &pack, "422"),
        ("write-token", "-X PUT -d pack -H 'Content-Length: 999999999'", &pack, "413"),
        ("write-token", put, &pack.replace("packs", "records"), "422"),
        ("write-token", put, "/v1/pins/..%2f..%2foutside", "400"),
        ("read-token", "", &pack, "404"),
        ("write-token", put, &pack, "201"),
        ("read-token", "-r 1-2", &pack, "206"),
        ("read-token", "-X DELETE", &pack, "401"),
    ] {
        assert_eq!(status(token, options, path), expected, "{token} {options} {path}");
    }
}

#[test]
fn thirty_two_pulls_at_once_beside_slow_clients() {
    let site = Site::new().with_team_key();
    let backend = Backend::served(&site, "");
    let site = backend.used_by(&site);
    site.plain("a", &[], "");
    site.write("manifests/a/files/large", noise(5, 10 << 20));
    site.ok("mlstore build a; mlstore cache push a --key team.key");
    let stall = |_| {
        TcpStream::connect(&backend.write_to[7..])
            .and_then(|mut stream| stream.write_all(b"GET / HT").map(|()| stream))
            .unwrap()
    };
    let _slow: Vec<_> = (0..200).map(stall).collect();
    let pulls: Vec<_> = (0..32)
        .map(|number| site.teammate(&format!("h{number}")).spawn("mlstore build a --json"))
        .collect();
    for pull in pulls {
        pull.finish().exits(0).says("\"pull\"").never_says("warning");
    }
}

#[test]
fn a_build_is_handed_to_another_machine_over_ssh() {
    let (site, address, server) = crate::support::start_sshd(&Site::new());
    let build = format!("mlstore build a --builder {address}");
    site.write("manifests/a/input", site.folder.to_str().unwrap());
    site.scripted(
        "a",
        "source = [{ path = 'input' }]",
        "echo compiling far away; cp input $out; echo $out > $out/place",
    );
    let prefix = site.ok(&build).says("| compiling far away").text();
    site.ok(&format!("cat {prefix}/place; mlstore verify")).prints(&prefix);
    site.ok("mlstore list").never_says("base");
    site.scripted("a", "", "echo it broke; false");
    site.fails(&build).says("it broke").says("the builder");
    drop(server);
    site.fails(&build).says("ssh could not reach");
}

#[test]
fn a_server_clears_dead_drafts_when_it_starts_and_after_gc() {
    let site = Site::new().with_team_key();
    site.write("cache/v1/packs/.tmpold", "x");
    let backend = Backend::served(&site, "");
    let site = backend.used_by(&site);
    site.ok("mlstore cache gc $CACHE --dry-run; ls -A cache/v1/packs").prints("");
    site.write("cache/v1/packs/.tmpnew", "x");
    site.ok("mlstore cache gc $CACHE; ls -A cache/v1/packs").prints("");
}

#[test]
fn the_page_follows_pushes_and_reads_each_record_once() {
    let site = Site::new().with_team_key();
    let backend = Backend::served(&site, "");
    let site = backend.used_by(&site);
    let page = || {
        let mut stream = TcpStream::connect(&backend.write_to[7..]).unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    site.plain("a", &[("file", "a")], "");
    site.plain("b", &[("file", "b")], "");
    site.ok("mlstore build a b; mlstore cache push a --key team.key");
    assert!(page().contains("1 package"));
    // A record that was read again would now drop out.
    site.ok("chmod 000 cache/v1/records/*; mlstore cache push b --key team.key");
    assert!(page().contains("2 packages"));
    site.ok("chmod 644 cache/v1/records/*; mlstore cache gc $CACHE --drop a");
    assert!(page().contains("1 package"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_cache_says_so_and_can_be_collected() {
    let site = Site::new().with_team_key().with("MLSTORE_CACHE_TOKEN", "token");
    for (seed, name) in [(1, "a"), (2, "b")] {
        site.plain(name, &[], "");
        site.write(&format!("manifests/{name}/files/data"), noise(seed, 1 << 20));
    }
    let script = r#"#!/bin/bash -e
        mount -t tmpfs -o size=1500k none cache
        mlstore cache push a --to cache --key team.key
        cat /dev/zero > cache/fill || true
        mlstore cache serve cache --listen 127.0.0.1:0 > url 2> server.log &
        trap "kill $!" EXIT
        until [ -s url ]; do sleep 0.05; done
        mlstore cache push b --to $(cat url) --key team.key || true
        until grep -q 'No space' server.log; do sleep 0.05; done
        mlstore cache gc $(cat url) --drop a
    "#;
    site.write("inside", script);
    site.ok("mlstore build a b; mkdir cache; timeout 60 unshare -Urm ./inside")
        .says("the cache's disk is full")
        .says("deleted 1 package");
}
