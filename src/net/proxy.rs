//! A proxy on loopback that adds the user's logins to the requests of a program in the sandbox.
//!
//! For a server that has a login, it ends the program's TLS with a certificate of its own, which
//! only that program trusts. Every other connection is passed through as it is.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::http;
use super::login::Login;
use super::redacted::without_secrets;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::Download;
use crate::parallel::locked;

/// These are about one connection, and are not passed on.
const OWN_HEADERS: [&str; 6] = [
    "host",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "proxy-authorization",
    "proxy-connection",
];

/// What the proxy adds. By default nothing.
#[derive(Default)]
pub struct Access {
    /// Their addresses, with any login or token.
    pub indexes: Vec<Url>,
    /// Requests for Python packages get the logins of `~/.netrc`.
    pub uses_netrc: bool,
    /// Every request goes through mlstore's client, for its patience with a busy server.
    pub takes_all: bool,
}

impl Access {
    pub fn is_empty(&self) -> bool {
        !self.takes_all
            && !self.uses_netrc
            && self.indexes.iter().all(|url| *url == without_secrets(url.clone()))
    }

    fn may_apply_to(&self, server: &Url) -> bool {
        let has_secret = |url: &&Url| **url != without_secrets((*url).clone());
        self.takes_all
            || self.indexes.iter().filter(has_secret).any(|url| url.origin() == server.origin())
            || self.uses_netrc && Login::for_address(server).is_some()
    }

    /// Gives `url` the token of its index, and returns the login to send with it.
    fn complete(&self, url: &mut Url) -> Option<Login> {
        for index in self.indexes.iter().filter(|index| index.origin() == url.origin()) {
            let public = without_secrets(index.clone());
            if let Some(rest) = url.path().strip_prefix(public.path()) {
                url.set_path(&format!("{}{rest}", index.path()));
                url.set_query(url.query().or(index.query()).map(String::from).as_deref());
                break;
            }
        }
        // An sdist's code must not read whatever else a login in `~/.netrc` is good for.
        let is_package = Download::names_archive(url.path().trim_end_matches(".metadata"));
        let other = Some(&*url).filter(|_| self.uses_netrc && is_package);
        Login::for_address(Login::closest(&self.indexes, url).or(other)?)
    }
}

pub struct Proxy {
    pub url: Url,
    /// Other users of the machine can reach the port too.
    pub login: Login,
    pub root: CertificateDer<'static>,
    server: Arc<Server>,
    _runtime: tokio::runtime::Runtime,
}

impl Proxy {
    pub fn start(access: Access, timeout: Duration) -> Result<Self> {
        let mut password = [0; 16];
        SystemRandom::new().fill(&mut password).ok().context(|| "there are no random bytes")?;
        let login = Login { user: "mlstore".into(), password: hex::encode(password) };
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "mlstore");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let server = Arc::new(Server {
            access,
            login: login.header(),
            authority: CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?,
            client: http::async_client(timeout)?
                .redirect(reqwest::redirect::Policy::none())
                .build()?,
            users_proxy: Matcher::from_system(),
            failure: Mutex::default(),
        });
        let runtime = http::runtime()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?).parse()?;
        runtime.spawn(server.clone().listen(listener));
        Ok(Self { url, login, root: server.authority.der().clone(), server, _runtime: runtime })
    }

    pub fn failure(&self) -> Option<String> {
        locked(&self.server.failure).clone()
    }
}

