//! Whole files, as people and tools write them.

use super::{Imported, Item, ItemKind};
use crate::error::Result;

/// Reads the first of `files`, in a project that has them all.
fn try_read(files: &[(&str, &str)]) -> Result<Imported> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    Imported::read(&folder.path().join(files[0].0), folder.path())
}

fn requirements(content: &str) -> Imported {
    try_read(&[("r.txt", content)]).unwrap()
}

fn environment(content: &str) -> Imported {
    try_read(&[("e.yml", content)]).unwrap()
}

/// Each item of this kind, followed by its number of platforms unless it is for all.
fn texts(imported: &Imported, kind: ItemKind) -> Vec<String> {
    let shown = |item: &Item| match item.platforms.len() {
        0 => item.text.clone(),
        count => format!("{} on {count}", item.text),
    };
    imported.items.iter().filter(|item| item.kind == kind).map(shown).collect()
}

#[test]
fn an_export_with_hashes_gives_no_warning() {
    let imported = requirements(
        "# uv export\n-e .\na==1 ; os_name == 'nt' \\\n    --hash=sha256:0 \\\n    \
         --hash=sha256:1\n    # via b\n",
    );
    assert_eq!(texts(&imported, ItemKind::Requirement), ["-e .", "a==1 ; os_name == 'nt'"]);
    assert_eq!(imported.left, [""; 0]);
}

#[test]
fn places_get_names() {
    let imported = requirements(
        "a @ file:///nowhere/conda-bld/a_16/work\n\
         b @ file:///nowhere/work/dist/b-1.2-py3-none-any.whl#sha256=0\n\
         -e git+https://example.org/x.git@1f#egg=c[d]&subdirectory=s\n\
         git+git@example.org:me/e.git@fix/1\n\
         https://example.org/f_g-1.0%2Bcpu-py3-none-any.whl ; os_name == 'posix'\n\
         https://example.org/archive/main.zip\n",
    );
    let expected = [
        "a",
        "b==1.2",
        "c[d] @ git+https://example.org/x.git@1f#subdirectory=s",
        "e @ git+ssh://git@example.org/me/e.git@fix/1",
        "f_g @ https://example.org/f_g-1.0%2Bcpu-py3-none-any.whl ; os_name == 'posix'",
    ];
    assert_eq!(texts(&imported, ItemKind::Requirement), expected);
    assert_eq!(imported.left.len(), 3, "{:?}", imported.left);
}

#[test]
fn includes_and_folders_are_followed() {
    let main = "-rbase.txt\n--constraint=../c.txt\n-e ../libs/a[x]\nlibs/b\n-e .\n../../c\n\
                ./w-1.0-py3-none-any.whl\nd --no-binary d,E\n";
    let files = [("r/m.txt", main), ("r/base.txt", "z"), ("c.txt", "z<2"), ("libs/b/x", "")];
    let imported = try_read(&files).unwrap();
    let wheel = "w @ ./r/w-1.0-py3-none-any.whl";
    let expected = ["z", "-e ./libs/a[x]", "./libs/b", "-e .", "../c", wheel, "d"];
    assert_eq!(texts(&imported, ItemKind::Requirement), expected);
    assert_eq!(texts(&imported, ItemKind::Constraint), ["z<2"]);
    assert_eq!(texts(&imported, ItemKind::NoBinary), ["d", "e"]);
    assert!(try_read(&[("r.txt", "-r r.txt")]).is_err());
}

#[test]
fn indexes_are_named_and_lose_their_logins() {
    let imported = requirements(
        "-i https://me:SECRET@example.org/a --pre\n--extra-index-url=https://example.org/b\n\
         -f wheels\na @ git+https://SECRET@example.org/a\n",
    );
    let indexes = imported.indexes.iter();
    let indexes: Vec<_> = indexes.map(|i| (&*i.name, &*i.url, i.default)).collect();
    let expected = [
        ("example-org", "https://example.org/a", true),
        ("example-org-2", "https://example.org/b", false),
        ("local", "./wheels", false),
    ];
    assert_eq!(indexes, expected);
    assert_eq!(imported.indexes[2].format.as_deref(), Some("flat"));
    assert_eq!(imported.left.len(), 3);
    assert!(!format!("{imported:?}").contains("SECRET"));
    assert_eq!(requirements("-i https://pypi.example/simple\na").indexes, []);
}

#[test]
fn a_handwritten_environment_keeps_its_meaning() {
    let imported = environment(
        "channels: [https://example.org/t/SECRET/c, nodefaults]\ndependencies:\n- n\n- pip\n\
         - a  # [osx]\n- b # [not win]\n- sel(win): c\n- sel(linux): d=1=*cuda*\n- pip:\n  \
         - e  # [linux64]\n  - |\n    f\n    g\nplatforms: [osx-arm64, win-64]\n\
         variables: {A: 1.10, B: .inf, TOKENIZERS_X: false, HF_TOKEN: SECRET}\n",
    );
    assert_eq!(texts(&imported, ItemKind::Conda), ["n", "pip", "a on 2", "b", "d=1=*cuda* on 2"]);
    assert_eq!(texts(&imported, ItemKind::Requirement), ["e on 1", "f", "g"]);
    assert_eq!(imported.channels, ["https://example.org/c", "conda-forge"]);
    assert_eq!(Vec::from_iter(imported.env.values()), ["1.10", ".inf", "false"]);
    assert_eq!(imported.platforms, ["darwin-arm64".parse().unwrap()]);
    assert_eq!(imported.left.len(), 3, "{:?}", imported.left);
    assert!(!format!("{imported:?}").contains("SECRET"));
}

#[test]
fn a_channel_before_a_name_joins_the_channels() {
    let imported = environment("channels: [conda-forge]\ndependencies: [a/linux-64::b=1]\n");
    assert_eq!(texts(&imported, ItemKind::Conda), ["b=1"]);
    assert_eq!(imported.channels, ["a", "conda-forge"]);
    assert_eq!(imported.left, [""; 0]);
}

#[test]
fn an_export_is_loosened_as_far_as_its_channel_needs() {
    let rest = "dependencies:\n- ca-certificates=2023\n- ld_impl_linux-64=2.38=h1_1\n\
                - python=3.9.1=h2_0\nprefix: /home/me/env\n";
    let imported = environment(&format!("name: a\nchannels: [defaults]\n{rest}"));
    assert_eq!(texts(&imported, ItemKind::Conda), ["python=3.9.1"]);
    assert_eq!((imported.channels.len(), imported.left.len()), (0, 3));

    let imported = environment(&format!("channels: [conda-forge]\n{rest}"));
    let expected = ["ca-certificates=2023", "python=3.9.1=h2_0 on 1", "python=3.9.1 on 3"];
    assert_eq!(texts(&imported, ItemKind::Conda), expected);
}

#[test]
fn a_syntax_error_shows_no_token() {
    let yaml = "channels:\n  - https://example.org/t/SECRET/c\n dependencies:\n  - a\n";
    let message = try_read(&[("e.yml", yaml)]).unwrap_err().to_string();
    assert!(message.contains("line 3") && !message.contains("SECRET"), "{message}");
}

#[test]
fn powershells_utf16_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r.txt");
    let bytes = "\u{feff}a==1\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    std::fs::write(&path, Vec::from_iter(bytes)).unwrap();
    let imported = Imported::read(&path, folder.path()).unwrap();
    assert_eq!(texts(&imported, ItemKind::Requirement), ["a==1", "b"]);
}
