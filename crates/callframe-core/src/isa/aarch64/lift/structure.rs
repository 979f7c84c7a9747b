//! `ld1` to `ld4` and `st1` to `st4`: lists of vector registers, whole or one lane each.

use super::memory::Transfer;
use super::vectors::{Parts, lane};
use super::{Lift, displaced, general, require};
use crate::isa::aarch64::operands::{OperandShape, Structure};
use crate::isa::{Addressing, Effect, Operand};

impl Lift<'_> {
    pub(super) fn structure(&mut self) -> Option<()> {
        let word = self.word;
        require(!word.bit(31))?;
        let structure = Structure::of(word)?;
        let (memory, loads, parts) = (Addressing::at(word.base(), 0), word.bit(22), Parts::arrangement(word.bit(30)));
        let each = structure.bytes_each;
        for at in 0..structure.registers {
            let (number, memory) = ((word.d() + at) % 32, displaced(memory, i64::from(at * each)));
            match structure.shape {
                OperandShape::Whole => self.transfer(Transfer::plain(loads, each, true), number, memory),
                OperandShape::Interleaved | OperandShape::Replicated if loads => {
                    self.load(None, memory, each);
                    self.writes_vector(number, parts);
                }
                OperandShape::Interleaved | OperandShape::Replicated => {
                    self.uses_vector(number, parts);
                    self.store(memory, Operand::Unknown, each);
                }
                OperandShape::Lane { offset } if loads => {
                    self.load((each == 8).then_some(lane(number, offset)), memory, each);
                    if each < 8 {
                        self.push(Effect::Clobber(lane(number, offset)));
                    }
                    self.zeroes_above(number, Parts::BOTH);
                }
                OperandShape::Lane { offset } if offset % 8 == 0 => {
                    self.store(memory, Operand::Register(lane(number, offset)), each)
                }
                OperandShape::Lane { offset } => {
                    self.push(Effect::Use(lane(number, offset)));
                    self.store(memory, Operand::Unknown, each);
                }
            }
        }
        match general(word.m()) {
            _ if !word.bit(23) => {}
            Some(step) => self.advance_base(step),
            None => self.push(Effect::add(word.base(), word.base(), (structure.registers * each).into(), 8)),
        }
        Some(())
    }
}
