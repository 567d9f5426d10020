//! What `mlstore.toml` says, and what that comes to for one environment on one platform.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::image::Image;
use super::task::{Task, WrittenTask};
use crate::error::{Result, bail};
use crate::model::env_table::{EnvTable, EnvValue};
use crate::model::overlay::{merge, take_platform, take_table, take_unset, unset};
use crate::model::{
    Conda, CondaPin, Host, Os, Platform, Python, Requirement, Spec, is_word, system_version, table,
};
use crate::settings::CacheEntry;
use crate::words;

/// The environment that the file's top level describes.
pub const DEFAULT_ENVIRONMENT: &str = "default";

table! {
    /// The whole file, or one overlay of it.
    ProjectFile {
        packages: Vec<Spec>,
        platforms: Vec<Platform>,
        /// A command that is started in this folder, from the project's, takes this environment.
        folder: Option<String>,
        env: EnvTable,
        tasks: BTreeMap<String, WrittenTask>,
        image: Image,
        host: Host,
        conda: Conda,
        python: Python,
        cache: Vec<CacheEntry>,
        unset: Vec<String>,
        platform: BTreeMap<Platform, ProjectFile>,
        environment: BTreeMap<String, ProjectFile>,
        /// Of an environment: the tables of `feature` that it is made of.
        features: Vec<String>,
        feature: BTreeMap<String, ProjectFile>,
    }
}

/// The lists to which an overlay adds.
#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Packages,
    Conda,
    Pypi,
}

impl List {
    const ALL: [Self; 3] = [Self::Packages, Self::Conda, Self::Pypi];

    /// Its dotted key, in parts.
    pub fn key(self) -> &'static [&'static str] {
        match self {
            Self::Packages => &["packages"],
            Self::Conda => &["conda", "packages"],
            Self::Pypi => &["python", "requirements"],
        }
    }

    /// Whether two entries ask for the same package.
    pub fn is_same_package(self, one: &str, other: &str) -> bool {
        let identity = |text: &str| match (self, text.parse::<Spec>(), text.parse::<Requirement>())
        {
            (Self::Packages, Ok(spec), _) => (spec.name, spec.platform),
            (Self::Pypi, _, Ok(requirement)) => (requirement.name.into(), None),
            _ => (CondaPin::name_in(text).to_lowercase(), None),
        };
        identity(one) == identity(other)
    }

    fn of(self, table: &mut Table) -> Option<&mut Vec<Value>> {
        let (first, rest) = self.key().split_first()?;
        let list = rest.iter().try_fold(table.get_mut(*first)?, |value, key| value.get_mut(key))?;
        list.as_array_mut()
    }
}

impl ProjectFile {
    /// Refuses what the types allow, and yet has no meaning.
    pub fn check(&self) -> Result<()> {
        if let Some(name) = self.environment.keys().find(|name| !is_word(name)) {
            bail!("`{name}` cannot name an environment"; "use letters, digits, `-`, `.` and `_`");
        }
        let only_features = |own: &Self| Self { features: own.features.clone(), ..Self::default() };
        if self.environment.get(DEFAULT_ENVIRONMENT).is_some_and(|own| *own != only_features(own)) {
            bail!(
                "the top level is the environment `default`";
                "move all but `features` up from `[environment.default]`"
            );
        }
        let named = self.environment.values().chain(self.feature.values());
        let platforms = named.clone().chain([self]).flat_map(|own| own.platform.values());
        if platforms.clone().any(|layer| !layer.platform.is_empty() || !layer.platforms.is_empty())
        {
            bail!("a `[platform.…]` table takes neither `platforms` nor other platforms");
        }
        let mut no_environments = platforms.clone().chain([self]).chain(self.feature.values());
        if no_environments.clone().any(|layer| layer.folder.is_some()) {
            bail!("`folder` belongs in an `[environment.…]` table");
        } else if no_environments.any(|layer| !layer.features.is_empty()) {
            bail!("`features` belongs in an environment's table, such as `[environment.default]`");
        }
        let mut used = self.environment.values().flat_map(|own| &own.features);
        if let Some(name) = used.find(|name| !self.feature.contains_key(*name)) {
            let near = words::nearest(name, self.feature.keys().map(String::as_str));
            let hint = near.first().map(|near| format!("did you mean `{near}`?"));
            let hint = hint.unwrap_or(format!("add a table `[feature.{name}]`"));
            bail!("there is no feature `{name}`"; "{hint}");
        }
        let overlays = named.chain(platforms);
        if overlays.clone().any(|it| !it.environment.is_empty() || !it.feature.is_empty()) {
            bail!("overlays nest only as `[environment.X.platform.Y]` or `[feature.X.platform.Y]`");
        } else if overlays.clone().any(|layer| !layer.cache.is_empty()) {
            bail!("`[[cache]]` belongs at the top level");
        } else if !self.unset.is_empty() {
            bail!("`unset` belongs in a `[platform.…]` or `[environment.…]` table");
        }
        for (name, WrittenTask(task)) in self.all_tables().flat_map(|layer| &layer.tasks) {
            task.check(name, |it| it == DEFAULT_ENVIRONMENT || self.environment.contains_key(it))?;
        }
        self.all_tables().try_for_each(Self::check_layer)
    }

