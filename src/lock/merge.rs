//! A lock with git's conflict marks, as the start of a new one.

use crate::model::{LockFile, Pins};
use crate::text::Text;

/// The recipes and pins of both sides, ours first. Where the two pin a table differently, it is
/// solved again, with the versions of both preferred. A side that cannot be read gives nothing.
pub fn both_sides(text: &Text) -> LockFile {
    let [mut ours, theirs] =
        text.sides_of_conflict().map(|side| LockFile::parse(&side).unwrap_or_default());
    for recipe in theirs.recipes() {
        let mut merged = ours.recipe(&recipe.spec).unwrap_or(recipe).clone();
        add_pins(&mut merged.pins, &recipe.pins);
        ours.put(merged);
    }
    for (spec, id) in theirs.resolved {
        ours.resolved.entry(spec).or_insert(id);
    }
    ours
}

fn add_pins(ours: &mut Pins, theirs: &Pins) {
    if let (Some(ours), Some(theirs)) = (&mut ours.conda, &theirs.conda)
        && ours != theirs
    {
        let mut further = theirs.files.clone();
        further.retain(|pin| ours.files.iter().all(|own| own.package().0 != pin.package().0));
        ours.files.extend(further);
        ours.request.clear();
    }
    if let (Some(ours), Some(theirs)) = (&mut ours.python, &theirs.python)
        && ours != theirs
    {
        let mut further = theirs.files.clone();
        further.retain(|pin| ours.files.iter().all(|own| own.name != pin.name));
        ours.files.extend(further);
        ours.request.clear();
    }
}
