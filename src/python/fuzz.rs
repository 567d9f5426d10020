use super::wheel_name::{Interpreter, WheelName};
use super::{entry_point, failure};
use crate::model::Target;
use crate::testing::{MAC, fuzz_text};

#[test]
fn wheel_names_entry_points_and_uvs_messages() {
    let seeds = [
        "a-1-cp39-abi3-macosx_10_9_universal2.manylinux1_x86_64.whl",
        "a = b.c:d.e [f]",
        "No solution found for https://me:a@host/b?token=c",
    ];
    let interpreter = Interpreter { minor: 9, free_threaded: false, target: Target::baseline(MAC) };
    fuzz_text(&seeds, |text| {
        WheelName::parse(text).map(|wheel| wheel.fitness(&interpreter));
        let _ = entry_point(text, "python");
        failure::explain_failure(text);
    });
}
