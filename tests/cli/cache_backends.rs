//! One suite, for every kind of cache.

use rustix::process::Signal;

use crate::support::{Backend, Site, noise};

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
        format!("mkdir -p ~/.aws; printf '[work]\\naws_access_key_id = tester\\naws_secret_access_key = {secret}\\n' > ~/.aws/credentials
        unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; export AWS_PROFILE=work; mlstore build a; {PUSH} a")
    };
    site.fails(&profile("wrong-secret")).says("credentials").never_says("wrong-secret");
    site.ok(&profile("test-secret")).says("pushed 1 package");
}
