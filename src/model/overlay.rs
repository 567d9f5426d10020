//! Laying a manifest's platform and variant tables over its base.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::manifest::Manifest;
use super::platform::Platform;
use super::spec::Id;
use super::table::has_key;
use crate::error::{Error, Result, WithContext, bail};
use crate::text::Text;
use crate::words;

pub fn resolve(text: &Text, id: &Id) -> Result<Manifest> {
    // Parsed as typed first, because only that knows the lines.
    let written: Manifest = text.toml()?;
    flatten(&written, text.toml()?, id).context(|| &text.name)
}

fn flatten(written: &Manifest, mut merged: Table, id: &Id) -> Result<Manifest> {
    check_nesting(written)?;
    let chosen = choose_variants(written, id)?;
    let mut variants = take_table(&mut merged, "variant");
    // The platform's table comes first, then the variants', then the variants' for the platform.
    let mut layers = Vec::from_iter(take_platform(&mut merged, id.platform)?);
    let mut last_layers = Vec::new();
    let mut changes = Vec::new();
    for name in &chosen {
        let mut variant = take_table(&mut variants, name);
        variant.remove("implies");
        variant.remove("replaces");
        let for_platform = take_platform(&mut variant, id.platform)?;
        let mut own = BTreeMap::new();
        for layer in [&variant].into_iter().chain(&for_platform) {
            leaves(layer, "", &mut own);
        }
        for (key, value) in own {
            let change = Change { variant: name, key, value };
            changes.iter().try_for_each(|earlier| change.check_agrees_with(earlier))?;
            changes.push(change);
        }
        layers.push(variant);
        last_layers.extend(for_platform);
    }
    for mut layer in layers.into_iter().chain(last_layers) {
        for key in take_unset(&mut layer) {
            unset(&mut merged, &key);
        }
        merge(&mut merged, layer);
    }
    merged.remove("implies");
    let manifest: Manifest = merged.try_into()?;
    check_whole(&manifest, id)?;
    Ok(manifest)
}

/// What one variant does to one dotted key.
struct Change<'a> {
    variant: &'a str,
    key: String,
    /// `None` unsets it.
    value: Option<Value>,
}

impl Change<'_> {
    /// Variants have no order, so none may undo what another does.
    fn check_agrees_with(&self, earlier: &Self) -> Result<()> {
        let is_within =
            |outer: &str, inner: &str| format!("{inner}.").starts_with(&format!("{outer}."));
        let overlaps = is_within(&earlier.key, &self.key) || is_within(&self.key, &earlier.key);
        if overlaps && earlier.variant != self.variant && earlier.value != self.value {
            bail!(
                "the variants `{}` and `{}` set `{}` differently",
                earlier.variant, self.variant, self.key;
                "use one of them, or make them agree"
            );
        }
        Ok(())
    }
}

/// The spec's variants and those that they imply, if they exist and can go together.
fn choose_variants(written: &Manifest, id: &Id) -> Result<BTreeSet<String>> {
    let implied_by = |variants| implied_variants(written, &Id { variants, ..id.clone() });
    for name in &id.variants {
        if implied_by([name.clone()].into()).contains(name) && !implied_by([].into()).contains(name)
        {
            bail!("the variant `{name}` implies itself"; "break the circle of `implies`");
        }
    }
    let chosen = &id.variants | &implied_variants(written, id);
    for name in &chosen {
        let Some(variant) = written.variant.get(name) else {
            let error = Error::new(format!("`{}` has no variant `{name}`", id.name));
            return Err(match written.variant.len() {
                0 => error.hint("it has no variants"),
                _ => error.hint(format!("it has {}", words::quoted(written.variant.keys()))),
            });
        };
        if let Some(other) = variant.replaces.iter().find(|other| chosen.contains(*other)) {
            bail!("the variants `{name}` and `{other}` cannot go together"; "use one of them");
        }
    }
    Ok(chosen)
}

/// The variants that the platform, or one of the spec's, brings along.
pub fn implied_variants(written: &Manifest, id: &Id) -> BTreeSet<String> {
    let all = follow_implies(written, id, &BTreeSet::new());
    let chosen = all.iter().chain(&id.variants).filter_map(|name| written.variant.get(name));
    let replaced = chosen.flat_map(|variant| &variant.replaces).collect();
    follow_implies(written, id, &replaced)
}

