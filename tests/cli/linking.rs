//! Compiled packages: run paths, relocation, and TensorFlow from C.

use crate::support::Site;

pub const CLANG: &str = "deps.build = ['clang@18']";

#[test]
fn a_program_linked_in_a_shell_runs_outside_it() {
    let site = Site::warm();
    site.scripted(
        "libb",
        CLANG,
        "mkdir $out/lib; cd $out/lib
        cc -shared -fPIC -Wl,-soname,libb.so.2 -o libb.so.2 -xc - \
            <<< 'int b(void) { return 42; }'; ln -s libb.so.2 libb.so",
    );
    let manifest = format!(
        "{CLANG}\ndeps.run = ['libb']\n\
         export = {{ library-path = ['lib'], pkg-config.a.libs = ['a'] }}"
    );
    site.scripted(
        "liba",
        &manifest,
        "mkdir $out/lib; cc -shared -fPIC -o $out/lib/liba.so -xc - -lb <<< 'int b(void); \
         int a(void) { return b(); }'",
    );
    site.write("main.c", "int a(void); int main(void) { return a(); }");
    site.sh(
        "mlstore run liba pkg-config -- sh -c 'cc main.c $(pkg-config --cflags --libs a) -o main'; \
         env -i ./main",
    )
    .exits(42);
}

