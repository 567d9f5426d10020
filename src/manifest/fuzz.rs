use super::*;
use crate::testing::fuzz_text;
use crate::text::Text;

#[test]
fn specs_pins_requirements_and_wheel_names() {
    let hash = mlstore_store::Digest::of("");
    let pins = [
        format!("conda-forge/noarch/a-1.0-0.conda 1 {hash}"),
        format!("a 1.0 a-1.0.tar.gz 1 {hash}"),
    ];
    let seeds = [
        "a-b-osx-aarch64@2.8+x+y",
        "a_b[c] >=1; os_name == 'x'",
        "a-1-cp39-abi3-macosx_10_9_universal2.manylinux1_x86_64.whl",
        &pins[0],
        &pins[1],
    ];
    fuzz_text(&seeds, |text| {
        if let Ok(spec) = text.parse::<Spec>() {
            assert_eq!(spec.to_string().parse::<Spec>().unwrap(), spec);
        }
        let _ = (
            text.parse::<Requirement>(),
            text.parse::<PythonPin>(),
            text.parse::<CondaPin>().map(|pin| pin.package().0.len()),
        );
        WheelName::parse(text).map(|wheel| wheel.fitness(9, Platform::HOST, "12.0"));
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

#[test]
fn imported_files_and_edited_projects() {
    let folder = tempfile::tempdir().unwrap();
    let seeds = [
        "-r a.yml\na==1 \\\n --hash=x # b\n-e .\n",
        "channels: [a]\ndependencies:\n- a::b=1\n- pip: [c]\n",
        "packages = [ # a\n 'a' , # b\n 'b'\n]\n[conda]\npackages = ['c']\n",
    ];
    fuzz_text(&seeds, |text| {
        for path in ["a.txt", "a.yml", "mlstore.toml"].map(|name| folder.path().join(name)) {
            std::fs::write(&path, text).unwrap();
            let _ = Imported::read(&path);
        }
        if let Ok(mut project) = Project::open(folder.path()) {
            ["new", "conda:new", "pypi:new"]
                .into_iter()
                .for_each(|name| project.add(name).and_then(|()| project.remove(name)).unwrap());
        }
    });
}
