use super::*;
use crate::testing::fuzz_text;
use crate::text::Text;

#[test]
fn specs_pins_and_requirements() {
    let hash = mlstore_store::Digest::of("");
    let pins = [
        format!("conda-forge/noarch/a-1.0-0.conda 1 {hash}"),
        format!("a 1.0 a-1.0.tar.gz 1 {hash}"),
    ];
    let seeds = ["a-b-osx-aarch64@2.8+x+y", "a_b[c] >=1; os_name == 'x'", &pins[0], &pins[1]];
    fuzz_text(&seeds, |text| {
        if let Ok(spec) = text.parse::<Spec>() {
            assert_eq!(spec.to_string().parse::<Spec>().unwrap(), spec);
        }
        let _ = (
            text.parse::<Requirement>(),
            text.parse::<PythonPin>(),
            text.parse::<CondaPin>().map(|pin| pin.package().0.len()),
        );
    });
}

#[test]
fn manifests_and_locks() {
    let seeds = [
        include_str!("../../manifests/tensorflow-cpu/2.8.0.toml"),
        include_str!("../../manifests/horovod/0.28.1.toml"),
        include_str!("../../manifests/zstd/1.5.2.lock"),
    ];
    fuzz_text(&seeds, |text| {
        if let Ok(text) = Text::new("name".into(), text.as_bytes()) {
            let _ = (
                overlay::resolve(&text, &"a-darwin-arm64@1".parse().unwrap()),
                LockFile::parse(&text),
            );
        }
    });
}
