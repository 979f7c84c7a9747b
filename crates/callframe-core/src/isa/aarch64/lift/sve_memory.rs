//! SVE loads and stores.

use disarm64::Insn;
use disarm64_defn::InsnOperandKind as Kind;
use disarm64_defn::InsnOperandQualifier as Qualifier;

use super::vectors::{Parts, low};
use super::{FIRST, Lift, displaced, general};
use crate::base::Register;
use crate::isa::aarch64::operands::{Scalable, element_size};
use crate::isa::{Addressing, Effect, Extent, Index, Operand, Space};

/// A vector's size in the units of [`Space::Scalable`].
const VECTOR: i64 = 8;

/// The memory that an access may touch.
enum Reach {
    /// This many units of [`Space::Scalable`].
    Scalable(Addressing, i64),
    Fixed(Addressing, Extent),
}

impl Lift<'_> {
    pub(super) fn scalable_memory(&mut self, definition: &Insn, operands: &[Scalable; 6]) -> Option<()> {
        let (word, mnemonic, data) = (self.word, definition.mnemonic, operands[0]);
        let (loads, address) = (mnemonic.starts_with("ld"), definition.operands.last()?.kind);
        if mnemonic.starts_with("prf") {
            return Some(());
        }
        if address == Kind::SVE_ADDR_RI_S9xVL {
            match data {
                Scalable::Predicates { first, .. } => {
                    self.whole(loads, Register::predicate(first), word.scalable_offset(), Extent::Predicate);
                }
                _ => self.whole(loads, low(word.d()), word.scalable_offset() * VECTOR, Extent::Vector),
            }
            return Some(());
        }
        self.uses_scalable(operands[1]);
        let reach = self.reach(definition, data, address);
        // gcc saves z8 to z15 this way, under a predicate that is all true, where the byte order would matter.
        if matches!(mnemonic, "ld1d" | "st1d")
            && address == Kind::SVE_ADDR_RI_S4xVL
            && (8..16).contains(&word.d())
            && let Reach::Scalable(memory, VECTOR) = reach
        {
            self.whole(loads, low(word.d()), memory.displacement, Extent::Vector);
            return Some(());
        }
        if !loads {
            self.uses_scalable(data);
        }
        match reach {
            Reach::Fixed(memory, extent) => self.touches(loads, memory, extent),
            Reach::Scalable(memory, units) => {
                let (step, extent) = if units < VECTOR { (1, Extent::Predicate) } else { (VECTOR, Extent::Vector) };
                (0..units / step).for_each(|at| self.touches(loads, displaced(memory, at * step), extent));
            }
        }
        if loads {
            self.writes_scalable(data);
        }
        Some(())
    }

    fn whole(&mut self, loads: bool, register: Register, displacement: i64, extent: Extent) {
        let memory = Addressing { space: Space::Scalable, ..Addressing::at(self.word.base(), displacement) };
        self.push(match loads {
            true => Effect::Load { to: Some(register), from: memory, extent, signed: false },
            false => Effect::Store { to: memory, value: Operand::Register(register), extent },
        });
    }

    fn touches(&mut self, loads: bool, memory: Addressing, extent: Extent) {
        self.push(match loads {
            true => Effect::Load { to: None, from: memory, extent, signed: false },
            false => Effect::Store { to: memory, value: Operand::Unknown, extent },
        });
    }

    fn reach(&mut self, definition: &Insn, data: Scalable, address: Kind) -> Reach {
        let (word, mnemonic) = (self.word, definition.mnemonic);
        let at = |displacement| Addressing::at(word.base(), displacement);
        let element = element_size(mnemonic);
        let name: &str = address.into();
        let form = name.trim_start_matches("SVE_ADDR_");
        let mut memory = match form.get(..2).unwrap_or_default() {
            "RI" => at(0),
            "RR" | "RX" | "RM" => Addressing {
                index: general(word.m()).map(|register| Index { register, shift: element as u8 }),
                ..at(0)
            },
            "RZ" => {
                self.uses_vector(word.m(), Parts::SCALABLE);
                return Reach::Fixed(at(0), Extent::Unbounded);
            }
            "ZI" | "ZX" => {
                self.uses_vector(word.n(), Parts::SCALABLE);
                if address == Kind::SVE_ADDR_ZX {
                    self.uses(word.m());
                }
                self.push(Effect::Clobber(FIRST));
                return Reach::Fixed(Addressing::at(FIRST, 0), Extent::Unbounded);
            }
            _ => return Reach::Fixed(at(0), Extent::Unbounded),
        };
        let count = if memory.index.is_none() && form.starts_with("RI") { word.signed(19, 16) } else { 0 };
        let Scalable::Vectors { count: registers, .. } = data else { return Reach::Fixed(memory, Extent::Unbounded) };
        match mnemonic.as_bytes() {
            [b'l', b'd', b'1', b'r', block @ (b'q' | b'o'), _] => {
                let bytes = if *block == b'q' { 16 } else { 32 };
                Reach::Fixed(displaced(memory, count * i64::from(bytes)), Extent::AtMost(bytes))
            }
            [b'l', b'd', b'1', b'r', ..] => {
                Reach::Fixed(at(i64::from(word.bits(21, 16)) << element), Extent::AtMost(1 << element))
            }
            _ => {
                // Where lanes are wider than the elements in memory, a register takes less than a vector of it.
                let lanes = definition.operands[0].qualifiers;
                let lane = match lanes {
                    [Qualifier::S_H] => 1,
                    [Qualifier::S_S] => 2,
                    [Qualifier::S_D] => 3,
                    [Qualifier::S_Q] => 4,
                    _ => element,
                };
                let units = (i64::from(registers) * VECTOR) >> lane.saturating_sub(element);
                (memory.space, memory.displacement) = (Space::Scalable, count * units);
                Reach::Scalable(memory, units)
            }
        }
    }
}
