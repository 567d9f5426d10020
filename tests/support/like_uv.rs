//! Random projects on indexes of their own, with `uv sync` as the judge of what is installed.

use std::collections::BTreeMap;

use super::{Random, Server, Site, sha256, zip_of};

const NAMES: usize = 8;
const RANGES: [&str; 14] = ["<3", ">=2", "!=2", "<=2", "", "", "", "", "", "", "", "", "", ""];
const MARKERS: [&str; 8] = [
    "sys_platform == 'linux'",
    "sys_platform == 'win32'",
    "sys_platform != 'linux'",
    "python_version < '3.12'",
    "python_version >= '3.12'",
    "platform_machine == 'aarch64' or platform_machine == 'x86_64'",
    "implementation_name == 'pypy'",
    "platform_system != 'Darwin' and python_full_version >= '3.12.1'",
];
const TAGS: [&str; 7] = [
    "1-py3-none-any",
    "cp312-none-any",
    "cp312-cp312-manylinux2014_x86_64",
    "cp312-cp312-manylinux_2_28_x86_64",
    "cp39-abi3-manylinux_2_28_x86_64",
    "py3-none-manylinux_2_17_x86_64",
    "cp312-cp312-macosx_11_0_arm64",
];
/// Each module says which file it is from.
const SHOW: &str = "import importlib.metadata as all
for one in sorted(all.distributions(), key=lambda one: one.name):
    print(one.locate_file(one.name + '.py').read_text(), bool(one.read_text('direct_url.json')))";

struct Maker<'a> {
    site: &'a Site,
    url: &'a str,
    random: Random,
    /// The path of each page → its links.
    pages: BTreeMap<String, String>,
}

