//! Fetching, from servers that behave as real ones do.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::{Request, Server, Site, closed_port, noise, sha256};

fn content() -> Vec<u8> {
    noise(1, 300_000)
}

/// A site with downloads of its own, whose package `a` is the file at these addresses.
fn wanting(addresses: &[&str]) -> Site {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "").with("MLSTORE_TIMEOUT", 2);
    let addresses: Vec<_> = addresses.iter().map(|base| format!("{base}/file.bin")).collect();
    site.manifest(
        "a",
        &format!("[[source]]\nurl = {addresses:?}\nsha256 = '{}'", sha256(content())),
    );
    site
}

#[track_caller]
fn assert_gets(site: &Site) {
    let prefix = site.ok("mlstore build a").text();
    assert_eq!(std::fs::read(format!("{prefix}/file.bin")).unwrap(), content());
}

#[test]
fn a_wrong_hash_shows_both_and_leaves_nothing() {
    let site = wanting(&[&Server::start(|request| request.send_file(b"other")).url]);
    site.fails("mlstore build a").says(&sha256(content())).says(&sha256("other"));
    site.assert_empty_store();
    site.ok(r#"ls "$MLSTORE_HOME/downloads""#).prints("");
}

#[test]
fn a_login_page_is_recognised() {
    let server = Server::start(|request| request.send_file(b"<!doctype html><HTML>Sign in"));
    wanting(&[&server.url]).fails("mlstore build a").says("web page, perhaps a login");
}

#[test]
fn mirrors_are_tried_in_turn() {
    let missing = Server::start(|request| request.send("404 Not Found", "", b""));
    let wrong = Server::start(|request| request.send_file(b"x"));
    let right = Server::start(|request| request.send_file(&content()));
    assert_gets(&wanting(&[
        &format!("http://127.0.0.1:{}", closed_port()),
        &missing.url,
        &wrong.url,
        &right.url,
    ]));
}

#[test]
fn cut_and_stalled_transfers_are_resumed() {
    let server = Server::start(|request| match request.number {
        0 => request.send_part("200 OK", "", 300_000, &content()[..100_000]),
        1 => {
            request.send_part(
                "206 Partial Content",
                "Content-Range: bytes 100000-299999/300000\r\n",
                200_000,
                &content()[100_000..200_000],
            );
            std::thread::sleep(Duration::from_secs(30));
        }
        _ => request.send_file(&content()),
    });
    assert_gets(&wanting(&[&server.url]));
    assert_eq!(server.sent_bytes(), 300_000);
}

#[test]
fn odd_answers_give_the_right_file() {
    let answers: [fn(&mut Request); 5] = [
        |request| {
            request.send_part(
                "200 OK",
                "",
                300_000,
                &content()[..if request.number == 0 { 9 } else { 300_000 }],
            )
        },
        |request| {
            request.send(
                "200 OK",
                "Content-Encoding: gzip\r\nContent-Disposition: attachment; filename=../x\r\n",
                &content(),
            )
        },
        |request| {
            _ = request.stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &content()[..]].concat())
        },
        |request| {
            _ = request.stream.write_all(
                &[
                    b"HTTP/1.1 200\r\ntransfer-encoding: chunked\r\n\r\n493e0\r\n",
                    &content()[..],
                    b"\r\n0\r\n\r\n",
                ]
                .concat(),
            )
        },
        |request| match request.number {
            0 => request.send("503 Busy", "", b""),
            1 => request.send("302 Found", "Location: /moved?x=1\r\n", b""),
            _ => request.send_file(&content()),
        },
    ];
    answers.into_iter().for_each(|answer| assert_gets(&wanting(&[&Server::start(answer).url])));
}

#[test]
fn retry_after_is_waited_for_and_a_redirect_loop_ends() {
    let first = std::sync::OnceLock::new();
    let server =
        Server::start(move |request| match first.get_or_init(Instant::now).elapsed().as_millis() {
            ..1900 => request.send("429 Too Many Requests", "Retry-After: 2\r\n", b""),
            _ => request.send_file(&content()),
        });
    assert_gets(&wanting(&[&server.url]));
    assert_eq!(server.requests(), 2);
    let circle = Server::start(|request| request.send("302 Found", "Location: /file.bin\r\n", b""));
    wanting(&[&circle.url]).fails("mlstore build a").says("redirect");
}

