use std::collections::{BTreeMap, VecDeque};

use super::{App, output};
use crate::error::{Result, bail};
use crate::manifest::{Distribution, Platform, Spec};
use crate::plan::{Edge, Plan};

/// Show the chain that needs a package, or draw the whole graph
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mlstore why zstd llvm@15.0.3\n  mlstore why --dot | dot -Tsvg > graph.svg"
)]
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
    pub fn run(&self, app: &App) -> Result<()> {
        let Some(name) = self.name.as_ref().filter(|_| !self.dot) else {
            let roots: Vec<_> = self.name.iter().chain(&self.roots).cloned().collect();
            return draw(&app.plan_to_show(&roots, Platform::HOST)?);
        };
        let plan = app.plan_to_show(&self.roots, Platform::HOST)?;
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
        Some(("pypi", name)) => format!("pypi-{}", name.parse::<Distribution>()?).parse(),
        _ => text.parse(),
    }
}

fn shortest_chain(plan: &Plan, root: usize, name: &Spec) -> Option<String> {
    let mut chains = BTreeMap::from([(root, plan.nodes[root].id().to_string())]);
    let mut pending = VecDeque::from([root]);
    while let Some(index) = pending.pop_front() {
        let (node, chain) = (&plan.nodes[index], chains[&index].clone());
        if name.describes(node.id()) || node.id().name.strip_prefix("pypi-") == Some(&name.name) {
            return Some(chain);
        } else if node.recipe.conda_pins().iter().any(|pin| pin.package().0 == name.name) {
            return Some(format!("{chain}\n  holds the conda package {}", name.name));
        }
        for &(edge, other) in &node.edges {
            chains.entry(other).or_insert_with(|| {
                pending.push_back(other);
                format!("{chain}\n  needs {} ({})", plan.nodes[other].id(), edge.name())
            });
        }
    }
    None
}

fn draw(plan: &Plan) -> Result<()> {
    output::line("digraph packages {")?;
    for node in plan.reachable().into_iter().map(|index| &plan.nodes[index]) {
        output::line(format!("  \"{}\";", node.id()))?;
        for &(edge, other) in &node.edges {
            let style = if edge == Edge::Run { "solid" } else { "dashed" };
            output::line(format!(
                "  \"{}\" -> \"{}\" [label={}, style={style}];",
                node.id(),
                plan.nodes[other].id(),
                edge.name()
            ))?;
        }
    }
    output::line("}")
}
