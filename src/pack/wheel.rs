//! The project's own Python package as a wheel that pip can install with no mlstore.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use mlstore_store::{Entry, Staging, Tree};
use zip::write::SimpleFileOptions;

use super::output;
use super::vendor::Vendor;
use crate::cache;
use crate::compile::sources;
use crate::context::Context;
use crate::environment::Wanted;
use crate::error::{Result, WithContext, bail};
use crate::lock::{self, Request};
use crate::model::{Arch, Os, Target, python_package_name, system_version};
use crate::plan::{Node, NodeId};
use crate::realise;

/// Writes the wheel into `folder`, and gives its path. A workspace whose root is no package gives
/// one for each member.
pub fn pack_wheels(context: &Context, wanted: &Wanted, folder: &Path) -> Result<Vec<PathBuf>> {
    let Context { store, settings, .. } = context;
    let mut plan = lock::plan(context, Request { installs_own: true, ..wanted.request })?;
    let project = context.project()?;
    let platform = wanted.request.platform.unwrap_or(settings.machine);
    let file = project.resolve(project.environment(settings)?, platform)?;
    let name = project.pyproject(&file)?.and_then(|file| file.name()).map(python_package_name);
    let is_own = |id: &NodeId| {
        let Node { recipe, .. } = &plan[*id];
        recipe.reads_project()
            && recipe.kind().is_wheel()
            && name.as_ref().is_none_or(|it| *it == recipe.spec.name)
    };
    plan.roots = plan.roots.iter().copied().filter(is_own).collect();
    if plan.roots.is_empty() {
        bail!(
            "the project has no Python package of its own that can be built for {platform} here";
            "give its `pyproject.toml` a `[build-system]`, and name its folder in `python.project`"
        );
    }
    sources::refuse_untracked(&plan, &plan.roots)?;
    let _realised = realise::realise(context, &plan, (wanted.options)()?)?;
    plan.root_nodes()
        .map(|node| {
            let records = store.closure(&[node.key])?.context(|| "it has left the store")?;
            cache::refuse_secret_keys(store, &records[0])?;
            let inner = records[0].exports.python.wheel.as_deref().unwrap_or_default();
            let mut wheel = Tree::default();
            for (path, entry) in store.tree(&records[0].tree)? {
                path.below(inner).map(|path| wheel.insert(path.parse()?, entry)).transpose()?;
            }
            let others = records.iter().filter(|record| record.exports.python.wheel.is_none());
            let packages =
                others.map(|it| Ok(store.tree(it.installed())?)).collect::<Result<Vec<_>>>()?;
            write(wheel, &packages, &node.recipe.target(), &store.stage()?, folder)
                .context(|| format!("cannot make a wheel of `{}`", node.id()))
        })
        .collect()
}

fn write(
    mut wheel: Tree,
    packages: &[Tree],
    target: &Target,
    staging: &Staging,
    folder: &Path,
) -> Result<PathBuf> {
    let found = wheel.files().find_map(|(path, blob)| {
        Some((path.as_str().strip_suffix(".dist-info/WHEEL")?.to_string(), *blob))
    });
    let (stem, description) = found.context(|| "it has no `WHEEL` file")?;
    let os = target.platform.os;
    let ending = if os == Os::Darwin { "dylibs" } else { "libs" };
    let libraries = format!("{}.{ending}", stem.split('-').next().unwrap_or(&stem));
    let is_compiled = Vendor { os, packages, folder: libraries, staging }.add_to(&mut wheel)?;

    let text = String::from_utf8(staging.read(&description)?)?;
    let (text, tag) = with_platform(&text, is_compiled.then(|| platform_tag(target)));
    let mut put = |name: &str, text: &str| -> Result<_> {
        let blob = staging.add_bytes(text.as_bytes(), false)?;
        wheel.insert(format!("{stem}.dist-info/{name}").parse()?, Entry::File(blob))?;
        Ok(wheel.clone())
    };
    let record = record_of(&put("WHEEL", &text)?, &stem);
    put("RECORD", &record)?;

    let path = folder.join(format!("{stem}-{tag}.whl"));
    output::replace(&std::path::absolute(&path)?, |file| {
        let mut archive = zip::ZipWriter::new(BufWriter::new(file));
        let mut entries = Vec::from_iter(wheel.files());
        // The format asks for the metadata at the end.
        entries.sort_by_key(|(path, _)| path.as_str().contains(".dist-info/"));
        for (path, blob) in entries {
            let options = SimpleFileOptions::default()
                .last_modified_time(zip::DateTime::default())
                .large_file(blob.size >= u64::from(u32::MAX))
                .unix_permissions(if blob.executable { 0o755 } else { 0o644 });
            archive.start_file(path.as_str(), options)?;
            io::copy(&mut staging.open(blob)?, &mut archive)?;
        }
        Ok(archive.finish()?.flush()?)
    })?;
    Ok(path)
}

fn platform_tag(target: &Target) -> String {
    let [major, minor, ..] = system_version(&target.min_os);
    match (target.platform.os, target.platform.arch) {
        (Os::Linux, Arch::X86_64) => format!("manylinux_{major}_{minor}_x86_64"),
        (Os::Linux, Arch::Arm64) => format!("manylinux_{major}_{minor}_aarch64"),
        // pip knows no minor version of macOS.
        (Os::Darwin, Arch::Arm64) => format!("macosx_{major}_0_arm64"),
        (Os::Darwin, Arch::X86_64) => format!("macosx_{major}_0_x86_64"),
    }
}

/// The text of a `WHEEL` file with its tags for `platform`, and those tags as a file name has them.
fn with_platform(text: &str, platform: Option<String>) -> (String, String) {
    let mut lines = Vec::new();
    let mut parts = [(); 3].map(|()| Vec::new());
    for line in text.lines() {
        let Some(tag) = line.strip_prefix("Tag: ") else {
            lines.push(line.to_string());
            continue;
        };
        let mut words = Vec::from_iter(tag.trim().splitn(3, '-'));
        platform.iter().for_each(|platform| drop(words.splice(words.len() - 1.., [&**platform])));
        lines.push(format!("Tag: {}", words.join("-")));
        for (part, word) in parts.iter_mut().zip(words) {
            part.extend((!part.contains(&word)).then_some(word));
        }
    }
    lines.dedup();
    (lines.join("\n") + "\n", parts.map(|part| part.join(".")).join("-"))
}

fn record_of(wheel: &Tree, stem: &str) -> String {
    let own = format!("{stem}.dist-info/RECORD");
    let lines = wheel.files().filter(|(path, _)| path.as_str() != own).map(|(path, blob)| {
        let name = match path.as_str().contains([',', '"']) {
            true => format!("\"{}\"", path.as_str().replace('"', "\"\"")),
            false => path.to_string(),
        };
        format!("{name},sha256={},{}\n", BASE64_URL_SAFE_NO_PAD.encode(blob.digest.0), blob.size)
    });
    lines.chain([format!("{own},,\n")]).collect()
}

#[test]
fn a_wheel_is_named_for_all_its_tags() {
    let text = "Wheel-Version: 1.0\nTag: py2-none-any\nTag: py3-none-any\n";
    assert_eq!(with_platform(text, None), (text.into(), "py2.py3-none-any".into()));
    let tag = platform_tag(&Target::baseline(crate::testing::MAC));
    let (text, name) = with_platform("Tag: cp312-abi3-linux_x86_64", Some(tag));
    assert_eq!(
        (&*text, &*name),
        ("Tag: cp312-abi3-macosx_12_0_arm64\n", "cp312-abi3-macosx_12_0_arm64")
    );
}
