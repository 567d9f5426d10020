//! The examples as images, which other tools read and which run with nothing of the host.

use crate::repositories::onnx_search;
use crate::support::Site;

/// Has skopeo read the archive, and umoci unpack it into `NAME/rootfs`.
pub fn unpack(site: &Site, name: &str) {
    site.using("test-images").ok(&format!(
        "skopeo --insecure-policy copy docker-archive:{name}.tar dir:$HOME/{name}-for-docker
        skopeo --insecure-policy copy oci-archive:{name}.tar oci:$HOME/{name}:latest
        umoci unpack --rootless --image ~/{name}:latest ../{name}"
    ));
}

#[test]
fn the_cxx_example_runs_from_its_image_on_both_processors() {
    let site = Site::warm();
    site.copy_in("examples/onnx-cxx", "");
    let answer = site.ok("mlstore run -- onnx-cxx").text();
    site.ok("mlstore pack --to x86.tar -- onnx-cxx");
    unpack(&site, "x86");
    site.run_image("x86.tar", "../x86/rootfs", "", "").prints(&answer);

    site.ok("mlstore pack --platform linux-arm64 --to arm.tar -- onnx-cxx");
    unpack(&site, "arm");
    site.ok("cp /usr/bin/qemu-aarch64-static ../arm/rootfs/qemu");
    site.run_image("arm.tar", "../arm/rootfs", "/qemu", "").prints(&answer);
}

#[test]
fn the_python_example_runs_from_its_image_and_syft_lists_its_packages() {
    let site = onnx_search();
    site.write(".gitignore", "*.tar\n");
    site.ok("mlstore init python@3.13 --from pyproject.toml
        cp mlstore.toml ../plain.toml; printf '[env]\\nMODEL_DIR = \"/model\"' >> mlstore.toml
        mlstore pack --to app.tar -- onnx-search; cp ../plain.toml mlstore.toml");
    unpack(&site, "app");
    site.ok(r#"mlstore run -- python -c '
import os, shutil
from onnx_search import model_file
os.makedirs("../app/rootfs/model/onnx")
for name in ["tokenizer.json", "onnx/model.onnx"]:
    shutil.copy(model_file(name), "../app/rootfs/model/" + name)'"#);
    let question = "'Who barks?' 'Rain is wet.' 'The dog is loud.'";
    site.run_image("app.tar", "../app/rootfs", "", question).prints("The dog is loud.");

    let listed = site
        .using("test-images")
        .with("SYFT_CHECK_FOR_APP_UPDATE", "false")
        .ok("mlstore sbom > ../bom.json; unshare -rn syft convert ../bom.json -o purls")
        .text()
        .to_lowercase();
    // What the image has, by the files that conda packages and wheels come with.
    let wheels = site.ok("cd ../app/rootfs/opt/mlstore/store/*-python-environment-*/lib/python3.13
        find site-packages -maxdepth 1 -type d -name '*.dist-info' -printf '%f\\n'");
    for name in wheels.text().lines().filter(|name| !name.starts_with("onnx_search")) {
        let purl = name.trim_end_matches(".dist-info").replace('-', "@").replace('_', "-");
        assert!(listed.contains(&format!("pkg:pypi/{}", purl.to_lowercase())), "{purl}: {listed}");
    }
    let python = site.ok("mlstore info --json python@3.13").json();
    for pin in python["packages"][0]["recipe"]["pins"]["conda"]["files"].as_array().unwrap() {
        let file = pin.as_str().unwrap().split(' ').next().unwrap().rsplit('/').next().unwrap();
        let name = file.rsplitn(3, '-').last().unwrap();
        assert!(listed.contains(&format!("pkg:conda/{name}@")), "{name}: {listed}");
    }
}
