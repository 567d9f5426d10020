//! Present-day repositories, with their real dependencies.

use crate::support::Site;

/// The example, for a user who reaches the model hub as this process does.
pub fn onnx_search() -> Site {
    let site = Site::warm();
    site.copy_in("examples/onnx-search", "");
    let settings = std::env::vars().filter(|(name, _)| name.starts_with("HF_"));
    settings.fold(site, |site, (name, value)| site.with(&name, value))
}

#[test]
fn a_pyproject_repository_runs_its_tests_with_a_real_model() {
    let site = onnx_search();
    site.ok("mlstore init --from pyproject.toml; mlstore run -- pytest").says("1 passed");
    site.ok("sed -i s/argmax/argmin/ src/onnx_search/__init__.py");
    site.fails("mlstore run -- pytest").says("1 failed");
}

#[test]
fn one_project_locks_pytorch_for_processors_and_for_cuda() {
    let site = Site::warm();
    site.write(
        "mlstore.toml",
        "packages = ['python@3.13']
         platforms = ['darwin-arm64', 'linux-x86_64']
         python.requirements = ['torch', 'onnxruntime']
         platform.darwin-arm64.host.min-os = '14.0'
         platform.linux-x86_64.conda.packages = ['pytorch =2.10 cpu*']
         [environment.gpu]
         platforms = ['linux-x86_64']
         host.cuda = '12.9'
         conda.packages = ['pytorch =2.10 cuda*']",
    );
    site.ok("mlstore lock")
        .never_says("pypi:onnxruntime:")
        .never_says("unpacking project-conda-linux-x86_64@0+gpu");
    site.ok("grep -o '\"onnxruntime [0-9][^ ]*' mlstore.lock | sort -u | wc -l").prints("1");
    site.ok(
        "grep -E 'pytorch-2.10.*cpu' mlstore.lock; grep -E 'pytorch-2.10.*cuda129' mlstore.lock",
    );
    site.ok("grep '\"torch .*whl' mlstore.lock").says("macosx").never_says("linux");
    site.ok(
        "mlstore run -- python -c 'import onnxruntime, torch; print(torch.ones(2).sum().item())'",
    )
    .prints("2.0");
}

#[test]
fn a_kernel_that_was_registered_once_imports_what_is_added_later() {
    let site = Site::warm();
    site.ok("mlstore init python@3.12 pypi:ipykernel pypi:nbclient");
    site.ok("mlstore run -- python -m ipykernel install --user --name project");
    let runner = site.ok("mlstore run -- sh -c 'command -v jupyter-execute'").text();
    site.write(
        "a.ipynb",
        r#"{"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [{"cell_type": "code",
            "metadata": {}, "outputs": [], "execution_count": null,
            "source": "import tabulate"}]}"#,
    );
    let execute = format!("{runner} --kernel_name=project a.ipynb");
    site.fails(&execute).says("No module named 'tabulate'");
    site.ok(&format!("mlstore add pypi:tabulate; {execute}"));
}
