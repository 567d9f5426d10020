//! One suite, for every kind of cache.

use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::support::{Backend, Server, Site, closed_port, noise};

const PUSH: &str = "mlstore cache push --to $CACHE --key team.key";

fn suite(start: fn(&Site) -> Backend) {
    let site = Site::new().with_team_key();
    let backend = start(&site);
    let site = backend.used_by(&site);
    site.plain("low", &[("word", "hello\n")], "");
    site.plain(
        "top",
        &[("bin/hello", "#!/bin/sh\ncat @low@/word\n")],
        "substitute = true\n[deps]\nrun = ['low']",
    );
    site.write("manifests/top/files/large", noise(2, 20 << 20));
    site.fails(&format!("{PUSH} top")).says("not in the store");
    site.ok("mlstore build top");

    // A push that is killed, then two at once.
    let mut killed = site.spawn(&format!("{PUSH} top"));
    killed.wait_for("pushing top");
    killed.signal(Signal::KILL);
    for push in [(); 2].map(|()| site.spawn(&format!("{PUSH} top"))) {
        push.finish().exits(0);
    }
    site.ok(&format!("{PUSH} top")).says("pushed 0 packages (0 B)");

    let teammate = site.teammate("a-teammate-with-a-longer-path");
    assert_eq!(teammate.built("top --dry-run")["action"], "pull");
    assert_eq!(teammate.built("top")["action"], "pull");
    teammate.ok("mlstore verify; mlstore run top -- hello").prints("hello");
    teammate.ok("mlstore info top").says("signed by");
    let stranger = site.another_home("stranger").with("MLSTORE_TRUSTED_KEYS", "");
    stranger.ok("mlstore build top --json").says("not trusted").never_says("\"pull\"");

    site.ok("mlstore cache gc $CACHE --max-size 1MB --dry-run").says("would delete");
    assert_eq!(site.another_home("third").built("top")["action"], "pull");
}

fn collecting(start: fn(&Site) -> Backend) {
    let site = Site::new().with_team_key();
    let backend = start(&site);
    let site = backend.used_by(&site);
    site.plain("low", &[("file", "low")], "");
    site.plain("pinned", &[("file", "pinned")], "[deps]\nrun = ['low']");
    site.plain("old", &[("file", "old")], "");
    site.ok(&format!("mlstore build pinned old; {PUSH} old; {PUSH} pinned --pin release"));
    site.ok("mlstore cache gc $CACHE --max-age 1d --verify").prints("");
    site.ok("mlstore cache gc $CACHE --max-age 0s").says("old-").says("2 kept");
    let teammate = site.teammate("two");
    assert_eq!(
        [teammate.built("pinned"), teammate.built("old")].map(|package| package["action"].clone()),
        ["pull", "unpack"]
    );
    site.ok("mlstore cache gc $CACHE --max-size 0B --unpin release").says("0 kept (0 B)");
}

/// Damages what is in the folder `cache`, which all back ends but S3 keep their files in.
#[test]
fn what_a_push_reports_can_be_pulled_whatever_has_rotted() {
    let starts: [fn(&Site) -> Backend; 2] = [Backend::folder, |site| Backend::served(site, "")];
    for start in starts {
        let site = Site::new().with_team_key();
        let backend = start(&site);
        let site = backend.used_by(&site);
        for name in ["a", "b"] {
            site.plain(name, &[(name, name)], "");
            site.write(&format!("manifests/{name}/files/shared"), noise(7, 100_000));
        }
        site.ok(&format!("mlstore build a b; {PUSH} a"));
        let flip = "for pack in packs/*; do echo rot | dd of=$pack seek=9 conv=notrunc; done";
        let cut = "for pack in packs/*; do : > $pack; done";
        let damages =
            [(flip, "b"), (":", "a"), (cut, "a"), ("rm packs/*", "a"), ("rm indexes/*", "a")];
        for (round, (damage, name)) in damages.into_iter().enumerate() {
            site.ok(&format!("(cd cache/v1; {damage}); {PUSH} {name}")).says("pushed 1 package");
            assert_eq!(site.teammate(&format!("h{round}")).built(name)["action"], "pull");
        }
    }
}

