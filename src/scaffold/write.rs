//! Fetching the sources, and writing their manifest.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, PrefixName, files};
use toml::Value;
use url::Url;

use super::address::Address;
use super::contents::Contents;
use super::naming::Guess;
use super::template::Template;
use crate::context::Context;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::{Commit, Download, Spec, is_word};
use crate::net::Redacted;
use crate::words;

pub struct Request<'a> {
    pub address: &'a str,
    pub name: Option<&'a str>,
    pub version: Option<&'a str>,
    /// Where the command was started.
    pub folder: &'a Path,
}

/// What was learnt by fetching the sources.
struct Sources {
    /// The lines of their `[[source]]`.
    table: String,
    contents: Contents,
    guess: Guess,
}

/// Returns the new file, and the spec that names it.
pub fn write_manifest(context: &Context, request: &Request) -> Result<(PathBuf, Spec)> {
    // Before the download, which may be long.
    spec_of(request.name.unwrap_or("a"), request.version.unwrap_or("0")).map_err(Error::usage)?;
    let sources = match Address::parse(request.address, request.folder)? {
        Address::Archive(url) => fetch_archive(context, &url)?,
        Address::Folder(path) => read_folder(context, &path)?,
        Address::Git { url, reference } => fetch_commit(context, &url, reference.as_deref())?,
    };
    let Some(name) = request.name.or(sources.guess.name.as_deref()) else {
        bail!("the address does not tell the package's name"; "give it with `--name`");
    };
    let Some(version) = request.version.or(sources.guess.version.as_deref()) else {
        bail!("the address does not tell the version of `{name}`"; "give it with `--version`");
    };
    let spec = spec_of(name, version)?;

    let templates = Template::all()?;
    let top_files = &sources.contents.top_files;
    let template = templates.iter().find(|template| template.fits(top_files));
    let text = format!("[[source]]\n{}{}", sources.table, template.map_or("".into(), build_tables));
    let base = context.project_if_any()?.map_or(request.folder, |project| &project.folder);
    let path = base.join(format!("manifests/{name}/{version}.toml"));
    create(&path, &text)?;

    if template.is_none() {
        let known = words::quoted(templates.iter().filter_map(|it| it.selected_by.first()));
        context.reporter.note(&format!(
            "the sources have none of {known} at their top, so the manifest only unpacks them; \
             to compile them, add a `[build]` script"
        ));
    }
    for (file, advice) in template.iter().flat_map(|template| &template.if_missing) {
        if !top_files.contains(file) {
            let problem = format!("the sources have no `{file}`, which the script needs");
            context.reporter.warn(&format!("{problem}\nhint: {advice}"));
        }
    }
    Ok((path, spec))
}

fn spec_of(name: &str, version: &str) -> Result<Spec> {
    for (flag, word) in [("name", name), ("version", version)] {
        if !is_word(word) {
            bail!(
                "`{word}` cannot be a package's {flag}";
                "give `--{flag}` with letters, digits, `-`, `.` and `_`, a letter or digit first"
            );
        }
    }
    let spec: Spec = format!("{name}@{version}").parse()?;
    if spec.platform.is_some() {
        bail!("the name `{name}` ends in a platform"; "give `--name {}`", spec.name);
    } else if PrefixName::new(&Digest::of(""), name, version).is_err() {
        bail!("`{spec}` is too long for the store"; "give a shorter `--name` or `--version`");
    }
    Ok(spec)
}

fn fetch_archive(context: &Context, url: &Url) -> Result<Sources> {
    let downloader = &context.downloader;
    let name = Download::name_in(url.as_str());
    let _task = context.reporter.start(&format!("reading {name}"), None);
    let sha256 = downloader.adopt_from(url.as_str(), None)?;
    let file = downloader.path(&sha256);
    let contents = Contents::of(&file, &name, &context.store.stage()?)?;
    let size = fs_err::metadata(&file)?.len();
    let mut table = format!("url = {}\nsha256 = \"{sha256}\"\nsize = {size}\n", quoted(url));
    if contents.strip > 0 {
        table += &format!("strip = {}\n", contents.strip);
    }
    Ok(Sources { table, guess: Guess::of_archive(url, contents.wrapper.as_deref()), contents })
}

fn fetch_commit(context: &Context, url: &Url, reference: Option<&str>) -> Result<Sources> {
    let downloader = &context.downloader;
    let rev = match reference {
        Some(hash) if Commit::is_full_hash(hash) => hash.into(),
        name => downloader.commit_of(url.as_str(), name.unwrap_or("HEAD"))?,
    };
    let commit = Commit::new(vec![url.to_string()], Some(rev))?;
    let file = downloader.path(&downloader.fetch_commit(&commit)?);
    let contents = Contents::of(&file, &commit.rev, &context.store.stage()?)
        .context(|| format!("cannot read the files of `{}`", Redacted::new(url.as_str())))?;
    if let Some(path) = url.to_file_path().ok().and_then(|path| project_path(context, &path)) {
        context.reporter.note(&format!(
            "the manifest pins one commit of a folder on this machine; to build from the files as \
             they are, on any machine, replace `git` and `rev` with `path = {path}`"
        ));
    }
    let table = format!("git = {}\nrev = \"{}\"\n", quoted(url), commit.rev);
    Ok(Sources { table, contents, guess: Guess::of_commit(url, reference, &commit.rev) })
}

fn read_folder(context: &Context, folder: &Path) -> Result<Sources> {
    let folder = fs_err::canonicalize(folder)?;
    context.project()?;
    let Some(path) = project_path(context, &folder) else {
        bail!(
            "`{}` is a folder outside the project, and no git repository", folder.display();
            "copy it into the project"
        );
    };
    let table = format!("path = {path}\n");
    let top = files::list(&folder)?.into_iter().filter(|path| path.is_file());
    let top_files = top.map(|path| files::name(&path).into()).collect();
    // Its files change as they are worked on, so no version describes them.
    let guess = Guess { name: Some(files::name(&folder).into()), version: Some("0".into()) };
    Ok(Sources { table, contents: Contents { strip: 0, wrapper: None, top_files }, guess })
}

/// How a manifest names `folder`, if that is in the project.
fn project_path(context: &Context, folder: &Path) -> Option<Value> {
    let top = context.project().ok()?.folder.canonicalize().ok()?;
    let path = format!("{{project}}/{}", folder.strip_prefix(top).ok()?.display());
    Some(path.trim_end_matches('/').into())
}

fn quoted(url: &Url) -> Value {
    url.as_str().into()
}

fn build_tables(template: &Template) -> String {
    let deps = Value::from(template.deps.clone());
    format!("\n[deps]\nbuild = {deps}\n\n[build]\nscript = '''\n{}'''\n", template.script)
}

/// The file appears whole or not at all, and never in place of another.
fn create(path: &Path, text: &str) -> Result<()> {
    let shown = path.display();
    let draft = files::draft(path, text.as_bytes(), 0o644);
    match draft.and_then(|draft| Ok(draft.persist_noclobber(path)?)) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists && path.is_file() => {
            bail!("`{shown}` exists already"; "delete it, or give another `--name` or `--version`")
        }
        outcome => outcome.map(drop).context(|| format!("cannot write `{shown}`")),
    }
}
