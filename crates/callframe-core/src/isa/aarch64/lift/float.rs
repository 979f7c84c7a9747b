//! Scalar floating point, and moves and conversions between the banks.

use super::vectors::{Parts, high, low};
use super::{FIRST, Lift, general, value};
use crate::isa::Operand::Register;
use crate::isa::{Effect, Operation};

use disarm64_defn::InsnClass as Class;
use disarm64_defn::InsnOperandClass as OperandClass;

impl Lift<'_> {
    pub(super) fn float(&mut self) -> Option<()> {
        let (word, definition) = (self.word, self.definition()?);
        let inputs = match definition.class {
            _ if definition.mnemonic == "fmov" && definition.class != Class::FLOATIMM => {
                self.float_move();
                return Some(());
            }
            Class::FLOATSEL if word.bits(23, 22) == 0b01 => {
                self.set(Some(low(word.d())), Operation::Select, Register(low(word.n())), Register(low(word.m())), 8);
                self.zeroes_above(word.d(), Parts::LOW);
                return Some(());
            }
            Class::FLOATCMP | Class::FLOATCCMP => {
                self.push(Effect::Use(low(word.n())));
                if definition.class == Class::FLOATCCMP || !word.bit(3) {
                    self.push(Effect::Use(low(word.m())));
                }
                self.sets_flags = true;
                return Some(());
            }
            _ => definition.operands.iter().skip(1).zip([word.n(), word.m(), word.a()]),
        };
        for (operand, number) in inputs {
            match operand.class {
                OperandClass::INT_REG => self.uses(number),
                OperandClass::FP_REG => self.push(Effect::Use(low(number))),
                _ => {}
            }
        }
        match definition.operands.first()?.class {
            OperandClass::INT_REG => self.clobbers(word.d()),
            _ => self.writes_vector(word.d(), Parts::LOW),
        }
        self.sets_flags = definition.mnemonic == "fjcvtzs";
        Some(())
    }

    fn float_move(&mut self) {
        let word = self.word;
        let (kind, between_vectors) = (word.bits(23, 22), word.bit(14));
        let (part, bytes) = [(low as fn(_) -> _, 4), (low, 8), (high, 8), (low, 2)][kind as usize];
        let to_vector = between_vectors || word.bit(16);
        let mut from = if to_vector && !between_vectors { value(word.n()) } else { Register(part(word.n())) };
        if bytes < 8 {
            self.copy(Some(FIRST), from, 8);
            from = self.extend(FIRST, Register(FIRST), bytes, false, 8);
        }
        if to_vector {
            self.copy(Some(part(word.d())), from, 8);
            self.zeroes_above(word.d(), Parts::half(kind == 0b10));
        } else {
            self.copy(general(word.d()), from, 8);
        }
    }
}
