//! Loader and linker failures, compiled for real as ELF and as Mach-O.

use crate::linking::CLANG;
use crate::support::{Outcome, Site, noise};

/// `library OUTPUT SOURCE FLAG…` and `program …` compile for one platform.
#[derive(Clone, Copy)]
struct Format {
    platform: &'static str,
    functions: &'static str,
    ending: &'static str,
}

const ELF: Format = Format {
    platform: "linux-x86_64",
    ending: "so",
    functions: r#"
        compile() { c++ -std=c++14 -fPIC -nostdlib++ -o "$1" -xc++ - -xnone "${@:3}" <<< "$2"; }
        library() { compile "$@" -shared -Wl,-soname,"${1##*/}"; }
        program() { compile "$@"; }
        here='-Wl,-rpath,$ORIGIN'"#,
};

const MACH_O: Format = Format {
    platform: "darwin-arm64",
    ending: "dylib",
    functions: "
        compile() { c++ -std=c++14 --target=\"${TARGET-arm64-apple-macos12}\" -fuse-ld=lld \
            -nostdlib -Wl,-fixup_chains,-headerpad_max_install_names \\
          -o \"$1\" -xc++ - -xnone \"${@:3}\" <<< \"$2\"; }
        library() { compile \"$@\" -dynamiclib -Wl,-install_name,\"${NAME-@rpath/${1##*/}}\" \
            -Wl,-undefined,dynamic_lookup; }
        program() { compile \"$@\"; }
        here=-Wl,-rpath,@loader_path",
};

const USES_F: &str = "'int f(); int main() { return f(); }'";
const DEFINES_F: &str = "'int f() { return 0; }'";

impl Format {
    fn compile(&self, site: &Site, script: &str) {
        site.with("SCRIPT", format!("{}\nso={}\n{script}", self.functions, self.ending))
            .ok(r#"mlstore run clang@18 -- bash -ec "$SCRIPT""#);
    }

    fn doctor(&self, site: &Site, paths: &str) -> Outcome {
        site.sh(&format!("so={}; mlstore doctor --platform {} {paths}", self.ending, self.platform))
    }

    fn site_with(&self, script: &str) -> Site {
        let site = Site::warm();
        self.compile(&site, script);
        site
    }
}

#[test]
fn a_library_is_found_by_the_loaders_rules_or_reported() {
    for format in [ELF, MACH_O] {
        let site = format.site_with(&format!(
            "library libf.$so {DEFINES_F}; program lost {USES_F} libf.$so; \
             program found {USES_F} libf.$so $here"
        ));
        format.doctor(&site, "found").exits(0);
        format
            .doctor(&site, "lost")
            .exits(1)
            .says("missing-library")
            .says("you would see")
            .says("add the run path");
        let variable = if format.ending == "so" { "LD_LIBRARY_PATH" } else { "DYLD_LIBRARY_PATH" };
        format.doctor(&site.with(variable, site.folder.display()), "lost").exits(0);
        let finding = &format.doctor(&site, "lost --json").json()["findings"][0];
        assert_eq!(
            [&finding["kind"], &finding["severity"], &finding["file"]],
            ["missing-library", "error", "lost"]
        );
    }
}

#[test]
fn rpath_reaches_a_librarys_libraries_and_runpath_does_not() {
    let site = ELF.site_with(&format!(
        "library libf.so {DEFINES_F}; clang=$(dirname $(readlink -f $CC))/../../bin/clang-18
        $clang -shared -nostdlib -fuse-ld=lld -o libg.so -xc++ - -xnone libf.so \
            <<< 'int f(); int g() {{ return f(); }}'
        for tags in enable disable; do program $tags 'int g(); int main() {{ return g(); }}' \
            libg.so $here -Wl,--$tags-new-dtags; done"
    ));
    site.ok("./disable; mlstore doctor disable");
    site.sh("./enable").exits(127);
    site.fails("mlstore doctor enable").says("libg.so` needs `libf.so`");
}

#[test]
fn an_so_where_a_dylib_is_wanted() {
    let site = MACH_O.site_with(&format!(
        "library libtensorflow.dylib {DEFINES_F}; program main {USES_F} libtensorflow.dylib $here; \
         mv libtensorflow.{{dylib,so}}"
    ));
    MACH_O
        .doctor(&site, "main")
        .exits(1)
        .says("Library not loaded")
        .says("a `.so` where a `.dylib` is wanted");
}

#[test]
fn the_wrong_processor_or_system() {
    let site = MACH_O.site_with(&format!(
        "library arm.dylib {DEFINES_F}; TARGET=x86_64-apple-macos12 library intel.dylib {DEFINES_F}"
    ));
    ELF.compile(&site, &format!("library elf.so {DEFINES_F}"));
    MACH_O.doctor(&site, "intel.dylib").exits(1).says("illegal hardware instruction");
    MACH_O.doctor(&site, "elf.so").exits(1).says("it is for linux-x86_64");
    ELF.doctor(&site, "arm.dylib").exits(1).says("it is for darwin-arm64");
    site.ok("mlstore run llvm@15 -- llvm-lipo -create intel.dylib arm.dylib -output fat.dylib");
    MACH_O.doctor(&site, "fat.dylib").exits(0);
    site.manifest("a", "host.cpu = ['sse4.2', 'sve2']");
    site.fails("mlstore build a").says("with `sve2`, which this one lacks");
}

#[test]
fn a_library_of_another_version_lacks_a_symbol() {
    for format in [ELF, MACH_O] {
        let site = format.site_with(
            "library libtorch.$so 'namespace image { int read_file(int) { return 0; } }'
            library libvision.$so 'namespace image { int read_file(int); } __attribute__((weak)) \
                int spare(); \
                int g() { return image::read_file(1) + spare(); }' libtorch.$so $here",
        );
        format.doctor(&site, "libvision.$so").exits(0);
        format.compile(&site, &format!("library libtorch.$so {DEFINES_F}"));
        format
            .doctor(&site, "libvision.$so")
            .exits(1)
            .says("it wants `image::read_file(int)`")
            .never_says("spare");
    }
}

#[test]
fn a_plugin_is_judged_with_its_host() {
    for format in [ELF, MACH_O] {
        let site = format.site_with(&format!(
            "library libhost.$so {DEFINES_F}; \
             library libplugin.$so 'int f(); int g() {{ return f(); }}'"
        ));
        format.doctor(&site, "libplugin.$so").exits(1).says("`f()`");
        format.doctor(&site, "libplugin.$so libhost.$so").exits(0);
    }
}

#[test]
fn the_other_string_abi_and_a_missing_symbol_version() {
    let site = ELF.site_with(
        "library libold.so $'#include <string>\\nint f(const std::string &) { return 0; }' \
         -D_GLIBCXX_USE_CXX11_ABI=0
        library libuser.so $'#include <string>\\nint f(const std::string &); \
            int g(std::string &s) { return f(s); }' libold.so $here
        for v in 2 1; do echo \"V$v { global: *; };\" > map; \
            library libv.so 'int f() { return 0; }' -Wl,--version-script=map
          [ $v = 1 ] || program main 'int f(); int main() { return f(); }' libv.so $here; done",
    );
    ELF.doctor(&site, "libuser.so")
        .exits(1)
        .says("other C++ string ABI")
        .says("-D_GLIBCXX_USE_CXX11_ABI=0");
    ELF.doctor(&site, "main").exits(1).says("version `V2' not found");
}

#[test]
fn a_system_newer_than_the_target_in_archives_too() {
    let site = MACH_O.site_with(&format!(
        "TARGET=arm64-apple-macos13 compile new.o {DEFINES_F} -c; ar rcS libLLVM.a new.o"
    ));
    MACH_O
        .doctor(&site, "libLLVM.a --min-os 12.3")
        .exits(1)
        .says("needs macOS 13.0")
        .says("built for newer macOS version");
    MACH_O.doctor(&site, "libLLVM.a --min-os 13.0").exits(0);
    ELF.compile(
        &site,
        "program main $'#include <threads.h>\\nint main() { thrd_yield(); }'
        compile new.o 'extern \"C\" int gettid(); int f() { return gettid(); }' -c; \
            ar rc libnew.a new.o",
    );
    ELF.doctor(&site, "main --min-os 2.17").exits(1).says("needs glibc 2.28");
    ELF.doctor(&site, "libnew.a --min-os 2.28").exits(1).says("needs glibc 2.30");
}

#[test]
fn a_broken_signature_and_a_homebrew_path() {
    let site = MACH_O.site_with(&format!(
        "library libf.dylib 'const char *text = \"signed words\";'; \
         LC_ALL=C sed -i s/signed/SIGNED/ libf.dylib
        NAME=/opt/homebrew/lib/libzstd.1.dylib library brew.dylib {DEFINES_F}; \
            program main {USES_F} brew.dylib"
    ));
    MACH_O.doctor(&site, "libf.dylib").exits(1).says("bad-signature").says("Killed: 9");
    MACH_O
        .doctor(&site, "main")
        .exits(1)
        .says("host-reference")
        .says("/opt/homebrew/lib/libzstd.1.dylib");
}

#[test]
fn a_hand_written_pc_file_and_two_libraries_of_one_name() {
    let site = ELF.site_with(&format!(
        "mkdir one two; library one/libf.so {DEFINES_F}; library two/libf.so 'int g;'"
    ));
    site.write("tensorflow.pc", "prefix=usr/local\nLibs: -L${prefix}/lib -ltensorflow\n");
    site.fails("mlstore doctor tensorflow.pc")
        .says("must be absolute")
        .says("library not found for -ltensorflow");
    site.ok("mlstore doctor one two").says("duplicate-library");
}

#[test]
fn a_pc_file_is_read_as_pkg_config_and_the_compiler_read_it() {
    let site = Site::new();
    site.write("own/libf.a", "");
    site.write("other/low.pc", "Requires: top\nLibs: -L${pcfiledir}/../own\n");
    site.write("middle.pc", "Requires: low >= 1.0\n");
    let doctor = |text: &str| {
        site.write("top.pc", text);
        site.sh("PKG_CONFIG_PATH=$PWD/other mlstore doctor $PWD/top.pc")
    };
    doctor("Libs: -L ${pcfiledir}/own -l f -lgomp -lquadmath\n").exits(0);
    doctor("Requires: middle\nLibs: -lf\n").exits(0);
    doctor("Libs: -lf\n").exits(1).says("library not found for -lf");
    doctor("Cflags: -I /nowhere\n").exits(1).says("`/nowhere`, which is not there");
    doctor("Requires: middle, nosuch > 2\n").exits(1).says("there is no `nosuch.pc`");
    site.plain("a", &[("lib/pkgconfig/a.pc", "Requires: nosuch\n")], "");
    site.ok("mlstore build a; mlstore log a").says("there is no `nosuch.pc`");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_audit_agrees_with_the_loader_on_its_tokens_and_processor_folders() {
    let site = ELF.site_with(&format!(
        "library libf.so {DEFINES_F}; program main {USES_F} -L. -lf '-Wl,-rpath,$ORIGIN/$LIB'"
    ));
    let mut found = 0;
    for folder in ["lib", "lib64", "lib/x86_64-linux-gnu"] {
        for variant in ["", "/glibc-hwcaps/x86-64-v2"] {
            site.ok(&format!(
                "rm -rf a; mkdir -p a/{folder}{variant}; cp main a; cp libf.so a/{folder}{variant}"
            ));
            let runs = site.sh("a/main").code == Some(0);
            ELF.doctor(&site, "a/main").exits(if runs { 0 } else { 1 });
            found += usize::from(runs);
        }
    }
    assert_eq!(found, 2);
    site.ok("echo other >> libf.so; cp libf.so a/lib/x86_64-linux-gnu");
    ELF.doctor(&site, "a/lib").exits(0).never_says("duplicate-library");
}

const SNAPSHOT: &str = "struct SnapshotReader { static constexpr long kBufferBytes = 1 << 30; };
const long *bytes() { return &SnapshotReader::kBufferBytes; }
";

#[test]
fn an_undefined_constexpr_member_is_stopped_until_a_patch_defines_it() {
    let site = Site::warm();
    site.write("manifests/a/snapshot.cc", SNAPSHOT);
    let patch = format!(
        "--- a/snapshot.cc\n+++ b/snapshot.cc\n\
         @@ -1,2 +1,3 @@\n {}constexpr long SnapshotReader::kBufferBytes;\n",
        SNAPSHOT.replacen('\n', "\n ", 1).replace("}\n", "}\n+")
    );
    site.write("manifests/a/define.patch", patch);
    let script =
        "mkdir $out/lib; c++ -std=c++14 -shared -fPIC snapshot.cc -o $out/lib/libsnapshot.so";
    site.scripted("a", &format!("{CLANG}\nsource = [{{ path = 'snapshot.cc' }}]"), script);
    site.fails("mlstore build a")
        .says("`SnapshotReader::kBufferBytes`")
        .says("definition outside its class");
    site.scripted(
        "a",
        &format!("{CLANG}\nsource = [{{ path = 'snapshot.cc', patches = ['define.patch'] }}]"),
        script,
    );
    site.ok("mlstore build a");

    site.plain("b", &[], "[export]\nlibrary-path = ['lib']");
    MACH_O.compile(
        &site,
        "mkdir -p manifests/b/files/lib; \
         library manifests/b/files/lib/libs.dylib \"$(cat manifests/a/snapshot.cc)\"",
    );
    site.fails("mlstore build b-darwin-arm64")
        .says("Symbol not found: __ZN14SnapshotReader12kBufferBytesE, expected in flat namespace");
    site.plain("b", &[], "");
    site.ok("mlstore build b-darwin-arm64").says("warning").says("in prebuilt files");
}

#[test]
fn a_built_file_may_name_neither_the_host_nor_a_build_dependency() {
    let site = Site::warm();
    for (script, kind) in [
        ("pwd > $out/file", "host-reference"),
        ("cc -shared -xc /dev/null -Wl,-rpath,/usr/local/lib -o $out/liba.so", "host-reference"),
        ("command -v cc > $out/file", "undeclared-reference"),
    ] {
        site.scripted("a", CLANG, script);
        site.fails("mlstore build a").says(kind).says("audit.excuse");
    }
}

#[test]
fn a_failed_builds_log_names_the_package_to_add() {
    let site = Site::warm();
    for script in [
        "cc -shared -xc /dev/null -lzstd",
        "cc --target=arm64-apple-macos12 -fuse-ld=lld -nostdlib -dynamiclib -xc /dev/null -lzstd",
        "cc -c -xc - <<< '#include <zstd.h>'",
        "pkg-config --libs libzstd",
    ] {
        site.scripted("a", "deps.build = ['clang@18', 'pkg-config']", script);
        site.fails("mlstore build a").says("is in `zstd@1.5.2`: add it to `deps.run`");
    }
}

#[test]
fn garbled_binaries_give_findings_and_never_a_panic() {
    let site = ELF.site_with(&format!(
        "library libf.so {DEFINES_F}; program elf {USES_F} libf.so $here; \
         compile f.o {DEFINES_F} -c; ar rc libf.a f.o"
    ));
    MACH_O.compile(
        &site,
        &format!("library libf.dylib {DEFINES_F}; program macho {USES_F} libf.dylib $here"),
    );
    site.ok("mlstore run llvm@15 -- llvm-lipo -create libf.dylib -output fat");
    for (seed, name) in
        ["libf.so", "elf", "libf.a", "libf.dylib", "macho", "fat"].into_iter().enumerate()
    {
        let whole = std::fs::read(site.path(name)).unwrap();
        let busy: Vec<_> = (8..whole.len()).filter(|at| whole[at - 3..=*at] != [0; 4]).collect();
        for (round, dice) in noise(seed as u64, 300 * 12).chunks(12).enumerate() {
            let mut bytes = whole.clone();
            for die in dice.chunks(3) {
                bytes[busy[usize::from(u16::from_le_bytes([die[0], die[1]])) % busy.len()]] =
                    [0xff, 0, die[2]][round % 3];
            }
            site.write(&format!("garbled/{round}-{name}"), bytes);
        }
        if name != "libf.a" {
            (1..20).for_each(|part| {
                site.write(
                    &format!("short/{part}-{name}"),
                    &whole[..8 + (whole.len() / 3 - 8) * part / 20],
                )
            });
        }
    }
    for format in [ELF, MACH_O] {
        format.doctor(&site, "garbled").exits(1).says("malformed");
        let report = format.doctor(&site, "short --json").exits(1).json();
        assert!(report["errors"].as_u64().unwrap() >= 5 * 19, "{report:#}");
    }
    site.plain("a", &[], "");
    site.ok("cp -r garbled manifests/a/files");
    site.ok("mlstore build a; mlstore log a").says("malformed");
    site.fails("mlstore build a-darwin-arm64").says("cannot set the run paths of `");
}

#[test]
fn a_header_that_dyld_refuses_is_reported_if_its_sdk_is_new_enough() {
    let site = MACH_O.site_with(&format!(
        "for sdk in 11.0 12.0; do
            library $sdk.dylib {DEFINES_F} -Wl,-no_uuid,-platform_version,macos,11.0,$sdk
        done"
    ));
    MACH_O.doctor(&site, "11.0.dylib").exits(0);
    MACH_O.doctor(&site, "12.0.dylib").exits(1).says("refused-by-dyld").says("missing LC_UUID");
}
