//! Each kind of cache, started on loopback.

use super::{Registry, Running, Server, Site, closed_port, wait_until};

pub struct Backend {
    pub write_to: String,
    pub read_from: String,
    variables: Vec<(&'static str, String)>,
    _server: Option<Running>,
}

impl Backend {
    pub fn folder(site: &Site) -> Self {
        let path = site.path("cache").display().to_string();
        Self {
            read_from: format!("file://{path}"),
            write_to: path,
            variables: Vec::new(),
            _server: None,
        }
    }

    pub fn static_web(site: &Site) -> Self {
        Self { read_from: Server::of_folder(site.path("cache")).url, ..Self::folder(site) }
    }

    pub fn served(site: &Site, options: &str) -> Self {
        let server = site.another_home("server").with("MLSTORE_CACHE_TOKEN", "write-token");
        let mut server =
            server.spawn(&format!("mlstore cache serve cache --listen 127.0.0.1:0 {options}"));
        let url = server.wait_for("http://").text();
        Self {
            read_from: url.clone(),
            write_to: url,
            variables: vec![("MLSTORE_CACHE_TOKEN", "write-token".into())],
            _server: Some(server),
        }
    }

    pub fn s3(site: &Site) -> Self {
        let address = format!("127.0.0.1:{}", closed_port());
        let server = site.another_home("server").using("test-s3").spawn(&format!(
            "mkdir -p ~/data/team; export MINIO_ROOT_USER=tester MINIO_ROOT_PASSWORD=test-secret \
             MINIO_UPDATE=off MINIO_BROWSER=off CI=1
            minio server ~/data --address {address}"
        ));
        let variables = [
            ("AWS_ENDPOINT_URL", &*format!("http://{address}")),
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", "test-secret"),
        ]
        .map(|(name, value)| (name, value.into()));
        let url = "s3://team/some/folder";
        let backend = Self {
            write_to: url.into(),
            read_from: url.into(),
            variables: variables.into(),
            _server: Some(server),
        };
        wait_until(|| {
            backend.used_by(site).sh(&format!("mlstore cache gc {url} --dry-run")).code == Some(0)
        });
        backend
    }

    pub fn registry(site: &Site, needs_login: bool) -> Self {
        let Registry { host, docker_folder, server } = Registry::start(site, needs_login, true, "");
        let url = format!("oci://{host}/team/cache");
        let variables = vec![("DOCKER_CONFIG", docker_folder)];
        Self { write_to: url.clone(), read_from: url, variables, _server: Some(server) }
    }

    /// The site, reading from this cache. `$CACHE` is where to write.
    pub fn used_by(&self, site: &Site) -> Site {
        let site = site.with("MLSTORE_CACHES", &self.read_from).with("CACHE", &self.write_to);
        self.variables.iter().fold(site, |site, (name, value)| site.with(name, value))
    }
}
