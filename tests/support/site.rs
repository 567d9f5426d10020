//! A user with a home and a working folder. Under root, that user is an ordinary one.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use mlstore_store::{Lock, files};

use super::{Outcome, Running, repository};

/// `nobody`, and `daemon`: ssh wants users that the system knows.
const USERS: [u32; 2] = [65534, 1];
/// How the package registries are reached.
const INHERITED: [&str; 9] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "CONDA_CHANNEL_ALIAS",
    "PIP_INDEX_URL",
    "DEVELOPER_DIR",
];

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Downloads and toolchains stay here between runs. The path is short, as a home's must be.
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new("/tmp")
        .canonicalize()
        .unwrap()
        .join(format!("mlstore-tests-{}", rustix::process::geteuid().as_raw()));
    for name in ["", "downloads", "home"] {
        files::create_folder(&folder.join(name)).unwrap();
        chown(folder.join(name), is_root().then_some(USERS[0]), None).unwrap();
    }
    folder
});

/// A folder with a copy of the binary, which another user may not reach where cargo put it.
static PROGRAMS: LazyLock<(PathBuf, Lock)> = LazyLock::new(|| {
    let _alone = Lock::exclusive(&SHARED, || ()).unwrap();
    for old in files::list(&SHARED.join("bin")).unwrap() {
        if Lock::try_exclusive(&old).unwrap().is_some() {
            files::remove(&old).unwrap();
        }
    }
    let folder = SHARED.join(format!("bin/{}", std::process::id()));
    files::create_folder(&folder).unwrap();
    // By another process: a file that this one had open to write could be busy when it is run.
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_mlstore"))
            .arg(&folder)
            .status()
            .unwrap()
            .success()
    );
    (folder.clone(), Lock::shared(&folder).unwrap())
});

struct Top(PathBuf);

impl Drop for Top {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}

#[derive(Clone)]
pub struct Site {
    top: Arc<Top>,
    /// The working folder.
    pub folder: PathBuf,
    pub home: PathBuf,
    user: Option<u32>,
    /// A program that starts each script's shell.
    entry: Option<PathBuf>,
    env: BTreeMap<String, String>,
    /// That of the site's manifests.
    pub version: String,
}

