//! What a project can take over from a `requirements.txt` or an `environment.yml`.

use std::path::Path;

use serde_json::{Map, Value};
use serde_saphyr::options::NonFiniteFloatPolicy;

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
            self.requirement(&line, path, number, depth)?;
        }
        Ok(())
    }

    /// Takes in one line of a requirements file, which has no comment.
    fn requirement(&mut self, line: &str, path: &Path, number: usize, depth: usize) -> Result<()> {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        let place = format!("{}:{number}", path.display());
        let flags = ["--requirement=", "--requirement", "-r"];
        let included = flags.into_iter().find_map(|flag| line.strip_prefix(flag));
        if let Some(name) = included.filter(|name| !name.contains("://")) {
            if depth == MAX_INCLUDE_DEPTH {
                bail!("{place}: the files include each other without end");
            }
            let other = path.with_file_name("").join(name.trim().trim_matches(['"', '\'']));
            let text = Text::read(&other).context(|| &place)?;
            self.requirements(&text.content, &other, depth + 1)?;
        } else if line.starts_with('-') {
            let option = line.split([' ', '=']).next().unwrap_or_default();
            self.left.push(format!(
                "{place}: the option `{option}` is pip's own \
                 (mlstore reads indexes from your pip or uv settings, and installs no folders)"
            ));
        } else if line.contains(['/', '@']) || line.starts_with('.') {
            self.left.push(format!(
                "{place}: a package from a folder or an address needs a manifest of its own"
            ));
        } else if !line.is_empty() {
            let (requirement, options) = line.split_once(" --").unwrap_or((&line, ""));
            self.pypi.push(requirement.parse().context(|| &place)?);
            if !options.is_empty() {
                self.left.push(format!("{place}: its options; the lock gets hashes of its own"));
            }
        }
        Ok(())
    }

    fn environment(&mut self, content: &str, path: &Path) -> Result<()> {
        let options = serde_saphyr::options! {
            // A quoted line could hold a channel's token.
            with_snippet: false,
            // `n` and `no` are names here.
            strict_booleans: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        };
        let mut file: Map<String, Value> = serde_saphyr::from_str_with_options(content, options)?;
        let dependencies = file.remove("dependencies").context(|| "it has no `dependencies`")?;
        for item in dependencies.as_array().context(|| "`dependencies` is not a list")? {
            if let Some(text) = item.as_str() {
                let (channel, package) = text.rsplit_once("::").unwrap_or(("conda-forge", text));
                self.conda.push(package.into());
                self.other_channel(channel);
            } else if let Ok(lines) = serde_json::from_value::<Vec<String>>(item["pip"].clone()) {
                for line in lines.iter().flat_map(|item| item.lines()) {
                    self.requirement(without_comment(line), path, line_of_item(content, line), 0)?;
                }
            } else {
                bail!("`{item}` is neither a package nor a `pip` list");
            }
        }
        let channels = file.remove("channels").unwrap_or_default();
        for channel in channels.as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.other_channel(channel);
        }
        for key in file.keys().filter(|key| *key != "name" && *key != "prefix") {
            self.left
                .push(format!("`{key}`; variables go under `[env]`, and platforms in `platforms`"));
        }
        if content.contains("# [") {
            let selectors = "the selectors in `# [...]` comments";
            self.left.push(format!("{selectors}: every package is taken for every platform"));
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

/// The number of the line on which a YAML list has `item`. Parsed values keep no places.
fn line_of_item(yaml: &str, item: &str) -> usize {
    let holds_item = |line: &str| {
        let value = without_comment(line).trim_start().trim_start_matches('-');
        value.trim_matches([' ', '"', '\'']) == item
    };
    yaml.lines().position(holds_item).unwrap_or_default() + 1
}

fn without_comment(line: &str) -> &str {
    let start = line
        .match_indices('#')
        .find(|(at, _)| *at == 0 || line[..*at].ends_with(char::is_whitespace));
    line[..start.map_or(line.len(), |(at, _)| at)].trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Imported> {
        let mut imported = Imported::default();
        imported.environment(yaml, Path::new("e.yml")).map(|()| imported)
    }

    #[test]
    fn yamls_odd_corners_stay_names() {
        let yaml = "dependencies:\n- n\n- pip:\n  - |\n    a\n    b\nvariables: {A: .inf}\n";
        let imported = read(yaml).unwrap();
        assert_eq!(imported.conda, ["n"]);
        assert_eq!(imported.pypi, ["a", "b"].map(|name| name.parse().unwrap()));
    }

    #[test]
    fn a_syntax_error_shows_no_token() {
        let yaml = "channels:\n  - https://example.org/t/SECRET/c\n dependencies:\n  - a\n";
        let message = read(yaml).err().unwrap().to_string();
        assert!(message.contains("line 3") && !message.contains("SECRET"), "{message}");
    }
}
