//! Which packages a recipe's `[deps]` stand for. Tools come for the platform that it is built on,
//! and libraries for the one that it is for.

use super::deps::{DepList, Edge};
use super::manifest::Manifest;
use super::pins::Pins;
use super::platform::{Os, Platform};
use super::python_pin::PythonPin;
use super::recipe::Recipe;
use super::spec::{Id, Spec};
use super::variables::LIBRARY_VARIABLES;
use crate::error::Result;

/// The package that scripts on Linux run with. On macOS the system provides the same.
pub const BASE_SET: &str = "base";

/// Starts the variant of a tool that makes code for another platform, as in `for-darwin-arm64`.
const FOR_TARGET: &str = "for-";

pub fn is_target_variant(name: &str) -> bool {
    name.strip_prefix(FOR_TARGET).is_some_and(|rest| rest.parse::<Platform>().is_ok())
}

impl Recipe {
    /// The packages that the manifest asks for, in its order. Those for a script that it lacks are
    /// left out, and so are those of `for_owed_check`.
    pub fn declared_dependencies(&self) -> Vec<(Edge, Spec)> {
        let mut declared = Vec::new();
        let mut add = |edge, specs: Vec<Spec>| {
            declared.extend(specs.into_iter().map(|spec| (edge, spec)));
        };
        let implied = self.manifest.deps.implied.iter().map(|spec| spec.on(self.spec.platform));
        add(Edge::Run, self.listed(Edge::Run));
        add(Edge::Run, implied.collect());
        add(Edge::Build, self.listed(Edge::Build));
        match self.build_platform {
            Some(_) => {
                add(Edge::Build, Vec::from_iter(self.pins.cross_python.clone().map(Spec::from)))
            }
            None => add(Edge::Check, self.listed(Edge::Check)),
        }
        // The base set is checked with itself.
        let checks = self.manifest.check.is_some() && self.spec.name != BASE_SET;
        if self.manifest.build.is_some() || checks {
            add(Edge::Base, Vec::from_iter(base_set(self.builds_on())));
        }
        declared
    }

    /// The wheels and sdists that it runs with, then those that it is built with, each with its
    /// platform. What is editable is not among them, since the recipe does not depend on it.
    pub fn python_dependencies(&self) -> impl Iterator<Item = (Edge, &PythonPin, Platform)> {
        let Pins { tools, libraries, cross_tools, .. } = &self.pins;
        let solved = self.python_pins().iter().filter(|pin| !pin.is_editable());
        let tools = if self.build_platform.is_some() { cross_tools } else { tools };
        let run = solved.chain(libraries).map(|pin| (Edge::Run, pin, self.spec.platform));
        run.chain(tools.iter().map(|pin| (Edge::Build, pin, self.builds_on())))
    }

    /// What the check of a cross-compiled package runs with. Only a machine of the package's own
    /// platform needs these, so no lock has to have them.
    pub fn for_owed_check(&self) -> Vec<Spec> {
        if self.build_platform.is_none() || self.manifest.check.is_none() {
            return Vec::new();
        }
        self.listed(Edge::Check).into_iter().chain(base_set(self.spec.platform)).collect()
    }

    /// One list of `[deps]`, each spec with its platform.
    pub fn listed(&self, edge: Edge) -> Vec<Spec> {
        let Some(list) = self.list(edge) else { return Vec::new() };
        let placed = |spec: &Spec| match self.build_platform.filter(|_| edge == Edge::Build) {
            Some(platform) if spec.platform.is_none() => {
                let mut tool = spec.on(platform);
                tool.variants.insert(self.target_variant());
                tool
            }
            _ => spec.on(self.spec.platform),
        };
        list.specs.iter().map(placed).chain(self.conda_set_id(edge).map(Spec::from)).collect()
    }

    /// The package that the `conda:` entries of one list become.
    pub fn conda_set(&self, edge: Edge) -> Result<Option<Recipe>> {
        let Some((id, list)) = self.conda_set_id(edge).zip(self.list(edge)) else {
            return Ok(None);
        };
        let description = format!("The `conda:` entries of `deps.{}`", edge.name());
        let mut manifest = Manifest { description, ..Manifest::default() };
        manifest.conda.packages = list.conda.clone();
        manifest.conda.skip_link_scripts = self.manifest.conda.skip_link_scripts.clone();
        if edge == Edge::Build {
            // The libraries that these tools load are not for the build to link against.
            for name in LIBRARY_VARIABLES {
                manifest.export.search.insert(name.parse()?, Vec::new());
            }
        } else {
            manifest.host.min_os = self.manifest.host.min_os.clone();
            manifest.host.cuda = self.manifest.host.cuda.clone();
        }
        Ok(Some(Recipe::new(id, manifest)))
    }

    fn conda_set_id(&self, edge: Edge) -> Option<Id> {
        self.list(edge).filter(|list| !list.conda.is_empty())?;
        let mut id = Id { name: conda_set_name(&self.spec.name, edge), ..self.spec.clone() };
        if let Some(platform) = self.build_platform.filter(|_| edge == Edge::Build) {
            id.platform = platform;
            id.variants.insert(self.target_variant());
        }
        Some(id)
    }

    /// `None` if the recipe lacks the script that the list is for.
    fn list(&self, edge: Edge) -> Option<&DepList> {
        let Manifest { deps, build, check, .. } = &self.manifest;
        match edge {
            Edge::Run => Some(&deps.run),
            Edge::Build => build.as_ref().and(Some(&deps.build)),
            Edge::Check => check.as_ref().and(Some(&deps.check)),
            Edge::Base => None,
        }
    }

    fn target_variant(&self) -> String {
        format!("{FOR_TARGET}{}", self.spec.platform)
    }
}

impl Spec {
    /// Whether `id` is what the `conda:` dependencies of this package have become.
    pub fn owns_conda_set(&self, id: &Id) -> bool {
        Edge::ALL.into_iter().any(|edge| id.name == conda_set_name(&self.name, edge))
    }
}

fn conda_set_name(owner: &str, edge: Edge) -> String {
    format!("{owner}-{}-conda", edge.name())
}

fn base_set(platform: Platform) -> Option<Spec> {
    (platform.os == Os::Linux).then(|| Spec::named(BASE_SET).on(platform))
}

#[test]
fn tools_come_for_the_build_platform_and_libraries_for_the_target() {
    let text = "build.script = 'make'\ncheck.script = 'true'\n\
                deps = { build = ['conda:m4', 'tool'], run = ['lib'], check = ['tester'] }";
    let mut recipe = Recipe::new("a-linux-arm64@1".parse().unwrap(), toml::from_str(text).unwrap());
    recipe.build_platform = Some("linux-x86_64".parse().unwrap());
    let declared = recipe.declared_dependencies().into_iter();
    assert_eq!(
        Vec::from_iter(declared.map(|(edge, spec)| format!("{} {spec}", edge.name()))),
        [
            "run lib-linux-arm64",
            "build tool-linux-x86_64+for-linux-arm64",
            "build a-build-conda-linux-x86_64@1+for-linux-arm64",
            "base base-linux-x86_64",
        ]
    );
    let owed = Vec::from_iter(recipe.for_owed_check().iter().map(Spec::to_string));
    assert_eq!(owed, ["tester-linux-arm64", "base-linux-arm64"]);
}
