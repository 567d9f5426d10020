//! What a package puts in an environment, and the `.pc` files that it asks for.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Exports, PythonExports, RelPath, Staging, Tree};

use crate::error::{Result, bail};
use crate::model::{INCLUDE_PATH, LINK_PATH, PkgConfig, python_series};
use crate::plan::Node;

pub fn make(node: &Node, tree: &mut Tree, staging: &Staging) -> Result<Exports> {
    let export = &node.recipe.manifest.export;
    let library_path: Vec<_> = export.library_path.iter().map(RelPath::as_str).collect();
    for (name, settings) in &export.pkg_config {
        let text = pkg_config(node, name, settings, library_path.first().unwrap_or(&"lib"));
        let blob = staging.add_bytes(text.as_bytes(), false)?;
        tree.insert(format!("lib/pkgconfig/{name}.pc").parse()?, Entry::File(blob))?;
    }
    let is_folder = |path: &str| matches!(tree.resolve(path), Some((_, Entry::Folder)));
    let mut named = export
        .library_path
        .iter()
        .chain(export.search.values().flatten())
        .chain(&export.python_path)
        .chain(&export.wheel);
    if let Some(missing) = named.find(|folder| !is_folder(folder.as_str())) {
        bail!(
            "`[export]` names `{missing}`, which is no folder of the package";
            "correct the path, or have the script fill it"
        );
    }
    let has_cmake_files = ["lib", "include", "share"].into_iter().any(is_folder);
    // Some scripts install there whatever they are told.
    let usual = if node.has_toolchain { &["lib", "lib64"][..] } else { &["lib"] };
    let mut pkg_config_folders = vec!["lib/pkgconfig", "share/pkgconfig"];
    pkg_config_folders.extend(node.has_toolchain.then_some("lib64/pkgconfig"));
    let automatic = [
        ("PATH", &["bin"][..]),
        ("PKG_CONFIG_PATH", &pkg_config_folders),
        ("CMAKE_PREFIX_PATH", if has_cmake_files { &[""] } else { &[] }),
        (INCLUDE_PATH, &["include"]),
        (LINK_PATH, if library_path.is_empty() { usual } else { &library_path }),
        (node.id().platform.os.loader_variable(), &library_path),
    ];
    let mut exports = Exports::default();
    for (name, folders) in automatic {
        let present = folders.iter().filter(|folder| folder.is_empty() || is_folder(folder));
        exports.search.insert(name.into(), present.map(|folder| folder.to_string()).collect());
    }
    for (name, folders) in &export.search {
        exports.search.insert(name.to_string(), folders.iter().map(RelPath::to_string).collect());
    }
    exports.search.retain(|_, folders| !folders.is_empty());
    exports.env =
        export.env.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    exports.python = PythonExports {
        interpreter: node.recipe.python_version().map(python_series),
        wheel: export.wheel.clone().map(String::from),
        path: export.python_path.iter().map(RelPath::to_string).collect(),
    };
    Ok(exports)
}

fn pkg_config(node: &Node, name: &RelPath, settings: &PkgConfig, libraries: &str) -> String {
    let link = |library: &String| {
        if library.starts_with('-') { format!(" {library}") } else { format!(" -l{library}") }
    };
    let libs: String = settings.libs.iter().map(link).collect();
    let cflags: String = settings
        .cflags
        .iter()
        .map(|flag| format!(" {}", flag.replace("{out}", "${prefix}")))
        .collect();
    // The manifest's description is not in the key, so it cannot be in the tree.
    format!(
        "prefix={PLACEHOLDER}/{}\nlibdir=${{prefix}}/{libraries}\n\
         includedir=${{prefix}}/include\n\n\
         Name: {name}\nDescription: {}\nVersion: {}\n\
         Libs: -L${{libdir}} -Wl,-rpath,${{libdir}}{libs}\nCflags: -I${{includedir}}{cflags}\n",
        node.prefix,
        node.id(),
        node.id().version
    )
}
