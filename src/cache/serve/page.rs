//! The front page. It has no script, and all text in it is escaped.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use mlstore_store::Digest;

use crate::cache::access::Cache;
use crate::cache::backend::{Folder, Object, ObjectKind};
use crate::error::Result;
use crate::model::Id;
use crate::words;

const TEMPLATE: &str = include_str!("page.html");
/// Some file systems give two changes this close together the same time.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// The rows of the page. Checking a signature is slow, so each record is read only once.
#[derive(Default)]
pub struct Page {
    /// The newest first.
    rows: Vec<Row>,
    /// The time of the records' folder for which `rows` is known to be right.
    listed: Option<SystemTime>,
}

struct Row {
    key: Digest,
    file: Object,
    /// Both are empty for a record that cannot be read.
    html: String,
    search_text: String,
}

impl Page {
    pub fn render(&mut self, folder: &Folder, query: &str) -> Result<String> {
        self.refresh(folder)?;
        let wanted = query.to_lowercase();
        let wanted: Vec<_> = wanted.split_whitespace().collect();
        let rows: Vec<_> = (self.rows.iter().filter(|row| !row.html.is_empty()))
            .filter(|row| wanted.iter().all(|word| row.search_text.contains(word)))
            .map(|row| row.html.as_str())
            .collect();
        let page = TEMPLATE.replace("{count}", &words::count(rows.len(), "package"));
        Ok(page.replace("{query}", &escape(query)).replace("{rows}", &rows.concat()))
    }

    fn refresh(&mut self, folder: &Folder) -> Result<()> {
        let records = std::fs::metadata(folder.path(ObjectKind::Records, ""));
        let changed = records.and_then(|found| found.modified()).ok();
        if changed.is_some() && changed == self.listed {
            return Ok(());
        }
        let settled = changed.filter(|time| time.elapsed().is_ok_and(|age| age > CLOCK_STEP));
        let cache = Cache::in_folder(&folder.top);
        let files = cache.hashes(ObjectKind::Records)?;
        let mut known: HashMap<_, _> = self.rows.drain(..).map(|row| (row.key, row)).collect();
        for (key, file) in files {
            let is_current = |row: &Row| {
                !row.html.is_empty()
                    && row.file.modified == file.modified
                    && row.file.size == file.size
            };
            let row = known.remove(&key).filter(is_current);
            self.rows.push(row.unwrap_or_else(|| Row::read(&cache, key, file)));
        }
        self.listed = settled;
        Ok(())
    }
}

impl Row {
    fn read(cache: &Cache, key: Digest, file: Object) -> Self {
        let describe = || {
            let signed = cache.record(&key).ok()??;
            let record = signed.record();
            let platform = record.spec.parse::<Id>().ok()?.platform.to_string();
            let cells = [
                record.spec.replacen(&format!("-{platform}@"), "@", 1),
                record.description.clone(),
                platform,
                words::size(record.size),
                signed.signer.to_string(),
                words::date(file.modified),
            ];
            let search_text = format!("{} {} {key}", record.spec, cells.join(" ")).to_lowercase();
            let cells = cells.map(|cell| format!("<td>{}</td>", escape(&cell)));
            Some((format!("<tr>{}</tr>\n", cells.concat()), search_text))
        };
        let (html, search_text) = describe().unwrap_or_default();
        Self { key, file, html, search_text }
    }
}

/// Braces too, so that no text can pass for a slot of the template.
fn escape(text: &str) -> String {
    text.chars()
        .map(|c| if "&<>\"'{}".contains(c) { format!("&#{};", c as u32) } else { c.into() })
        .collect()
}
