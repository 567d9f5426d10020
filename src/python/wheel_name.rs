//! What a wheel's file name says about where it runs.

use crate::model::{Arch, Distribution, Download, Os, Platform, Target, system_version};

/// The CPython that wheels must run on.
pub struct Interpreter {
    /// The 9 of Python 3.9.
    pub minor: u32,
    /// It was built without the GIL, and so has an ABI of its own.
    pub free_threaded: bool,
    pub target: Target,
}

/// One of the platforms in a wheel's name.
#[derive(Clone, Debug, PartialEq)]
pub struct WheelTag {
    /// `None` for pure Python.
    pub platform: Option<Platform>,
    /// The oldest macOS or glibc.
    pub min_os: Option<String>,
}

impl WheelTag {
    /// Systems that mlstore has no platform for are left out.
    pub fn all(file_name: &str) -> Vec<Self> {
        let tags = file_name
            .strip_suffix(".whl")
            .and_then(|stem| stem.rsplit('-').next())
            .unwrap_or_default();
        tags.split('.').flat_map(|tag| Self::parse(tag).unwrap_or_default()).collect()
    }

    /// That of `machine` if the wheel has it, else its first.
    pub fn best_guess(file_name: &str, machine: Platform) -> Option<Self> {
        Self::all(file_name).into_iter().min_by_key(|tag| tag.platform != Some(machine))
    }

    /// The oldest system on which one of `files` `fits`, if that is newer than the target's.
    pub fn newer_system(
        files: &[String],
        target: &Target,
        fits: impl Fn(&str, &str) -> bool,
    ) -> Option<String> {
        let systems = files.iter().flat_map(|name| {
            let ours =
                Self::all(name).into_iter().filter(|it| it.platform == Some(target.platform));
            ours.filter_map(|tag| tag.min_os).filter(|system| fits(name, system))
        });
        let oldest = systems.min_by_key(|system| system_version(system))?;
        Some(oldest).filter(|oldest| system_version(oldest) > system_version(&target.min_os))
    }

    fn parse(tag: &str) -> Option<Vec<Self>> {
        if tag == "any" {
            return Some(vec![Self { platform: None, min_os: None }]);
        }
        let older = [
            ("manylinux1_", "manylinux_2_5_"),
            ("manylinux2010_", "manylinux_2_12_"),
            ("manylinux2014_", "manylinux_2_17_"),
        ];
        let tag = older.into_iter().fold(tag.to_string(), |tag, (old, new)| tag.replace(old, new));
        let (os, min_os, processor) = match tag.splitn(4, '_').collect::<Vec<_>>()[..] {
            ["macosx", major, minor, processor] => {
                (Os::Darwin, Some(format!("{major}.{minor}")), processor)
            }
            ["manylinux", major, minor, processor] => {
                (Os::Linux, Some(format!("{major}.{minor}")), processor)
            }
            _ => (Os::Linux, None, tag.strip_prefix("linux_")?),
        };
        let processors: &[Arch] = match processor {
            "arm64" | "aarch64" => &[Arch::Arm64],
            "x86_64" | "intel" => &[Arch::X86_64],
            "universal2" => &[Arch::Arm64, Arch::X86_64],
            _ => &[],
        };
        // No Mac with Apple Silicon is older than 11.0, whatever a universal wheel says.
        let oldest = |arch| {
            min_os.clone().map(|version| {
                if (os, arch) == (Os::Darwin, Arch::Arm64) && version.starts_with("10.") {
                    "11.0".into()
                } else {
                    version
                }
            })
        };
        Some(
            processors
                .iter()
                .map(|&arch| Self { platform: Some(Platform { os, arch }), min_os: oldest(arch) })
                .collect(),
        )
    }
}

/// That of a wheel or an sdist, if it is one of `project`. The name of an old sdist has dashes of
/// its own, so each dash is tried.
pub fn version_of(project: &Distribution, file: &str) -> Option<uv_pep440::Version> {
    let stem = Download::archive_stem(file)?;
    stem.match_indices('-').find_map(|(at, _)| {
        stem[..at].parse().ok().filter(|name: &Distribution| name == project)?;
        let rest = &stem[at + 1..];
        if file.ends_with(".whl") { rest.split('-').next()? } else { rest }.parse().ok()
    })
}

