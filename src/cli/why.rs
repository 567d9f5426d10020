use super::output;
use crate::error::{Result, bail};
use crate::lock::{self, Request};
use crate::model::{Distribution, Edge, Spec};
use crate::plan::{Plan, shortest_chain};
use crate::python;
use crate::workspace::Workspace;

/// Show the chain that needs a package, or draw the whole graph
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore why zstd llvm@15.0.3\n  \
                  mlstore why --dot | dot -Tsvg > graph.svg")]
pub struct Why {
    /// The package that is needed: a spec, conda:NAME or pypi:NAME
    #[arg(required_unless_present = "dot")]
    #[arg(value_parser = package)]
    name: Option<Spec>,
    /// Where to start; by default, the project's packages
    #[arg(value_name = "SPEC")]
    roots: Vec<Spec>,
    /// Print the graph of all the named packages, or of the project, in DOT
    #[arg(long)]
    dot: bool,
}

impl Why {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        let Some(name) = self.name.as_ref().filter(|_| !self.dot) else {
            let roots: Vec<_> = self.name.iter().chain(&self.roots).cloned().collect();
            return draw(&lock::plan(workspace, Request::read_only(&roots))?);
        };
        let plan = lock::plan(workspace, Request::read_only(&self.roots))?;
        let chains: Vec<_> =
            plan.roots.iter().filter_map(|&root| shortest_chain(&plan, root, name)).collect();
        if chains.is_empty() {
            bail!("nothing here needs `{name}`"; "name where to start: `mlstore why NAME SPEC`");
        }
        chains.iter().try_for_each(output::line)
    }
}

fn package(text: &str) -> Result<Spec> {
    match text.split_once(':') {
        Some(("conda", name)) => name.parse(),
        Some(("pypi", name)) => python::package_name(name.parse::<Distribution>()?).parse(),
        _ => text.parse(),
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
