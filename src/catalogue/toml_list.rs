//! Editing a TOML list so that its comments stay where they were.

use toml_edit::{Array, Value};

fn prefix(value: &Value) -> String {
    value.decor().prefix().and_then(|raw| raw.as_str()).unwrap_or_default().into()
}

/// What stands between the last item and the bracket.
fn take_tail(list: &mut Array) -> String {
    let mut tail = String::new();
    if let Some(last) = list.iter_mut().last() {
        tail += last.decor().suffix().and_then(|raw| raw.as_str()).unwrap_or_default();
        last.decor_mut().set_suffix("");
    }
    tail + list.trailing().as_str().unwrap_or_default()
}

/// In a list of one item a line, a comment at the end of a line stays on that line.
pub fn append(list: &mut Array, text: &str) {
    let tail = take_tail(list);
    let Some((comments, closing)) = tail.rsplit_once('\n') else { return list.push(text) };
    let last = list.iter().last().map(prefix).unwrap_or_default();
    let indent = last.rsplit_once('\n').map_or("    ", |(_, indent)| indent);
    list.push_formatted(Value::from(text).decorated(format!("{comments}\n{indent}"), ""));
    list.set_trailing(format!("\n{closing}"));
    list.set_trailing_comma(true);
}

/// The comments around the item stay.
pub fn remove(list: &mut Array, at: usize) {
    let tail = take_tail(list);
    list.set_trailing(&tail);
    let before = prefix(&list.remove(at));
    let kept = before.rsplit_once('\n').map_or("", |(comments, _)| comments);
    let joined = |after: &str| match after.contains('\n') {
        true => format!("{kept}{after}"),
        false => before.clone(),
    };
    match list.get_mut(at) {
        Some(next) => {
            let prefix = joined(&prefix(next));
            next.decor_mut().set_prefix(prefix);
        }
        None if before.contains('\n') || tail.contains('\n') => list.set_trailing(joined(&tail)),
        None => {}
    }
}
