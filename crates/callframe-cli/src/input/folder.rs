//! Opens the binaries under a folder, and accounts for the files that are left out.

use std::path::Path;

use callframe_core::base::{Arch, Error, ErrorKind};
use callframe_core::image::{self, Image};

use crate::output::{self, counted};

pub type Images = Vec<Result<Image, Error>>;

/// Visits each binary, or the reason that it cannot be read. A folder that has neither is itself an error.
pub fn for_each_binary(folder: &Path, arch: Option<Arch>, mut visit: impl FnMut(&Path, Images)) {
    let listing = image::binaries_under(folder);
    let mut skipped = Skipped { others: listing.skipped, refusals: Vec::new() };
    let mut is_empty = listing.errors.is_empty();
    for path in &listing.binaries {
        let images = image::open(path).unwrap_or_else(|error| vec![Err(error)]);
        skipped.others += usize::from(images.is_empty());
        let images: Images = images.into_iter().filter_map(|image| skipped.sift(image, arch)).collect();
        if !images.is_empty() {
            is_empty = false;
            visit(path, images);
        }
    }
    listing.errors.into_iter().for_each(|(path, error)| visit(&path, vec![Err(error)]));
    if is_empty { visit(folder, vec![Err(skipped.nothing_read().in_file(folder))]) } else { skipped.report(folder) }
}

struct Skipped {
    /// Files that are no binaries, and archives with none in them.
    others: usize,
    /// For each reason to leave a binary out, its first case and the number of further ones.
    refusals: Vec<(Error, usize)>,
}

impl Skipped {
    /// Takes what is sound but not to be read, and gives the rest back.
    fn sift(&mut self, image: Result<Image, Error>, arch: Option<Arch>) -> Option<Result<Image, Error>> {
        let refusal = match image {
            Ok(image) if arch.is_some_and(|arch| arch != image.target().arch) => {
                let cause = format!("it is {} code, which --arch leaves out", image.target().arch);
                Error::new(ErrorKind::Unsupported, cause).in_member(image.path(), image.member())
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => error,
            kept => return Some(kept),
        };
        match self.refusals.iter_mut().find(|(first, _)| first.cause() == refusal.cause()) {
            Some((_, more)) => *more += 1,
            None => self.refusals.push((refusal, 0)),
        }
        None
    }

    fn nothing_read(&self) -> Error {
        let mut cause = String::from("it holds no binary that callframe reads");
        cause.extend(self.refusals.iter().map(|refusal| format!("\n  {}", describe(refusal))));
        if self.others > 0 {
            let files = counted(self.others, "file");
            cause += &format!("\n  skipped {files} with no machine code; a source file is built only if it is named");
        }
        Error::new(ErrorKind::NotFound, cause)
    }

    /// Code that awaits linking is part of the program and goes unjudged, so it gets more than a count.
    fn report(&self, folder: &Path) {
        let (unlinked, foreign): (Vec<_>, Vec<_>) = self.refusals.iter().partition(|it| image::awaits_linking(&it.0));
        unlinked.into_iter().map(describe).for_each(output::warn);
        let count = self.others + foreign.iter().map(|(_, more)| 1 + more).sum::<usize>();
        if count > 0 {
            let (folder, files) = (folder.display(), counted(count, "file"));
            output::note(format_args!("{folder}: skipped {files} with no code to read"));
        }
    }
}

fn describe((first, more): &(Error, usize)) -> String {
    if *more == 0 { format!("skipped {first}") } else { format!("skipped {first} (and {more} more like it)") }
}