fn follow_implies(written: &Manifest, id: &Id, left_out: &BTreeSet<&String>) -> BTreeSet<String> {
    let of_platform = |layer: &Manifest| {
        layer.platform.get(&id.platform).map_or(Vec::new(), |inner| inner.implies.clone())
    };
    let of_variant = |name: &String| {
        let layer = written.variant.get(name);
        layer.map_or(Vec::new(), |layer| [layer.implies.clone(), of_platform(layer)].concat())
    };
    let mut pending = of_platform(written);
    pending.extend(id.variants.iter().flat_map(of_variant));
    let mut implied = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if !left_out.contains(&name) && implied.insert(name.clone()) {
            pending.extend(of_variant(&name));
        }
    }
    implied
}

fn check_nesting(base: &Manifest) -> Result<()> {
    if !base.unset.is_empty() || !base.implies.is_empty() {
        bail!("`unset` and `implies` belong in a `[platform.…]` or `[variant.…]` table");
    }
    let variants = base.variant.values();
    let innermost =
        base.platform.values().chain(variants.clone().flat_map(|v| v.platform.values()));
    if innermost.clone().any(|layer| !layer.platform.is_empty())
        || innermost.clone().chain(variants.clone()).any(|layer| !layer.variant.is_empty())
    {
        bail!("overlays nest only as `[variant.X.platform.Y]`");
    }
    if innermost.clone().chain([base]).any(|layer| !layer.replaces.is_empty()) {
        bail!("`replaces` belongs in a `[variant.…]` table");
    }
    let mut replaced = variants.clone().flat_map(|variant| &variant.replaces);
    if let Some(name) = replaced.find(|name| !base.variant.contains_key(*name)) {
        bail!("`replaces` names `{name}`, which is no variant of this manifest");
    }
    for key in innermost.chain(variants).flat_map(|layer| &layer.unset) {
        if !has_key::<Manifest>(key) {
            bail!("`unset` names `{key}`, which is no key of a manifest");
        }
    }
    Ok(())
}

fn check_whole(manifest: &Manifest, id: &Id) -> Result<()> {
    if !manifest.platforms.is_empty() && !manifest.platforms.contains(&id.platform) {
        bail!(
            "`{}@{}` is not available for {}", id.name, id.version, id.platform;
            "it is for {}", words::quoted(&manifest.platforms)
        );
    }
    let steps =
        [("fetch", &manifest.fetch), ("build", &manifest.build), ("check", &manifest.check)];
    for (name, step) in steps {
        if step.as_ref().is_some_and(|step| step.script.trim().is_empty()) {
            bail!("`[{name}]` has no `script`"; "write one, or remove the table");
        }
    }
    if manifest.python.project.is_some() {
        bail!("`python.project` belongs in `mlstore.toml`, not in a manifest");
    }
    manifest.host.check()?;
    manifest.conda.check()?;
    manifest.python.check()?;
    if manifest.fetch.is_some() && manifest.build.is_none() {
        bail!("`[fetch]` gathers files for `[build]`, which is missing");
    }
    let other_spellings = ["$out", "${out}", "{prefix}", "$PREFIX", "@out@"];
    for (name, value) in &manifest.export.env {
        if let Some(spelling) =
            other_spellings.iter().find(|spelling| value.starts_with(**spelling))
        {
            bail!(
                "`export.env.{name}` starts with `{spelling}`, which is not expanded there";
                "write `{{out}}`"
            );
        }
    }
    if manifest.export.wheel.is_some() && manifest.check.is_some() {
        bail!(
            "a package with `export.wheel` is installed only once it is in the store, so it \
             cannot have a `[check]`";
            "check it from a package that needs it"
        );
    }
    if manifest.audit.excuse.iter().any(|excuse| excuse.reason.trim().is_empty()) {
        bail!("an `[[audit.excuse]]` has an empty `reason`"; "say why the finding is harmless");
    }
    Ok(())
}

pub fn take_table(table: &mut Table, key: &str) -> Table {
    match table.remove(key) {
        Some(Value::Table(inner)) => inner,
        _ => Table::new(),
    }
}

