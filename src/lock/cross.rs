//! Which packages are cross-compiled. That follows from the manifests, and never from this machine.

use crate::catalogue::Catalogue;
use crate::model::{Platform, Recipe};

/// The platform on which the recipe's compiler makes code for the recipe's, if that is another.
pub fn build_platform(recipe: &Recipe, catalogue: &Catalogue) -> Option<Platform> {
    let manifest = &recipe.manifest;
    // Apple's tools run only on a Mac.
    if manifest.build.is_none() || !manifest.host.tools.is_empty() {
        return None;
    }
    let found = catalogue.cross_from(&manifest.deps.build.specs);
    found.filter(|platform| *platform != recipe.spec.platform)
}
