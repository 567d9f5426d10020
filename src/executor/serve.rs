//! The far end of `ssh://`: an executor that only this connection can reach.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use mlstore_store::{Record, Store};
use rustix::process::{self, Pid, Signal};

use super::connect::GREETING;
use crate::error::{Result, bail};

/// The package that serves the API.
pub const PACKAGE: &str = "executor";

pub fn serve_on_standard_streams(store: &Store, package: &Record) -> Result<()> {
    // Not in the home, since the path of a socket must be short.
    let private = tempfile::Builder::new().prefix("mlstore-").tempdir_in("/tmp")?;
    let socket = private.path().join("socket");
    let scratch = store.scratch()?;
    let mut server = Command::new(store.prefix(&package.prefix).join("bin").join(PACKAGE))
        .args(["--listen", &format!("unix:{}", socket.display()), "--folder"])
        .arg(scratch.path())
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .spawn()?;
    let stream = loop {
        if let Ok(stream) = UnixStream::connect(&socket) {
            break stream;
        } else if let Some(status) = server.try_wait()? {
            bail!("the server ended as it started ({status})");
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    let outcome = relay(stream);
    process::kill_process(Pid::from_child(&server), Signal::TERM)?;
    server.wait()?;
    Ok(outcome?)
}

/// Returns when either side has hung up.
fn relay(mut stream: UnixStream) -> io::Result<()> {
    // The standard library's own handle would hold back all but whole lines.
    let mut output = std::fs::File::from(rustix::io::dup(io::stdout())?);
    writeln!(output, "{GREETING}")?;
    let mut to_server = stream.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = pass_on(&mut io::stdin(), &mut to_server);
        to_server.shutdown(std::net::Shutdown::Both)
    })?;
    pass_on(&mut stream, &mut output)
}

/// With plain types this would use `splice`, which locks a pipe against its reader while it waits.
fn pass_on(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(from, to).map(drop)
}
