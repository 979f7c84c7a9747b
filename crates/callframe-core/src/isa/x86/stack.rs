//! Instructions that move the stack pointer by themselves.

use super::operand::{FIRST, General, Lifting, SECOND};
use crate::base::Register;
use crate::base::register::x86::{RBP, RSP};
use crate::isa::{Addressing, Effect, Extent, Operand, StateChange};

const TOP: Addressing = Addressing::at(RSP, 0);

impl Lifting<'_> {
    #[inline]
    pub fn move_stack(&mut self, bytes: i64) {
        self.emit(Effect::add(RSP, RSP, bytes, self.word));
    }

    #[inline]
    pub fn push_value(&mut self, value: Operand, bytes: u8) {
        self.move_stack(-i64::from(bytes));
        self.store(TOP, value, bytes);
    }

    #[inline]
    fn pop_into(&mut self, to: Register, bytes: u8) {
        self.load(to, TOP, bytes);
        self.move_stack(bytes.into());
    }

    /// How far a push or pop moves sp.
    #[inline]
    fn step(&self) -> u8 {
        self.general(0).map_or_else(|| self.decoded.stack_pointer_increment().unsigned_abs() as u8, |one| one.bytes)
    }

    #[inline]
    pub fn push(&mut self) {
        let bytes = self.step();
        let mut value = self.value(0, bytes);
        if value == Operand::Register(RSP) {
            self.copy(FIRST, RSP, self.word);
            value = Operand::Register(FIRST);
        }
        self.push_value(value, bytes);
    }

    #[inline]
    pub fn pop(&mut self) {
        match self.general(0) {
            Some(General { register: RSP, bytes: bytes @ 4.., .. }) => self.load(RSP, TOP, bytes),
            Some(General { register, bytes: bytes @ 4.., .. }) => self.pop_into(register, bytes),
            _ => {
                self.pop_into(FIRST, self.step());
                self.assign(0, Operand::Register(FIRST));
            }
        }
    }

    pub fn push_all(&mut self) {
        let bytes = self.step() / 8;
        self.copy(FIRST, RSP, self.word);
        for register in (0..8).map(Register::general) {
            self.push_value(Operand::Register(if register == RSP { FIRST } else { register }), bytes);
        }
    }

    pub fn pop_all(&mut self) {
        let bytes = self.step() / 8;
        for register in (0..8).rev().map(Register::general) {
            if register == RSP {
                self.move_stack(bytes.into());
            } else if bytes == self.word {
                self.pop_into(register, bytes);
            } else {
                self.pop_into(FIRST, bytes);
                self.assign_general(General { register, bytes, at: 0 }, Operand::Register(FIRST));
            }
        }
    }

    pub fn push_flags(&mut self) {
        self.push_value(Operand::Unknown, self.step());
        self.emit(Effect::Change(StateChange::SaveFlags));
    }

    pub fn pop_flags(&mut self) {
        let bytes = self.step();
        self.emit(Effect::Load { to: None, from: TOP, extent: Extent::Bytes(bytes.into()), signed: false });
        self.move_stack(bytes.into());
        self.emit(Effect::Change(StateChange::RestoreFlags));
    }

    pub fn enter(&mut self) -> Option<()> {
        if self.decoded.code() == iced_x86::Code::Enterw_imm16_imm8 {
            return None;
        }
        let word = self.word;
        self.push_value(Operand::Register(RBP), word);
        self.copy(FIRST, RSP, word);
        let nesting = i64::from(self.decoded.immediate8_2nd() % 32);
        for level in 1..nesting {
            self.load(SECOND, Addressing::at(RBP, -level * i64::from(word)), word);
            self.push_value(Operand::Register(SECOND), word);
        }
        if nesting > 0 {
            self.push_value(Operand::Register(FIRST), word);
        }
        self.copy(RBP, FIRST, word);
        self.move_stack(-i64::from(self.decoded.immediate16()));
        Some(())
    }

    pub fn leave(&mut self) -> Option<()> {
        (self.decoded.code() != iced_x86::Code::Leavew).then(|| {
            self.copy(RSP, RBP, self.word);
            self.pop_into(RBP, self.word);
        })
    }
}
