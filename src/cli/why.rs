use super::output;
use crate::context::Context;
use crate::environment;
use crate::error::{Result, bail};
use crate::lock::{self, Name, Request};
use crate::model::{Edge, Spec, python_package_name};
use crate::plan::{Plan, shortest_chain};
use crate::words;

/// Show the chain that needs a package, or draw the whole graph
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore why zstd llvm@15.0.3\n  \
                  mlstore why --dot | dot -Tsvg > graph.svg")]
pub struct Why {
    /// The package that is needed: a spec, conda:NAME or pypi:NAME
    #[arg(required_unless_present = "dot")]
    name: Option<Name>,
    /// Where to start; by default, the project's packages
    #[arg(value_name = "SPEC")]
    roots: Vec<Spec>,
    /// Print in DOT all that the named packages, or else the project, need
    #[arg(long)]
    dot: bool,
}

impl Why {
    pub fn run(&self, context: &Context) -> Result<()> {
        let Some(name) = self.name.as_ref().filter(|_| !self.dot) else {
            let roots = self.name.iter().map(spec_of).chain(self.roots.iter().cloned().map(Ok));
            let roots = roots.collect::<Result<Vec<_>>>()?;
            return draw(&lock::plan(context, Request::read_only(&roots))?);
        };
        let plan = lock::plan(context, Request::read_only(&self.roots))?;
        let spec = spec_of(name)?;
        let chains: Vec<_> =
            plan.roots.iter().filter_map(|&root| shortest_chain(&plan, root, &spec)).collect();
        if chains.is_empty() {
            let asked = match &self.roots[..] {
                [] => "the project".into(),
                roots => words::quoted(roots),
            };
            bail!(
                "nothing in {asked} needs `{name}`";
                "check the name; `mlstore sbom` lists all that is needed"
            );
        }
        chains.iter().try_for_each(output::line)?;
        let mut meanings = vec![name.clone()];
        if let Name::Package(Spec { name, .. }) = name {
            meanings = vec![Name::Pypi(name.parse()?), Name::Conda(name.clone())];
        }
        for name in &meanings {
            let mut needed = plan.closure(&plan.roots, &[Edge::Run]).into_iter().rev();
            if let Some(holder) = needed.find(|&id| name.is_in(&plan[id].recipe)) {
                let lines = environment::needed_by(context, &plan[holder].recipe, name)?;
                return lines.iter().try_for_each(output::line);
            }
        }
        Ok(())
    }
}

fn spec_of(name: &Name) -> Result<Spec> {
    match name {
        Name::Package(spec) => Ok(spec.clone()),
        Name::Conda(name) => Ok(Spec::named(name)),
        Name::Pypi(name) => python_package_name(name).parse(),
    }
}

fn draw(plan: &Plan) -> Result<()> {
    output::line("digraph packages {")?;
    for node in plan.reachable().into_iter().map(|id| &plan[id]) {
        output::line(format!("  \"{}\";", node.id()))?;
        for &(edge, other) in &node.edges {
            let style = if edge == Edge::Run { "solid" } else { "dashed" };
            output::line(format!(
                "  \"{}\" -> \"{}\" [label={}, style={style}];",
                node.id(),
                plan[other].id(),
                edge.name()
            ))?;
        }
    }
    output::line("}")
}
