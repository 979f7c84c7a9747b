//! String instructions. The direction flag decides which way their pointers move.

use iced_x86::{Mnemonic as M, OpKind, Register as Iced};

use super::operand::{FIRST, General, Lifting};
use crate::base::Register;
use crate::base::register::x86::{RCX, RDI, RSI};
use crate::isa::{Addressing, Effect, Extent, Operand, Operation};

impl Lifting<'_> {
    pub fn string(&mut self) -> Option<()> {
        let decoded = self.decoded;
        if !decoded.is_string_instruction() {
            return None;
        }
        let bytes = self.memory_bytes();
        let repeats = decoded.has_rep_prefix() || decoded.has_repne_prefix();
        let extent = if repeats { Extent::Unbounded } else { Extent::Bytes(bytes.into()) };
        let compares = matches!(
            decoded.mnemonic(),
            M::Cmpsb | M::Cmpsw | M::Cmpsd | M::Cmpsq | M::Scasb | M::Scasw | M::Scasd | M::Scasq
        );
        if repeats {
            self.emit(Effect::Use(RCX));
        }

        let pointers = [self.pointer(0), self.pointer(1)];
        let value = match pointers[1] {
            Some((_, from)) => {
                let to = (!repeats && !compares).then_some(FIRST);
                self.emit(Effect::Load { to, from, extent, signed: false });
                to.map_or(Operand::Unknown, Operand::Register)
            }
            None => {
                let source = self.fetch(1, FIRST);
                let is_port = decoded.op1_register() == Iced::DX;
                if is_port {
                    self.emit(Effect::Use(source));
                }
                if is_port { Operand::Unknown } else { Operand::Register(source) }
            }
        };
        match pointers[0] {
            Some((_, from)) if compares => self.emit(Effect::Load { to: None, from, extent, signed: false }),
            Some((pointer, to)) => {
                let is_counted = repeats && pointer.bytes == self.word;
                self.emit(Effect::Store {
                    to,
                    value,
                    extent: if is_counted { Extent::Counted(RCX, bytes) } else { extent },
                });
            }
            None if compares || decoded.op0_register() == Iced::DX => {
                let compared = self.fetch(0, FIRST);
                self.emit(Effect::Use(compared));
            }
            None => self.assign(0, value),
        }

        for (pointer, _) in pointers.into_iter().flatten() {
            let General { register, bytes: width, .. } = pointer;
            if width != self.word || repeats && compares {
                self.emit(Effect::Clobber(register));
            } else if repeats {
                self.set(FIRST, Operation::Multiply, RCX, Operand::Constant(bytes.into()), width);
                self.set(register, Operation::Step, register, Operand::Register(FIRST), width);
            } else {
                self.set(register, Operation::Step, register, Operand::Constant(bytes.into()), width);
            }
        }
        if repeats {
            let left = if compares { Operand::Unknown } else { Operand::Constant(0) };
            let bytes = pointers[0].or(pointers[1]).map_or(self.word, |(pointer, _)| pointer.bytes);
            self.assign_general(General { register: RCX, bytes, at: 0 }, left);
        }
        Some(())
    }

    /// The register that a string operand steps through memory, and the address in it.
    fn pointer(&mut self, operand: u32) -> Option<(General, Addressing)> {
        let (register, bytes): (Register, u8) = match self.decoded.op_kind(operand) {
            OpKind::MemorySegSI => (RSI, 2),
            OpKind::MemorySegESI => (RSI, 4),
            OpKind::MemorySegRSI => (RSI, 8),
            OpKind::MemoryESDI => (RDI, 2),
            OpKind::MemoryESEDI => (RDI, 4),
            OpKind::MemoryESRDI => (RDI, 8),
            _ => return None,
        };
        let segment = if register == RSI { self.decoded.segment_prefix() } else { Iced::None };
        let mut memory = Addressing { base: Some(register), ..self.address(segment, Iced::None, Iced::None, 1, 0) };
        if bytes != self.word {
            let narrowed = Register::temporary(2 + operand as u8);
            self.copy(narrowed, register, bytes);
            memory.base = Some(narrowed);
        }
        Some((General { register, bytes, at: 0 }, memory))
    }
}
