//! Where a file is in a Python package index.

use url::Url;

use super::http::Http;
use super::redacted::Redacted;
use crate::error::{Context, Result};

/// The address of `project/file` on `index`.
pub fn locate(http: &Http, index: &Redacted, path: &str) -> Result<Url> {
    let (project, file) = path.split_once('/').context(|| "write `mirror://pypi/PROJECT/FILE`")?;
    let page = index.join(&format!("/{project}/")).url()?;
    let (reached, html) = match page.to_file_path() {
        Ok(folder) if page.scheme() == "file" => {
            (page.clone(), fs_err::read_to_string(folder.join("index.html"))?)
        }
        _ => http.get_text(&page, "text/html")?,
    };
    let base = if reached.origin() == page.origin() && reached.path() == page.path() {
        &page
    } else {
        &reached
    };
    let links =
        html.split("href=").skip(1).filter_map(|rest| rest.get(1..)?.split(['"', '\'']).next());
    let mut urls = links.filter_map(|link| base.join(&link.replace("&amp;", "&")).ok());
    let is_ours = |url: &Url| {
        let name = url.path().rsplit('/').next().unwrap_or_default();
        percent_encoding::percent_decode_str(name).decode_utf8_lossy() == file
    };
    urls.find(is_ours).context(|| format!("the index does not list `{file}`"))
}
