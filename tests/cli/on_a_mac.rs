//! What only a Mac can show.

use crate::support::Site;

const XCODE: &str = "host.tools.apple-clang = '>=13'\nexport.library-path = ['lib']";

fn site() -> Site {
    let site = Site::new();
    site.scripted("a", XCODE, r#"mkdir $out/lib $out/bin
        cc -dynamiclib -Wl,-headerpad_max_install_names -o $out/lib/liba.dylib -xc - <<< "const char *place(void) { return \"$out\"; }"
        cc -Wl,-headerpad_max_install_names -o $out/bin/a -xc - -L$out/lib -la <<< '#include <stdio.h>
          #include <stdlib.h>
          const char *place(void);
          int main(void) { printf("%s %s", place(), getenv("DYLD_LIBRARY_PATH") ? "set" : "unset"); }'"#);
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
