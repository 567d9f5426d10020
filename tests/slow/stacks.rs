//! The Python stacks.

use std::io::Write;

use crate::support::{Server, Site, sha256, tar_of};

fn in_example(name: &str) -> Site {
    let site = Site::new();
    site.copy_in(&format!("examples/{name}"), ".");
    site
}

#[test]
fn ludwig_trains_an_epoch_and_torchvision_reads_an_image() {
    let site = in_example("ludwig").as_tester("root");
    site.ok("mlstore run ludwig@0.6.4 -- ludwig train --config config.yaml --dataset points.csv; \
             ls results/*/model")
        .says("model_weights");
    site.ok("mlstore run ludwig@0.6.4 -- python -c 'import PIL.Image, torchvision.io
PIL.Image.new(\"RGB\", (3, 2)).save(\"a.png\"); \
    print(torchvision.io.read_image(\"a.png\").shape)'; mlstore verify")
        .prints("torch.Size([3, 2, 3])");
}

#[test]
fn tvm_and_pytorch_share_a_process() {
    in_example("tvm-pytorch")
        .ok("mlstore run -- python vector_add.py; mlstore verify")
        .prints("tensor([10., 11., 12., 13.])");
}

#[test]
fn h5py_and_horovod_are_compiled_once_for_the_team() {
    let site = in_example("h5py").with_team_key();
    site.copy_in("examples/horovod", ".");
    let script = "mlstore run $0 -- python round_trip.py; \
                  mlstore run $0 horovod@0.28.1 -- horovodrun -np 2 --gloo python allreduce.py; \
                  mlstore verify";
    let run = |site: &Site, flag: &str| {
        site.ok(&script.replace("$0", flag))
            .says("HDF5 1.12.2 [1 4 9]")
            .says("[0]<stdout>:sum 3")
            .says("[1]<stdout>:sum 3")
    };
    run(&site, "").says("build script of pypi-h5py").says("build script of pypi-horovod");
    site.ok(
        "for spec in '' horovod@0.28.1; do mlstore cache push $spec --to cache --key team.key; \
         done",
    );
    run(&site.teammate("a-longer-home").with("MLSTORE_CACHES", "cache"), "--no-build")
        .never_says("script of")
        .never_says("solving");
}

#[test]
fn an_sdist_gets_its_crates_in_the_fetch_step() {
    let site = Site::new();
    site.write(
        "crate/Cargo.toml",
        "[package]\nname = 'demo'\nversion = '1.0.0'\nedition = '2021'\n[dependencies]\n\
         itoa = '=1.0.11'\n",
    );
    site.write(
        "crate/src/main.rs",
        "fn main() { println!(\"{}\", itoa::Buffer::new().format(42)); }",
    );
    site.ok("cd crate; mlstore run rust -- cargo generate-lockfile");
    let files = [
        ("Cargo.toml", site.read("crate/Cargo.toml")),
        ("Cargo.lock", site.read("crate/Cargo.lock")),
        ("src/main.rs", site.read("crate/src/main.rs")),
        (
            "pyproject.toml",
            "build-system = { requires = ['setuptools<70', 'setuptools-rust<1.9'], build-backend = \
             'setuptools.build_meta' }\nproject = { name = 'mlstorecrates', version = '1.0' }\n\
             [[tool.setuptools-rust.bins]]\ntarget = 'demo'\n"
                .into(),
        ),
    ]
    .map(|(name, text)| (format!("mlstorecrates-1.0/{name}"), text));
    let mut sdist = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    sdist
        .write_all(&tar_of(
            &files.each_ref().map(|(name, text)| (b'0', name.as_str(), text.as_str())),
        ))
        .unwrap();
    let sdist = sdist.finish().unwrap();
    let name = "mlstorecrates-1.0.tar.gz";
    site.write(
        "index/mlstorecrates/index.html",
        format!("<a href=\"{name}#sha256={}\">{name}</a>", sha256(&sdist)),
    );
    site.write(&format!("index/mlstorecrates/{name}"), sdist);
    let site = site.with("PIP_EXTRA_INDEX_URL", Server::of_folder(site.path("index")).url);
    site.ok("mlstore init python-numpy@3.9 pypi:mlstorecrates; mlstore lock; mlstore fetch; \
             mlstore run --offline -- demo")
        .prints("42");
    assert!(site.read("mlstore.lock").contains("itoa-1.0.11.crate"));
}
