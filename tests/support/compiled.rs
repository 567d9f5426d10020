//! A small package of C files, for tests of how they are compiled.

use super::Site;

/// Compiles each file by itself, `$jobs` at a time.
const SCRIPT: &str = r#"mkdir "$out/share"
printf '%s\n' *.c | xargs -P "$jobs" -I % $CC -g -Werror -Ifirst -Isecond $flags -c % -o "$out/share/%.o""#;

pub struct Compiled {
    pub site: Site,
    /// No other test has it, so a warm home has no objects for it.
    pub name: String,
}

impl Compiled {
    /// It has the files `0.c` and so on. Only the first includes `second/value.h`.
    pub fn new(site: Site, files: usize) -> Self {
        let name = format!("c{}", site.folder.parent().unwrap().file_name().unwrap().display());
        let package = Self { site, name: name.to_lowercase() };
        package.write("second/value.h", "#define VALUE 1\n");
        package.write("0.c", "#include <value.h>\nint first(void) { return VALUE; }\n");
        for number in 1..files {
            let code =
                format!("const char *f{number}(void) {{ return __FILE__ __DATE__ __TIME__; }}\n");
            package.write(&format!("{number}.c"), &code);
        }
        package.manifest("deps.build = ['cc']", "", "");
        package
    }

    pub fn on(&self, site: Site) -> Self {
        Self { site, name: self.name.clone() }
    }

    pub fn write(&self, path: &str, text: &str) {
        self.site.write(&format!("manifests/{}/src/{path}", self.name), text);
    }

    /// `before` and `after` stand around the compiles in its script.
    pub fn manifest(&self, head: &str, before: &str, after: &str) {
        let head = format!("source = [{{ path = 'src' }}]\n{head}");
        self.site.scripted(&self.name, &head, &format!("{before}\n{SCRIPT}\n{after}"));
    }

    /// How many files were cached, compiled here and compiled elsewhere.
    #[track_caller]
    pub fn build(&self, flags: &str) -> [u64; 3] {
        let built = self.site.built(&format!("{} {flags}", self.name));
        ["cached", "local", "remote"].map(|key| built["compiles"][key].as_u64().unwrap())
    }

    /// As `build`. The result must be what compiling every file here gives.
    #[track_caller]
    pub fn build_and_compare(&self, flags: &str) -> [u64; 3] {
        let counts = self.build(flags);
        let check = format!("MLSTORE_EXECUTOR= mlstore build {} --check", self.name);
        self.site.ok(&check).says("came out the same").says(": 0 files cached");
        counts
    }
}
