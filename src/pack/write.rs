//! `mlstore pack`, from the plan to the file.

use std::fs::File;
use std::io::{BufWriter, Write};

use flate2::write::GzEncoder;
use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Hold, Record, Staging, Tree, files};

use super::audit::Examination;
use super::base::Base;
use super::contents::{Contents, Packing};
use super::destination::{ImageName, Place};
use super::layer::{Archive, Part};
use super::oci::{self, Image};
use super::own_code::OwnFiles;
use super::system::System;
use super::{loader_cache, nvidia, output, own_code, registry};
use crate::cache;
use crate::compile::sources;
use crate::context::Context;
use crate::environment::{Dialect, Environment, Wanted};
use crate::error::{Error, Result, WithContext, bail};
use crate::lock::{self, Request};
use crate::model::{INHERITED, Os, PackageKind, Platform, Spec, system_version};
use crate::plan::{Node, Plan};
use crate::project::{Project, Sources};
use crate::python::Compiler;
use crate::realise::realise;
use crate::sandbox::Backend;

/// The package that is the system of an image with no `--base`.
const OWN_BASE: &str = "image-base";
/// The package whose versions compile bytecode for another platform.
const PYTHON: &str = "python";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// An image for Docker, podman and skopeo
    Oci,
    /// The files alone, with a script to source; gzipped if FILE ends in `gz`
    Tar,
    /// The project's own Python package, with the libraries that it needs inside; FILE is a folder
    Wheel,
}

pub struct Order<'a> {
    pub wanted: Wanted<'a>,
    pub to: &'a Place,
    pub format: Format,
    /// The folder that it is laid out for.
    pub prefix: &'a str,
    pub base: Option<&'a Place>,
    pub name: Option<&'a ImageName>,
    pub command: &'a [String],
}

/// Brings packages into the store, and keeps them from `gc` while it lives.
struct Supply<'a> {
    context: &'a Context<'a>,
    wanted: &'a Wanted<'a>,
    holds: Vec<Hold>,
}

/// The file or the tag appears whole or not at all. Returns the name that an image gets in a file,
/// or its digest in a registry.
pub fn pack(context: &Context, order: &Order) -> Result<String> {
    let Context { settings, store, reporter, .. } = context;
    let prefix = check_prefix(order.prefix)?;
    let request = Request { installs_own: true, ..order.wanted.request };
    let plan = lock::plan(context, request)?;
    let platform = check_platform(&plan, request.platform, settings.machine, order.format)?;
    let refuse_own_output = |loose: Option<&Sources>| match order.to {
        Place::Path(to) => own_code::refuse_own_output(&plan, loose, &std::path::absolute(to)?),
        Place::Registry(_) => Ok(()),
    };
    refuse_own_output(None)?;
    sources::refuse_untracked(&plan, &plan.roots)?;
    let staging = store.stage()?;
    let base =
        order.base.map(|place| Base::open(context, place, platform, &staging)).transpose()?;

    let mut supply = Supply { context, wanted: &order.wanted, holds: Vec::new() };
    let mut records = supply.closure(&plan)?;
    let mut own = Vec::from_iter(plan.nodes().iter().filter(is_own).map(|node| node.key));
    if platform != settings.machine && request.specs.is_empty() {
        for record in supply.pure_own_packages(request, &plan, platform)? {
            own.push(record.key);
            records.push(record);
        }
    }
    let local = plan.nodes().iter().filter(|node| node.recipe.has_local_sources());
    let local = Vec::from_iter(local.map(|node| node.key).chain(own.iter().copied()));
    for record in records.iter().filter(|record| local.contains(&record.key)) {
        cache::refuse_secret_keys(store, record)?;
    }
    let built = Vec::from_iter(records.iter().filter(|record| own.contains(&record.key)));
    let project = context.project_if_any()?.filter(|_| request.specs.is_empty());
    let resolve = |it: &Project| it.resolve(it.environment(settings)?, platform);
    let mut file = project.map(resolve).transpose()?.unwrap_or_default();
    if !order.command.is_empty() {
        file.image.command = order.command.into();
    }
    let command = [&file.image.entrypoint[..], &file.image.command].concat();
    let own_files =
        OwnFiles { context, file: &file, command: &command, built: &built, staging: &staging };
    let loose = project.map(|project| own_files.loose(project, &|it| refuse_own_output(Some(it))));
    let loose = loose.transpose()?.flatten();
    let environment = Environment::of_records(context, &plan, request, records)?;

    let has_own_base = order.format == Format::Oci && base.is_none();
    let own_base = has_own_base.then(|| supply.own_base(platform)).transpose()?;
    let system = base.as_ref().map(|base| &base.system).or(own_base.as_ref().map(|(_, it)| it));
    let store = format!("{prefix}/store");
    system.map_or(Ok(()), |system| system.check_room_for(&store))?;
    let here = loose.as_ref().zip(project.map(|project| project.folder.as_path()));
    Examination { context, plan: &plan, loose: here, environment: &environment, platform, system }
        .run(&command)?;

    let python = supply.python_for_bytecode(&environment, platform)?;
    let packing =
        Packing { context, environment: &environment, own: &own, staging: &staging, store };
    let mut contents = packing.contents(platform, python.as_ref())?;
    let folder = format!("{prefix}/project");
    let cudas = plan.nodes().iter().map(|node| &node.recipe.manifest.host).chain([&file.host]);
    if let Some(cuda) = cudas.flat_map(|host| &host.cuda).max_by_key(|it| system_version(it))
        && order.format == Format::Oci
    {
        nvidia::add_variables(&mut contents.variables, cuda, platform, has_own_base);
    }
    file.env.apply(&mut contents.variables, &folder)?;
    if let Some(tree) = loose {
        let place = folder.trim_start_matches('/').into();
        contents.parts.push(Part { name: "the project's files".into(), place, tree, is_own: true });
        contents.working_folder = Some(folder);
    }
    if let Some((system, _)) = own_base {
        contents.parts.push(system);
        let sets = plan.root_nodes().filter(|node| node.recipe.kind() == PackageKind::CondaSet);
        let folders = sets.map(|node| format!("{}/{}/lib", contents.store, node.prefix));
        let folders = Vec::from_iter(["/lib64".into()].into_iter().chain(folders));
        contents.parts.push(loader_cache::part(&contents.parts, &folders, platform, &staging)?);
    }

    let _task = reporter.start(&format!("writing {}", order.to), None);
    let image = || Image { contents: &contents, base, settings: &file.image }.finish(&staging);
    let to = match order.to {
        Place::Path(to) => to,
        Place::Registry(address) => {
            return registry::push(context, &image()?, address)
                .context(|| format!("cannot push `{address}`"));
        }
    };
    let name = order.name.cloned().map_or_else(|| contents.name.parse(), Ok)?;
    let write = |file: &File| {
        let output = BufWriter::with_capacity(1 << 16, file);
        match order.format {
            Format::Oci => oci::write_archive(&image()?, &name, output)?,
            _ if files::name(to).ends_with("gz") => {
                let output = GzEncoder::new(output, flate2::Compression::default());
                write_tar(&contents, prefix, &staging, output)?.finish()?.flush()?;
            }
            _ => write_tar(&contents, prefix, &staging, output)?.flush()?,
        }
        Ok(())
    };
    output::replace(&std::path::absolute(to)?, write)
        .context(|| format!("cannot write `{}`", order.to))?;
    Ok(name.to_string())
}

