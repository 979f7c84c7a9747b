//! Ways that control moves which the code itself does not show.

use std::ops::Range;

use super::Image;
use crate::base::Address;

/// An edge that a table adds to the instruction at `from`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SideEntry {
    pub from: Address,
    pub kind: SideKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SideKind {
    /// A jump label: the instruction is a no-op or a jump to here.
    Jump(Address),
    /// An exception table entry: control comes here before the instruction's effects.
    Fault(Address),
    /// An alternative: `code` runs instead of `from..resume`.
    Replacement { code: Range<Address>, resume: Address },
    /// The instruction is a warning's trap, after which the code goes on.
    Resumes,
}

impl Image {
    /// The side entries of the instructions in `range`, in order.
    pub fn side_entries(&self, range: Range<Address>) -> &[SideEntry] {
        let rest = &self.side_entries[self.side_entries.partition_point(|entry| entry.from < range.start)..];
        &rest[..rest.partition_point(|entry| entry.from < range.end)]
    }
}