    /// The top level and every overlay.
    pub fn all_tables(&self) -> impl Iterator<Item = &Self> {
        let named =
            [self].into_iter().chain(self.environment.values()).chain(self.feature.values());
        named.flat_map(|table| [table].into_iter().chain(table.platform.values()))
    }

    /// The top level, the environment's features, and its own table. Each has platforms' tables.
    pub fn tables_of(&self, environment: &str) -> impl DoubleEndedIterator<Item = &Self> {
        let own = self.environment.get(environment);
        let features = own.into_iter().flat_map(|own| &own.features);
        [self].into_iter().chain(features.filter_map(|name| self.feature.get(name))).chain(own)
    }

    /// Unlike `resolve`, this is quick enough to be done at each start of a program.
    pub(super) fn tasks_in(&self, environment: &str, platform: Platform) -> BTreeMap<String, Task> {
        let mut tasks = BTreeMap::<String, _>::new();
        for table in self.tables_of(environment) {
            for layer in [table].into_iter().chain(table.platform.get(&platform)) {
                for key in &layer.unset {
                    tasks.retain(|name, _| key != "tasks" && *key != format!("tasks.{name}"));
                }
                tasks.extend(layer.tasks.iter().map(|(name, task)| (name.clone(), task.0.clone())));
            }
        }
        tasks
    }

    fn check_layer(&self) -> Result<()> {
        let Host { min_os, tools, disk_gb, .. } = &self.host;
        if !tools.is_empty() || disk_gb.is_some() || self.conda.joins {
            bail!("`host.tools`, `host.disk-gb` and `conda.joins` belong in a manifest");
        } else if let Some(text) = min_os.as_ref().filter(|text| system_version(text)[0] < 2) {
            bail!(
                "`host.min-os` is `{text}`";
                "write a version of macOS, such as \"14.0\", or of glibc, such as \"2.31\""
            );
        }
        self.env.check()?;
        self.image.exposed_ports()?;
        self.python.check()?;
        self.conda.check()?;
        self.host.check()
    }

    /// Lays over the top level of `merged` each of the environment's features, and then its own
    /// table. After each of these comes its table for the platform. The tasks are left out.
    pub fn resolve(mut merged: Table, environment: &str, platform: Platform) -> Result<Self> {
        let mut own = take_table(&mut take_table(&mut merged, "environment"), environment);
        let features = take_table(&mut merged, "feature");
        let names =
            own.remove("features").map_or(Ok(Vec::new()), Value::try_into::<Vec<String>>)?;
        // The base's extras and groups are those of another `pyproject.toml`.
        if own.contains_key("folder")
            && own.get("python").is_some_and(|it| it.get("project").is_some())
        {
            ["python.extras", "python.groups"].iter().for_each(|key| unset(&mut merged, key));
        }
        let mut layers = Vec::from_iter(take_platform(&mut merged, platform)?);
        let tables = names.iter().filter_map(|name| features.get(name)?.as_table().cloned());
        for mut table in tables.chain([own]) {
            let inner = take_platform(&mut table, platform)?;
            layers.extend([table].into_iter().chain(inner));
        }
        for mut layer in layers {
            for key in take_unset(&mut layer) {
                unset(&mut merged, &key);
            }
            for list in List::ALL {
                if let (Some(base), Some(own)) = (list.of(&mut merged), list.of(&mut layer)) {
                    *own = joined(list, base, own);
                }
            }
            add_up_variables(&merged, &mut layer);
            merge(&mut merged, layer);
        }
        merged.remove("tasks");
        let mut file: Self = merged.try_into()?;
        // Each is set for one system, also where it stands above both.
        file.host.min_os =
            file.host.min_os.filter(|version| Os::of_version(version) == platform.os);
        file.host.cuda = file.host.cuda.filter(|_| platform.os == Os::Linux);
        if let Some(major) = file.host.min_os.as_mut().filter(|version| !version.contains('.')) {
            *major += ".0";
        }
        Ok(file)
    }
}

