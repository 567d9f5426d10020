//! An executor and an sshd, started on loopback.

use std::net::TcpStream;

use super::{Running, Site, closed_port, wait_until};

pub struct Executor {
    pub url: String,
    pub server: Running,
}

impl Executor {
    /// It has a folder of its own in the site's.
    pub fn start(site: &Site) -> Self {
        let port = closed_port();
        let prefix = Site::warm().ok("mlstore build executor").text();
        let mut server = site.spawn(&format!(
            "exec {prefix}/bin/executor --listen 127.0.0.1:{port} --folder ~/executor-{port}"
        ));
        server.wait_for("serving");
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { url: format!("grpc://127.0.0.1:{port}"), server }
    }
}

/// Gives the site that can log in, the address, and the server. The far end has the warm home.
pub fn start_sshd(site: &Site) -> (Site, String, Running) {
    let site = site.using("test-tools");
    let port = closed_port();
    site.ok(&format!(
        "ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f user
        echo \"[127.0.0.1]:{port} $(cat host.pub)\" > known"
    ));
    site.write(
        "start-sshd",
        format!(
            "#!/bin/bash
        exec \"$TOOLS/bin/sshd\" -De -f /dev/null -h \"$PWD/host\" \
            -o ListenAddress=127.0.0.1:{port} -o PidFile=none -o StrictModes=no \\
          -o AuthorizedKeysFile=\"$PWD/user.pub\" -o \"SetEnv=PATH=$PATH MLSTORE_HOME={} \
              MLSTORE_DOWNLOADS=$MLSTORE_DOWNLOADS\"
        ",
            Site::warm().home.display()
        ),
    );
    // In a user namespace the login gets a shell, which `nobody` lacks.
    site.write("passwd", "builder:x:4242:4242::/tmp:/bin/sh\n");
    let (start, login) = match site.ok("id -un").text().as_str() {
        "nobody" => (
            "unshare -Urm sh -c 'mount --bind passwd /etc/passwd; \
             exec unshare -U --map-user=4242 --map-group=4242 ./start-sshd'",
            "builder".into(),
        ),
        name => ("./start-sshd", name.to_string()),
    };
    let mut server = site.spawn(start);
    server.wait_for("listening");
    wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    let ssh = "ssh -F none -i user -o UserKnownHostsFile=known -o BatchMode=yes";
    (site.with("MLSTORE_SSH", ssh), format!("ssh://{login}@127.0.0.1:{port}"), server)
}
