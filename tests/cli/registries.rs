//! `[image]`, and images and caches in a container registry.

use serde_json::json;

use crate::support::{Index, Registry, Site, noise};

const SKOPEO: &str = "skopeo --insecure-policy copy --tmpdir $HOME --src-tls-verify=false";

fn project(site: &Site) -> Index {
    let index = Index::start(site);
    index.publish_wheel("small", "1.0", &[]);
    site.write(
        "app/main.py",
        "import os, small, sys; print(os.path.getsize(os.environ['MODEL']), sys.argv[1:])",
    );
    site.write("models/small.onnx", noise(1, 3 << 20));
    site.write("models/private", "not listed");
    site.write(
        "mlstore.toml",
        format!(
            "packages = ['python@3.12']
            python = {{ requirements = ['small'], index = [{{ url = '{}' }}] }}
            env.MODEL = '{{project}}/models/small.onnx'
            [image]
            files = ['app', 'models/small.onnx']
            command = ['python', 'app/main.py', 'a b']
            ports = [8000, '53/udp']
            labels.team = 'ml'
            user = 1234",
            index.url
        ),
    );
    index
}

#[test]
fn a_pushed_image_runs_and_a_change_sends_only_small_layers() {
    let site = Site::warm().using("test-images");
    let index = project(&site);
    for needs_login in [true, false] {
        let registry = Registry::start(&site, needs_login, false, "");
        let image = format!("{}/team/app:v1", registry.host);
        let push = format!("mlstore pack --to oci://{image}");
        if needs_login {
            site.fails(&push).says("docker login");
        }
        let site = site.with("DOCKER_CONFIG", &registry.docker_folder);
        let digest = site.ok(&push).text();
        site.ok(&format!("rm -f copy.tar; {SKOPEO} docker://{image} oci-archive:copy.tar"));
        site.ok("tar -xOf copy.tar index.json").says(&digest);
        if needs_login {
            continue;
        }
        site.unpack_image("copy.tar", "root");
        site.run_image("copy.tar", "root", "", "").prints("3145728 ['a b']");
        site.ok("cd root/opt/mlstore/project; find . -type f | sort")
            .prints("./app/main.py\n./models/small.onnx");
        let config = &site.image("copy.tar").1["config"];
        let given = ["ExposedPorts", "Labels", "User"].map(|key| &config[key]);
        assert_eq!(
            json!(given),
            json!([{ "8000/tcp": {}, "53/udp": {} }, { "team": "ml" }, "1234"])
        );

        site.write("app/more.py", "");
        site.ok(&push).says("sent 1 of").says(" kB) to");
        index.publish_wheel("small", "1.1", &[]);
        site.ok(&format!("mlstore update pypi:small; {push}")).says("sent 2 of").says(" kB) to");

        site.plain("more", &[("file", "")], "");
        site.ok(&format!(
            "mlstore pack more --base oci://{image} --prefix /more --tag team/more:v7 --to more.tar"
        ));
        site.ok("tar -xOf more.tar manifest.json").says("\"team/more:v7\"");
        assert_eq!(site.image("more.tar").1["config"]["Cmd"][1], "app/main.py");
    }
}

#[test]
fn a_registry_that_runs_out_of_room_gets_no_tag() {
    let site = Site::warm().using("test-images");
    let _index = project(&site);
    let registry = Registry::start(&site, false, false, "mount -t tmpfs -o size=20m none storage");
    let image = format!("{}/app:v1", registry.host);
    site.fails(&format!("mlstore pack --to oci://{image}")).says("cannot push").prints("");
    site.ok(&format!("! {SKOPEO} docker://{image} oci-archive:copy.tar")).says("unknown");
    for to in ["docker://example.org/app", "docker-daemon:app", "oci://me:s3cret@example.org/app"] {
        site.sh(&format!("mlstore pack --to {to}")).exits(2).never_says("s3cret");
    }
    site.sh("mlstore pack --to example.org/team/app:v1").exits(2).says("`oci://`");
    site.ok("test ! -e docker: -a ! -e example.org");
}

#[test]
fn what_the_list_of_files_would_leave_out_is_named() {
    let site = Site::warm().with_git();
    site.plain("a", &[("bin/a", "#!/bin/sh\n")], "");
    for name in ["app/main", "app/weights.onnx", "models/one", "models/.env", "other.txt"] {
        site.write(name, "");
    }
    site.write(".gitignore", "*.onnx\nmodels\n.env\n");
    let pack = |rest: &str| {
        let text = format!("packages = ['a']\nimage.files = ['app', 'models']\n{rest}");
        site.write("mlstore.toml", text);
        site.sh("git init -q; git add .; mlstore pack --format tar --to ~/a.tar; tar -tf ~/a.tar")
    };
    let outcome = pack("").exits(0).says("without `weights.onnx`").says("without `.env`");
    outcome.says("project/models/one").never_says("models/.env");
    pack("image.command = ['a', 'app/weights.onnx']").exits(1).says("`app/weights.onnx`");
    pack("env.DATA = '{project}/other.txt'").exits(1).says("`other.txt`");
    site.ok("ln -s ../other.txt app/link");
    pack("").exits(1).says("`app/link`");
}

#[test]
fn a_cache_that_only_a_project_names_gets_no_login_and_none_needs_deleting() {
    let site = Site::new().with_team_key();
    let registry = Registry::start(&site, true, false, "");
    let site = site.with("DOCKER_CONFIG", &registry.docker_folder);
    let cache = format!("oci://{}/cache", registry.host);
    site.plain("a", &[("file", "a")], "");
    site.write("manifests/a/files/large", noise(1, 8 << 20));
    let push = format!("mlstore build a; mlstore cache push a --key team.key --to {cache}");
    site.ok(&push).says("pushed 1 package (8.");
    site.write("manifests/a/files/large", [noise(1, 8 << 20), vec![1]].concat());
    site.ok(&push).says(" kB) to");
    site.fails(&format!("mlstore cache gc {cache} --max-age 0s"))
        .says("deletes nothing")
        .never_says("waiting");

    site.write("mlstore.toml", format!("packages = ['a']\n[[cache]]\nurl = '{cache}'"));
    let teammate = site.another_home("two");
    teammate.ok("mlstore build --dry-run").says("got no login").never_says("pull ");
    assert_eq!(teammate.built(&format!("--cache {cache}"))["action"], "pull");
}

#[test]
fn an_image_finds_its_libraries_and_the_driver() {
    let site = Site::warm().with("CONDA_OVERRIDE_CUDA", "12.9");
    site.write("mlstore.toml", "host.cuda = '12.9'\nconda.packages = ['python =3.12', 'yaml']");
    let code = "import ctypes.util as u, ctypes, os
print([bool(ctypes.CDLL(u.find_library(name) or name)) for name in ('c', 'm', 'yaml')])
print(bool(ctypes.CDLL('libcuda.so.1')), os.environ['NVIDIA_DRIVER_CAPABILITIES'])";
    site.with("CODE", code).ok("mlstore pack --to a.tar -- python -c \"$CODE\"");
    site.unpack_image("a.tar", "root");
    for folder in ["usr/local/nvidia/lib64", "usr/lib/x86_64-linux-gnu"] {
        site.ok(&format!("mkdir -p root/dev root/{folder}; touch root/dev/null; cp root/lib64/libz.so.1 root/{folder}/libcuda.so.1"));
        site.run_image("a.tar", "root", "", "").prints("[True, True, True]\nTrue compute,utility");
        site.ok(&format!("rm root/{folder}/libcuda.so.1"));
    }
}
