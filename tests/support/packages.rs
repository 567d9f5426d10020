//! Small files for tests to serve.

use std::io::{Cursor, Write};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    mlstore_store::Digest::of(bytes).to_string()
}

/// Bytes that do not compress, the same for one seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let blocks = (0_u64..).map(|block| {
        mlstore_store::Digest::of([seed, block].map(u64::to_le_bytes).as_flattened()).0
    });
    let mut bytes = blocks.take(length.div_ceil(32)).collect::<Vec<_>>().into_flattened();
    bytes.truncate(length);
    bytes
}

/// Each entry is a tar type, a name, and its content or link target. Nothing is checked.
pub fn tar_of(entries: &[(u8, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let is_link = b"12".contains(kind);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(tar::EntryType::new(*kind));
        header.set_mode(if text.starts_with("#!") { 0o6777 } else { 0o666 });
        let content = if is_link { "" } else { text };
        if is_link {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn zip_of(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in entries {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A wheel of one module, which prints its version when it is run as the program `name`.
pub fn wheel(name: &str, version: &str, requires: &[&str]) -> Vec<u8> {
    let requires: String =
        requires.iter().map(|other| format!("Requires-Dist: {other}\n")).collect();
    let metadata = |file: &str| format!("{name}-{version}.dist-info/{file}");
    zip_of(&[
        (&format!("{name}.py"), &format!("def main():\n    print('{name} {version}')\n")),
        (
            &format!("{name}-{version}.data/scripts/{name}-script"),
            &format!("#!python\nimport {name}\n{name}.main()\n"),
        ),
        (
            &metadata("METADATA"),
            &format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"),
        ),
        (&metadata("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (&metadata("entry_points.txt"), &format!("[console_scripts]\n{name} = {name}:main\n")),
        (&metadata("RECORD"), ""),
    ])
}
