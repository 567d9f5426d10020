//! One entry of conda's list, and which packages belong to one platform or channel.

/// Libraries of one operating system. A final `*` stands for any ending.
const OF_ONE_SYSTEM: &str = "_libgcc_mutex _openmp_mutex _sysroot_* ld_impl_* libgcc* libgomp \
    libstdcxx* libgfortran* libnsl libuuid libxcrypt keyutils alsa-lib attr libcap libudev* \
    libsystemd* libdrm libegl libgl libglvnd libglx libopengl libpciaccess libxkbcommon wayland \
    xcb-util* xkeyboard-config xorg-* dbus sysroot_* kernel-headers_* \
    libcxx* llvm-openmp appnope pyobjc-* python.app libintl* \
    vc vc14_runtime vcomp14 vs20* ucrt m2w64-* msys2-* libwinpthread pywin32* pywinpty winpty \
    win_inet_pton wincertstore icc_rt intel-openmp";

/// What comes in as a dependency, under names or versions that differ between channels.
const OF_ONE_CHANNEL: &str = "_* lib* blas mkl mkl-service mkl_* numpy-base tbb ca-certificates \
    openssl tzdata bzip2 expat ncurses readline sqlite tk xz zlib zstd lz4-c jpeg giflib lcms2 \
    lerc openjpeg freetype fontconfig icu krb5 pcre pcre2 glib gst-plugins-base gstreamer qt-main \
    brotli-bin gmp gnutls nettle python_abi";

/// Despite their names, people ask for these themselves.
const NOT_LOW_LEVEL: &str = "librosa libcst libpysal libsass libtmux libtorch";

const OF_WINDOWS: &str = "vc vc14_runtime vs2015_runtime ucrt";

/// `channel::name=version=build`, in any of conda's spellings.
pub struct CondaSpec<'a> {
    pub channel: Option<&'a str>,
    pub name: &'a str,
    /// All but the channel.
    pub text: &'a str,
    pub without_build: &'a str,
}

impl<'a> CondaSpec<'a> {
    pub fn new(entry: &'a str) -> Self {
        let (channel, text) = match entry.trim().rsplit_once("::") {
            Some((channel, text)) => (Some(channel), text),
            None => (None, entry.trim()),
        };
        let name = text.split([' ', '=', '<', '>', '!', '~', '[']).next().unwrap_or_default();
        let without_build = match text.rsplit_once(['=', ' ']) {
            Some((start, build))
                if start.trim_end().len() > name.len()
                    && start.trim_end().ends_with(|c: char| c.is_alphanumeric() || c == '*')
                    && build.chars().all(|c| c.is_alphanumeric() || "_.+".contains(c)) =>
            {
                start.trim_end()
            }
            // A build with a `*` is a wish, such as `*cuda*`, that any channel can meet.
            _ => text,
        };
        Self { channel, name, text, without_build }
    }

    pub fn has_exact_build(&self) -> bool {
        self.text != self.without_build
    }

    pub fn is_pinned(&self) -> bool {
        self.text[self.name.len()..].starts_with('=')
    }

    pub fn is_of_one_system(&self) -> bool {
        self.is_in(OF_ONE_SYSTEM)
    }

    pub fn is_of_one_channel(&self) -> bool {
        self.is_in(OF_ONE_CHANNEL) && !self.is_in(NOT_LOW_LEVEL)
    }

    pub fn is_of_windows(&self) -> bool {
        self.is_in(OF_WINDOWS)
    }

    fn is_in(&self, names: &str) -> bool {
        names.split(' ').any(|name| match name.strip_suffix('*') {
            Some(start) => self.name.starts_with(start),
            None => self.name == name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_is_told_from_a_version() {
        for (entry, loose) in [("c::a=1.2=h1_0", "a=1.2"), ("a 1.2 py39_0", "a 1.2")] {
            assert_eq!(CondaSpec::new(entry).without_build, loose);
        }
        for entry in ["a", "a=1", "a==1", "a 1", "a = 1", "a >=1, <=2", "a=1=*cuda*", "a[build=b]"]
        {
            assert!(!CondaSpec::new(entry).has_exact_build(), "{entry}");
        }
    }
}