struct Server {
    access: Access,
    login: Option<header::HeaderValue>,
    authority: CertifiedIssuer<'static, KeyPair>,
    client: reqwest::Client,
    users_proxy: Matcher,
    failure: Mutex<Option<String>>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Server {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let server = self.clone();
            let service = service_fn(move |request| {
                let server = server.clone();
                async move { server.or_bad_gateway(server.clone().answer(request).await) }
            });
            let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connection.with_upgrades());
        }
    }

    fn or_bad_gateway(
        &self,
        outcome: Result<Response<Body>>,
    ) -> Result<Response<Body>, Infallible> {
        Ok(outcome.unwrap_or_else(|error| {
            *locked(&self.failure) = Some(error.to_string());
            let mut response = Response::default();
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            response
        }))
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        if request.headers().get(header::PROXY_AUTHORIZATION) != self.login.as_ref() {
            let refusal = Response::builder().status(StatusCode::PROXY_AUTHENTICATION_REQUIRED);
            let refusal = refusal.header(header::PROXY_AUTHENTICATE, "Basic realm=\"mlstore\"");
            return Ok(refusal.body(Body::empty())?);
        } else if request.method() != Method::CONNECT {
            return self.forward(request.uri().to_string().parse()?, request).await;
        }
        let server: Url = format!("https://{}", request.uri()).parse()?;
        let tunnel = match self.access.may_apply_to(&server) {
            true => None,
            false => self.connect(request.uri()).await.context(|| format!("`{server}`"))?,
        };
        tokio::spawn(async move {
            let mut program = TokioIo::new(hyper::upgrade::on(request).await?);
            match tunnel {
                Some(mut far) => drop(tokio::io::copy_bidirectional(&mut program, &mut far).await),
                None => self.stand_in_for(server, program).await?,
            }
            Ok::<_, Error>(())
        });
        Ok(Response::default())
    }

    /// A connection to `target`, which is `HOST:PORT`. `None` if the user's proxy is of a kind that
    /// only the client can speak to.
    async fn connect(&self, target: &Uri) -> Result<Option<Box<dyn Stream>>> {
        let Some(proxy) = self.users_proxy.intercept(&format!("https://{target}").parse()?) else {
            return Ok(Some(Box::new(TcpStream::connect(target.to_string()).await?)));
        };
        let Some(host) = proxy.uri().host().filter(|_| proxy.uri().scheme_str() == Some("http"))
        else {
            return Ok(None);
        };
        let port = proxy.uri().port_u16().unwrap_or(80);
        let stream = TokioIo::new(TcpStream::connect(format!("{host}:{port}")).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        let request = Request::connect(target).header(header::HOST, target.to_string());
        let mut request = request.body(Body::empty())?;
        let login = proxy.basic_auth().map(|value| (header::PROXY_AUTHORIZATION, value.clone()));
        request.headers_mut().extend(login);
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            bail!("your proxy answered {}", response.status());
        }
        Ok(Some(Box::new(TokioIo::new(hyper::upgrade::on(response).await?))))
    }

    async fn stand_in_for(
        self: Arc<Self>,
        server: Url,
        program: impl Stream + 'static,
    ) -> Result<()> {
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([host.into()])?.signed_by(&key, &self.authority)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let settings = rustls::ServerConfig::builder_with_provider(http::tls_provider().into());
        let settings = settings.with_safe_default_protocol_versions()?.with_no_client_auth();
        let settings = settings.with_single_cert(vec![certificate.der().clone()], key)?;
        let stream = TlsAcceptor::from(Arc::new(settings)).accept(program).await?;
        let service = service_fn(|request: Request<Incoming>| async {
            let mut url = server.clone();
            url.set_path(request.uri().path());
            url.set_query(request.uri().query());
            self.or_bad_gateway(self.forward(url, request).await)
        });
        Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn forward(&self, mut url: Url, request: Request<Incoming>) -> Result<Response<Body>> {
        let shown = without_secrets(url.clone());
        let (head, body) = request.into_parts();
        let only_reads = matches!(head.method, Method::GET | Method::HEAD);
        let login = only_reads.then(|| self.access.complete(&mut url)).flatten();
        let mut headers = passed_on(head.headers);
        if let Some(value) = login.and_then(|login| login.header()) {
            headers.insert(header::AUTHORIZATION, value);
        }
        let onward =
            || self.client.request(head.method.clone(), url.clone()).headers(headers.clone());
        let patience =
            |answer: &reqwest::Response| http::patience(answer.status(), answer.headers());
        let answer = match only_reads {
            true => http::retrying_async(|| onward().send(), patience).await,
            false => {
                onward().body(reqwest::Body::wrap_stream(body.into_data_stream())).send().await
            }
        };
        let answer =
            answer.map_err(reqwest::Error::without_url).context(|| format!("`{shown}`"))?;
        let mut response = Response::default();
        *response.status_mut() = answer.status();
        *response.headers_mut() = passed_on(answer.headers().clone());
        *response.body_mut() = Body::from_stream(answer.bytes_stream());
        Ok(response)
    }
}

fn passed_on(mut headers: HeaderMap) -> HeaderMap {
    OWN_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
    headers
}

#[test]
fn only_an_indexs_own_server_gets_its_secrets() {
    let indexes = ["https://me:a@host/one", "https://host/t/b/two?c"].map(|it| it.parse().unwrap());
    let access = Access { indexes: indexes.into(), ..Access::default() };
    let completed = |text: &str| {
        let mut url = text.parse().unwrap();
        let password = access.complete(&mut url).map(|login| login.password);
        format!("{url} {}", password.unwrap_or_default())
    };
    assert_eq!(completed("https://host/one/x/"), "https://host/one/x/ a");
    assert_eq!(completed("https://host/files/x.whl"), "https://host/files/x.whl a");
    assert_eq!(completed("https://host/t/***/two/x/"), "https://host/t/b/two/x/?c ");
    assert_eq!(completed("http://host/one/x/"), "http://host/one/x/ ");
    assert_eq!(completed("https://other/one/x.whl"), "https://other/one/x.whl ");
}
