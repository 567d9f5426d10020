//! The files that a page of a Python index links to, in HTML (PEP 503) or JSON (PEP 691).

use std::collections::BTreeMap;

use mlstore_store::Digest;
use serde::Deserialize;
use url::Url;

use crate::error::{Result, WithContext};

/// One file of an index.
pub struct Link {
    pub file: String,
    pub url: Url,
    pub sha256: Option<Digest>,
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
    }
    let link = |file: File| {
        let sha256 = file.hashes.get("sha256").and_then(|hash| hash.parse().ok());
        Some(Link { file: file.filename, url: page.join(&file.url).ok()?, sha256 })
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
        Some(Link { file, url, sha256 })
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

#[test]
fn fuzz_index_pages() {
    let page = Url::parse("https://example.org/a/").unwrap();
    let seeds = [
        "<base href='/b/'><a href=a-1.zip#sha256=0>a</a><!-- c --><A HREF=\"a&#43;b\">",
        r#"{"files": [{"filename": "a-1.zip", "url": "../a", "hashes": {"sha256": "0"}}]}"#,
    ];
    crate::testing::fuzz_text(&seeds, |text| drop(links(&page, text)));
}
