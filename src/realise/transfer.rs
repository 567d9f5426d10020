//! Packages as one signed file: `export`, `import`, and the answer of a builder.

use std::io::{self, BufReader, BufWriter};
use std::path::Path;

use mlstore_store::{Record, files};

use super::realiser::realise;
use super::remote;
use super::survey::Options;
use crate::cache::{self, Address, PublicKey, Pulled, SecretKey, Trust, Upload};
use crate::context::Context;
use crate::error::Result;

/// The file appears whole or not at all.
pub fn export_bundle(
    context: &Context,
    upload: &Upload,
    key: &SecretKey,
    path: &Path,
) -> Result<()> {
    let mut draft = files::draft(&std::path::absolute(path)?, &[], 0o644)?;
    cache::export(&context.store, upload, key, BufWriter::new(&mut draft), context.reporter)?;
    files::flush(draft.as_file())?;
    draft.persist(path)?;
    Ok(())
}

/// `keys` are trusted for this file, beside those that the user has accepted.
pub fn import_bundle(
    context: &Context,
    path: &Path,
    mut keys: Vec<PublicKey>,
) -> Result<Vec<Record>> {
    let Context { store, settings, reporter, .. } = context;
    let address = Address::Folder(fs_err::canonicalize(path)?);
    keys.extend(Trust::load(store, settings)?.keys_for(&address));
    // A bundle has no recipes, so its packages meet their tests when a plan first names them.
    let admit = |Pulled { mut record, tree, staging }: Pulled| {
        record.made.unaudited = true;
        staging.lay_out_as(tree, &record)?.admit(&record)?;
        Ok(record)
    };
    let input = BufReader::new(fs_err::File::open(path)?);
    cache::import(store, input, &keys, (&address.to_string(), None), &admit, *reporter)
        .map_err(|error| error.context(format!("cannot import `{}`", path.display())))
}

/// The far side of `--builder`: reads a request from standard input, and writes a bundle to
/// standard output.
pub fn act_as_builder(context: &Context) -> Result<()> {
    let folder = context.store.scratch()?;
    let (plan, key) = remote::receive_request(io::stdin().lock(), folder.path(), context)?;
    // Without a terminal, no signal tells of a caller that has gone. The end of the input does.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    let (_hold, mut steps) = realise(context, &plan, Options::default())?;
    let records = Vec::from_iter(steps.pop().and_then(|step| step.record));
    let upload = Upload { records, ..Upload::default() };
    cache::export(&context.store, &upload, &key, BufWriter::new(io::stdout()), context.reporter)
}
