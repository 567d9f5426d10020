//! Symbols and symbol versions that nothing in a scope defines.

use super::finding::{Finding, FindingKind, Severity};
use super::loader::{Loader, Member, Scope};
use super::names;
use crate::binary::{self, Import, Symbols, leaf};
use crate::error::Result;
use crate::model::Os;
use crate::words;

const SHOWN: usize = 10;

/// Looks for imports among the files that a plugin's process may hold. Takes out those that it
/// finds, and names a file that had some.
pub type FindInHosts<'a> = dyn Fn(&mut Vec<Import>) -> Option<String> + 'a;

fn tables(scope: &Scope) -> Result<Vec<Symbols<'_>>> {
    scope.members.iter().map(|member| member.file.symbols()).collect()
}

fn is_defined(scope: &Scope, tables: &[Symbols], at: usize, import: &Import) -> bool {
    let Some(ordinal) = import.library else {
        let is_unreadable = import.version.is_some()
            || (tables[at].is_flat() || scope.members[at].file.image.os == Os::Linux)
                && names::may_be_in_system_library(&import.name);
        return tables.iter().any(|table| table.defines(import))
            || scope.has_opaque && is_unreadable;
    };
    let mut pending = vec![scope.members[at].links.get(ordinal).copied().flatten()];
    let mut seen = Vec::new();
    while let Some(link) = pending.pop() {
        // A library that cannot be read is given the benefit of the doubt.
        let Some(link) = link.filter(|link| !tables[*link].defines(import)) else { return true };
        if !seen.contains(&link) {
            seen.push(link);
            let reexported =
                scope.members[link].libraries().filter(|(needed, _)| needed.reexported);
            pending.extend(reexported.map(|(_, link)| link));
        }
    }
    false
}

/// The imports of `member` that its own libraries do not define. They are worked out once for each
/// file, so that a program need not look up all of its libraries' imports.
fn open_imports<'a>(loader: &Loader, member: &'a Member) -> Result<&'a [Import]> {
    let work_out = || {
        let scope = loader.load(&member.path, member.file.clone(), &|_| None);
        let tables = tables(&scope)?;
        let is_open =
            |import: &Import| !scope.missing.is_empty() || !is_defined(&scope, &tables, 0, import);
        Ok(tables[0].imports()?.into_iter().filter(is_open).collect())
    };
    member.file.open_imports.get_or_init(work_out).as_deref().map_err(Clone::clone)
}

pub fn check(
    loader: &Loader,
    scope: &Scope,
    file: &str,
    is_python: bool,
    hosts: &FindInHosts,
) -> Result<Vec<Finding>> {
    let tables = tables(scope)?;
    let mut findings = Vec::new();
    let is_library = scope.members[0].file.image.kind == binary::Kind::Library;
    for (at, member) in scope.members.iter().enumerate() {
        let who =
            if at == 0 { "it".into() } else { format!("its library `{}`", member.path.display()) };
        let mut absent = Vec::new();
        for (library, version) in tables[at].needed_versions() {
            let link = member.libraries().find(|(needed, _)| needed.name == library);
            if let Some((_, Some(found))) = link
                && tables[found].lacks_version(version)
            {
                absent.push(version);
                let problem = format!(
                    "{who} needs version {version} of `{library}`, which `{}` is too old to have",
                    scope.members[found].path.display()
                );
                let finding = Finding::error(FindingKind::MissingVersion, file, problem)
                    .seen_as(format!("version `{version}' not found"))
                    .remedy("use a newer build of that library, or link against the older one");
                findings.push(finding);
            }
        }
        let is_missing = |import: &&Import| {
            !is_defined(scope, &tables, at, import)
                && import.version.as_deref().is_none_or(|version| !absent.contains(&version))
        };
        let mut missing: Vec<_> =
            open_imports(loader, member)?.iter().filter(is_missing).cloned().collect();
        if is_library {
            findings.extend(take_host_symbols(&mut missing, file, &who, is_python, hosts));
        }
        findings.extend(describe(scope, &tables, member, &missing, file, &who));
    }
    Ok(findings)
}

/// Removes from `missing` what the process that loads the library may define, and reports that.
fn take_host_symbols(
    missing: &mut Vec<Import>,
    file: &str,
    who: &str,
    is_python: bool,
    hosts: &FindInHosts,
) -> Option<Finding> {
    let before = missing.len();
    let is_python_api = |import: &Import| {
        import.library.is_none() && import.name.trim_start_matches('_').starts_with("Py")
    };
    if is_python {
        missing.retain(|import| !is_python_api(import));
    }
    let host = if missing.is_empty() { None } else { hosts(missing) };
    if missing.len() == before {
        return None;
    }
    let count = words::count(before - missing.len(), "symbol");
    let by = host.as_deref().unwrap_or("Python");
    let problem = format!("{who} takes {count} from the process that loads it, such as from {by}");
    let finding = Finding::error(FindingKind::HostSymbol, file, problem)
        .seen_as("an undefined symbol, if it is loaded alone")
        .remedy("nothing, if it is a plugin; else link it with that library");
    Some(finding.at_most(if is_python { Severity::Note } else { Severity::Warning }))
}

fn describe(
    scope: &Scope,
    tables: &[Symbols],
    member: &Member,
    missing: &[Import],
    file: &str,
    who: &str,
) -> Vec<Finding> {
    let wants_cpp = missing.iter().any(|import| import.name.starts_with("_Z"));
    let exports: Vec<_> = tables.iter().filter(|_| wants_cpp).map(Symbols::exports).collect();
    let one = |import: &Import| {
        let name = &import.name;
        let image = &member.file.image;
        let version = import
            .version
            .iter()
            .map(|version| format!(" of version {version}"))
            .collect::<String>();
        let library = import
            .library
            .and_then(|ordinal| image.needed.get(ordinal))
            .map(|needed| leaf(&needed.name));
        let lack = library
            .map_or("nothing defines".into(), |library| format!("`{library}` does not define"));
        let problem = format!("{who} wants `{}`{version}, which {lack}", names::demangle(name));
        let symptom = match image.os {
            Os::Linux => format!("undefined symbol: {name}"),
            Os::Darwin => format!(
                "Symbol not found: _{name}, expected in {}",
                library.unwrap_or("flat namespace")
            ),
        };
        let other_abi =
            exports.iter().position(|exports| names::is_exported_under_other_abi(name, exports));
        let remedy = match other_abi {
            Some(at) => format!(
                "`{}` has it under the other C++ string ABI: \
                 compile this file with -D_GLIBCXX_USE_CXX11_ABI={}, \
                 or use a matching build of that library",
                scope.members[at].path.display(),
                u8::from(!names::uses_new_abi(name))
            ),
            None if name.starts_with("_ZN") && !names::demangle(name).contains('(') => {
                "define it: before C++17, a `static constexpr` member that is used by \
                 reference needs a definition outside its class"
                    .into()
            }
            None => "link the library that defines it, in the version that this was compiled for; \
                     for a plugin, examine it together with its host"
                .into(),
        };
        Finding::error(FindingKind::UndefinedSymbol, file, problem).seen_as(symptom).remedy(remedy)
    };
    let mut findings: Vec<_> = missing.iter().take(SHOWN).map(one).collect();
    if let Some(last) = findings.last_mut().filter(|_| missing.len() > SHOWN) {
        last.problem += &format!(" (and {} more)", missing.len() - SHOWN);
    }
    findings
}
