//! Many more of the random projects that the default tier compares with uv and micromamba.

use crate::support::{compare_seeds, compare_with_micromamba, compare_with_uv};

#[test]
fn a_thousand_projects_get_what_uv_gives() {
    compare_seeds(100..1100, compare_with_uv);
}

#[test]
fn a_thousand_sets_get_what_micromamba_gives() {
    compare_seeds(100..1100, compare_with_micromamba);
}
