//! What a project can take over from a `requirements.txt` or an `environment.yml`.

use std::path::Path;

use serde_yaml::Value;

use crate::error::{Context, Result, bail};
use crate::model::Requirement;
use crate::text::Text;

const MAX_INCLUDE_DEPTH: usize = 16;

#[derive(Default)]
pub struct Imported {
    pub conda: Vec<String>,
    pub pypi: Vec<Requirement>,
    /// What could not be carried over, each with the reason.
    pub left: Vec<String>,
}

impl Imported {
    pub fn read(path: &Path) -> Result<Self> {
        let mut imported = Self::default();
        let text = Text::read(path)?;
        match path.extension().and_then(|ending| ending.to_str()) {
            Some("yml" | "yaml") => {
                imported.environment(&text.content, path).context(|| &text.name)?
            }
            _ => imported.requirements(&text.content, path, 0)?,
        }
        if imported.conda.is_empty() && imported.pypi.is_empty() {
            bail!(
                "`{}` lists no package that can be taken over{}",
                text.name,
                imported.left.iter().map(|line| format!("\n  {line}")).collect::<String>()
            );
        }
        Ok(imported)
    }

    fn requirements(&mut self, content: &str, path: &Path, depth: usize) -> Result<()> {
        let mut lines = content.split(['\n', '\r']).zip(1..);
        while let Some((first, number)) = lines.next() {
            let mut line = without_comment(first).to_string();
            while line.ends_with('\\') {
                line.pop();
                line += lines.next().map_or("", |(next, _)| without_comment(next));
            }
            let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
            let place = format!("{}:{number}", path.display());
            let included = ["--requirement=", "--requirement", "-r"]
                .into_iter()
                .find_map(|flag| line.strip_prefix(flag));
            match included.map(str::trim).filter(|name| !name.contains("://")) {
                Some(_) if depth == MAX_INCLUDE_DEPTH => {
                    bail!("{place}: the files include each other without end")
                }
                Some(name) => {
                    let other = path.with_file_name("").join(name.trim_matches(['"', '\'']));
                    self.requirements(
                        &Text::read(&other).context(|| &place)?.content,
                        &other,
                        depth + 1,
                    )?;
                }
                None if line.is_empty() => {}
                None if line.starts_with('-') => {
                    let option = line.split([' ', '=']).next().unwrap_or_default();
                    self.left.push(format!("{place}: the option `{option}` is pip's own (mlstore reads indexes from your pip or uv settings, and installs no folders)"));
                }
                None if line.contains(['/', '@']) || line.starts_with('.') => {
                    self.left.push(format!(
                        "{place}: a package from a folder or an address needs a manifest of its own"
                    ));
                }
                None => {
                    let (requirement, options) = line.split_once(" --").unwrap_or((&line, ""));
                    self.pypi.push(requirement.parse().context(|| &place)?);
                    if !options.is_empty() {
                        self.left
                            .push(format!("{place}: its options; the lock gets hashes of its own"));
                    }
                }
            }
        }
        Ok(())
    }

    fn environment(&mut self, content: &str, path: &Path) -> Result<()> {
        let mut file: serde_yaml::Mapping = serde_yaml::from_str(content)?;
        let dependencies = file.remove("dependencies").context(|| "it has no `dependencies`")?;
        for item in dependencies.as_sequence().context(|| "`dependencies` is not a list")? {
            match (
                item.as_str().map(|text| text.rsplit_once("::").unwrap_or(("conda-forge", text))),
                item.get("pip"),
            ) {
                (Some((channel, text)), _) => {
                    self.conda.push(text.into());
                    self.other_channel(channel);
                }
                (_, Some(Value::Sequence(lines))) if lines.iter().all(Value::is_string) => {
                    for line in lines.iter().filter_map(Value::as_str) {
                        // The YAML reader keeps no places, and messages give them.
                        let is_it = |text: &str| {
                            without_comment(text)
                                .trim_start()
                                .trim_start_matches('-')
                                .trim_matches([' ', '"', '\''])
                                == line
                        };
                        let before = content.lines().position(is_it).unwrap_or_default();
                        self.requirements(&("\n".repeat(before) + line), path, 0)?;
                    }
                }
                _ => bail!(
                    "`{}` is neither a package nor a `pip` list",
                    serde_yaml::to_string(item)?.trim()
                ),
            }
        }
        let channels = file.remove("channels").and_then(|list| list.as_sequence().cloned());
        channels
            .iter()
            .flatten()
            .filter_map(Value::as_str)
            .for_each(|channel| self.other_channel(channel));
        let others =
            file.keys().filter_map(Value::as_str).filter(|key| !matches!(*key, "name" | "prefix"));
        self.left.extend(others.map(|key| {
            format!("`{key}`; variables go under `[env]`, and platforms in `platforms`")
        }));
        if content.contains("# [") {
            self.left.push(
                "the selectors in `# [...]` comments: every package is taken for every platform"
                    .into(),
            );
        }
        Ok(())
    }

    fn other_channel(&mut self, channel: &str) {
        if !matches!(channel, "conda-forge" | "nodefaults") {
            // An address may hold a token.
            let name = channel.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            self.left.push(format!("the channel `{name}`: every package comes from conda-forge"));
        }
    }
}

fn without_comment(line: &str) -> &str {
    let start = line
        .match_indices('#')
        .find(|(at, _)| *at == 0 || line[..*at].ends_with(char::is_whitespace));
    line[..start.map_or(line.len(), |(at, _)| at)].trim_end()
}