/// `name-version[-build]-python-abi-platform.whl`.
pub struct WheelName {
    pub name: Distribution,
    pub version: String,
    /// Its leading digits as a number, and the rest.
    build: Option<(u64, String)>,
    pythons: String,
    abis: String,
    tags: Vec<WheelTag>,
}

impl WheelName {
    pub fn parse(file_name: &str) -> Option<Self> {
        let parts: Vec<_> = file_name.strip_suffix(".whl")?.split('-').collect();
        let [name, version, ref build @ .., pythons, abis, _] = parts[..] else { return None };
        let build = build.first().map(|tag| {
            let rest = tag.trim_start_matches(|c: char| c.is_ascii_digit());
            (tag[..tag.len() - rest.len()].parse().unwrap_or(u64::MAX), rest.into())
        });
        Some(Self {
            name: name.parse().ok()?,
            version: version.into(),
            build,
            pythons: pythons.into(),
            abis: abis.into(),
            tags: WheelTag::all(file_name),
        })
    }

    /// Higher is better. `None` if it does not run there.
    pub fn fitness(&self, interpreter: &Interpreter) -> Option<impl Ord + use<>> {
        let minor = interpreter.minor;
        let Target { platform, ref min_os, .. } = interpreter.target;
        let stable_abi = if interpreter.free_threaded { "abi3t" } else { "abi3" };
        let is_own_abi = |abi: &str, python: &str| match interpreter.free_threaded {
            true => abi.strip_suffix('t') == Some(python),
            false => abi.trim_end_matches('m') == python,
        };
        let of_python = |tag: &str, abi: &str| {
            let kind = tag.get(..3)?;
            let digits = tag.get(3..)?;
            let since = if digits.is_empty() { 0 } else { digits.parse().ok()? };
            match (kind, abi) {
                ("cp3", _) if since == minor && is_own_abi(abi, tag) => Some((2, since)),
                ("cp3", _) if since <= minor && abi == stable_abi => Some((1, since)),
                ("cp3", "none") if since == minor => Some((1, since)),
                ("py3", "none") if since <= minor => Some((0, since)),
                _ => None,
            }
        };
        let of_system = |tag: &WheelTag| {
            let oldest = system_version(tag.min_os.as_deref().unwrap_or_default());
            let fits =
                tag.platform.is_none_or(|its| its == platform) && oldest <= system_version(min_os);
            fits.then_some((tag.platform.is_some(), oldest))
        };
        // Each part of the name may be a list, and the wheel suits every combination.
        let with_any_abi = |tag| self.abis.split('.').filter_map(|abi| of_python(tag, abi)).max();
        let python = self.pythons.split('.').filter_map(with_any_abi).max()?;
        let (is_native, oldest) = self.tags.iter().filter_map(of_system).max()?;
        // A wheel for one processor is smaller than a universal one. The rest is uv's order.
        let is_thin = self.tags.iter().all(|tag| tag.platform.is_none_or(|its| its == platform));
        Some((is_native, python, is_thin, oldest, self.build.clone()))
    }
}

#[test]
fn a_wheel_fits_if_any_of_its_abis_does() {
    let target = Target::baseline(crate::testing::MAC);
    for (tags, expected) in [
        ("cp310-abi3.abi3t", [true, true]),
        ("cp310-abi3", [true, false]),
        ("cp313-cp313", [true, false]),
        ("cp313-cp313t", [false, true]),
        ("cp314-abi3.abi3t", [false, false]),
        ("py3-none", [true, true]),
    ] {
        let wheel = WheelName::parse(&format!("a-1-{tags}-macosx_11_0_arm64.whl")).unwrap();
        let fits = |free_threaded| {
            let interpreter = Interpreter { minor: 13, free_threaded, target: target.clone() };
            wheel.fitness(&interpreter).is_some()
        };
        assert_eq!([false, true].map(fits), expected, "{tags}");
    }
}
