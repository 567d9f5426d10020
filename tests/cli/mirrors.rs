//! The settings and logins of conda, pip and uv, against servers that insist on them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::{Channel, CondaPackage, Server, Site, sha256};

/// The password has what looks like an escape, and is none.
const LOGIN: &str = "me:se%41cret";
const LOGIN_IN_ADDRESS: &str = "me:se%2541cret@";
const NETRC: &str = "echo 'machine 127.0.0.1 login me password se%41cret' > ~/.netrc";

fn basic() -> String {
    format!("Basic {}", BASE64_STANDARD.encode(LOGIN))
}

/// Serves a folder of the site to those who have the login.
fn private(site: &Site, folder: &str) -> Server {
    let folder = site.path(folder);
    Server::start(move |request| match request.header("authorization") == basic() {
        true => request.send_from(&folder),
        false => request.send("401 Unauthorized", "", b""),
    })
}

fn with_login(url: &str) -> String {
    url.replace("://", &format!("://{LOGIN_IN_ADDRESS}"))
}

/// Its package `set` needs `channel/conda-forge`, which only `condarc` can lead to.
fn conda_site() -> Site {
    let site = Site::new().with("MLSTORE_DOWNLOADS", "").with("CONDA_CHANNEL_ALIAS", "");
    Channel::new(&site).publish([CondaPackage::new("tool", "1.0").file("share/tool", "")]);
    site.ok("rm ~/.config/mlstore/config.toml");
    site.manifest("set", "[conda]\npackages = ['tool']\n");
    site.with("CONDARC", site.path("condarc").display())
}

#[test]
fn each_of_condas_settings_leads_the_solve_and_the_download_to_the_mirror() {
    for setting in [
        "channel_alias: ${MIRROR}",
        "channel_alias: file:///absent\ncustom_channels:\n  conda-forge: $MIRROR # ours",
        "channel_alias: file:///absent\nmirrored_channels:\n  conda-forge:\n  \
         - file:///absent\n  - ${MIRROR}/conda-forge",
        "channels: ['${MIRROR}/conda-forge']",
    ] {
        let site = conda_site();
        site.write("condarc", setting);
        let site = site.with("MIRROR", with_login(&private(&site, "channel").url));
        site.ok("mlstore init set; mlstore build set").never_says("cret");
        assert!(!site.read("mlstore.lock").contains("127.0.0.1"));
    }
}

#[test]
fn a_channels_login_may_be_in_netrc_or_a_token() {
    let site = conda_site();
    site.write("condarc", format!("channel_alias: {}", private(&site, "channel").url));
    site.fails("mlstore build set").says("check the login");
    site.ok(&format!("{NETRC}; mlstore build set"));

    let site = conda_site();
    let server = Server::of_folder(site.path("served"));
    site.write("condarc", format!("channel_alias: {}/t/secret", server.url));
    site.fails("mlstore build set").never_says("secret");
    site.ok("mkdir -p served/t; cp -r channel served/t/secret; mlstore build set");
}

#[test]
fn channels_keep_their_order_and_may_need_each_other() {
    let site = conda_site();
    site.ok("mv channel/conda-forge base");
    let app = CondaPackage::new("app", "1.0").depends(&["tool"]).file("share/app", "");
    Channel::new(&site).publish([app]);
    site.ok("rm ~/.config/mlstore/config.toml; mkdir -p team/label; \
             cp -r channel/conda-forge team/label/dev");
    let server = private(&site, "");
    site.write("condarc", format!("custom_channels: {{team: '{}'}}", with_login(&server.url)));
    let channels = format!("['team/label/dev', '{}/base']", server.url);
    site.manifest("set", &format!("[conda]\npackages = ['app']\nchannels = {channels}\n"));
    site.ok("mlstore init set; mlstore build set");
    let lock = site.read("mlstore.lock");
    let has = |channel: &str, file| {
        lock.split(channel)
            .skip(1)
            .any(|rest| rest.split(' ').next().is_some_and(|path| path.contains(file)))
    };
    assert!(has("team/label/dev/", "app-1.0") && has("/base/", "tool-1.0"), "{lock}");
    assert!(!lock.contains("cret"));
}

