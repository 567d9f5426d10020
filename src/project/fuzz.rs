use super::{Imported, Project};
use crate::testing::fuzz_text;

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
            let _ = Imported::read(&path, folder.path());
        }
        if let Ok(mut project) = Project::open(folder.path()) {
            ["new", "conda:new", "pypi:new"].into_iter().for_each(|name| {
                project.add("default", name).and_then(|()| project.remove("default", name)).unwrap()
            });
        }
    });
}