/// What an overlay adds to a variable, it adds to what the base makes of that.
fn add_up_variables(base: &Table, layer: &mut Table) {
    for (name, own) in layer.get_mut("env").and_then(Value::as_table_mut).into_iter().flatten() {
        let read = |value: &Value| value.clone().try_into::<EnvValue>().ok();
        let below = base.get("env").and_then(|env| read(env.get(name)?));
        if let Some((upper, below)) = read(own).zip(below) {
            *own = match upper.over(&below, name) {
                EnvValue::Text(text) => text.into(),
                EnvValue::Folders(folders) => folders.into(),
            };
        }
    }
}

/// An overlay's entry takes the place of the base's of the same name, and the others follow.
fn joined(list: List, base: &[Value], own: &[Value]) -> Vec<Value> {
    let is_same = |one: &Value, other: &Value| {
        one.as_str().zip(other.as_str()).is_some_and(|(a, b)| list.is_same_package(a, b))
    };
    let mut entries = Vec::new();
    for entry in base {
        entries.push(own.iter().find(|other| is_same(entry, other)).unwrap_or(entry).clone());
    }
    let further: Vec<_> = own.iter().filter(|entry| !entries.contains(entry)).cloned().collect();
    entries.dedup();
    [entries, further].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{LINUX, MAC};

    const FILE: &str = "
        packages = ['a@1', 'b']
        host = { min-os = '14', cuda = '12.9' }
        conda.packages = ['c =1']
        python = { requirements = ['D_e<2'], groups = ['dev'] }
        platform.darwin-arm64.packages = ['mac']
        [environment.x]
        packages = ['a@2']
        conda.packages = ['other::c 2 cuda*', 'f']
        python = { requirements = ['d-e'], groups = [] }
        platform.linux-x86_64.unset = ['conda']";

    fn resolved(environment: &str, platform: Platform) -> ProjectFile {
        ProjectFile::resolve(FILE.parse().unwrap(), environment, platform).unwrap()
    }

    #[test]
    fn lists_of_packages_add_up_and_other_values_are_replaced() {
        let file = resolved("x", MAC);
        assert_eq!(crate::words::quoted(&file.packages), "`a@2`, `b`, `mac`");
        assert_eq!(file.conda.packages, ["other::c 2 cuda*", "f"]);
        assert_eq!(crate::words::quoted(&file.python.requirements), "`d-e`");
        assert_eq!(file.python.groups, Some(Vec::new()));
        assert_eq!(resolved("x", LINUX).conda, Conda::default());
        assert_eq!(resolved(DEFAULT_ENVIRONMENT, LINUX).conda.packages, ["c =1"]);
    }

    #[test]
    fn features_are_laid_over_the_top_level_in_order_and_before_the_environment() {
        let text = "
            env = { P = ['top'], V = 'top' }
            feature.a = { packages = ['p@1', 'a'], env = { P = ['a'], V = 'a' } }
            feature.b = { packages = ['p@2'], platform.darwin-arm64.packages = ['p@3', 'mac'] }
            environment.x = { features = ['a', 'b'], packages = ['a@9'], env.V = 'x' }";
        let file = |name, on| ProjectFile::resolve(text.parse().unwrap(), name, on).unwrap();
        assert_eq!(words::quoted(file("x", LINUX).packages), "`p@2`, `a@9`");
        assert_eq!(words::quoted(file("x", MAC).packages), "`p@3`, `a@9`, `mac`");
        assert_eq!(file("x", MAC).env, toml::from_str("P = ['a', 'top']\nV = 'x'").unwrap());
        assert!(file(DEFAULT_ENVIRONMENT, MAC).packages.is_empty());
    }

    #[test]
    fn a_version_of_macos_is_for_macs_and_cuda_for_linux() {
        let host = |platform| resolved(DEFAULT_ENVIRONMENT, platform).host;
        assert_eq!((host(MAC).min_os, host(MAC).cuda), (Some("14.0".into()), None));
        assert_eq!((host(LINUX).min_os, host(LINUX).cuda), (None, Some("12.9".into())));
    }
}