#[test]
fn a_login_from_netrc_stays_with_its_host() {
    let other = Server::start(|request| match request.header("authorization") {
        "" => request.send_file(&content()),
        _ => request.send("400 Leaked", "", b""),
    });
    let location =
        format!("Location: {}/file.bin\r\n", other.url.replace("127.0.0.1", "localhost"));
    let server = Server::start(move |request| match request.header("authorization") {
        "Basic bWU6aHVudGVyMg==" => request.send("302 Found", &location, b""),
        _ => request.send("401 Unauthorized", "", b""),
    });
    let site = wanting(&[&server.url]);
    site.fails("mlstore build a").says("~/.netrc");
    site.ok("echo 'machine 127.0.0.1 login me password hunter2' > ~/.netrc; mlstore init a; \
             mlstore -v build")
        .never_says("hunter2");
    site.fails(r#"grep -r hunter2 "$MLSTORE_HOME" ."#);
}

#[test]
fn a_mirrors_password_is_never_shown() {
    let server = Server::start(|request| request.send("404 Not Found", "", b""));
    let site = wanting(&["mirror://ours"]);
    site.fails("mlstore build a").says("[mirrors]");
    let base = server.url.replace("//", "//me:hunter2@");
    site.fails(&format!(
        "mkdir -p ~/.config/mlstore; \
         echo 'mirrors.ours = [\"{base}\"]' > ~/.config/mlstore/config.toml; mlstore build a"
    ))
    .says("404")
    .never_says("hunter2");
}

#[test]
fn a_private_ca_behind_a_proxy() {
    let proxy = Server::start(|request| {
        let mut far = TcpStream::connect(&request.path).unwrap();
        let mut near = request.stream.try_clone().unwrap();
        let mut back = far.try_clone().unwrap();
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::spawn(move || std::io::copy(&mut near, &mut far));
        let _ = std::io::copy(&mut back, &mut request.stream);
        let _ = request.stream.shutdown(std::net::Shutdown::Both);
    });
    let port = closed_port();
    let site = wanting(&[&format!("https://127.0.0.1:{port}")])
        .using("test-tools")
        .with("HTTPS_PROXY", &proxy.url)
        .with("NO_PROXY", "")
        .with("no_proxy", "");
    site.write("file.bin", content());
    site.ok("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.pem
        $new -subj /CN=web -keyout web.key -out web.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
            -addext extendedKeyUsage=serverAuth");
    let mut server = site.spawn(&format!(
        "openssl s_server -accept 127.0.0.1:{port} -WWW -cert web.pem -key web.key"
    ));
    server.wait_for("ACCEPT");
    site.fails("mlstore build a").says("certificate").says("SSL_CERT_FILE");
    let site = site.with("SSL_CERT_FILE", "ca.pem");
    assert_gets(&site);
    assert_eq!(proxy.requests(), 2);
    assert_gets(&site.another_home("two").with("NO_PROXY", "127.0.0.1"));
    assert_eq!(proxy.requests(), 2);
}

#[test]
fn files_travel_by_hand_to_a_machine_that_is_offline() {
    let server = Server::start(|request| request.send_file(&content()));
    let site = wanting(&[&server.url]);
    let offline = site.another_home("two").with("MLSTORE_OFFLINE", 1);
    offline.fails("mlstore build a").says("offline").says("mlstore fetch");
    site.ok("mlstore fetch a --to stick; mv stick/file.bin stick/renamed");
    offline.ok("mlstore fetch a --from stick");
    assert_gets(&offline);
    assert_gets(&site.with("MLSTORE_CACHES", &server.url).with("MLSTORE_OFFLINE", 1));
    assert_gets(&site.with("MLSTORE_CACHES", &server.url));
    assert_eq!(server.requests(), 1, "a build with nothing to do opens no connection");
}

#[test]
fn a_publishers_hash_is_recorded_at_first_use_and_enforced() {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "");
    let server = Server::of_folder(site.path("web"));
    let publish = |text: &str| {
        site.write("web/tool", text);
        site.write("web/SUMS", format!("{}  other\n{} *tool\n", sha256(""), sha256(text)));
    };
    publish("first");
    site.manifest(
        "a",
        &format!("[[source]]\nurl = '{0}/tool'\nsha256-url = '{0}/SUMS'", server.url),
    );
    let key = site.key("a --offline");
    site.ok("mlstore init a; mlstore build; mlstore lock")
        .says("recorded now")
        .says(&sha256("first"));
    assert_eq!(site.key("a"), key);
    publish("second");
    site.another_home("two").fails("mlstore build").says("wrong SHA-256");
    site.fails(r#"rm -r mlstore.* "$MLSTORE_HOME/downloads"; mlstore gc --all; mlstore build a"#)
        .says("wrong SHA-256");
}

#[test]
fn two_users_share_downloads_whatever_their_umasks() {
    let server = Server::start(|request| request.send_file(&content()));
    let site = wanting(&[&server.url]);
    let other = Server::start(|request| request.send_file(b"other"));
    let source = format!("[[source]]\nurl = '{}/b'\nsha256 = '{}'", other.url, sha256("other"));
    site.manifest("b", &source);
    let folder = site.path("shared");
    let first = site.with("MLSTORE_DOWNLOADS", folder.display());
    let second = site.teammate("two").with("MLSTORE_DOWNLOADS", folder.display());
    let left_behind = format!("shared/{}.part", sha256("other"));
    first.ok(&format!("mkdir -m 777 shared; umask 077; mlstore build a; echo > {left_behind}"));
    first
        .ok("find shared/.locks ! -perm -666; find shared/* ! -name '*.part' ! -perm -444")
        .prints("");
    second.ok("umask 077; mlstore build a b").never_says("warning");
    assert_eq!(server.requests(), 1);
}

#[test]
fn a_socks_proxy_is_used() {
    let server = Server::start(|request| request.send_file(&content()));
    let target = server.url[7..].to_string();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks5://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut near, _) = listener.accept().unwrap();
        // The greeting with one method, then the request for an IPv4 address.
        near.read_exact(&mut [0; 3]).unwrap();
        near.write_all(&[5, 0]).unwrap();
        near.read_exact(&mut [0; 10]).unwrap();
        near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        let far = TcpStream::connect(target).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &near, &mut &far));
            let _ = std::io::copy(&mut &far, &mut &near);
        });
    });
    // Only the proxy leads from this port to the server.
    let site = wanting(&[&format!("http://127.0.0.1:{}", closed_port())]);
    assert_gets(&site.with("ALL_PROXY", proxy).with("NO_PROXY", "").with("no_proxy", ""));
}