pub fn take_platform(table: &mut Table, platform: Platform) -> Result<Option<Table>> {
    let mut all = take_table(table, "platform");
    let names: Vec<_> =
        all.keys().filter(|key| key.parse().ok() == Some(platform)).cloned().collect();
    if names.len() > 1 {
        bail!("{} name the same platform", words::quoted(names); "join the tables");
    }
    Ok(names.first().map(|name| take_table(&mut all, name)))
}

pub fn take_unset(layer: &mut Table) -> Vec<String> {
    layer.remove("unset").and_then(|keys| keys.try_into().ok()).unwrap_or_default()
}

pub fn unset(table: &mut Table, key: &str) {
    match key.split_once('.') {
        Some((first, rest)) if !table.contains_key(key) => {
            if let Some(Value::Table(inner)) = table.get_mut(first) {
                unset(inner, rest);
            }
        }
        _ => drop(table.remove(key)),
    }
}

pub fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(layer)) => merge(inner, layer),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// What a layer sets each dotted key to; `None` where it unsets it.
fn leaves(table: &Table, start: &str, found: &mut BTreeMap<String, Option<Value>>) {
    if start.is_empty() {
        found.extend(take_unset(&mut table.clone()).into_iter().map(|key| (key, None)));
    }
    for (key, value) in table.iter().filter(|(key, _)| !start.is_empty() || *key != "unset") {
        match value {
            Value::Table(inner) => leaves(inner, &format!("{start}{key}."), found),
            _ => drop(found.insert(format!("{start}{key}"), Some(value.clone()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `export.env` of the manifest for `spec`, or the error.
    fn exported(manifest: &str, spec: &str) -> String {
        let text = Text::new("a.toml".into(), manifest.as_bytes()).unwrap();
        match resolve(&text, &spec.parse().unwrap()) {
            Ok(manifest) => {
                manifest.export.env.iter().map(|(name, value)| format!("{name}={value};")).collect()
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_variant_lies_over_the_platform_and_its_own_platform_over_both() {
        let manifest = "
            export.env = { A = 'base', B = 'base', C = 'base', D = 'base' }
            platform.osx-arm64.export.env = { B = 'mac', C = 'mac', D = 'mac' }
            variant.x.export.env = { C = 'x', D = 'x' }
            variant.x.platform.darwin-arm64.export.env.D = 'both'";
        assert_eq!(exported(manifest, "a-darwin-arm64@1+x"), "A=base;B=mac;C=x;D=both;");
        assert_eq!(exported(manifest, "a-linux-x86_64@1+x"), "A=base;B=base;C=x;D=x;");
        assert_eq!(exported(manifest, "a-darwin-arm64@1"), "A=base;B=mac;C=mac;D=mac;");
    }

    #[test]
    fn unset_drops_a_key_or_a_table_before_the_layer_sets_its_own() {
        let manifest = "
            export.env = { A = '1', B = '2' }
            variant.key.unset = ['export.env.A']
            variant.table = { unset = ['export.env'], export.env.C = '3' }";
        assert_eq!(exported(manifest, "a-linux-x86_64@1+key"), "B=2;");
        assert_eq!(exported(manifest, "a-linux-x86_64@1+table"), "C=3;");
    }

    #[test]
    fn an_implied_variant_gives_way_and_a_named_one_does_not() {
        let manifest = "
            platform.darwin-arm64.implies = ['wheel']
            variant.wheel.export.env.FROM = 'wheel'
            variant.source = { replaces = ['wheel'], export.env.FROM = 'source' }";
        assert_eq!(exported(manifest, "a-darwin-arm64@1"), "FROM=wheel;");
        assert_eq!(exported(manifest, "a-darwin-arm64@1+source"), "FROM=source;");
        assert!(
            exported(manifest, "a-darwin-arm64@1+source+wheel").ends_with("cannot go together")
        );
    }

    #[test]
    fn variants_that_disagree_or_do_not_exist_are_named() {
        let manifest = "
            variant.x.export.env.A = '1'
            variant.same.export.env.A = '1'
            variant.y.export.env.A = '2'";
        assert_eq!(exported(manifest, "a-linux-x86_64@1+x+same"), "A=1;");
        assert_eq!(
            exported(manifest, "a-linux-x86_64@1+x+y"),
            "a.toml: the variants `x` and `y` set `export.env.A` differently"
        );
        assert_eq!(exported(manifest, "a-linux-x86_64@1+z"), "a.toml: `a` has no variant `z`");
    }
}
