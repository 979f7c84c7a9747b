//! Reading and writing vector registers part by part.

use super::Lift;
use crate::base::{Part, Register};
use crate::isa::{Effect, Operand};

/// Some parts of a vector register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Parts(&'static [Part]);

impl Parts {
    pub const NONE: Self = Self(&[]);
    pub const LOW: Self = Self(&[Part::Low]);
    pub const HIGH: Self = Self(&[Part::High]);
    pub const BOTH: Self = Self(&[Part::Low, Part::High]);
    pub const SCALABLE: Self = Self(&Part::ALL);

    /// The parts that a 128-bit or a 64-bit arrangement covers.
    pub fn arrangement(wide: bool) -> Self {
        if wide { Self::BOTH } else { Self::LOW }
    }

    pub fn half(upper: bool) -> Self {
        if upper { Self::HIGH } else { Self::LOW }
    }

    pub fn of(self, number: u8) -> impl Iterator<Item = Register> {
        self.0.iter().map(move |&part| Register::vector(number, part))
    }
}

pub(super) fn low(number: u8) -> Register {
    Register::vector(number, Part::Low)
}

pub(super) fn high(number: u8) -> Register {
    Register::vector(number, Part::High)
}

/// The part that holds the byte at `offset`.
pub(super) fn lane(number: u8, offset: u8) -> Register {
    Register::vector(number, Part::ALL[usize::from(offset / 8).min(2)])
}

/// Whether the destination of an Advanced SIMD or SVE instruction is also an input of its arithmetic.
///
/// An instruction that only leaves some lanes as they were does not count, since those may hold anything.
pub(super) fn accumulates(mnemonic: &str) -> bool {
    let stem = |letters: &[u8]| {
        matches!(
            letters,
            b"mla" | b"mls" | b"mad" | b"msb" | b"dot" | b"aba" | b"sra" | b"dal" | b"bcl" | b"dcl" | b"amp"
        )
    };
    mnemonic.as_bytes().windows(3).any(stem)
        || matches!(mnemonic, "sli" | "sri" | "bsl" | "bit" | "bif" | "suqadd" | "usqadd")
}

/// Whether the result is the same for any value, given that both inputs are one register.
pub(super) fn cancels(mnemonic: &str) -> bool {
    matches!(mnemonic, "eor" | "sub" | "bic" | "orn" | "cmeq" | "cmge" | "cmgt" | "cmhi" | "cmhs")
}

impl Lift<'_> {
    pub(super) fn uses_vector(&mut self, number: u8, parts: Parts) {
        self.effects.extend(parts.of(number).map(Effect::Use));
    }

    /// Clobbers some parts. As in the machine, the parts above them become zero.
    pub(super) fn writes_vector(&mut self, number: u8, parts: Parts) {
        self.effects.extend(parts.of(number).map(Effect::Clobber));
        self.zeroes_above(number, parts);
    }

    pub(super) fn zeroes_above(&mut self, number: u8, parts: Parts) {
        let above = Parts(&Part::ALL[parts.0.last().map_or(0, |&part| part as usize + 1)..]);
        self.effects.extend(above.of(number).map(|part| Effect::copy(part, Operand::Constant(0), 8)));
    }

    pub(super) fn copies_vector(&mut self, to: u8, from: u8, parts: Parts) {
        for (to, from) in parts.of(to).zip(parts.of(from)) {
            self.copy(Some(to), Operand::Register(from), 8);
        }
        self.zeroes_above(to, parts);
    }
}
