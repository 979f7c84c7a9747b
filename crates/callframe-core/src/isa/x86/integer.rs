//! Moves, arithmetic and comparisons on general registers.

use iced_x86::Register as Iced;

use super::operand::{FIRST, Lifting, SECOND, compute_address, general, zero_extended};
use crate::base::register::x86::{RAX, RSP};
use crate::isa::{Addressing, Effect, Extent, Index, Operand, Operation, Space};

impl Lifting<'_> {
    #[inline]
    pub fn mov(&mut self) {
        if self.is_memory(1) && self.general(0).is_some() {
            let from = self.memory();
            self.produce(|this, to, bytes| this.load(to, from, bytes));
        } else if !(self.same_register(0, 1) && self.rewriting_is_idle()) {
            let value = self.value(1, self.bytes(0));
            self.assign(0, value);
        }
    }

    #[inline]
    pub fn lea(&mut self) {
        let decoded = self.decoded;
        let (base, index) = (general(decoded.memory_base()), general(decoded.memory_index()));
        let address_bytes = base.or(index).map_or(self.word, |register| register.bytes);
        let displacement = decoded.memory_displacement64() as i64;
        let shift = decoded.memory_index_scale().trailing_zeros() as u8;
        let memory = Addressing {
            base: base.map(|base| base.register),
            index: index.map(|index| Index { register: index.register, shift }),
            space: Space::Flat,
            displacement: if address_bytes == 4 && base.is_some() {
                (displacement as i32).into()
            } else {
                displacement
            },
        };
        if !(base == self.general(0) && index.is_none() && displacement == 0 && self.rewriting_is_idle()) {
            self.produce(|this, to, bytes| compute_address(this.effects, to, memory, bytes.min(address_bytes)));
        }
    }

    pub fn extend(&mut self, signed: bool) {
        let from_bytes = self.bytes(1);
        let operation = Operation::Extend { bytes: from_bytes, signed };
        self.produce(|this, to, bytes| {
            // A signed load fills the whole register, which is too much for a narrower destination.
            if this.is_memory(1) && (!signed || bytes == this.word) {
                let (from, extent) = (this.memory(), Extent::Bytes(from_bytes.into()));
                this.emit(Effect::Load { to: Some(to), from, extent, signed });
            } else {
                let from = this.fetch(1, SECOND);
                this.set(to, operation, to, Operand::Register(from), bytes);
            }
        });
    }

    pub fn extend_accumulator(&mut self, bytes: u8) {
        self.set(RAX, Operation::Extend { bytes, signed: true }, RAX, Operand::Register(RAX), bytes * 2);
    }

    pub fn exchange(&mut self) {
        if self.same_register(0, 1) && self.rewriting_is_idle() {
            return;
        }
        let first = self.fetch(0, FIRST);
        if first != FIRST {
            self.copy(FIRST, first, self.word);
        }
        let second = self.fetch(1, SECOND);
        self.assign(0, Operand::Register(second));
        self.assign(1, Operand::Register(FIRST));
    }

    #[inline]
    pub fn arithmetic(&mut self, operation: Operation) {
        use Operation::{Add, And, Or, Subtract, Xor};
        let (bytes, same) = (self.bytes(0), self.same_register(0, 1));
        match (operation, self.immediate(1)) {
            (Xor | Subtract, _) if same => return self.assign(0, Operand::Constant(0)),
            (And, Some(0)) => return self.assign(0, Operand::Constant(0)),
            (Or, Some(-1)) => return self.assign(0, Operand::Constant(zero_extended(-1, bytes))),
            // A fence or a probe.
            (Add | Subtract | Or | Xor, Some(0)) if self.is_memory(0) => return self.touch(),
            // MSVC's fence takes its zero from any register that holds one.
            (Or, None) if self.decoded.has_lock_prefix() && self.is_top_of_stack() => return,
            (And | Or, _) if same && self.rewriting_is_idle() => return self.compare(true),
            _ => {}
        }
        let left = self.fetch(0, FIRST);
        let right = self.amount(1);
        if matches!(operation, Subtract | And) && left != RSP && left != FIRST {
            let right = if let Operand::Constant(_) = right { self.value(1, bytes) } else { right };
            self.emit(Effect::Compare { left, right, bytes, masked: operation == And });
        }
        self.produce(|this, to, bytes| this.set(to, operation, left, right, bytes));
    }

    fn is_top_of_stack(&self) -> bool {
        let decoded = self.decoded;
        matches!(decoded.memory_base(), Iced::RSP | Iced::ESP)
            && decoded.memory_index() == Iced::None
            && decoded.memory_displacement64() == 0
    }

    /// An access that leaves memory as it was. With `lock` it is only a fence, and its address means nothing.
    fn touch(&mut self) {
        if !self.decoded.has_lock_prefix() {
            let (from, extent) = (self.memory(), Extent::Bytes(self.memory_bytes().into()));
            self.emit(Effect::Load { to: None, from, extent, signed: false });
        }
    }

    pub fn combine_with(&mut self, operation: Operation, amount: i64) {
        let left = self.fetch(0, FIRST);
        self.produce(|this, to, bytes| this.set(to, operation, left, Operand::Constant(amount), bytes));
    }

    pub fn shift(&mut self, operation: Operation) -> Option<()> {
        let bytes = self.bytes(0);
        let count = self.immediate(1)? & if bytes == 8 { 63 } else { 31 };
        let left = self.fetch(0, FIRST);
        self.produce(|this, to, bytes| this.set(to, operation, left, Operand::Constant(count), bytes));
        Some(())
    }

    pub fn multiply(&mut self) -> Option<()> {
        let first = self.decoded.op_count().checked_sub(2)?;
        let left = self.fetch(first, FIRST);
        let right = self.amount(first + 1);
        self.produce(|this, to, bytes| this.set(to, Operation::Multiply, left, right, bytes));
        Some(())
    }

    /// `sbb` of a register with itself depends on the carry alone.
    pub fn spread_carry(&mut self) -> Option<()> {
        self.same_register(0, 1).then(|| self.assign(0, Operand::Unknown))
    }

    /// Valgrind's requests start with four rotations that add up to none. Much shipped code holds them.
    pub fn valgrind_marker(&mut self, code: &[u8], position: usize) -> Option<()> {
        let marker: &[u8] = match self.register(0) {
            Iced::RDI => b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33",
            Iced::EDI if self.word == 4 => b"\xc1\xc7\x03\xc1\xc7\x0d\xc1\xc7\x1d\xc1\xc7\x13",
            _ => return None,
        };
        let mut starts = (0..4).filter_map(|earlier| position.checked_sub(earlier * marker.len() / 4));
        starts.any(|start| code[start..].starts_with(marker)).then_some(())
    }

    #[inline]
    pub fn compare(&mut self, masked: bool) {
        let bytes = self.bytes(0);
        let left = self.fetch(0, FIRST);
        let (right, masked) = if masked && self.same_register(0, 1) {
            (Operand::Constant(0), false)
        } else {
            (self.value(1, bytes), masked)
        };
        self.emit(Effect::Compare { left, right, bytes, masked });
    }

    pub fn select(&mut self) -> Option<()> {
        let to = self.general(0).filter(|to| to.bytes >= 4)?;
        let right = self.amount(1);
        self.set(to.register, Operation::Select, to.register, right, to.bytes);
        Some(())
    }

    pub fn set_from_flags(&mut self) {
        self.assign(0, Operand::Unknown);
    }
}