#[test]
fn strings_that_share_a_tail_with_the_prefix_survive_relocation() {
    for backend in ["namespaces", "landlock"] {
        let site = Site::warm().with("MLSTORE_SANDBOX", backend);
        site.write(
            "manifests/a/a.c",
            "#include <stdio.h>
            int main(void) { puts(OUT \"/share/demo/\"); puts(\"demo/\"); \
                printf(OUT \"\\n%d\\n\", fopen(OUT \"/share/demo/file\", \"r\") != 0); }",
        );
        site.scripted(
            "a",
            &format!("{CLANG}\nsource = [{{ path = 'a.c' }}]"),
            r#"mkdir -p $out/{bin,share/demo}; touch $out/share/demo/file
            cc -O2 -g -Wl,-O2 -DOUT="\"$out\"" a.c -o $out/bin/a"#,
        );
        let prefix = site.ok("mlstore build a --check").text();
        site.ok("mlstore run a -- a | tr -s /")
            .prints(&format!("{prefix}/share/demo/\ndemo/\n{prefix}\n1"));
    }
}

#[test]
fn a_prefix_that_cannot_be_rewritten_is_refused_unless_excused() {
    let site = Site::warm();
    let script = "mkdir $out/lib; cc -shared -o $out/lib/wide.so -xc - \
                  <<< \"const void *path = L\\\"$out\\\";\"";
    site.scripted("a", CLANG, script);
    site.fails("mlstore build a").says("hidden-prefix").says("lib/wide.so");
    site.scripted(
        "a",
        &format!(
            "{CLANG}\naudit.excuse = [{{ finding = 'hidden-prefix', reason = 'never read' }}]"
        ),
        script,
    );
    site.ok("mlstore build a");
}

#[test]
fn march_native_is_refused_with_the_reason() {
    let site = Site::warm();
    site.scripted("a", CLANG, "cc -march=native -c -xc /dev/null -o $out/a.o");
    site.fails("mlstore build a")
        .says("-march=native is refused: the result would depend on the processor");
}

#[test]
fn a_librarys_stub_does_not_reach_the_hosts_programs() {
    let site = Site::warm();
    let script = "mkdir $out/lib; cc -shared -o $out/lib/libz.so.1 -xc /dev/null";
    site.scripted("stub", CLANG, script);
    site.ok("mlstore run stub -- sh -c 'echo ${LD_LIBRARY_PATH-unset}'").prints("unset");
    site.scripted("exported", &format!("{CLANG}\nexport.library-path = ['lib']"), script);
    site.fails("mlstore build exported").says("shadows-system");
}

#[test]
fn tensorflow_is_alone_on_the_loader_path() {
    let site = Site::warm();
    let names = site.ok("mlstore run tensorflow-cpu@2.8.0 -- sh -c 'ls $LD_LIBRARY_PATH'").text();
    assert!(
        names.lines().count() == 6 && names.lines().all(|name| name.starts_with("libtensorflow")),
        "{names}"
    );
    // Every program of the host, so git, curl and ssh wherever they are installed.
    site.write("libraries", "#!/bin/sh\nldd /usr/bin/[cgs]* 2> /dev/null | sed 's/ (0x.*//'\n");
    let outside = site.ok("./libraries").says("libc.so").text();
    assert_eq!(site.ok("mlstore run tensorflow-cpu@2.8.0 -- ./libraries").text(), outside);
}

#[test]
fn a_static_library_does_not_remember_when_it_was_made() {
    let site = Site::warm();
    site.scripted(
        "a",
        CLANG,
        "cc -c -xc - -o a.o <<< 'int a;'; ar rcU $out/liba.a a.o; sleep 1; ranlib -U $out/liba.a",
    );
    site.ok("mlstore run clang@18 -- nm $(mlstore build a --check)/liba.a")
        .says("came out the same")
        .says(" B a");
}

#[test]
fn two_copies_of_one_program_each_get_their_own_run_path() {
    let site = Site::warm();
    site.scripted(
        "a",
        CLANG,
        "mkdir -p $out/{bin,lib,libexec/deep}; cd $out
        cc -shared -fPIC -o lib/libb.so -xc - <<< 'int b(void) { return 0; }'
        cc -o bin/a -xc - -Llib -lb <<< 'int b(void); int main(void) { return b(); }'; \
            cp bin/a libexec/deep",
    );
    site.ok("cd $(mlstore build a); env -i bin/a; env -i libexec/deep/a");
}

#[test]
fn a_program_with_a_large_bss_stays_small_when_it_gets_a_run_path() {
    let site = Site::warm();
    site.ok("mkdir -p manifests/a/files/{bin,lib}; cd manifests/a/files
        echo 'char big[300 << 20]; int b(void); int main(void) { return b() + big[1 << 28]; }' > a.c
        echo 'int b(void) { return 42; }' > b.c
        /usr/bin/cc -shared -fPIC b.c -o lib/libb.so
        /usr/bin/cc a.c -Llib -lb -o bin/pie
        /usr/bin/cc a.c -Llib -lb -no-pie -o bin/fixed");
    site.plain("a", &[], "");
    site.ok("cp -r $(mlstore build a) a; chmod -R u+w a; find a -size +200k").prints("");
    for program in ["a/bin/pie", "a/bin/fixed"] {
        site.sh(program).exits(42);
        site.sh(&format!("strip {program}; {program}")).exits(42);
    }
}

#[test]
fn a_prebuilt_library_is_made_to_load_one_more() {
    let site = Site::warm();
    site.write("main.c", "int a(void); int main(void) { return a(); }");
    site.ok("mkdir -p manifests/a/files/{lib,private}; cd manifests/a/files; \
            mlstore run clang@18 -- bash -ec '
        cc -shared -fPIC -o private/libb.so -xc - <<< \"int b(void) { return 42; }\"
        cc -shared -fPIC -o lib/liba.so.1 -xc - <<< \"int b(void); int a(void) { return b(); }\"'
        ln -s liba.so.1 lib/liba.so");
    let with = |load: &str| {
        let rest = format!("export.library-path = ['lib']\nlayout.load = {{ {load} }}");
        site.manifest("a", &format!("source = [{{ path = 'files' }}]\n{rest}"));
        site.sh("mlstore run a clang@18 -- cc main.c -la -o main; env -i ./main")
    };
    with("").exits(1).says("undefined-symbol");
    with("'lib/liba.so' = ['libb.so']").exits(42);
    with("'lib/liba.so' = ['libnone.so']")
        .exits(1)
        .says("neither the package nor a run dependency");
    with("'lib' = ['libb.so']").exits(1).says("no file of the package");
}

#[test]
fn tensorflow_from_googles_wheel_adds_tensors_when_linked_and_loads_by_dlopen_alone() {
    let site = Site::new();
    site.copy_in("examples/c-tensorflow", ".");
    site.ok("mlstore run --locked tensorflow-cpu@2.8.0+wheel pkg-config -- ./run.sh add")
        .prints("TensorFlow 2.8.0: [11, 22]");
    site.ok("cc open.c -o open; mlstore run tensorflow-cpu@2.8.0+wheel -- ./open libtensorflow.so")
        .prints("TensorFlow 2.8.0");
    // The project's own Python, of another version, is the one that runs.
    site.ok("mlstore run tensorflow-cpu@2.8.0+wheel python-numpy@3.10 -- python --version")
        .says("Python 3.10");
}
