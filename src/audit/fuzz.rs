use super::*;
use crate::model::Platform;
use crate::testing::fuzz_text;

#[test]
fn pc_files_and_symbol_names() {
    let folder = tempfile::tempdir().unwrap();
    let subject = Subject {
        path: folder.path().join("a.pc"),
        name: "a.pc".into(),
        hosts: Hosts::Any,
        target: None,
    };
    let search = Search {
        platform: Platform::of_this_program(),
        machine: Platform::of_this_program(),
        system: System::Bare,
        library_path: Vec::new(),
        also_present: Default::default(),
        fallback_path: Vec::new(),
    };
    let audit = Audit { search, neighbours: Vec::new(), store: None };
    let symbol = "_ZN1a1fERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
    fuzz_text(
        &["a=/x\nb=${a}${a}\\\n/y # c\nLibs: -L${b} '-lz'\nCflags: -I${pcfiledir}\n", symbol],
        |text| {
            std::fs::write(&subject.path, text).unwrap();
            let _ = (
                pkg_config::check(&audit, &subject),
                names::is_exported_under_other_abi(text, &[symbol]),
                names::may_be_in_system_library(text),
            );
        },
    );
}
