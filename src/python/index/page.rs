//! The files that a page of a Python index links to, in HTML (PEP 503) or JSON (PEP 691).

use std::collections::BTreeMap;

use mlstore_store::Digest;
use serde::Deserialize;
use url::Url;

use crate::error::{Result, WithContext};
use crate::net::Login;

/// One file of an index.
pub struct Link {
    pub file: String,
    pub url: Url,
    pub sha256: Option<Digest>,
    pub requires_python: Option<String>,
    pub is_yanked: bool,
}

/// `page` is the address that `text` came from, after any redirects.
pub fn links(page: &Url, text: &str) -> Result<Vec<Link>> {
    let text = text.trim_start();
    let links = if text.starts_with('{') { in_json(page, text) } else { in_html(page, text) };
    let mut links = links.context(|| "the index's page cannot be read")?;
    // A server has no business naming the files of this machine.
    links.retain(|link| link.url.scheme() != "file" || page.scheme() == "file");
    Ok(links)
}

fn in_json(page: &Url, text: &str) -> Result<Vec<Link>> {
    #[derive(Deserialize)]
    struct Project {
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        filename: String,
        url: String,
        #[serde(default)]
        hashes: BTreeMap<String, String>,
        #[serde(rename = "requires-python")]
        requires_python: Option<String>,
        /// `false`, `true` or a reason.
        yanked: Option<serde_json::Value>,
    }
    let link = |file: File| {
        let sha256 = file.hashes.get("sha256").and_then(|hash| hash.parse().ok());
        Some(Link {
            file: file.filename,
            url: page.join(&file.url).ok()?,
            sha256,
            requires_python: file.requires_python,
            is_yanked: file.yanked.is_some_and(|yanked| yanked != false),
        })
    };
    Ok(serde_json::from_str::<Project>(text)?.files.into_iter().filter_map(link).collect())
}

fn in_html(page: &Url, text: &str) -> Result<Vec<Link>> {
    let document = tl::parse(text, tl::ParserOptions::default())?;
    let base = elements(&document, "base").find_map(|tag| page.join(&attribute(tag, "href")?).ok());
    let base = base.as_ref().unwrap_or(page);
    let link = |tag| {
        let url = base.join(&attribute(tag, "href")?).ok()?;
        let name = url.path_segments()?.next_back().filter(|name| !name.is_empty())?;
        let file = percent_encoding::percent_decode_str(name).decode_utf8_lossy().into();
        let sha256 = url.fragment().and_then(|hash| hash.strip_prefix("sha256=")?.parse().ok());
        let requires_python = attribute(tag, "data-requires-python");
        let is_yanked = attribute(tag, "data-yanked").is_some();
        Some(Link { file, url, sha256, requires_python, is_yanked })
    };
    Ok(elements(&document, "a").filter_map(link).collect())
}

fn elements<'a>(
    document: &'a tl::VDom,
    name: &'a str,
) -> impl Iterator<Item = &'a tl::HTMLTag<'a>> {
    let tags = document.nodes().iter().filter_map(tl::Node::as_tag);
    tags.filter(|tag| tag.name().as_bytes().eq_ignore_ascii_case(name.as_bytes()))
}

fn attribute(tag: &tl::HTMLTag, name: &str) -> Option<String> {
    let (_, value) = tag.attributes().iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(html_escape::decode_html_entities(&value.unwrap_or_default()).into_owned())
}

impl Link {
    /// As an element of a page that lies elsewhere, without any login.
    pub fn to_html(&self) -> String {
        let mut url = Login::remove_from(self.url.clone());
        url.set_fragment(self.sha256.map(|hash| format!("sha256={hash}")).as_deref());
        let quoted = |text| html_escape::encode_double_quoted_attribute(text);
        let python = quoted(self.requires_python.as_deref().unwrap_or_default());
        let yanked = if self.is_yanked { " data-yanked=\"\"" } else { "" };
        let link = quoted(url.as_str());
        format!(
            "<a href=\"{link}\" data-requires-python=\"{python}\"{yanked}>{}</a>\n",
            quoted(&self.file)
        )
    }
}

#[test]
fn fuzz_index_pages() {
    let page = Url::parse("https://example.org/a/").unwrap();
    let seeds = [
        "<base href='/b/'><a href=a-1.zip#sha256=0>a</a><!-- c --><A HREF=\"a&#43;b\">",
        r#"{"files": [{"filename": "a-1.zip", "url": "../a", "hashes": {"sha256": "0"}}]}"#,
    ];
    crate::testing::fuzz_text(&seeds, |text| drop(links(&page, text)));
}
