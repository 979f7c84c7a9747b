//! Finds the binaries under a directory.

use std::path::{Path, PathBuf};

use super::bytes::SharedBytes;
use super::open::Format;
use super::refusal;
use crate::error::Error;

/// Enough of a compressed file to tell what it holds.
const SNIFFED_BYTES: u64 = 4096;

/// What a directory holds, at any depth.
#[derive(Debug, Default)]
pub struct Listing {
    /// The files that are in one of the binary formats, in order of name.
    pub binaries: Vec<PathBuf>,
    /// How many other files there are. Symbolic links count here, so that nothing is read twice.
    pub skipped: usize,
    /// The files and directories that could not be read.
    pub errors: Vec<Error>,
}

pub fn binaries_under(directory: &Path) -> Listing {
    let mut listing = Listing::default();
    if directory.extension().is_some_and(|extension| extension == "dSYM") {
        listing.errors.push(refusal::debug_bundle().in_file(directory));
        return listing;
    }
    let mut pending = vec![directory.to_owned()];
    while let Some(directory) = pending.pop() {
        if let Err(error) = listing.visit(&directory, &mut pending) {
            listing.errors.push(Error::from(error).in_file(&directory));
        }
    }
    listing.binaries.sort();
    listing
}

impl Listing {
    fn visit(&mut self, directory: &Path, pending: &mut Vec<PathBuf>) -> std::io::Result<()> {
        for entry in directory.read_dir()? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            if kind.is_dir() {
                pending.push(path);
                continue;
            }
            match kind.is_file().then(|| SharedBytes::map(&path)) {
                Some(Ok(bytes)) if is_binary(&bytes) => self.binaries.push(path),
                Some(Err(error)) => self.errors.push(error.in_file(&path)),
                _ => self.skipped += 1,
            }
        }
        Ok(())
    }
}

fn is_binary(bytes: &[u8]) -> bool {
    match Format::of(bytes) {
        Some(Format::Compressed(codec)) => {
            codec.prefix(bytes, SNIFFED_BYTES).is_ok_and(|head| Format::of(&head).is_some())
        }
        format => format.is_some(),
    }
}
