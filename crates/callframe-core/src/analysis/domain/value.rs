//! One abstract value, packed in a word so that states are cheap to copy and compare.

use std::fmt;

use crate::base::{Address, CfaOffset, Register};

/// A base and a signed 48-bit offset from it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u64);

/// Names a point on the stack. See [`super::Anchor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AnchorId(pub(super) u16);

impl AnchorId {
    pub const CFA: Self = Self(0);
    pub(super) const LIMIT: usize = STACK as usize;

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// Names a [`super::Term`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TermId(pub(super) u16);

impl TermId {
    pub(super) const LIMIT: usize = (STACK - FIRST_TERM) as usize;
}

/// What a [`Value`]'s offset is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Unknown,
    /// Nothing: the offset is the value. It may be an address in the image.
    Constant,
    /// An unknown index. The offset is then the address of a table, if it is one.
    Indexed,
    Canary,
    ReturnAddress,
    /// What the register held when the function was entered.
    Entry(Register),
    Stack(AnchorId),
    Term(TermId),
}

const CONSTANT: u16 = 1;
const INDEXED: u16 = 2;
const CANARY: u16 = 3;
const RETURN_ADDRESS: u16 = 4;

const FIRST_ENTRY: u16 = 16;
const FIRST_TERM: u16 = 256;
const STACK: u16 = 0x4000;
const PRESUMED: u16 = 0x8000;

impl Value {
    pub const UNKNOWN: Self = Self(0);
    pub const CANARY: Self = Self(CANARY as u64);
    pub const RETURN_ADDRESS: Self = Self(RETURN_ADDRESS as u64);
    /// Flags in which the direction flag is clear, and ones in which it is set.
    pub const FORWARD: Self = Self::entry(Register::DIRECTION);
    pub const BACKWARD: Self = Self::FORWARD.plus(0x400);

    #[inline]
    const fn new(base: u16, offset: i64) -> Self {
        if offset << 16 >> 16 == offset { Self((offset as u64) << 16 | base as u64) } else { Self::UNKNOWN }
    }

    #[inline]
    pub const fn constant(value: i64) -> Self {
        Self::new(CONSTANT, value)
    }

    #[inline]
    pub const fn indexed(table: i64) -> Self {
        Self::new(INDEXED, table)
    }

    #[inline]
    pub const fn entry(register: Register) -> Self {
        Self(FIRST_ENTRY as u64 + register.index() as u64)
    }

    #[inline]
    pub const fn stack(anchor: AnchorId, offset: i64) -> Self {
        Self::new(STACK | anchor.0, offset)
    }

    pub const fn at_cfa(offset: CfaOffset) -> Self {
        Self::stack(AnchorId::CFA, offset.0)
    }

    pub const fn term(term: TermId, offset: i64) -> Self {
        Self::new(FIRST_TERM + term.0, offset)
    }

    #[inline]
    const fn base(self) -> u16 {
        self.0 as u16 & !PRESUMED
    }

    #[inline]
    pub const fn offset(self) -> i64 {
        self.0 as i64 >> 16
    }

    #[inline]
    pub const fn kind(self) -> ValueKind {
        match self.base() {
            CONSTANT => ValueKind::Constant,
            INDEXED => ValueKind::Indexed,
            CANARY => ValueKind::Canary,
            RETURN_ADDRESS => ValueKind::ReturnAddress,

            base @ FIRST_ENTRY..FIRST_TERM => ValueKind::Entry(Register::from_index((base - FIRST_ENTRY) as usize)),
            base @ FIRST_TERM..STACK => ValueKind::Term(TermId(base - FIRST_TERM)),
            base @ STACK.. => ValueKind::Stack(AnchorId(base - STACK)),
            _ => ValueKind::Unknown,
        }
    }

    #[inline]
    pub const fn is_unknown(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub const fn is_stack(self) -> bool {
        self.0 as u16 & STACK != 0
    }

    #[inline]
    pub const fn anchor(self) -> Option<AnchorId> {
        if self.is_stack() { Some(AnchorId(self.base() - STACK)) } else { None }
    }

    #[inline]
    pub const fn as_constant(self) -> Option<i64> {
        if self.base() == CONSTANT { Some(self.offset()) } else { None }
    }

    #[inline]
    pub fn as_address(self) -> Option<Address> {
        self.as_constant().map(|value| Address(value as u64))
    }

    /// The offset, if this is an exact distance from the CFA.
    #[inline]
    pub const fn as_cfa_offset(self) -> Option<CfaOffset> {
        if self.base() == STACK { Some(CfaOffset(self.offset())) } else { None }
    }

    /// The register whose entry value this is, unchanged.
    pub const fn as_entry(self) -> Option<Register> {
        match self.kind() {
            ValueKind::Entry(register) if self.offset() == 0 => Some(register),
            _ => None,
        }
    }

    #[inline]
    pub const fn has_base_of(self, other: Self) -> bool {
        self.base() == other.base()
    }

    #[inline]
    pub const fn plus(self, amount: i64) -> Self {
        match self.base() {
            _ if amount == 0 => self,
            0 | CANARY => Self::UNKNOWN,
            _ => Self::new(self.0 as u16, self.offset().wrapping_add(amount)),
        }
    }

    /// Whether the value came through a stack slot that other code may have changed by way of a pointer.
    #[inline]
    pub const fn is_presumed(self) -> bool {
        self.0 as u16 & PRESUMED != 0
    }

    /// Marks the value as presumed if `doubt` is set. Saved registers are assumed safe, so they never are.
    #[inline]
    pub const fn presumed_if(self, doubt: bool) -> Self {
        let can_be = matches!(self.base(), CONSTANT | INDEXED | FIRST_TERM..);
        if doubt && can_be { Self(self.0 | PRESUMED as u64) } else { self }
    }

    /// The same value without the mark.
    #[inline]
    pub const fn trusted(self) -> Self {
        Self(self.0 & !(PRESUMED as u64))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            ValueKind::Unknown => f.write_str("?"),
            ValueKind::Constant => write!(f, "{:#x}", self.offset()),
            ValueKind::Stack(AnchorId::CFA) => write!(f, "CFA{:+}", self.offset()),
            kind => write!(f, "{kind:?}{:+}", self.offset()),
        }?;
        f.write_str(if self.is_presumed() { "~" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_survive_packing_or_become_unknown() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let offset = random.i64(..) >> random.u32(0..64);
            let value = Value::stack(AnchorId(random.u16(..0x4000)), offset);
            let fits = (-1 << 47..1 << 47).contains(&offset);
            assert_eq!(value.is_stack().then(|| value.offset()), fits.then_some(offset));
            assert_eq!(value.presumed_if(true).trusted(), value);
        }
    }

    #[test]
    fn a_kernel_address_is_a_constant() {
        let address = Address(0xffff_ffff_8100_0000);
        assert_eq!(Value::constant(address.0 as i64).as_address(), Some(address));
    }
}
