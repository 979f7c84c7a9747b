//! Whether a compiler made a function, which says what its oddities mean.

use super::{Image, ImageKind, demangle};
use crate::base::target::Platform;
use crate::base::units::Address;

/// Who made a function, as far as its file shows.
///
/// A compiler keeps the convention, but reads undefined values and leaves paths that cannot be taken. The same code in
/// assembly is more likely a mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    /// It is in an object file that no compiler signed, and has no unwind record.
    Assembly,
    /// The same with an unwind record, which careful assembly has too.
    Either,
    /// Its file is linked or signed by a compiler, or its name is mangled.
    Compiler,
}

impl Image {
    pub fn has_mangled_name(&self, function: Address) -> bool {
        self.symbols_at(function)
            .first()
            .map(|symbol| self.name(symbol))
            .is_some_and(|symbol| demangle(symbol) != symbol)
    }

    pub fn producer_of(&self, function: Address) -> Producer {
        let (image, has_record) = (self, || self.unwind_range_at(function).is_some());
        // Distributions strip the signature from the members of their static libraries.
        let is_signed = image.is_signed_by_a_compiler() || (image.member().is_some() && has_record());
        if image.kind() != ImageKind::Object || is_signed || self.has_mangled_name(function) {
            Producer::Compiler
        } else if has_record() || image.target().platform == Platform::LinuxKernel {
            Producer::Either
        } else {
            Producer::Assembly
        }
    }
}
