//! Python extensions of four back ends, built on one Linux machine for three platforms.

use crate::images::unpack;
use crate::support::{Site, assert_signed};

/// setuptools with C, C++ and Cython; meson-python; maturin; scikit-build-core with pybind11.
const SDISTS: [&str; 6] =
    ["markupsafe", "ujson", "pyyaml", "contourpy", "rpds-py", "mapbox-earcut"];

const COMPUTE: &str = "import contourpy, mapbox_earcut, numpy, platform, rpds, similarity, ujson
from markupsafe import _speedups
import yaml._yaml
line = contourpy.contour_generator(z=[[0, 0], [1, 1]]).lines(0.5)[0]
square = numpy.array([[0., 0], [1, 0], [1, 1], [0, 1]])
corners = mapbox_earcut.triangulate_float64(square, numpy.array([4], 'uint32'))
print(
    platform.machine(), _speedups._escape_inner('<'), ujson.dumps([1]), rpds.List([1, 2]).first,
    yaml.load('3', yaml.CLoader), len(corners), line[0][1],
    similarity.cosine(numpy.ones(4), numpy.ones(4)),
)";
const ANSWER: &str = "&lt; [1] 1 3 6 0.5 1.0";

#[test]
fn one_linux_machine_builds_the_extensions_of_three_platforms() {
    let site = Site::warm().with_team_key().in_new("project");
    site.copy_in("examples/python-extension", "");
    let more = format!(
        "requirements = {SDISTS:?}\nno-binary = {SDISTS:?}\nconstraints = ['mapbox-earcut<2']\nsdist.pyyaml.deps.run = ['conda:yaml']"
    );
    site.write("mlstore.toml", site.read("mlstore.toml") + &more);
    site.write("compute.py", COMPUTE);
    site.ok("mlstore run -- python compute.py").prints(&format!("x86_64 {ANSWER}"));
    site.ok("for platform in linux-x86_64 linux-arm64 darwin-arm64; do
            mlstore build --locked --platform $platform
            mlstore cache push --platform $platform --to ../cache --key ../team.key
        done");

    site.ok("mlstore pack --platform linux-arm64 --to ../arm.tar -- python compute.py");
    let outside = site.within("..");
    unpack(&outside, "arm");
    outside.ok("cp /usr/bin/qemu-aarch64-static ../arm/rootfs/qemu");
    outside.run_image("arm.tar", "../arm/rootfs", "/qemu", "").prints(&format!("aarch64 {ANSWER}"));

    let mac = site.teammate("a-mac").with("MLSTORE_TEST_MACHINE", "darwin-arm64");
    mac.ok("mlstore build --locked --cache ../cache").never_says("running the build script");
    mac.ok("mlstore list").says("pypi-similarity").never_says("cc-").never_says("rust-");
    let built = format!("{{similarity,{}}}", SDISTS.join(","));
    let modules = mac.ok(&format!("find $MLSTORE_HOME/store/*-pypi-{built}-* -name '*.so'")).text();
    assert!(modules.lines().count() > SDISTS.len(), "{modules}");
    let apple = site.using("test-ld64");
    for module in modules.lines() {
        assert!(module.ends_with(".cpython-312-darwin.so"), "{module}");
        assert_signed(module.as_ref());
        apple
            .ok(&format!("$TOOLS/bin/arm64-*-otool -hLv {module}"))
            .says("ARM64")
            .says("libSystem");
    }
    mac.ok(&format!("grep -h Tag: $MLSTORE_HOME/store/*-pypi-{built}-*/wheel/*/WHEEL | sort -u"))
        .prints("Tag: cp312-cp312-macosx_12_0_arm64");

    site.ok(&format!(
        "for platform in linux-x86_64 linux-arm64 darwin-arm64; do
            for spec in '' pypi-{{{}}}; do
                mlstore build --check --platform $platform $spec || differs=1
            done
        done
        test -z \"$differs\"",
        SDISTS.join(",")
    ));
}
