//! A web server on loopback that does exactly what a test says, well or badly.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub method: String,
    pub path: String,
    headers: BTreeMap<String, String>,
    pub stream: TcpStream,
    sent: Arc<AtomicUsize>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The head promises `length` bytes, whatever `body` holds.
    pub fn send_part(&mut self, status: &str, headers: &str, length: usize, body: &[u8]) {
        self.sent.fetch_add(body.len(), SeqCst);
        let head = format!(
            "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n"
        );
        let _ = self.stream.write_all(head.as_bytes()).and_then(|()| self.stream.write_all(body));
    }

    pub fn send(&mut self, status: &str, headers: &str, body: &[u8]) {
        self.send_part(status, headers, body.len(), body);
    }

    /// The range that was asked for, or all.
    pub fn send_file(&mut self, content: &[u8]) {
        let Some((first, last)) = self.header("range").trim_start_matches("bytes=").split_once('-')
        else {
            let kind =
                if self.path.ends_with('/') { "text/html" } else { "application/octet-stream" };
            return self.send("200 OK", &format!("Content-Type: {kind}\r\n"), content);
        };
        let (first, last): (usize, usize) =
            (first.parse().unwrap_or(0), last.parse().unwrap_or(usize::MAX).min(content.len() - 1));
        match content.get(first..=last) {
            Some(part) => self.send(
                "206 Partial Content",
                &format!("Content-Range: bytes {first}-{last}/{}\r\n", content.len()),
                part,
            ),
            None => self.send("416 Range Not Satisfiable", "", b""),
        }
    }

    pub fn send_from(&mut self, folder: &Path) {
        let index = if self.path.ends_with('/') { "index.html" } else { "" };
        match std::fs::read(folder.join(format!("{}{index}", &self.path[1..]))) {
            Ok(content) => self.send_file(&content),
            Err(_) => self.send("404 Not Found", "", b""),
        }
    }
}

pub struct Server {
    pub url: String,
    paths: Arc<Mutex<Vec<String>>>,
    sent: Arc<AtomicUsize>,
}

impl Server {
    pub fn start(answer: impl Fn(&mut Request) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            paths: Arc::default(),
            sent: Arc::default(),
        };
        let answer = Arc::new(answer);
        let paths = server.paths.clone();
        let sent = server.sent.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                let paths = paths.clone();
                let sent = sent.clone();
                std::thread::spawn(move || {
                    let lines: Vec<_> = BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    let Some(path) =
                        lines.first().and_then(|line| line.split(' ').nth(1)).map(String::from)
                    else {
                        return;
                    };
                    let headers = lines
                        .iter()
                        .filter_map(|line| line.split_once(": "))
                        .map(|(name, value)| (name.to_lowercase(), value.into()))
                        .collect();
                    let mut seen = paths.lock().unwrap();
                    let number = seen.len();
                    seen.push(path.clone());
                    drop(seen);
                    let method = lines[0].split(' ').next().unwrap().into();
                    answer(&mut Request { number, method, path, headers, stream, sent });
                });
            }
        });
        server
    }

    pub fn of_folder(folder: PathBuf) -> Self {
        Self::start(move |request| request.send_from(&folder))
    }

    pub fn requests(&self) -> usize {
        self.paths.lock().unwrap().len()
    }

    pub fn sent_bytes(&self) -> usize {
        self.sent.load(SeqCst)
    }
}

/// A port that was free a moment ago.
pub fn closed_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Server {
    /// The address at which it also answers over TLS, and the certificate that signs for that.
    #[allow(deprecated, reason = "mlstore links no other provider")]
    pub fn over_tls(&self) -> (String, String) {
        let mut authority = rcgen::CertificateParams::default();
        authority.distinguished_name.push(rcgen::DnType::CommonName, "company");
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let [own_key, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
        let authority = rcgen::CertifiedIssuer::self_signed(authority, own_key).unwrap();
        let names = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let certificate = names.signed_by(&key, &authority).unwrap().der().clone();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let _ = rustls::crypto::ring::default_provider().install_default();
        let settings = rustls::ServerConfig::builder().with_no_client_auth();
        let settings = Arc::new(settings.with_single_cert(vec![certificate], key).unwrap());

        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let plain = self.url["http://".len()..].to_string();
        let serve = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = tokio_rustls::TlsAcceptor::from(settings.clone()).accept(stream);
                let far = tokio::net::TcpStream::connect(plain.clone());
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut far.await?).await
                });
            }
        };
        std::thread::spawn(move || runtime.block_on(serve));
        (url, pem::encode(&pem::Pem::new("CERTIFICATE", authority.der().to_vec())))
    }
}