impl Maker<'_> {
    /// Of a name after `after`, so that there is no circle.
    fn requirement(&mut self, after: usize) -> String {
        let name = after + 1 + self.random.below(NAMES - after);
        let extra = if self.random.one_in(5) { "[more]" } else { "" };
        let marker = self.random.one_in(4).then(|| format!(" ; {}", self.random.pick(&MARKERS)));
        format!("p{name}{extra}{}{}", self.random.pick(&RANGES), marker.unwrap_or_default())
    }

    fn requirements(&mut self, most: usize, after: usize) -> Vec<String> {
        let count = if after < NAMES { self.random.below(most + 1) } else { 0 };
        (0..count).map(|_| self.requirement(after)).collect()
    }

    fn publish(&mut self, index: &str, number: usize, version: usize) {
        let mut metadata = format!(
            "Metadata-Version: 2.1\nName: p{number}\nVersion: {version}\nProvides-Extra: more\n"
        );
        let python =
            if self.random.one_in(12) { self.random.pick(&[">=3.12", ">=3.13"]) } else { ">=3.8" };
        metadata += &format!("Requires-Python: {python}\n");
        for line in self.requirements(2, number) {
            metadata += &format!("Requires-Dist: {line}\n");
        }
        for line in self.requirements(1, number).iter().filter(|line| !line.contains(';')) {
            metadata += &format!("Requires-Dist: {line} ; extra == 'more'\n");
        }
        let mut tags = Vec::from_iter(TAGS.into_iter().filter(|_| self.random.one_in(6)));
        tags.extend((tags.is_empty() || !self.random.one_in(6)).then_some("py3-none-any"));
        let yanked = if self.random.one_in(15) { "data-yanked" } else { "" };
        for tag in tags {
            let file = format!("p{number}-{version}-{tag}.whl");
            let inner = |name| format!("p{number}-{version}.dist-info/{name}");
            let content = zip_of(&[
                (&format!("p{number}.py"), &format!("# {index}/{file}")),
                (&inner("METADATA"), &metadata),
                (&inner("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
                (&inner("RECORD"), ""),
            ]);
            self.site.write(&format!("www/{index}/p{number}/{file}"), &content);
            let path = format!("www/{index}/p{number}/index.html");
            let page = self.pages.entry(path.clone()).or_default();
            let hash = sha256(content);
            *page += &format!(
                "<a href='{file}#sha256={hash}' data-requires-python='{python}' {yanked}>{file}</a>\n"
            );
            self.site.write(&path, page);
        }
    }

    /// A project's tables, with no `[tool.uv]`.
    fn project(&mut self, name: &str, further: &[String]) -> String {
        let mut needed = [&self.requirements(2, 0), further].concat();
        if self.random.one_in(4) {
            let (name, marker) =
                (1 + self.random.below(NAMES), self.random.pick(&[("==", "!="), ("!=", "==")]));
            needed.push(format!("p{name}<3 ; sys_platform {} 'linux'", marker.0));
            needed.push(format!("p{name}>=3 ; sys_platform {} 'linux'", marker.1));
        }
        let python = self.random.pick(&[">=3.10", ">=3.12", "==3.12.*"]);
        let [extra, dev, test, docs] = [(); 4].map(|()| self.requirements(1, 0));
        let dev = String::from_iter(dev.iter().map(|line| format!("{line:?}, ")));
        format!(
            "[project]\nname = '{name}'\nversion = '1'\nrequires-python = '{python}'\n\
             dependencies = {needed:?}\noptional-dependencies = {{ a = {extra:?}, all = ['{name}[a]'] }}\n\
             [dependency-groups]\ndev = [{dev}{{ include-group = 'test' }}]\ntest = {test:?}\ndocs = {docs:?}\n"
        )
    }

    fn settings(&mut self) -> String {
        let (url, random) = (self.url, &mut self.random);
        let mut lines = vec![format!(
            "index = [{{ name = 'team', url = '{url}/team', explicit = {} }}]",
            !random.one_in(3)
        )];
        let [tied, limited, forced] = [(); 3].map(|()| format!("p{}", 1 + random.below(NAMES)));
        let marker = if random.one_in(2) {
            format!(", marker = {:?}", random.pick(&MARKERS))
        } else {
            String::new()
        };
        let direct = self.pages["www/main/p8/index.html"].split(['\'', '#']).nth(1).unwrap();
        let choices = [
            (3, format!("sources.{tied} = [{{ index = 'team'{marker} }}]")),
            (
                if tied == "p8" { usize::MAX } else { 4 },
                format!("sources.p8.url = '{url}/main/p8/{direct}'"),
            ),
            (4, format!("constraint-dependencies = ['{limited}{}']", random.pick(&RANGES[..4]))),
            (4, format!("override-dependencies = ['{forced}=={}']", 1 + random.below(3))),
            (
                5,
                format!(
                    "index-strategy = '{}'",
                    random.pick(&["unsafe-best-match", "unsafe-first-match"])
                ),
            ),
            (8, format!("resolution = '{}'", random.pick(&["lowest", "lowest-direct"]))),
            (8, "fork-strategy = 'fewest'".into()),
            (8, format!("environments = [{:?}]", random.pick(&MARKERS))),
        ];
        lines.extend(choices.into_iter().filter(|(odds, _)| random.one_in(*odds)).map(|it| it.1));
        format!("[tool.uv]\n{}\n", lines.join("\n"))
    }

    /// Writes the repository to `ours`. Gives the folder to work in, and whether that is a project.
    fn repository(&mut self) -> (&'static str, bool) {
        let shape = self.random.below(6);
        let mut root = match shape {
            0 => String::new(),
            1 | 2 => self.project("root", &["left".into()]),
            _ => self.project("root", &[]),
        };
        root += &self.settings();
        if shape > 2 {
            root += if self.random.one_in(4) { "default-groups = ['docs']" } else { "" };
            self.site.write("ours/pyproject.toml", root);
            return (".", true);
        }
        root += "workspace.members = ['members/*']\nsources.left.workspace = true\n";
        self.site.write("ours/pyproject.toml", root);
        for (name, further) in [("left", &[][..]), ("right", &["left[a]".to_string()])] {
            let text = self.project(name, further) + "[tool.uv]\npackage = false";
            self.site.write(&format!("ours/members/{name}/pyproject.toml"), text);
        }
        if self.random.one_in(2) { ("members/right", true) } else { (".", shape > 0) }
    }
}

/// Panics if the two differ. True if both have installed the project, and false if both refuse it.
pub fn compare_with_uv(seed: u64) -> bool {
    let site = Site::warm();
    let server = Server::of_folder(site.path("www"));
    let mut maker =
        Maker { site: &site, url: &server.url, random: Random::new(seed), pages: BTreeMap::new() };
    for number in 1..=NAMES {
        (1..=3).for_each(|version| maker.publish("main", number, version));
        let versions = if maker.random.one_in(4) { vec![2] } else { vec![1, 2, 3, 4] };
        versions.into_iter().for_each(|version| maker.publish("team", number, version));
    }
    let (folder, is_project) = maker.repository();
    let tools = site.ok("mlstore build uv python@3.12").text();
    let [uv, python] = Vec::from_iter(tools.lines())[..] else { panic!("{tools}") };
    let site = site
        .with("UV_DEFAULT_INDEX", format!("{}/main", server.url))
        .with("UV_PYTHON", format!("{python}/bin/python3"))
        .with("UV_PYTHON_DOWNLOADS", "never")
        .with("UV_NO_CACHE", 1)
        .with("UV_PROJECT_ENVIRONMENT", site.path("venv").display())
        .with("SHOW", SHOW);
    if maker.random.one_in(2) {
        site.ok(&format!("cd ours; {uv}/bin/uv lock || true"));
        (1..=NAMES).for_each(|number| maker.publish("main", number, 5));
    }
    let (flags, keys) = match maker.random.below(if is_project { 4 } else { 1 }) {
        1 => ("--extra all", "extras = ['all']"),
        2 => ("--no-default-groups --group docs --group test", "groups = ['docs', 'test']"),
        _ => ("", ""),
    };
    let theirs = site.sh(&format!(
        "cp -r ours theirs; cd theirs/{folder}; {uv}/bin/uv sync {flags}
        $UV_PROJECT_ENVIRONMENT/bin/python -c \"$SHOW\""
    ));
    site.write(
        &format!("ours/{folder}/mlstore.toml"),
        format!("packages = ['python@3.12']\n[python]\nproject = '.'\n{keys}"),
    );
    let ours = site.sh(&format!("cd ours/{folder}; mlstore run -- python -c \"$SHOW\""));
    let files = site.ok("find ours -name '*.toml' -exec tail -v -n +1 {} +").text();
    assert_eq!(
        (ours.code == Some(0), ours.text()),
        (theirs.code == Some(0), theirs.text()),
        "seed {seed}\n{files}\n--- mlstore\n{}\n--- uv\n{}",
        ours.stderr,
        theirs.stderr
    );
    ours.code == Some(0)
}