#[test]
fn conda_settings_that_cannot_be_followed_are_errors() {
    let site = conda_site().with("MLSTORE_OFFLINE", 1);
    for (setting, message) in [
        ("channel_alias: ${UNSET}", "`${UNSET}`, which is not set"),
        ("channel_alias: [http://a/t/secret/", "condarc"),
        ("custom_multichannels: {conda-forge: [a, b]}", "custom_multichannels"),
    ] {
        site.write("condarc", setting);
        site.fails("mlstore build set").says(message).never_says("secret");
    }
}

#[cfg(target_os = "linux")]
mod python {
    use super::*;
    use crate::support::{Index, wheel};

    const FILE: &str = "ours-1.0-py3-none-any.whl";

    /// A site with a wheel in `team`, and its main index.
    fn python_site() -> (Site, Server) {
        let site = Site::warm();
        site.write("mlstore.toml", "packages = ['python-numpy@3.9']\n");
        site.ok("mlstore lock; mlstore build uv python-numpy@3.9");
        site.write(&format!("team/ours/{FILE}"), own_wheel(&site));
        site.write("team/ours/index.html", format!("<a href='{FILE}'>{FILE}</a>"));
        let main = Server::of_folder(site.path("index"));
        (site.with("PIP_INDEX_URL", &main.url), main)
    }

    /// No other test has left it in the shared downloads.
    fn own_wheel(site: &Site) -> Vec<u8> {
        wheel("ours", "1.0", &[&format!("absent; os_name == '{}'", site.version)])
    }

    fn forget_download(site: &Site) {
        let hash = sha256(site_file(site));
        site.ok(&format!("rm $MLSTORE_DOWNLOADS/{hash}"));
    }

    fn site_file(site: &Site) -> Vec<u8> {
        std::fs::read(site.path(&format!("team/ours/{FILE}"))).unwrap()
    }

    #[test]
    fn a_named_index_gets_its_login_and_the_main_one_never_hears_of_its_packages() {
        let (site, main) = python_site();
        let team = private(&site, "team");
        let named = site.with("UV_INDEX", format!("my-team={}", team.url));
        named.fails("mlstore add pypi:ours").says("refused the login").says("UV_INDEX_");
        let login = |site: &Site| {
            site.with("UV_INDEX_MY_TEAM_USERNAME", "me")
                .with("UV_INDEX_MY_TEAM_PASSWORD", "se%41cret")
        };
        login(&named).ok("mlstore add pypi:ours");
        let lock = site.read("mlstore.lock");
        assert!(lock.contains(&format!("index:my-team={}", team.url)) && !lock.contains("cret"));

        // A teammate has the lock, and none of the settings.
        forget_download(&site);
        site.fails("mlstore fetch").says("UV_INDEX_MY_TEAM_PASSWORD");
        login(&site).ok("mlstore fetch");
        forget_download(&site);
        site.with("PIP_EXTRA_INDEX_URL", with_login(&team.url)).ok("mlstore fetch");
        forget_download(&site);
        site.ok(&format!("{NETRC}; mlstore run -- ours")).prints("ours 1.0");
        assert_eq!(main.requests(), 0);
    }

    #[test]
    fn pips_and_uvs_files_name_the_main_index() {
        let (site, _) = python_site();
        let url = with_login(&private(&site, "team").url);
        let pip = format!(
            "[install]\n  timeout = 9\n  # ours\n  index-url = {url}\n\
             [global]\nindex-url = file:///absent\nfind-links = /absent\n\
             [download]\nextra-index-url = file:///absent\n"
        );
        let uv = format!("[[index]]\nurl = '{url}'\ndefault = true\n");
        for (variable, text) in [("PIP_CONFIG_FILE", pip), ("UV_CONFIG_FILE", uv)] {
            site.write("settings", text);
            let site =
                site.with("PIP_INDEX_URL", "").with(variable, site.path("settings").display());
            site.ok("mlstore add pypi:ours");
            assert!(!site.read("mlstore.lock").contains("127.0.0.1"));
            site.ok("mlstore remove pypi:ours");
            site.write("settings", "index-url: no section");
            site.fails("mlstore add pypi:ours").says("settings");
        }
    }

