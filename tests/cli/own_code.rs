//! The project's own files: which count, and what may leave the machine.

use crate::support::Site;

/// A repository whose package `app` is all of its files.
fn site() -> Site {
    let site = Site::new().with_git().with_team_key();
    site.manifest("app", "source = [{ path = '{project}' }]");
    site.write("bin/notes.txt", "notes");
    site.ok("mv team.key ~; mlstore init app; git init -q; git add -A; git commit -qm first");
    site
}

#[test]
fn one_commit_gives_one_key_whatever_is_ignored_or_lies_about() {
    let site = site();
    site.ok("echo '*.sql' > .gitignore; touch a.sql b.md; git add -f .; git commit -qm more");
    let key = site.key("");
    site.ok("ls $(mlstore build)").says("a.sql");
    site.ok("git clone -q . ~/clone; mkdir -p ~/.config/git; echo '*.md' > ~/.config/git/ignore");
    assert_eq!(site.within(&site.ok("echo ~/clone").text()).key(""), key);
    site.ok("mkdir data; mkfifo data/pipe; touch .env .DS_Store c.sql a.log data/a.jpg");
    assert_eq!(site.key(""), key);
    site.ok("git add data/a.jpg; ls $(mlstore build)/data").prints("a.jpg").says("without `.env`");
}

#[test]
fn beside_a_manifest_only_what_is_ignored_is_left_out() {
    let site = site();
    site.plain("tool", &[("model.bin", ""), (".env", "secret")], "");
    site.ok("echo .env > .gitignore; ls -A $(mlstore build tool)").prints("model.bin");
    let push = "mlstore cache push tool --to ~/cache --key ~/team.key";
    site.fails(push).says("git does not track `model.bin`");
    site.ok(&format!("git add -A; {push}"));
}

#[test]
fn untracked_code_runs_here_and_goes_nowhere() {
    let site = site();
    site.ok("touch new.c; ls $(mlstore build)").says("new.c");
    for command in [
        "cache push --to ~/cache --key ~/team.key",
        "export --to ~/a.mlstore --key ~/team.key",
        "pack --format tar --to ~/a.tar",
    ] {
        site.fails(&format!("mlstore {command}")).says("`new.c`").says("`git add`");
    }
    site.scripted("built", "source = [{ path = '{project}' }]", "touch $out/file");
    site.fails("mlstore build built --builder ssh://127.0.0.1:1").says("git does not track");
}

#[test]
fn what_is_packed_has_no_secret_no_log_and_no_earlier_image() {
    let site = site();
    let pack = "mlstore pack --format tar --to";
    site.ok(&format!("echo secret > .env; {pack} a.tar 2> pack.log; cp a.tar ~; {pack} a.tar"));
    site.ok("cmp a.tar ~/a.tar; tar -tf a.tar").says("notes.txt").never_says(".env");
    site.fails(&format!("rm -rf .git; {pack} image")).says("among the sources");
    assert!(!site.path("image").exists());
}

#[test]
fn an_application_that_is_no_package_is_shipped_with_its_files_and_variables() {
    let site = Site::warm().with_git();
    site.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'");
    site.write(
        "serve.py",
        "import os; print(open(os.environ['MODEL']).read(), os.environ['DATA'])",
    );
    site.write("models/small", "weights");
    let data = site.path("data").display().to_string();
    let env = format!("env = {{ MODEL = '{{project}}/models/small', DATA = '{data}' }}");
    site.write("mlstore.toml", format!("packages = ['python@3.12']\npython.project = '.'\n{env}"));
    site.ok("git init -q; git add -A; mlstore pack --to image.tar -- python -m serve");
    site.unpack_image("image.tar", "root");
    site.run_image("image.tar", "root", "", "").prints(&format!("weights {data}"));
}

#[test]
fn a_broken_project_stops_only_the_commands_that_use_it() {
    let site = Site::new();
    site.write("mlstore.toml", "packages = [");
    site.ok("mlstore gc; mlstore cache trust $(mlstore cache keygen ~/key) --for cache");
    site.fails("mlstore build").says("mlstore.toml:1");
}

/// A repository `~/source` with a submodule, and a manifest `a` for its last commit.
fn with_commit(site: &Site, more: &str) {
    let rev = site.ok(&format!(
        "git init -q ~/inner; cd ~/inner; echo inner > file; git add -A; git commit -qm first
        git init -q ~/source; cd ~/source; echo '*.txt filter=loud' > .gitattributes
        echo quiet > a.txt; git -c protocol.file.allow=always submodule add -q ../inner
        git add -A; git commit -qm first; {more}; git rev-parse HEAD"
    ));
    let url = site.ok("echo file://$HOME/source").text();
    site.manifest("a", &format!("source = [{{ git = '{url}', rev = '{}' }}]", rev.text()));
}

#[test]
fn a_commit_gives_the_same_files_under_any_settings_and_after_a_killed_git() {
    let site = Site::new().with_git().with("MLSTORE_DOWNLOADS", "");
    with_commit(&site, "true");
    site.ok("git config --global filter.loud.smudge 'tr a-z A-Z'
        git config --global submodule.active none; git config --global safe.bareRepository explicit
        git config --global clone.defaultRemoteName up
        git config --global init.defaultObjectFormat sha256");
    let show = "cd $(mlstore build a); cat a.txt inner/file";
    site.ok(show).prints("quiet\ninner");
    site.ok("for copy in $MLSTORE_HOME/git-v1/*; do touch $copy/{config,index}.lock; done
        rm -r $MLSTORE_HOME/{downloads,checksums-v1}/*; mlstore fetch a");
}

#[test]
fn a_file_in_git_lfs_comes_with_its_content_or_not_at_all() {
    let plain = Site::new().with_git().with("MLSTORE_DOWNLOADS", "");
    let site = plain.using("test-git-lfs");
    with_commit(
        &site,
        "git lfs install --local >&2; git lfs track '*.bin' >&2; echo weights > model.bin
        git add -A; git commit -qm weights",
    );
    plain.ok("mkdir only; ln -s $(command -v git mlstore) only");
    plain.fails("PATH=$PWD/only mlstore build a").says("`model.bin` from Git LFS");
    site.ok("cat $(mlstore build a)/model.bin").prints("weights");
}

#[test]
fn a_repository_that_ignores_the_whole_project_has_no_say() {
    let site = site();
    site.ok("git rm -rq --cached .; echo '*' > .gitignore; mkdir inner; mv bin m* inner");
    site.within("inner").ok("ls $(mlstore build)/bin").prints("notes.txt");
}

#[test]
fn a_package_whose_submodule_is_not_checked_out_goes_nowhere() {
    let site = site();
    site.ok("mkdir -p app/inner; touch app/__init__.py; git add -A
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),app/inner");
    site.fails("mlstore pack --format tar --to ~/a.tar").says("`app/inner` is not checked out");
}
