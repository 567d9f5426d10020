use std::io::Write;

use super::*;
use crate::testing::{fixture, fuzz};

fn read_and_edit(bytes: &[u8]) -> Result<()> {
    let mut copy = tempfile::NamedTempFile::new()?;
    copy.write_all(bytes)?;
    archive::stamps(bytes);
    for (start, slice) in slices(bytes)? {
        archive::members(slice)
            .unwrap_or_default()
            .into_iter()
            .for_each(|member| drop(object_symbols(member)));
        let mut image = Image::parse(slice)?;
        if let Ok(symbols) = Symbols::parse(slice) {
            let _ = (symbols.exports(), symbols.needed_versions(), symbols.lacks_version("V1"));
            symbols.defines(&Import { name: "greet".into(), version: None, library: None });
            symbols
                .imports()
                .unwrap_or_default()
                .iter()
                .for_each(|import| _ = symbols.defines(import));
        }
        let _ = dyld::refusal(slice);
        let _ = signature::verify(copy.path(), start, slice);
        image.run_paths.push("/a/longer/run/path".into());
        image.needed.push(Needed::plain("libmore.so"));
        relink(slice, &image, copy.as_file(), start)?;
    }
    Ok(())
}

#[test]
fn elf_mach_o_and_static_libraries() {
    let elf = fixture("elf");
    let mach_o = fixture("mach-o");
    let mut library = ar::Builder::new(Vec::new());
    library.append(&ar::Header::new(b"a.o".to_vec(), elf.len() as u64), &elf[..]).unwrap();
    let header = [0xcafe_babe, 1, 0x0100_000c, 0, 28, mach_o.len() as u32, 0].map(u32::to_be_bytes);
    let fat = [header.as_flattened(), &mach_o].concat();
    [&elf, &mach_o].into_iter().for_each(|seed| read_and_edit(seed).unwrap());
    fuzz(&[&elf, &mach_o, &fat, &library.into_inner().unwrap()], |bytes| {
        drop(read_and_edit(bytes))
    });
}