    #[test]
    fn a_local_wheel_is_locked_to_its_folder_unless_the_main_index_has_it() {
        let (site, _) = python_site();
        let folders = format!("/absent {}", site.path("team/ours").display());
        let site = site.with("PIP_FIND_LINKS", folders);
        site.ok("mlstore add pypi:ours").says("`/absent`, which does not exist");
        assert!(site.read("mlstore.lock").contains("flat:=./"));
        forget_download(&site);
        site.ok("mlstore fetch; mlstore remove pypi:ours");
        Index::start(&site).publish(FILE, &site_file(&site));
        site.ok("mlstore add pypi:ours");
        assert!(!site.read("mlstore.lock").contains("flat:"));
    }

    #[test]
    fn the_index_strategy_decides_whether_later_indexes_count() {
        let (site, _) = python_site();
        Index::start(&site).publish_wheel("ours", "2.0", &[]);
        let site = site.with("UV_INDEX", with_login(&private(&site, "team").url));
        site.fails("mlstore add pypi:ours==2.0").says("found no solution");
        site.with("UV_INDEX_STRATEGY", "unsafe-best-match").ok("mlstore add pypi:ours==2.0");
        assert!(!site.read("mlstore.lock").contains("127.0.0.1"));
    }

    #[test]
    fn failures_of_uv_say_what_to_do() {
        let (site, _) = python_site();
        let closed = format!("http://127.0.0.1:{}", crate::support::closed_port());
        site.with("PIP_INDEX_URL", with_login(&closed))
            .fails("mlstore add pypi:ours")
            .says("cannot get an answer")
            .never_says("cret");
        let content = wheel("recent", "1.0", &[]);
        Index::start(&site).publish("recent-1.0-cp39-cp39-macosx_14_0_arm64.whl", &content);
        site.ok("echo 'platforms = [\"darwin-arm64\"]' >> mlstore.toml");
        site.fails("mlstore add pypi:recent").says("`host.min-os = \"14.0\"`");
    }
}

#[test]
fn every_form_of_index_page_leads_to_the_file_and_the_login_stays_on_its_origin() {
    let other = Server::start(|request| match request.header("authorization") {
        "" => request.send_file(b"content"),
        _ => request.send("400 Bad Request", "", b""),
    });
    for page in [
        "<a href=\"HERE/files/a%2Bb.txt\">a</a>",
        "<html><head><BASE href='/files/'></head><A HREF='a&#43;b.txt?x=1&amp;y=2'>a</A>",
        "<!-- <a href='/old/a+b.txt'> --><a href=../files/a+b.txt>a</a>",
        r#"{"files": [{"filename": "a+b.txt", "url": "/files/1", "hashes": {}}]}"#,
        "<a href='OTHER/a+b.txt'>a</a>",
    ] {
        let page = page.replace("OTHER", &other.url);
        let text = page.clone();
        let index = Server::start(move |request| {
            let here = format!("http://{}", request.header("host"));
            match request.path.as_str() {
                _ if request.header("authorization") != basic() => {
                    request.send("401 Unauthorized", "", b"")
                }
                "/a/" => request.send_file(text.replace("HERE", &here).as_bytes()),
                path if path.starts_with("/files/") => request.send_file(b"content"),
                _ => request.send("404 Not Found", "", b""),
            }
        });
        let site = Site::new().with("MLSTORE_DOWNLOADS", "");
        let source = format!("url = 'mirror://pypi/a/a+b.txt'\nsha256 = '{}'", sha256("content"));
        site.manifest("a", &format!("[[source]]\n{source}\n"));
        site.with("PAGE", page).with("PIP_INDEX_URL", with_login(&index.url)).ok("mlstore fetch a");
    }
}
