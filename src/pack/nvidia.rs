//! What lets a program in a container find NVIDIA's driver, which the host puts there.

use crate::model::{Arch, Platform, Variables};

/// Where engines that only mount the driver have it.
const MOUNTED: &str = "/usr/local/nvidia";

/// `cuda` is the oldest version that the driver must support.
pub fn add_variables(
    variables: &mut Variables,
    cuda: &str,
    platform: Platform,
    has_own_base: bool,
) {
    // Without these, the container toolkit gives a container no GPU and no `libcuda`.
    let wishes = [
        ("NVIDIA_VISIBLE_DEVICES", "all".into()),
        ("NVIDIA_DRIVER_CAPABILITIES", "compute,utility".into()),
        ("NVIDIA_REQUIRE_CUDA", format!("cuda>={cuda}")),
    ];
    for (name, value) in wishes {
        variables.values.entry(name.into()).or_insert(value);
    }
    let processor = match platform.arch {
        Arch::X86_64 => "x86_64",
        Arch::Arm64 => "aarch64",
    };
    let libraries = variables.search.entry("LD_LIBRARY_PATH".into()).or_default();
    libraries.extend(["lib", "lib64"].map(|name| format!("{MOUNTED}/{name}")));
    // The toolkit uses the host's own folder, which on Debian is one that our glibc does not know.
    libraries.extend(has_own_base.then(|| format!("/usr/lib/{processor}-linux-gnu")));
    variables.search.entry("PATH".into()).or_default().push(format!("{MOUNTED}/bin"));
}
