//! Whether a compiler made a function, which says what its oddities mean.

use super::program::Program;
use crate::image::{self, Kind};
use crate::target::Platform;
use crate::units::Address;

/// Who made a function, as far as its file shows.
///
/// A compiler keeps the convention, but reads undefined values and leaves paths that cannot be taken. The same code in
/// assembly is more likely a mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is in an object file that no compiler signed, and has no unwind record.
    Assembly,
    /// The same with an unwind record, which careful assembly has too.
    Either,
    /// Its file is linked or signed by a compiler, or its name is mangled.
    Compiler,
}

impl Program<'_> {
    pub fn has_mangled_name(&self, function: Address) -> bool {
        self.symbol_at(function).is_some_and(|symbol| image::demangle(symbol) != symbol)
    }

    pub fn origin_of(&self, function: Address) -> Origin {
        let (image, has_record) = (self.image, || self.image.unwind_range_at(function).is_some());
        // Distributions strip the signature from the members of their static libraries.
        let is_signed = image.is_signed_by_a_compiler() || (image.member().is_some() && has_record());
        if image.kind() != Kind::Object || is_signed || self.has_mangled_name(function) {
            Origin::Compiler
        } else if has_record() || image.target().platform == Platform::LinuxKernel {
            Origin::Either
        } else {
            Origin::Assembly
        }
    }
}
