//! Building the graph from a lock.

use std::collections::BTreeMap;

use super::graph::{NodeId, Plan};
use crate::error::{Result, WithContext, bail};
use crate::model::{Edge, Id, LockFile, ProjectFiles, PythonPin, Recipe, Spec};
use crate::python;

/// Far above real use, and far below what the stack holds.
const MAX_DEPTH: usize = 1000;

/// The plan of `roots`, with all that they need. A key follows from these three values alone.
pub fn of_project(lock: &LockFile, files: &ProjectFiles, roots: &[Id]) -> Result<Plan> {
    let (plan, added, depths, chain) = Default::default();
    let mut builder = Builder { lock, files, plan, added, depths, chain };
    let roots = roots.iter().map(|id| builder.add(id)).collect::<Result<_>>()?;
    builder.plan.roots = roots;
    Ok(builder.plan)
}

/// As `of_project`, for those who build nothing from a project's files.
pub fn of_lock(lock: &LockFile, roots: &[Id]) -> Result<Plan> {
    of_project(lock, &ProjectFiles::default(), roots)
}

/// As `of_project`, with a node for each of the lock's other packages too.
pub fn of_whole_lock(lock: &LockFile, files: &ProjectFiles, roots: &[Id]) -> Result<Plan> {
    let others = lock.recipes().map(|recipe| &recipe.spec);
    let all: Vec<_> = roots.iter().chain(others).cloned().collect();
    let mut plan = of_project(lock, files, &all)?;
    plan.roots.truncate(roots.len());
    Ok(plan)
}

/// The packages whose dependencies are being walked, outermost first.
#[derive(Default)]
pub struct Chain(Vec<Id>);

impl Chain {
    /// Fails on a cycle.
    pub fn enter(&mut self, id: &Id) -> Result<()> {
        if let Some(start) = self.0.iter().position(|other| other == id) {
            let cycle: Vec<_> = self.0[start..].iter().chain([id]).map(Id::to_string).collect();
            bail!("dependency cycle: {}", cycle.join(" -> "); "remove one of these from `[deps]`");
        } else if self.0.len() >= MAX_DEPTH {
            bail!("`{id}` lies more than {MAX_DEPTH} dependencies deep");
        }
        self.0.push(id.clone());
        Ok(())
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    pub fn innermost(&self) -> Option<&Id> {
        self.0.last()
    }
}

struct Builder<'a> {
    lock: &'a LockFile,
    files: &'a ProjectFiles,
    plan: Plan,
    added: BTreeMap<&'a Id, NodeId>,
    depths: BTreeMap<NodeId, usize>,
    chain: Chain,
}

impl<'a> Builder<'a> {
    fn add(&mut self, id: &Id) -> Result<NodeId> {
        if let Some(&node) = self.added.get(id) {
            return Ok(node);
        }
        let recipe = self.lock.recipe(id).context(|| format!("the lock lacks `{id}`"))?;
        self.chain.enter(id)?;
        let edges = self.edges(recipe)?;
        self.chain.leave();
        // The chain counts only what is not in the plan yet, and so depends on the order.
        let depth = edges.iter().map(|(_, other)| self.depths[other] + 1).max().unwrap_or(1);
        if depth > MAX_DEPTH {
            bail!("`{id}` has dependencies that lie more than {MAX_DEPTH} deep");
        }
        let node = self.push(recipe, edges)?;
        self.depths.insert(node, depth);
        self.added.insert(&recipe.spec, node);
        Ok(node)
    }

    /// Not inlined, so that a recipe's copy takes no room in each level of the recursion.
    #[inline(never)]
    fn push(&mut self, recipe: &Recipe, edges: Vec<(Edge, NodeId)>) -> Result<NodeId> {
        let is_known = recipe.reads_project() && !self.files.digests.is_empty();
        self.plan
            .push(Recipe { project: is_known.then(|| self.files.clone()), ..recipe.clone() }, edges)
    }

    fn add_spec(&mut self, spec: &Spec) -> Result<NodeId> {
        let lock = self.lock;
        self.add(lock.resolved.get(spec).context(|| format!("the lock lacks `{spec}`"))?)
    }

