//! What a build can see, and what it cannot.

use crate::support::{Server, Site};

#[cfg(target_os = "linux")]
const BACKENDS: [&str; 2] = ["namespaces", "landlock"];
#[cfg(target_os = "macos")]
const BACKENDS: [&str; 1] = ["seatbelt"];

fn sites() -> impl Iterator<Item = Site> {
    BACKENDS.into_iter().map(|backend| Site::warm().with("MLSTORE_SANDBOX", backend))
}

#[test]
fn a_build_sees_and_changes_nothing_of_the_host() {
    let server = Server::start(|request| request.send_file(b"reached"));
    for (site, backend) in sites().zip(BACKENDS) {
        site.write("secret", "secret");
        site.plain("tool", &[("bin/tool", "#!/bin/sh\necho tool\n")], "");
        site.plain("undeclared", &[("file", "undeclared")], "");
        let folder = site.folder.display();
        let other = site.ok("mlstore build undeclared").text();
        let attempts = [
            "cat /usr/include/stdio.h".into(),
            format!("cat {folder}/secret"),
            format!("ls {folder}"),
            format!("cat {other}/file"),
            "printenv USERS_VARIABLE".into(),
            "cat /proc/*/environ | grep -a USERS_VARIABL[E]=".into(),
            format!("exec 3<> /dev/tcp/{}", server.url[7..].replace(':', "/")),
            format!("echo x > {folder}/written"),
            format!("rm {folder}/secret"),
            "file=$(command -v tool); chmod u+w $file; echo x >> $file".into(),
            "mkdir $out/../neighbour".into(),
        ];
        let script: String = attempts
            .iter()
            .map(|attempt| {
                format!("if ({attempt}); then echo 'got through: {attempt}'; exit 1; fi\n")
            })
            .collect();
        site.scripted("a", "deps.build = ['tool']", &(script + "tool > $out/file"));
        site.with("USERS_VARIABLE", 1)
            .ok("cat $(mlstore build a)/file; mlstore run tool -- tool")
            .prints("tool\ntool");
        site.ok("mlstore info a").says(&format!("built under {backend}"));
        assert!(site.path("secret").exists() && !site.path("written").exists());
    }
    assert_eq!(server.requests(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn no_process_outlives_its_build_or_mlstore() {
    use crate::support::wait_until;

    for site in sites() {
        let mark = format!(
            "9{}",
            u64::from_str_radix(&crate::support::sha256(&site.version)[..7], 16).unwrap()
        );
        let is_alive =
            || site.sh(&format!("grep -qsxz ^{mark} /proc/[0-9]*/cmdline")).code == Some(0);
        site.scripted(
            "a",
            "",
            &format!("set -m; (nohup sleep {mark} &) & sleep 0.2; touch $out/file"),
        );
        site.ok("mlstore build a");
        assert!(!is_alive());
        site.scripted("b", "", &format!("set -m; sleep {mark} & wait"));
        let build = site.spawn("mlstore build b");
        wait_until(is_alive);
        drop(build);
        wait_until(|| !is_alive());
    }
}

#[test]
fn an_undeclared_dependency_fails_the_build_with_the_end_of_its_log() {
    for site in sites() {
        site.scripted("a", "", "seq 100\ncmake --version");
        site.fails("mlstore build a")
            .says("| 100")
            .never_says("| 50")
            .says("`cmake` is in `cmake@3.31`: add it to `deps.build`")
            .says("mlstore log");
        site.ok("mlstore log a").says("\n50\n");
    }
}

#[test]
fn a_package_that_fails_its_check_is_not_admitted() {
    for site in sites() {
        site.plain("a", &[("file", "x")], "[check]\nscript = 'cat $out/file; echo y > $out/file'");
        site.fails("mlstore build a").says("check script failed");
        site.ok("mlstore info a").says("not in the store");
    }
}

#[test]
fn output_is_copied_without_following_links() {
    for site in sites() {
        site.write("secret", "secret");
        site.scripted(
            "a",
            "",
            &format!("ln -s {} $out/link; mkdir -m 0 $out/closed", site.path("secret").display()),
        );
        site.ok("test -L $(mlstore build a)/link");
        site.scripted("b", "", "mkfifo $out/pipe");
        site.fails("mlstore build b").says("pipe");
    }
}

#[test]
fn the_clock_locale_umask_and_names_in_variables_are_fixed() {
    for site in sites() {
        site.scripted(
            "a",
            "",
            "echo $(umask) $LC_ALL $TZ $HOSTNAME $USER $SOURCE_DATE_EPOCH > $out/facts",
        );
        site.with("TZ", "Asia/Tokyo")
            .ok("umask 077; cat $(mlstore build a)/facts")
            .prints("0022 C UTC localhost builder 315619200");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_kernel_hides_the_host_name_only_under_namespaces() {
    for (site, seen) in sites().zip(["localhost", "elsewhere"]) {
        site.scripted("a", "", "echo $(uname -n) $(cat /proc/sys/kernel/hostname) > $out/names");
        let script = "hostname elsewhere; cat $(mlstore build a)/names";
        site.ok(&format!("unshare --user --map-root-user --uts sh -ec '{script}'"))
            .prints(&format!("{seen} {seen}"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_build_can_make_semaphores_and_sees_no_list_of_the_hosts() {
    let hosts = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let code = "from multiprocessing.pool import ThreadPool; print(ThreadPool(2).map(abs, [-1]))";
    let script = format!("python -c '{code}' > $out/file; ls /dev/shm >> $out/file || true");
    for site in sites() {
        site.scripted("a", "deps.build = ['python-numpy@3.9']", &script);
        site.ok("cat $(mlstore build a)/file").prints("[1]");
    }
    drop(hosts);
}

#[cfg(target_os = "linux")]
#[test]
fn a_project_in_shared_memory_stays_hidden_under_landlock() {
    let project = tempfile::tempdir_in("/dev/shm").unwrap();
    mlstore_store::files::set_mode(project.path(), 0o777).unwrap();
    let folder = project.path().display();
    let site = Site::warm().with("MLSTORE_SANDBOX", "landlock");
    site.scripted("a", "", &format!("cat {folder}/secret > $out/file"));
    site.fails(&format!("cp -r manifests {folder}; cd {folder}; echo x > secret; mlstore build a"))
        .says("secret: Permission denied");
}

#[test]
fn independent_packages_are_built_side_by_side() {
    let site = Site::warm();
    ["a", "b"]
        .into_iter()
        .for_each(|name| site.scripted(name, "", &format!("echo {name} has started; sleep 600")));
    let mut build = site.spawn("mlstore -v build a b");
    build.wait_for("a has started");
    build.wait_for("b has started");
}

#[test]
fn a_build_never_runs_unconfined() {
    let site = Site::warm();
    site.scripted("a", "", "touch $out/file");
    site.with("MLSTORE_SANDBOX", "none").fails("mlstore build a").says("no sandbox `none`");
    site.fails("mlstore build a --no-build").says("--no-build");
}

#[cfg(target_os = "linux")]
#[test]
fn landlock_is_chosen_where_user_namespaces_are_off() {
    let site = Site::warm();
    site.scripted("a", "", "touch $out/file");
    site.ok("unshare --user --map-root-user sh -ec 'echo 0 > /proc/sys/user/max_user_namespaces; \
             mlstore build a; mlstore info a'")
        .says("built under landlock");
    site.with_team_key()
        .fails("mlstore cache push a --to cache --key team.key")
        .says("--allow-landlock");
}

#[test]
fn a_build_changes_the_modes_and_times_of_its_own_files_alone() {
    for site in sites() {
        site.write("diary", "private");
        let diary = site.path("diary").display().to_string();
        let script = format!(
            "ln -s {diary} link
            for file in {diary} link; do
              chmod 666 $file || true; touch -c -t 200101010000 $file || true
            done
            echo a > old; chmod 755 old; touch -t 200101010000 old; touch -h link
            echo c > open; chmod 755 /dev/fd/7 7< open; test -x open || test $OSTYPE != linux-gnu
            cp -p old $out/copy; test -x $out/copy; echo b > new; test $out/copy -ot new"
        );
        site.scripted("a", "", &script);
        let state =
            || std::fs::metadata(&diary).map(|it| (it.permissions(), it.modified().unwrap()));
        let before = state().unwrap();
        site.ok("mlstore build a");
        assert_eq!(state().unwrap(), before);
    }
}
