//! Starting mlstore on another machine, through the user's own `ssh`.

use std::process::Command;

use url::Url;

use crate::error::{Error, Result, WithContext};
use crate::settings;

pub const FORM: &str = "ssh://[USER@]HOST[:PORT][/PATH/TO/mlstore]";
/// A command that ssh starts has a short `PATH`.
const USUAL_FOLDERS: &str = "$HOME/.cargo/bin:$HOME/.local/bin:/opt/homebrew/bin:/usr/local/bin";

/// Whether `url` has the `FORM`.
pub fn is_address(url: &Url) -> bool {
    // The path goes into a shell command.
    let is_plain = url.path().chars().all(|c| c.is_ascii_alphanumeric() || "/-._+".contains(c));
    url.scheme() == "ssh" && url.has_host() && url.password().is_none() && is_plain
}

/// `arguments` are words that need no quoting.
pub fn mlstore_at(url: &Url, arguments: &str) -> Result<Command> {
    let ssh = settings::variable("MLSTORE_SSH").unwrap_or("ssh".into());
    let words = shlex::split(&ssh).unwrap_or_default();
    let (program, options) = words.split_first().context(|| "`MLSTORE_SSH` is not a command")?;
    let mut command = Command::new(program);
    command.args(options);
    // A `RemoteCommand` in the user's configuration would clash with ours.
    command.args(["-T", "-o", "ServerAliveInterval=30", "-o", "RemoteCommand=none"]);
    // In parts, because ssh's own reader of addresses takes no IPv6 host.
    if let Some(port) = url.port() {
        command.args(["-p", &port.to_string()]);
    }
    if !url.username().is_empty() {
        let user = percent_encoding::percent_decode_str(url.username()).decode_utf8()?;
        command.args(["-l", &user]);
    }
    command.args(["--", url.host_str().unwrap_or_default().trim_matches(['[', ']'])]);
    let mlstore = if url.path().len() > 1 { url.path() } else { "mlstore" };
    // Through `sh`, because the login shell may be any.
    command.arg(format!("sh -c 'PATH=\"$PATH:{USUAL_FOLDERS}\"; exec {mlstore} {arguments}'"));
    Ok(command)
}

/// What ssh's exit code says, if mlstore never started.
pub fn failure_to_start(url: &Url, code: Option<i32>) -> Option<Error> {
    let (problem, hint) = match code? {
        127 => (
            format!("`{url}` has no `mlstore`"),
            "install it there, or add its path to the address",
        ),
        255 => (
            format!("ssh could not reach `{url}`"),
            "see that plain `ssh` gets in without a question",
        ),
        _ => return None,
    };
    Some(Error::new(problem).hint(hint))
}

#[test]
fn ssh_gets_the_user_port_and_host_apart() {
    let command = mlstore_at(&"ssh://ci@[::1]:2222".parse().unwrap(), "").unwrap();
    let arguments: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
    assert!(arguments.join(" ").contains("RemoteCommand=none -p 2222 -l ci -- ::1 sh -c"));
}