impl Site {
    /// With an empty store.
    pub fn new() -> Self {
        let top = tempfile::Builder::new().prefix("t").tempdir_in(&*SHARED).unwrap().keep();
        let folder = top.join("work");
        files::create_folder(&folder).unwrap();
        [&top, &folder].into_iter().for_each(|path| files::set_mode(path, 0o777).unwrap());
        let mut env: BTreeMap<_, _> = INHERITED
            .into_iter()
            .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)))
            .collect();
        env.insert("PATH".into(), format!("{}:/usr/bin:/bin", PROGRAMS.0.display()));
        env.insert("LANG".into(), "C.UTF-8".into());
        let site = Self {
            top: Arc::new(Top(top)),
            folder,
            home: PathBuf::new(),
            user: is_root().then_some(USERS[0]),
            entry: None,
            env,
            version: "1.0".into(),
        };
        site.another_home("one").with("MLSTORE_DOWNLOADS", SHARED.join("downloads").display())
    }

    /// With a store that has the toolchains already. Its own packages get a version of their own.
    pub fn warm() -> Self {
        let site = Self::new();
        Self { version: files::name(&site.top.0).into(), ..site }.at(SHARED.join("home"))
    }

    /// As `warm`, for a `static`, which is never dropped. Its folder goes with this program's others.
    pub(super) fn lasting(name: &str) -> Self {
        let top = PROGRAMS.0.join(name);
        files::create_folder(&top.join("work")).unwrap();
        files::set_mode(&top.join("work"), 0o777).unwrap();
        let site = Self { folder: top.join("work"), top: Arc::new(Top(top)), ..Self::new() };
        site.another_home("one").at(SHARED.join("home"))
    }

    pub fn entered_by(&self, program: PathBuf) -> Self {
        Self { entry: Some(program), ..self.clone() }
    }

    pub fn at(self, home: PathBuf) -> Self {
        Self { home: home.clone(), ..self }.with("MLSTORE_HOME", home.display())
    }

    /// The same user in the same working folder, with another empty home.
    pub fn another_home(&self, name: &str) -> Self {
        let own = self.top.0.join(name);
        files::create_folder(&own).unwrap();
        chown(&own, self.user, self.user).unwrap();
        self.clone().at(own.join("m")).with("HOME", own.display()).with("TMPDIR", own.display())
    }

    /// Another user, where the tests can have one. They share no downloads.
    pub fn teammate(&self, name: &str) -> Self {
        Self { user: is_root().then_some(USERS[1]), ..self.clone() }
            .another_home(name)
            .with("MLSTORE_DOWNLOADS", "")
    }

    /// As whoever runs the tests, which in CI is root.
    pub fn as_tester(&self, name: &str) -> Self {
        Self { user: None, ..self.clone() }.another_home(name)
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut site = self.clone();
        site.env.insert(name.into(), value.to_string());
        site
    }

    /// With a name to commit under, in a working folder that git takes for the user's own.
    pub fn with_git(&self) -> Self {
        chown(&self.folder, self.user, self.user).unwrap();
        ["AUTHOR", "COMMITTER"].iter().fold(self.clone(), |site, role| {
            site.with(&format!("GIT_{role}_NAME"), "Tester")
                .with(&format!("GIT_{role}_EMAIL"), "tester@example.org")
        })
    }

    /// The same user and home, working in a subfolder.
    pub fn within(&self, name: &str) -> Self {
        Self { folder: self.path(name), ..self.clone() }
    }

    /// As `within`, for a folder that the user first makes.
    pub fn in_new(&self, name: &str) -> Self {
        self.ok(&format!("mkdir {name}"));
        self.within(name)
    }

    /// With a package of `tests/manifests` first on `PATH`.
    pub fn using(&self, package: &str) -> Self {
        self.using_from("tests/manifests", package)
    }

    pub fn using_from(&self, manifests: &str, package: &str) -> Self {
        let provider = Self::warm();
        provider.copy_in(manifests, "manifests");
        let prefix = provider.ok(&format!("mlstore build {package}")).text();
        self.with("PATH", format!("{prefix}/bin:{}", self.env["PATH"])).with("TOOLS", prefix)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A text that starts with `#!` becomes a program.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        files::create_folder(path.parent().unwrap()).unwrap();
        std::fs::write(&path, &content).unwrap();
        files::set_mode(&path, if content.as_ref().starts_with(b"#!") { 0o755 } else { 0o644 })
            .unwrap();
        for place in
            path.ancestors().take_while(|place| *place != self.folder && *place != self.top.0)
        {
            if place.metadata().unwrap().uid() == 0 {
                chown(place, self.user, self.user).unwrap();
            }
        }
    }

    pub fn read(&self, name: &str) -> String {
        fs_err::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a folder of the checkout into the working folder.
    pub fn copy_in(&self, from: &str, to: &str) {
        let root = repository(from);
        for item in walkdir::WalkDir::new(&root)
            .into_iter()
            .filter_entry(|item| item.file_name() != "target")
            .flatten()
        {
            if item.file_type().is_file() {
                let name = Path::new(to).join(item.path().strip_prefix(&root).unwrap());
                self.write(name.to_str().unwrap(), std::fs::read(item.path()).unwrap());
            }
        }
    }

    /// The smallest package `stock` that a build back end makes, whose module `_core` is compiled.
    pub fn stock_project(&self, back_end: &str) {
        self.copy_in("tests/fixtures/back-ends/shared", ".");
        self.copy_in(&format!("tests/fixtures/back-ends/{back_end}"), ".");
        self.write("src/stock/__init__.py", "");
        // A warm home must not have the build already.
        let nonce = format!("# {}\n", self.version);
        self.write("pyproject.toml", nonce + &self.read("pyproject.toml"));
    }

    pub fn manifest(&self, name: &str, text: &str) {
        self.write(&format!("manifests/{name}/{}.toml", self.version), text);
    }

    /// A package of these files, which needs no sandbox. `rest` ends its manifest.
    pub fn plain(&self, name: &str, content: &[(&str, &str)], rest: &str) {
        content
            .iter()
            .for_each(|(path, text)| self.write(&format!("manifests/{name}/files/{path}"), text));
        self.manifest(name, &format!("[[source]]\npath = \"files\"\n{rest}\n"));
    }

    /// A package that `script` builds. `rest` starts its manifest.
    pub fn scripted(&self, name: &str, rest: &str, script: &str) {
        self.manifest(name, &format!("{rest}\n[build]\nscript = '''\n{script}\n'''\n"));
    }

    /// Where the site's `PATH` leads for `name`.
    pub fn program(&self, name: &str) -> PathBuf {
        std::env::split_paths(&self.env["PATH"])
            .map(|folder| folder.join(name))
            .find(|path| path.is_file())
            .unwrap()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.folder);
        self.user.inspect(|user| _ = command.uid(*user).gid(*user));
        command
    }

    pub fn spawn(&self, script: &str) -> Running {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let logs = [(); 2].map(|()| self.top.0.join(format!("log{}", COUNT.fetch_add(1, Relaxed))));
        let mut command = self.command(self.entry.as_deref().unwrap_or("/bin/bash".as_ref()));
        command.args(self.entry.iter().map(|_| "/bin/bash"));
        command.args(["--norc", "-e", "-o", "pipefail", "-c", script]);
        Running::start(command, script, logs)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        let outcome = self.spawn(script).finish().never_says("panicked at");
        self.check_hints(&outcome);
        outcome
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> Outcome {
        self.sh(script).exits(0)
    }

    #[track_caller]
    pub fn fails(&self, script: &str) -> Outcome {
        self.sh(script).exits(1)
    }

    /// The last package that `build --json` lists.
    #[track_caller]
    pub fn built(&self, arguments: &str) -> serde_json::Value {
        self.ok(&format!("mlstore build --json {arguments}")).json()["packages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn key(&self, spec: &str) -> String {
        self.built(&format!("--dry-run {spec}"))["key"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn assert_empty_store(&self) {
        self.ok(
            r#"find "$MLSTORE_HOME"/{store,records,blobs/*,tmp} -mindepth 1 2> /dev/null || true"#,
        )
        .prints("");
    }

    /// Writes a `config.toml` in which `mirror://NAME` leads to `base`.
    pub fn use_mirror(&self, name: &str, base: &str) {
        self.with("CONFIG", format!("[mirrors]\n{name} = ['{base}']"))
            .ok(r#"mkdir -p ~/.config/mlstore; echo "$CONFIG" > ~/.config/mlstore/config.toml"#);
    }

    /// Writes `team.key`, and trusts it for every cache.
    pub fn with_team_key(&self) -> Self {
        self.with("MLSTORE_TRUSTED_KEYS", self.ok("mlstore cache keygen team.key").text())
    }
}