fn is_own(node: &&Node) -> bool {
    node.recipe.reads_project()
}

/// Gives it with no slash at the end.
fn check_prefix(prefix: &str) -> Result<&str> {
    let prefix = prefix.trim_end_matches('/');
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part)
            && part.chars().all(|c| c.is_alphanumeric() || "-_.+@".contains(c))
    };
    let longest = PLACEHOLDER.len() - "/store".len();
    if !prefix.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain)) {
        let error = Error::new("`--prefix` is no absolute path of letters, digits and `-_.+@`");
        return Err(error.hint("give one such as `/opt/mlstore`").usage());
    } else if prefix.len() > longest {
        return Err(Error::new(format!("`--prefix` has over {longest} bytes")).usage());
    }
    Ok(prefix)
}

/// The one platform of the plan's roots.
fn check_platform(
    plan: &Plan,
    named: Option<Platform>,
    machine: Platform,
    format: Format,
) -> Result<Platform> {
    let of_first = plan.root_nodes().next().map(|node| node.id().platform);
    let platform = named.or(of_first).unwrap_or(machine);
    for id in plan.root_nodes().map(Node::id) {
        if id.platform != platform {
            bail!("`{id}` cannot be packed for {platform}"; "pack each platform by itself");
        } else if format == Format::Oci && platform.os != Os::Linux {
            bail!(
                "`{id}` cannot be in an image, which is for Linux";
                "give `--platform linux-arm64` or `linux-x86_64`, or `--format tar`"
            );
        }
    }
    Ok(platform)
}

