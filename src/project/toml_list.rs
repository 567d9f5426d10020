//! Editing a TOML list so that its comments stay where they were.

use toml_edit::{Array, DocumentMut, Item, Table, Value};

use crate::error::{Result, WithContext};

/// The list under a dotted key. It and its tables are made if they are missing.
pub fn list_at<'a>(document: &'a mut DocumentMut, key: &[&str]) -> Result<&'a mut Array> {
    let no_list = || format!("`{}` is not a list", key.join("."));
    let (last, tables) = key.split_last().context(no_list)?;
    let mut item = document.as_item_mut();
    for name in tables {
        let mut table = Table::new();
        table.set_implicit(true);
        let table = match item.is_inline_table() {
            true => toml_edit::value(table.into_inline_table()),
            false => Item::Table(table),
        };
        item = item.as_table_like_mut().context(no_list)?.entry(name).or_insert(table);
    }
    let entry = item.as_table_like_mut().context(no_list)?.entry(last);
    entry.or_insert(toml_edit::value(Array::new())).as_array_mut().context(no_list)
}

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

/// The list gets one item a line, so that two people's additions merge. A comment at the end of a
/// line stays on that line.
pub fn append(list: &mut Array, text: &str) {
    let tail = take_tail(list);
    if !tail.contains('\n') {
        for value in list.iter_mut().filter(|value| !prefix(value).contains('\n')) {
            value.decor_mut().set_prefix("\n    ");
        }
    }
    let (comments, closing) = tail.rsplit_once('\n').unwrap_or_default();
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
