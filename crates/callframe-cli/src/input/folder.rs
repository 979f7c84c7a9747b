//! Opens the binaries under a folder.

use std::path::Path;

use callframe::error::{Error, ErrorKind};
use callframe::image::{self, Image};

use crate::output;

pub type Images = Vec<Result<Image, Error>>;

/// Visits each binary, or the reason that it cannot be read. Other files, and code for other machines, are counted.
pub fn for_each_binary(
    folder: &Path,
    mut visit: impl FnMut(&Path, Images) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut listing = image::binaries_under(folder);
    for path in &listing.binaries {
        let mut images = image::open(path).unwrap_or_else(|error| vec![Err(error)]);
        images.retain(|image| !image.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported));
        if images.is_empty() { listing.skipped += 1 } else { visit(path, images)? }
    }
    if !listing.errors.is_empty() {
        visit(folder, listing.errors.into_iter().map(Err).collect())?;
    }
    if listing.skipped > 0 {
        let files = if listing.skipped == 1 { "file that holds" } else { "files that hold" };
        let (folder, count) = (folder.display(), listing.skipped);
        output::note(format_args!("{folder}: skipped {count} {files} no code that callframe reads"));
    }
    Ok(())
}
