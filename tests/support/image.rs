//! Running an OCI archive with nothing of the host, as a container engine would.

use serde_json::Value;

use super::{Outcome, Site};

impl Site {
    /// The manifest and the configuration of the archive `name`.
    pub fn image(&self, name: &str) -> (Value, Value) {
        let read = |path: &str| self.ok(&format!("tar -xOf {name} {path}")).json();
        let blob = |descriptor: &Value| {
            read(&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/")))
        };
        let manifest = blob(&read("index.json")["manifests"][0]);
        let config = blob(&manifest["config"]);
        (manifest, config)
    }

    /// Lays the archive's layers over each other, in the folder `root`.
    pub fn unpack_image(&self, name: &str, root: &str) {
        for layer in self.image(name).0["layers"].as_array().unwrap() {
            let path = layer["digest"].as_str().unwrap().replace(':', "/");
            self.ok(&format!("mkdir -p {root}; tar -xOf {name} blobs/{path} | tar -xzC {root}"));
        }
    }

    /// Runs the image's command, and then `arguments`, in a chroot to `root`. `before` stands in
    /// front of the command, which is then given by its path.
    #[track_caller]
    pub fn run_image(&self, name: &str, root: &str, before: &str, arguments: &str) -> Outcome {
        let config = &self.image(name).1["config"];
        let texts = |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap() };
        let [variables, mut command] = [&config["Env"], &config["Cmd"]].map(texts);
        if !before.is_empty() {
            let path = variables.iter().find_map(|line| line.strip_prefix("PATH=")).unwrap();
            let mut places = path.split(':').map(|folder| format!("{folder}/{}", command[0]));
            command[0] = places
                .find(|it| self.path(&format!("{root}{it}")).symlink_metadata().is_ok())
                .unwrap();
        }
        let [variables, command] = [variables, command]
            .map(|words| shlex::try_join(words.iter().map(|it| &**it)).unwrap());
        let folder = config["WorkingDir"].as_str().unwrap_or("/");
        self.sh(&format!(
            "env -i {variables} /usr/bin/unshare -r --root {root} --wd {folder} {before} {command} \
             {arguments}"
        ))
    }
}
