//! Three decisions that the fixpoint, the skim and the scan of callees all need, each made here alone.

use std::ops::Range;

use super::domain::Value;
use super::flow::CodeReader;
use super::program::Program;
use crate::base::{Address, CodeAddress};
use crate::image::parent_name;
use crate::isa::{Link, Roles};
use crate::system::Helper;

/// What lies at the target of a jump that leaves a function's extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination {
    /// An import, a stub, or a definition that the linker may replace.
    External,
    Function,
    /// Only its position says that it is a function of its own.
    Nameless,
    /// A cold part or a shared tail, which runs in the frame of whatever jumps there.
    Part,
    /// A cold part with no code, for a case that cannot happen.
    EmptyPart,
}

impl Destination {
    /// Whether the jump is a tail call. `is_unwound` says that sp and the return address are as at the entry.
    #[inline]
    pub fn is_tail_call(self, is_unwound: bool, keeps_preserved: impl FnOnce() -> bool) -> bool {
        match self {
            Self::External => true,
            Self::Function => is_unwound,
            Self::Nameless => is_unwound && keeps_preserved(),
            Self::Part | Self::EmptyPart => false,
        }
    }
}

impl Program<'_> {
    /// Whether control can enter at `target` as it does at a function, so that it has a summary.
    pub(super) fn is_entry(&self, target: Address) -> bool {
        self.functions.containing(target).is_none_or(|outer| outer.address == target || !outer.is_sized)
            || !self.image.is_own_code(target)
    }

    /// What the call at `site` stands for, if it opens a retpoline that is written out in place.
    #[inline]
    pub(super) fn inline_thunk(&self, site: Address, target: Address) -> Option<Helper> {
        const LONGEST: u64 = 32;
        let code = (target - site < LONGEST).then(|| self.image.bytes_at(site))??;
        (self.image.system().helper)(self.image.target(), None, code).filter(|it| !matches!(it, Helper::Effects(_)))
    }

    pub(super) fn destination(&self, target: Address) -> Destination {
        if !self.image.is_own_code(target) && self.symbol_at(target).and_then(parent_name).is_some() {
            return Destination::EmptyPart;
        }
        let callee = self.is_entry(target).then(|| self.callee(target));
        if callee.is_some_and(|callee| !callee.source.is_in_image() || callee.address != Some(target)) {
            return Destination::External;
        }
        match self.functions.starting_at(target) {
            Some(function) if !function.may_be_part() => Destination::Function,
            Some(function) if !function.is_part => Destination::Nameless,
            _ => Destination::Part,
        }
    }
}

/// Whether control goes on at `next`, after a call in `region` to a callee that `may_return`.
///
/// A compiler puts no code after a call that it knows not to return.
#[inline]
pub(super) fn comes_back(code: &mut CodeReader, may_return: bool, next: CodeAddress, region: Range<Address>) -> bool {
    may_return && !code.ends_at(next, region)
}

/// The bytes of arguments that a return takes off the stack, where it leaves this `sp`.
pub fn popped(roles: &Roles, sp: Value) -> Option<i32> {
    match roles.link {
        Link::Stack => sp.as_cfa_offset().map(|sp| sp.0.max(0) as i32),
        Link::Register(_) => Some(0),
    }
}
