//! Debian's container registry, started on loopback.

use std::net::TcpStream;

use super::{Running, Site, closed_port, wait_until};

/// `htpasswd -nbB tester test-secret`.
const USERS: &str = "tester:$2y$04$xuAXOEZ0Wd9yS/9848TSdOx5TEhpSzog2ZxU9CdMqqfbrNEd7Jxhe";

pub struct Registry {
    pub host: String,
    /// For `DOCKER_CONFIG`. It has the login, if one is needed.
    pub docker_folder: String,
    pub server: Running,
}

impl Registry {
    /// `before` runs first, in a mount namespace whose folder `storage` gets the files.
    pub fn start(site: &Site, needs_login: bool, deletes: bool, before: &str) -> Self {
        let host = format!("127.0.0.1:{}", closed_port());
        let own = site.in_new(&host.replace(':', "-"));
        let login = "auth: { htpasswd: { realm: test, path: users } }";
        let login = if needs_login { login } else { "" };
        own.write("users", USERS);
        own.write(
            "config.yml",
            format!(
                "version: 0.1\nlog: {{ level: error, accesslog: {{ disabled: true }} }}\n\
                 storage: {{ filesystem: {{ rootdirectory: storage }}, delete: {{ enabled: {deletes} }} }}\n\
                 http: {{ addr: '{host}', secret: test }}\n{login}"
            ),
        );
        let auths = format!(r#"{{"auths": {{"{host}": {{"auth": "dGVzdGVyOnRlc3Qtc2VjcmV0"}}}}}}"#);
        own.write("docker/config.json", if needs_login { &auths } else { "{}" });
        let start = format!("mkdir storage; {before}\nexec docker-registry serve config.yml");
        let server = own
            .using("test-registry")
            .with("START", start)
            .spawn("exec unshare -rm sh -ec \"$START\"");
        wait_until(|| TcpStream::connect(&host).is_ok());
        Self { host, docker_folder: own.path("docker").display().to_string(), server }
    }
}
