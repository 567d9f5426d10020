//! Environment markers, as they are on the oldest system that a lock is for.

use uv_pep508::{MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree};

use crate::error::{Result, WithContext};
use crate::model::{Arch, Os, Target, python_series, system_version};

pub struct Markers(MarkerEnvironment);

impl Markers {
    /// `python` is a whole version, such as `3.12.4`.
    pub fn of(target: &Target, python: &str) -> Result<Self> {
        let (sys_platform, platform_system, release) = match target.platform.os {
            Os::Linux => ("linux", "Linux", "4.18.0".into()),
            Os::Darwin => ("darwin", "Darwin", darwin_release(&target.min_os)),
        };
        let platform_machine = match (target.platform.os, target.platform.arch) {
            (_, Arch::X86_64) => "x86_64",
            (Os::Linux, Arch::Arm64) => "aarch64",
            (Os::Darwin, Arch::Arm64) => "arm64",
        };
        let values = MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: python,
            os_name: "posix",
            platform_machine,
            platform_python_implementation: "CPython",
            platform_release: &release,
            platform_system,
            platform_version: "",
            python_full_version: python,
            python_version: &python_series(python),
            sys_platform,
        };
        Ok(Self(values.try_into().context(|| format!("the version `{python}` of Python"))?))
    }

    pub fn holds(&self, marker: &str) -> Result<bool> {
        let tree = marker.parse::<MarkerTree>().context(|| format!("the marker `{marker}`"))?;
        Ok(tree.evaluate(&self.0, &[]))
    }

    /// uv's `message`, with `words` in place of the long marker of `only_here`.
    pub fn shorten(&self, message: &str, words: &str) -> String {
        let tree = self.only_here().parse::<MarkerTree>().ok();
        let Some(marker) = tree.and_then(MarkerTree::try_to_string) else { return message.into() };
        // That advice is about a setting that mlstore has made.
        let is_ours =
            |line: &&str| message.contains(&marker) && line.contains("`tool.uv.environments`");
        let lines = Vec::from_iter(message.lines().filter(|line| !is_ours(line))).join("\n");
        lines.replace(&format!("split (markers: {marker})"), words).replace(&marker, words)
    }

    /// A marker that holds for this platform and Python alone.
    pub fn only_here(&self) -> String {
        let Self(values) = self;
        format!(
            "sys_platform == '{}' and platform_machine == '{}' and python_full_version == '{}' and \
             os_name == 'posix' and implementation_name == 'cpython' and \
             platform_python_implementation == 'CPython'",
            values.sys_platform(),
            values.platform_machine(),
            values.python_full_version()
        )
    }
}

/// The kernel's version in that macOS. macOS went from 15 to 26.
fn darwin_release(macos: &str) -> String {
    let [major, minor, ..] = system_version(macos);
    format!("{}.{minor}.0", if major < 26 { major + 9 } else { major - 1 })
}

#[test]
fn a_mac_has_the_release_of_its_oldest_system() {
    for (macos, release) in [("12.0", "21.0.0"), ("15.4", "24.4.0"), ("26.0", "25.0.0")] {
        let target = Target { min_os: macos.into(), ..Target::baseline(crate::testing::MAC) };
        let markers = Markers::of(&target, "3.12.4").unwrap();
        assert!(markers.holds(&format!("platform_release == '{release}'")).unwrap());
        assert!(markers.holds(&markers.only_here()).unwrap());
        assert!(!markers.holds("platform_system == 'Linux' or python_version < '3.12'").unwrap());
    }
}