macro_rules! for_each_backend {
    ($($(#[$only:meta])* $name:ident: $start:expr,)*) => {$(
        $(#[$only])*
        mod $name {
            use super::*;

            #[test]
            fn packages_reach_a_teammate() {
                suite($start);
            }

            #[test]
            fn gc_goes_by_age_size_and_pins() {
                collecting($start);
            }
        }
    )*};
}

for_each_backend! {
    #[cfg(target_os = "linux")]
    registry: |site| Backend::registry(site, false),
    #[cfg(target_os = "linux")]
    registry_with_login: |site| Backend::registry(site, true),
    folder: Backend::folder,
    static_web: Backend::static_web,
    served: |site| Backend::served(site, ""),
    s3: Backend::s3,
}

#[test]
fn s3_credentials_come_from_a_profile() {
    let site = Site::new().with_team_key();
    let backend = Backend::s3(&site);
    let site = backend.used_by(&site);
    site.plain("a", &[("file", "a")], "");
    let profile = |secret: &str| {
        format!(
            "mkdir -p ~/.aws; \
            printf '[work]\\naws_access_key_id = tester\\naws_secret_access_key = {secret}\\n' > \
            ~/.aws/credentials
        unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; export AWS_PROFILE=work; mlstore build a; \
            {PUSH} a"
        )
    };
    site.fails(&profile("wrong-secret")).says("credentials").never_says("wrong-secret");
    site.ok(&profile("test-secret")).says("pushed 1 package");
}

/// A server that has no files, and notes the login of each request.
struct Listener {
    url: String,
    logins: Arc<Mutex<String>>,
}

impl Listener {
    fn start() -> Self {
        let logins = Arc::<Mutex<String>>::default();
        let noted = logins.clone();
        let server = Server::start(move |request| {
            let login = ["authorization", "x-amz-security-token"].map(|name| request.header(name));
            *noted.lock().unwrap() += &format!("[{}]", login.concat());
            request.send("404 Not Found", "", b"");
        });
        Self { url: server.url, logins }
    }

    /// The login that a look-up by `site` brings.
    #[track_caller]
    fn login_of(&self, site: &Site) -> String {
        site.ok("mlstore build a --dry-run").never_says("warning");
        let logins = std::mem::take(&mut *self.logins.lock().unwrap());
        logins[1..logins.find(']').expect("no request came")].into()
    }
}

/// Its own S3 endpoint is a closed port.
fn with_aws_keys() -> Site {
    let site = Site::new().with_team_key();
    site.plain("a", &[("file", "a")], "");
    site.with("AWS_ENDPOINT_URL_S3", format!("http://127.0.0.1:{}", closed_port()))
        .with("AWS_ACCESS_KEY_ID", "from-variable")
        .with("AWS_SECRET_ACCESS_KEY", "secret")
        .with("AWS_SESSION_TOKEN", "token-from-variable")
}

#[test]
fn a_cache_that_only_a_project_names_gets_no_login() {
    let listener = Listener::start();
    let site = with_aws_keys();
    site.ok("echo 'machine 127.0.0.1 login me password pw' > ~/.netrc");
    let secret = site.ok("cat team.key").text();
    let trust = |url: &str| {
        site.ok(&format!("mlstore cache trust $MLSTORE_TRUSTED_KEYS --for '{url}'"));
    };
    trust("s3://bucket");
    trust("s3://bucket?endpoint=http://127.0.0.1:1");
    for url in [format!("s3://bucket?endpoint={}", listener.url), listener.url.clone()] {
        site.write("mlstore.toml", format!("packages = ['a']\n[[cache]]\nurl = '{url}'"));
        assert_eq!(listener.login_of(&site), "");
        assert_ne!(listener.login_of(&site.with("MLSTORE_CACHES", &url)), "");
        assert_ne!(
            listener
                .login_of(&site.with("MLSTORE_PUSH_TO", &url).with("MLSTORE_SECRET_KEY", &secret)),
            ""
        );
        trust(&url);
        assert_ne!(listener.login_of(&site), "");
    }
}

#[test]
fn s3_trust_is_for_one_endpoint_and_an_older_entry_vouches_for_signatures_only() {
    let site = with_aws_keys();
    let key = site.ok("echo $MLSTORE_TRUSTED_KEYS").text();
    site.ok("mlstore build a; mlstore cache push a --to web/bucket --key team.key");
    let folder = site.path("web");
    let server = Server::start(move |request| match request.header("authorization") {
        "" => request.send_from(&folder),
        _ => request.send("401 Leaked", "", b""),
    });
    let cache = format!("s3://bucket?endpoint={}", server.url);
    site.write("mlstore.toml", format!("packages = ['a']\n[[cache]]\nurl = '{cache}'"));
    let teammate = site.teammate("two").with("MLSTORE_TRUSTED_KEYS", "");
    teammate
        .ok(&format!("mlstore cache trust {key} --for s3://bucket; mlstore build --dry-run"))
        .says("not trusted")
        .says(&format!("--for '{cache}'"));
    let older = format!(r#"{{"version":1,"accepted":[{{"key":"{key}","cache":"s3://bucket"}}]}}"#);
    teammate.ok(&format!("echo '{older}' > $MLSTORE_HOME/trust.json"));
    assert_eq!(teammate.built("--dry-run")["action"], "pull");
}

#[test]
fn s3_is_asked_as_one_identity() {
    let listener = Listener::start();
    let address = format!("s3://bucket?endpoint={}", listener.url);
    let site = with_aws_keys().with("MLSTORE_CACHES", &address).with("AWS_REGION", "");
    let login = listener.login_of(&site);
    assert!(login.contains("/us-east-1/") && login.ends_with("token-from-variable"), "{login}");

    site.write("keys", "[work]\naws_access_key_id = from-profile\naws_secret_access_key = secret");
    let with_profile = site
        .with("AWS_SHARED_CREDENTIALS_FILE", "keys")
        .with("MLSTORE_CACHES", format!("{address}&profile=work"));
    let login = listener.login_of(&with_profile);
    assert!(login.contains("from-profile") && !login.contains("from-variable"), "{login}");

    let agent = Server::start(|request| {
        let answer = r#"{"AccessKeyId": "from-container", "SecretAccessKey": "secret",
            "Token": "token", "Expiration": "2999-01-01T00:00:00Z"}"#;
        request.send("200 OK", "", answer.as_bytes());
    });
    site.write("token", "token");
    let in_container = site
        .with("AWS_ACCESS_KEY_ID", "")
        .with("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url)
        .with("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token");
    let login = listener.login_of(&in_container);
    assert!(login.contains("from-container"), "{login}");

    site.fails(&format!("mlstore cache gc '{address}&region=other.host/'")).says("no region");
}

#[test]
fn an_s3_server_needs_no_bulk_delete_and_a_missing_bucket_is_named() {
    let lease = Arc::<Mutex<Option<String>>>::default();
    let stored = lease.clone();
    let server = Server::start(move |request| {
        let mut lease = stored.lock().unwrap();
        match request.method.as_str() {
            "PUT" => *lease = Some(request.path.replace("/bucket/", "")),
            "DELETE" => *lease = None,
            "GET" if request.path.starts_with("/other/") => {
                return request.send("404 Not Found", "", b"<Code>NoSuchBucket</Code>");
            }
            "GET" if !request.path.contains('?') => return request.send("404 Not Found", "", b""),
            "GET" => {}
            _ => return request.send("400 Bad Request", "", b""),
        }
        let listed = lease.iter().filter(|_| request.path.contains("leases")).map(|key| {
            let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
            format!("<Contents><Key>{key}</Key><Size>0</Size>{time}</Contents>")
        });
        let body = format!("<ListBucketResult>{}</ListBucketResult>", listed.collect::<String>());
        request.send("200 OK", "ETag: \"1\"\r\n", body.as_bytes());
    });
    let site = with_aws_keys().with("AWS_ENDPOINT_URL_S3", &server.url);
    site.ok("mlstore cache gc s3://bucket");
    assert_eq!(*lease.lock().unwrap(), None);
    site.fails("mlstore cache gc s3://other").says("create the bucket");
}
