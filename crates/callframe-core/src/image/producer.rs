//! Whether a compiler made a function, which says what its oddities mean.

use super::{Image, ImageKind, demangle};
use crate::base::Address;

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
    /// Go's toolchain linked its file. Go code keeps a convention of its own.
    Go,
}

impl Image {
    pub fn has_mangled_name(&self, function: Address) -> bool {
        self.symbols_at(function).first().is_some_and(|symbol| demangle(self.name(symbol)) != self.name(symbol))
    }

    /// Whether the file has an unwind table that leaves this code out, which a compiler's would not.
    pub fn table_leaves_out(&self, address: Address) -> bool {
        !self.unwind_ranges().is_empty() && self.unwind_range_at(address).is_none()
    }

    /// Whether the file shows that this code was laid out with knowledge of which calls return, as a compiler's is.
    pub fn vouches_for(&self, address: Address) -> bool {
        self.unwind_range_at(address).is_some()
            || self.system().is_kernel
            || (self.producer_of(address) != Producer::Assembly && !self.table_leaves_out(address))
    }

    pub fn producer_of(&self, function: Address) -> Producer {
        // A compiler writes its name into the file, as assemblers do not.
        let is_signed = || self.is_signed || self.has_debug_section(".comment");
        match self.kind() {
            _ if self.is_go => Producer::Go,
            ImageKind::Library | ImageKind::Executable => Producer::Compiler,
            _ if is_signed() || self.has_mangled_name(function) => Producer::Compiler,
            _ if self.unwind_range_at(function).is_some() || self.system().is_kernel => Producer::Either,
            _ => Producer::Assembly,
        }
    }
}
