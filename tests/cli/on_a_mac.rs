//! What only a Mac can show.

use crate::support::Site;

const LIBRARY: &str = "deps.build = ['cc']\nexport.library-path = ['lib']";

fn site() -> Site {
    let site = Site::new();
    site.scripted(
        "a",
        LIBRARY,
        "mkdir $out/lib $out/bin
        cc -dynamiclib -o $out/lib/liba.dylib -xc - \
            <<< \"const char *place(void) { return \\\"$out\\\"; }\"
        cc -o $out/bin/a -xc - -L$out/lib -la \
            <<< '#include <stdio.h>
          #include <stdlib.h>
          const char *place(void);
          int main(void) { printf(\"%s %s\", place(), getenv(\"DYLD_LIBRARY_PATH\") ? \"set\" : \
              \"unset\"); }'",
    );
    site
}

#[test]
fn a_compiled_program_is_relocated_signed_and_runs() {
    let site = site();
    let prefix = site.ok("mlstore build a --check").text();
    site.ok(&format!(
        "codesign --verify {prefix}/bin/a {prefix}/lib/liba.dylib; {prefix}/bin/a | tr -s /"
    ))
    .prints(&format!("{prefix} unset"));
    site.ok("mlstore info a").says("seatbelt").says("apple-clang");
}

#[test]
fn the_loader_variable_survives_system_integrity_protection() {
    let site = site();
    site.ok("mlstore run a -- a").says(" set");
    for shell in ["/bin/zsh", "/bin/bash"] {
        site.with("SHELL", shell).ok("echo a | mlstore shell a").says(" set");
    }
}

#[test]
fn tensorflow_loads_when_linked_and_by_dlopen_alone() {
    let site = Site::new();
    site.copy_in("examples/c-tensorflow", ".");
    let prefix = site.ok("mlstore build --locked tensorflow-cpu-darwin-arm64@2.8.0").text();
    site.ok(&format!("codesign --verify {prefix}/lib/*.dylib {prefix}/libpython/lib/*.dylib"));
    // As `pkg-config --cflags --libs tensorflow` gives them.
    let flags = format!(
        "-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -ltensorflow \
         -ltensorflow_framework"
    );
    site.ok(&format!("cc add.c {flags} -o add; env -i ./add")).prints("TensorFlow 2.8.0: [11, 22]");
    site.ok("cc open.c -o open; mlstore run tensorflow-cpu@2.8.0 -- ./open libtensorflow.dylib")
        .prints("TensorFlow 2.8.0");
}

#[test]
fn the_build_folder_is_in_no_file_name_that_is_compiled_in() {
    let site = Site::new();
    let script = r#"mkdir $out/lib; echo 'const char *name = __FILE__;' > a.c
        cc -dynamiclib -o $out/lib/liba.dylib $PWD/a.c"#;
    site.scripted("a", LIBRARY, script);
    site.ok("grep -c /build/source/a.c $(mlstore build a)/lib/liba.dylib").prints("1");
}
