//! The front page. It has no script, and all text in it is escaped.

use crate::cache::Cache;
use crate::cache::backend::Shelf;
use crate::error::Result;
use crate::manifest::Id;
use crate::words;

const TEMPLATE: &str = include_str!("page.html");

pub fn render(cache: &Cache, query: &str) -> Result<String> {
    let (mut rows, wanted) = (Vec::new(), query.to_lowercase());
    for (key, object) in cache.hashes(Shelf::Records)? {
        let Ok(Some(signed)) = cache.record(&key) else { continue };
        let record = signed.record();
        let platform = record.spec.parse::<Id>()?.platform.to_string();
        let name = record.spec.replacen(&format!("-{platform}@"), "@", 1);
        let cells = [
            name,
            record.description.clone(),
            platform,
            words::size(record.size),
            signed.signer.to_string(),
            words::date(object.modified),
        ];
        let text = format!("{} {} {key}", record.spec, cells.join(" ")).to_lowercase();
        if wanted.split_whitespace().all(|word| text.contains(word)) {
            rows.push(format!(
                "<tr>{}</tr>\n",
                cells.map(|cell| format!("<td>{}</td>", escape(&cell))).concat()
            ));
        }
    }
    let page = TEMPLATE.replace("{count}", &words::count(rows.len(), "package"));
    Ok(page.replace("{query}", &escape(query)).replace("{rows}", &rows.concat()))
}

/// Braces too, so that no text can pass for a slot of the template.
fn escape(text: &str) -> String {
    text.chars()
        .map(|c| if "&<>\"'{}".contains(c) { format!("&#{};", c as u32) } else { c.into() })
        .collect()
}