impl Supply<'_> {
    /// The records of the plan's roots, then of all that they need to run.
    fn closure(&mut self, plan: &Plan) -> Result<Vec<Record>> {
        self.holds.push(realise(self.context, plan, (self.wanted.options)()?)?.0);
        let records = self.context.store.closure(&plan.keys(&plan.roots))?;
        records.context(|| "a package has left the store")
    }

    fn package(&mut self, spec: Spec) -> Result<(Plan, Record)> {
        let plan = lock::plan(self.context, Request::read_only(&[spec]))?;
        let record = self.closure(&plan)?.swap_remove(0);
        Ok((plan, record))
    }

    fn own_base(&mut self, platform: Platform) -> Result<(Part, System)> {
        let (plan, record) = self.package(Spec::named(OWN_BASE).on(platform))?;
        let tree = self.context.store.tree(record.installed())?;
        let system = System::of_tree(&tree, plan[plan.roots[0]].recipe.target().min_os);
        Ok((Part { name: record.spec, place: String::new(), tree, is_own: false }, system))
    }

    /// The project's Python packages that `planned` lacks, built for this machine. They serve
    /// `platform` too, unless they have compiled code.
    fn pure_own_packages(
        &mut self,
        request: Request,
        planned: &Plan,
        platform: Platform,
    ) -> Result<Vec<Record>> {
        let context = self.context;
        let is_lacking = |name: &str| planned.root_nodes().all(|node| node.id().name != name);
        let mut pins = planned.root_nodes().flat_map(|node| node.recipe.python_pins());
        if !pins.any(|pin| pin.is_editable() && is_lacking(&pin.id(platform, String::new()).name)) {
            return Ok(Vec::new());
        }
        let mut plan = lock::plan(context, Request { platform: None, ..request })
            .context(|| "the project's own package is built for this machine")?;
        let is_own_wheel = |node: &Node| {
            is_own(&node) && node.recipe.kind().is_wheel() && is_lacking(&node.id().name)
        };
        plan.roots = plan.roots.iter().copied().filter(|&id| is_own_wheel(&plan[id])).collect();
        sources::refuse_untracked(&plan, &plan.roots)?;
        let mut records = self.closure(&plan)?;
        records.truncate(plan.roots.len());
        for record in &records {
            let tree = context.store.tree(record.installed())?;
            if let Some((path, _)) = tree.files().find(|(path, _)| path.as_str().ends_with(".so")) {
                bail!(
                    "`{}` has compiled code, `{path}`, and cannot be packed for {platform} here",
                    record.spec;
                    "run `pack` on a {platform} machine"
                );
            }
        }
        Ok(records)
    }

    /// An interpreter that runs here, and has the version of the environment's. Bytecode is the
    /// same on every platform.
    fn python_for_bytecode(
        &mut self,
        environment: &Environment,
        platform: Platform,
    ) -> Result<Option<Compiler>> {
        let Context { settings, store, catalogue, reporter, .. } = self.context;
        let mut records = environment.records.iter();
        let own = records.find_map(|it| Some((it, it.exports.python.interpreter.as_ref()?)));
        let Some((record, version)) = own else { return Ok(None) };
        let spec = Spec { version: Some(version.clone()), ..Spec::named(PYTHON) };
        let prefix = if platform == settings.machine {
            record.prefix.clone()
        } else if catalogue.find(&spec).is_ok() {
            self.package(spec)?.1.prefix
        } else {
            reporter.warn(&format!("there is no `{spec}`, so the wheels get no bytecode"));
            return Ok(None);
        };
        let python = store.prefix(&prefix).join(format!("bin/python{version}"));
        let backend = Backend::choose(settings, store.scratch()?.path());
        if let Err(error) = &backend {
            reporter.warn(&format!("the wheels get no bytecode: {error}"));
        }
        Ok(backend.ok().map(|backend| Compiler { python, backend }))
    }
}

/// Its paths start below `prefix`, so that whoever owns that folder can unpack it there.
fn write_tar<W: Write>(
    contents: &Contents,
    prefix: &str,
    staging: &Staging,
    output: W,
) -> Result<W> {
    // dyld may resolve `@loader_path` against any one of a file's hard links.
    let has_hard_links = contents.platform.os == Os::Linux;
    let mut archive = Archive::new(output, staging, &contents.store, has_hard_links);
    let mut top = Tree::default();
    let script = staging.add_bytes(&activation_script(contents), false)?;
    top.insert("activate".parse()?, Entry::File(script))?;
    archive.add("", &top)?;
    for part in &contents.parts {
        archive.add(&part.place[prefix.len()..], &part.tree)?;
    }
    archive.finish()
}

fn activation_script(contents: &Contents) -> Vec<u8> {
    let variables = &contents.variables;
    let mut script = b"# Source this file in sh, bash or zsh.\n".to_vec();
    for (name, value) in &variables.values {
        let alone = Dialect::Bash.exports(&[(name.clone(), value.into())].into());
        let Some(template) = variables.inheriting.get(name) else {
            script.extend(alone);
            continue;
        };
        let parts = Vec::from_iter(template.split(INHERITED).map(|it| Dialect::Bash.quote(it)));
        script.extend(format!("if [ -n \"${{{name}-}}\" ]; then export {name}=").bytes());
        script.extend(parts.join(format!("\"${name}\"").as_bytes()));
        script.extend([b"; else ", &alone[..], b"fi\n"].concat());
    }
    for (name, folders) in &variables.search {
        script.extend(format!("export {name}=").bytes());
        script.extend(Dialect::Bash.quote(folders.join(":")));
        script.extend(format!("\"${{{name}:+:${name}}}\";\n").bytes());
    }
    script
}
