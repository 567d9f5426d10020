//! `run`, `env` and `shell`, with real shells in a real terminal.

use crate::support::{Site, wait_until};

const SHELLS: [&str; 3] = ["bash", "zsh", "fish"];

fn site() -> Site {
    let site = Site::new().using("test-tools");
    for name in ["a", "b"] {
        site.plain(name, &[("bin/hello", &format!("#!/bin/sh\necho from-{name}\n"))], "");
    }
    site
}

/// A tmux server of the site's own.
struct Terminal<'a>(&'a Site);

impl<'a> Terminal<'a> {
    fn open(site: &'a Site, command: &str) -> Self {
        site.with("COMMAND", command).ok(
            "tmux -S ~/tmux new-session -d -x 150 -y 100 /bin/sh -c \"$COMMAND; echo the-end; \
             sleep 600\"",
        );
        Self(site)
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(|| self.0.ok("tmux -S ~/tmux capture-pane -p").stdout.contains(text));
    }

    fn enter(&self, line: &str) {
        self.0
            .with("LINE", line)
            .ok(r#"tmux -S ~/tmux send-keys -l "$LINE"; tmux -S ~/tmux send-keys Enter"#);
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.sh("tmux -S ~/tmux kill-server");
    }
}

#[test]
fn shell_runs_the_users_start_up_files_and_marks_the_prompt() {
    let site = site();
    site.write("decoy/hello", "#!/bin/sh\necho from-decoy\n");
    for shell in SHELLS {
        let site = site.another_home(shell);
        site.ok("start=\"export PATH=$PWD/decoy:\\$PATH; alias mine='echo alias-\\$((6*7))'; \
                PS1='own> '\"
            echo \"$start\" | tee ~/.bashrc > ~/.zshrc; mkdir -p ~/.config/fish
            echo \"set -p PATH $PWD/decoy; alias mine 'echo alias-(math 6 x 7)'; \
                function fish_prompt; echo 'own> '; end\" > ~/.config/fish/config.fish");
        let terminal =
            Terminal::open(&site, &format!("SHELL=$(command -v {shell}) mlstore shell a"));
        terminal.wait_for("(mlstore a) own>");
        terminal.enter("hello; mine");
        terminal.wait_for("from-a\nalias-42");
        terminal.enter("exit");
        terminal.wait_for("the-end");
    }
}

#[test]
fn the_history_files_that_macos_names_for_zsh_are_the_users_own() {
    let site = site();
    // It stands in for /etc/zshrc, which runs while ZDOTDIR is mlstore's folder.
    site.ok(
        "echo 'HISTFILE=$__mlstore_start/.zsh_history SHELL_SESSION_HISTFILE_SHARED=$HISTFILE' > \
         ~/.zshenv",
    );
    let terminal = Terminal::open(&site, "SHELL=$(command -v zsh) mlstore shell a");
    terminal.wait_for("(mlstore a)");
    terminal.enter("echo ${HISTFILE#$HOME} ${SHELL_SESSION_HISTFILE_SHARED#$HOME}");
    terminal.wait_for("/.zsh_history /.zsh_history");
}

#[test]
fn a_terminal_gets_a_bar_and_a_pipe_gets_plain_lines() {
    let server = crate::support::Server::start(|request| {
        request.send_part("200 OK", "", 2_000_000, &[0; 1_000_000]);
        std::thread::sleep(std::time::Duration::from_secs(600));
    });
    let site = site().with("MLSTORE_DOWNLOADS", "");
    site.manifest(
        "slow",
        &format!(
            "[[source]]\nurl = '{}/file'\nsha256 = '{}'",
            server.url,
            crate::support::sha256("")
        ),
    );
    Terminal::open(&site, "mlstore build slow").wait_for("1.00 MB/2.00 MB");
    site.another_home("two")
        .spawn("mlstore build slow")
        .wait_for("downloading 1 file")
        .never_says("\x1b");
}

#[test]
fn the_innermost_of_nested_shells_wins() {
    let site = site();
    for shell in SHELLS {
        site.write("third", "hello; printenv PATH | tr : '\\n' | grep /store/ | sort | uniq -d\n");
        site.write("second", "mlstore shell b < third\n");
        site.write("first", "mlstore shell b < second; hello\n");
        site.ok(&format!("SHELL=$(command -v {shell}) mlstore shell a < first"))
            .prints("from-b\nfrom-a");
    }
}

#[test]
fn any_value_reaches_each_shell_unchanged_and_is_never_run() {
    let site = site();
    let every: String = (1..=255_u8).map(char::from).collect();
    let values = [
        "",
        " ",
        "'",
        "''",
        "\\",
        "a\\'b",
        "$(touch ran)",
        "`touch ran`",
        "(touch ran)",
        "\"; touch ran; \"",
        "a\nb\n",
        "!!",
        "*",
        "~",
        "-n",
        "名前",
        &every,
    ];
    let table: toml::Table =
        values.iter().enumerate().map(|(at, value)| (format!("V{at}"), (*value).into())).collect();
    site.write("mlstore.toml", format!("[env]\n{table}"));
    let show: String = (0..values.len()).map(|at| format!("printenv V{at}; ")).collect();
    let expected: String = values.iter().map(|value| format!("{value}\n")).collect();
    for shell in SHELLS {
        let load = if shell == "fish" {
            "mlstore env --shell fish | source".into()
        } else {
            format!("eval \"$(mlstore env --shell {shell})\"")
        };
        site.write("script", format!("{load}; {show}"));
        assert_eq!(site.ok(&format!("{shell} script")).stdout, expected, "{shell}");
        assert_eq!(
            site.ok(&format!("echo '{show}' | SHELL=$(command -v {shell}) mlstore shell")).stdout,
            expected,
            "{shell}"
        );
    }
    assert!(!site.path("ran").exists());
}

#[test]
fn run_exits_as_its_command_does_and_pure_drops_the_rest() {
    let site = site().with("MINE", "kept");
    site.sh("mlstore run a -- sh -c 'exit 7'").exits(7);
    site.sh("mlstore run a -- no-such-program").exits(127).says("no-such-program");
    site.manifest("tool", "provides = ['rare-program']");
    site.sh("mlstore run a -- rare-program").exits(127).says("it is in `tool@");
    site.fails("mlstore run a").says("packages go before `--`");
    site.ok("echo input | mlstore run a -- sh -c 'cat; echo $MINE ${LD_LIBRARY_PATH-unset}'")
        .prints("input\nkept unset");
    site.ok("mlstore run a --pure -- sh -c 'hello; echo ${MINE-gone}'").prints("from-a\ngone");
    site.fails("mlstore run a-darwin-x86_64 -- hello").says("cannot run on this machine");
}

#[test]
fn one_line_of_envrc_is_enough_for_direnv() {
    let site = site();
    site.write(".envrc", "eval \"$(mlstore env --direnv)\"\n");
    site.ok(r#"mlstore init a; direnv allow; eval "$(direnv export bash)"; hello
        sleep 1.1; mlstore remove a; mlstore add b; eval "$(direnv export bash)"; hash -r; hello
        cd ..; eval "$(direnv export bash)"; hash -r; command -v hello || echo left"#)
        .prints("from-a\nfrom-b\nleft");
}

#[test]
fn env_writes_the_files_of_github_actions() {
    let site = site();
    site.write("mlstore.toml", "packages = ['a', 'b']\nenv.LINES = \"one\\nEOF\\ntwo\"");
    site.fails("mlstore env --github").says("GITHUB_ENV");
    site.ok("GITHUB_ENV=env GITHUB_PATH=path mlstore env --github; \
             sed 's/.*store.................................//' path")
        .prints("-b-1.0/bin\n-a-1.0/bin");
    let end = crate::support::sha256("one\nEOF\ntwo");
    assert_eq!(site.read("env"), format!("LINES<<{end}\none\nEOF\ntwo\n{end}\n"));
}

#[test]
fn adding_inside_a_shell_says_to_open_a_new_one() {
    let site = site().with("SHELL", "/bin/bash");
    site.ok("mlstore init; mlstore add a").never_says("this shell");
    site.ok("echo 'mlstore add b' | mlstore shell").says("this shell keeps its old packages");
}