    fn edges(&mut self, recipe: &Recipe) -> Result<Vec<(Edge, NodeId)>> {
        let mut edges = Vec::new();
        let mut link = |edge: Edge, node: NodeId| {
            if !edges.contains(&(edge, node)) {
                edges.push((edge, node));
            }
        };
        for (edge, spec) in recipe.declared_dependencies() {
            let node = self.add_spec(&spec)?;
            link(edge, node);
            if edge == Edge::Build {
                for implied in self.plan[node].recipe.manifest.deps.implied.clone() {
                    link(Edge::Run, self.add_spec(&implied.on(recipe.spec.platform))?);
                }
            }
        }
        for spec in recipe.for_owed_check() {
            if self.lock.resolved.contains_key(&spec) {
                link(Edge::Check, self.add_spec(&spec)?);
            }
        }
        for (edge, pin, platform) in recipe.python_dependencies() {
            let id = if pin.is_wheel() { pin.wheel_id(platform) } else { self.sdist(pin, recipe)? };
            edges.push((edge, self.add(&id)?));
        }
        Ok(edges)
    }

    fn sdist(&mut self, pin: &PythonPin, owner: &Recipe) -> Result<Id> {
        let specs = owner.listed(Edge::Run);
        let beside = specs.iter().map(|spec| self.add_spec(spec)).collect::<Result<Vec<_>>>()?;
        let provided = python::Provided::by(&self.plan.recipes_nearest_first(&beside));
        let provided =
            provided.context(|| format!("the lock has no Python for `{}`", owner.spec))?;
        python::sdist_id(pin, owner, &provided.interpreter.spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::lock_of;

    const BUILT: &str = "build.script = 'make'\n";

    fn plan(manifests: &[(&str, &str)]) -> Result<Plan> {
        let (lock, ids) = lock_of(manifests);
        of_lock(&lock, &ids[..1])
    }

    fn key(top: &str, low: &str) -> mlstore_store::Digest {
        let plan = plan(&[("top", top), ("low", low), ("base", "")]).unwrap();
        plan[plan.roots[0]].key
    }

    #[test]
    fn the_key_of_a_released_recipe_stays() {
        let plan = plan(&[("a", "export.env.A = 'b'")]).unwrap();
        let inputs = r#"{"epoch":"1","export.env.A":"b","spec":"a-linux-x86_64@1"}"#;
        assert_eq!(plan[plan.roots[0]].key, mlstore_store::Digest::of(inputs));
    }

    #[test]
    fn only_what_can_change_the_result_is_in_the_key() {
        let plain = key(BUILT, "");
        for harmless in
            ["description = 'x'", "note = 'x'", "host.disk-gb = 9", "check.script = 'true'"]
        {
            assert_eq!(key(&format!("{BUILT}{harmless}"), ""), plain, "{harmless}");
        }
        for weighty in [
            "build.env.A = 'b'",
            "host.min-os = '2.31'",
            "layout.remove = ['a']",
            "deps.run = ['low']",
        ] {
            assert_ne!(key(&format!("{BUILT}{weighty}"), ""), plain, "{weighty}");
        }
    }

    #[test]
    fn a_key_follows_the_dependencies_that_shape_the_result() {
        let follows = |top: &str| key(top, "") != key(top, "export.env.A = 'b'");
        assert!(follows("deps.run = ['low']"));
        assert!(follows(&format!("{BUILT}deps.build = ['low']")));
        assert!(!follows("deps.build = ['low']"));
        assert!(!follows("check.script = 'true'\ndeps.check = ['low']"));
    }

    #[test]
    fn a_mirror_is_not_in_the_key() {
        let hash = mlstore_store::Digest::of("");
        let from =
            |url: &str| key(&format!("source = [{{ url = '{url}', sha256 = '{hash}' }}]"), "");
        assert_eq!(from("https://example.org/a.tar.gz"), from("https://example.net/b.tgz"));
    }

    #[test]
    fn what_a_tool_implies_is_a_run_dependency_of_what_it_builds() {
        let top = format!("{BUILT}deps.build = ['tool']");
        let tool = "deps.implied = ['runtime']";
        let plan = plan(&[("top", &top), ("tool", tool), ("runtime", ""), ("base", "")]).unwrap();
        let edges = plan[plan.roots[0]].edges.iter();
        let named: Vec<_> = edges.map(|&(edge, other)| (edge, &*plan[other].id().name)).collect();
        assert_eq!(named, [(Edge::Build, "tool"), (Edge::Run, "runtime"), (Edge::Base, "base")]);
    }

    #[test]
    fn a_cycle_and_a_gap_are_named() {
        let error = |manifests| plan(manifests).err().unwrap().to_string();
        assert!(error(&[("a", "deps.run = ['b']"), ("b", "deps.run = ['a']")]).contains("cycle"));
        assert_eq!(error(&[("a", "deps.run = ['b']")]), "the lock lacks `b-linux-x86_64`");
    }
}
