//! The connection to an executor: plain, under TLS, or through ssh.

use std::process::Stdio;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Child;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};

use super::address::Address;
use crate::error::{Error, Result, WithContext};
use crate::{net, ssh};

/// The first argument that makes mlstore an executor on its standard streams.
pub const SERVE_COMMAND: &str = "__executor";
/// What it prints before it speaks the protocol.
pub const GREETING: &str = "mlstore executor 1";
/// Servers hang up on a client that asks more often whether they live.
const PING_INTERVAL: Duration = Duration::from_secs(300);

/// The child is an `ssh`, which ends when it is dropped.
pub async fn open(address: &Address, timeout: Duration) -> Result<(Channel, Option<Child>)> {
    let url = &address.url;
    let is_secure = url.scheme() == "grpcs";
    let (scheme, port) = if is_secure { ("https", 443) } else { ("http", 80) };
    let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(port));
    let mut endpoint = Endpoint::from_shared(format!("{scheme}://{host}:{port}"))?
        .connect_timeout(timeout)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(timeout)
        .http2_adaptive_window(true);
    if address.is_ssh() {
        return through_ssh(address, endpoint).await;
    } else if is_secure {
        net::http::install_tls();
        let as_text = |root: &_| pem::encode(&pem::Pem::new("CERTIFICATE", <[u8]>::to_vec(root)));
        let roots = net::roots::all().into_iter().map(|root| Certificate::from_pem(as_text(&root)));
        endpoint = endpoint.tls_config(ClientTlsConfig::new().ca_certificates(roots))?;
    }
    Ok((endpoint.connect().await?, None))
}

async fn through_ssh(address: &Address, endpoint: Endpoint) -> Result<(Channel, Option<Child>)> {
    let mut command = tokio::process::Command::from(ssh::mlstore_at(&address.url, SERVE_COMMAND)?);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context(|| "cannot start `ssh`")?;
    let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((input, output), mut messages) = streams.context(|| "`ssh` has no pipes")?;
    let messages = tokio::spawn(async move {
        let mut text = String::new();
        messages.read_to_string(&mut text).await.map(|_| text)
    });
    // A login shell may print lines of its own first.
    let mut lines = BufReader::new(output).lines();
    loop {
        match lines.next_line().await? {
            Some(line) if line.ends_with(GREETING) => break,
            Some(_) => {}
            None => {
                let failure = ssh::failure_to_start(&address.url, child.wait().await?.code());
                let said = messages.await??;
                return Err(failure.unwrap_or_else(|| Error::new(said.trim())));
            }
        }
    }
    let mut stream = Some(TokioIo::new(tokio::io::join(lines.into_inner(), input)));
    let connector = tower::service_fn(move |_: Uri| {
        std::future::ready(stream.take().ok_or_else(|| std::io::Error::other("ssh has ended")))
    });
    Ok((endpoint.connect_with_connector(connector).await?, Some(child)))
}
