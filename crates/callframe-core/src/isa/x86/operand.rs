//! An instruction's operands, as registers, constants and addresses of the shared vocabulary.

use iced_x86::{OpKind, Register as Iced};

use crate::base::Register;
use crate::isa::{Addressing, Effect, Extent, Index, Operand, Operation, Sink, Space};

/// Holds the first operand, or a result on its way there.
pub const FIRST: Register = Register::temporary(0);
/// Holds the second operand.
pub const SECOND: Register = Register::temporary(1);
/// Holds a part of an address.
pub const ADDRESS: Register = Register::temporary(2);

/// Some bytes of a general register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct General {
    pub register: Register,
    pub bytes: u8,
    /// The first bit: 8 for ah, ch, dh and bh.
    pub at: u8,
}

/// Indexed by iced's register number, in which the general registers come first, by size.
const GENERALS: [General; Iced::R15 as usize + 1] = {
    let mut table = [General { register: FIRST, bytes: 0, at: 0 }; Iced::R15 as usize + 1];
    let mut number = 0;
    while number < 16 {
        let register = Register::general(number as u8);
        let low_byte = if number < 4 { Iced::AL as usize + number } else { Iced::SPL as usize + number - 4 };
        table[low_byte] = General { register, bytes: 1, at: 0 };
        if number < 4 {
            table[Iced::AH as usize + number] = General { register, bytes: 1, at: 8 };
        }
        table[Iced::AX as usize + number] = General { register, bytes: 2, at: 0 };
        table[Iced::EAX as usize + number] = General { register, bytes: 4, at: 0 };
        table[Iced::RAX as usize + number] = General { register, bytes: 8, at: 0 };
        number += 1;
    }
    table
};

#[inline]
pub fn general(register: Iced) -> Option<General> {
    GENERALS.get(register as usize).copied().filter(|general| general.bytes != 0)
}

pub fn is_near_branch(kind: OpKind) -> bool {
    matches!(kind, OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64)
}

pub fn is_sign_extended(kind: OpKind) -> bool {
    matches!(kind, OpKind::Immediate8to16 | OpKind::Immediate8to32 | OpKind::Immediate8to64 | OpKind::Immediate32to64)
}

#[inline]
pub fn zero_extended(value: i64, bytes: u8) -> i64 {
    let unused = 64 - 8 * u32::from(bytes.clamp(1, 8));
    (((value as u64) << unused) >> unused) as i64
}

/// Sets `to` to the address itself, cut to `bytes`.
#[inline]
pub fn compute_address(effects: &mut impl Sink, to: Register, memory: Addressing, bytes: u8) {
    let Addressing { base, index, displacement, .. } = memory;
    let mut set = |to, operation, left, right| effects.push(Effect::Set { to, operation, left, right, bytes });
    let scaled = index.map(|Index { register, shift }| {
        if shift == 0 {
            return register;
        }
        set(ADDRESS, Operation::ShiftLeft, register, Operand::Constant(shift.into()));
        ADDRESS
    });
    match (base, scaled) {
        (Some(base), Some(scaled)) if displacement == 0 => set(to, Operation::Add, base, Operand::Register(scaled)),
        (Some(base), Some(scaled)) => {
            set(ADDRESS, Operation::Add, base, Operand::Register(scaled));
            set(to, Operation::Add, ADDRESS, Operand::Constant(displacement));
        }
        (Some(only), None) | (None, Some(only)) if displacement == 0 => {
            set(to, Operation::Copy, to, Operand::Register(only))
        }
        (Some(only), None) | (None, Some(only)) => set(to, Operation::Add, only, Operand::Constant(displacement)),
        (None, None) => set(to, Operation::Copy, to, Operand::Constant(zero_extended(displacement, bytes))),
    }
}

/// One instruction on its way to becoming effects.
pub struct Lifting<'a> {
    pub decoded: &'a iced_x86::Instruction,
    pub effects: &'a mut Vec<Effect>,
    /// Bytes in a pointer.
    pub word: u8,
}

impl Lifting<'_> {
    #[inline]
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    #[inline]
    pub fn set(&mut self, to: Register, operation: Operation, left: Register, right: Operand, bytes: u8) {
        self.emit(Effect::Set { to, operation, left, right, bytes });
    }

    #[inline]
    pub fn copy(&mut self, to: Register, from: Register, bytes: u8) {
        self.emit(Effect::copy(to, Operand::Register(from), bytes));
    }

    #[inline]
    pub fn load(&mut self, to: Register, from: Addressing, bytes: u8) {
        self.emit(Effect::Load { to: Some(to), from, extent: Extent::Bytes(bytes.into()), signed: false });
    }

    #[inline]
    pub fn store(&mut self, to: Addressing, value: Operand, bytes: u8) {
        self.emit(Effect::Store { to, value, extent: Extent::Bytes(bytes.into()) });
    }

    /// The operand, if it is a general register.
    #[inline]
    pub fn general(&self, operand: u32) -> Option<General> {
        general(self.register(operand))
    }

    /// The operand's register, or none if it is of another kind.
    #[inline]
    pub fn register(&self, operand: u32) -> Iced {
        if self.decoded.op_kind(operand) == OpKind::Register { self.decoded.op_register(operand) } else { Iced::None }
    }

    #[inline]
    pub fn is_memory(&self, operand: u32) -> bool {
        self.decoded.op_kind(operand) == OpKind::Memory
    }

    /// The operand, sign-extended, if it is an immediate.
    #[inline]
    pub fn immediate(&self, operand: u32) -> Option<i64> {
        let decoded = self.decoded;
        Some(match decoded.op_kind(operand) {
            OpKind::Immediate8 | OpKind::Immediate8to16 | OpKind::Immediate8to32 | OpKind::Immediate8to64 => {
                (decoded.immediate8() as i8).into()
            }
            OpKind::Immediate16 => (decoded.immediate16() as i16).into(),
            OpKind::Immediate32 | OpKind::Immediate32to64 => (decoded.immediate32() as i32).into(),
            OpKind::Immediate64 => decoded.immediate64() as i64,
            _ => return None,
        })
    }

    #[inline]
    pub fn memory_bytes(&self) -> u8 {
        self.decoded.memory_size().size() as u8
    }

    /// The size of a general register or memory operand.
    #[inline]
    pub fn bytes(&self, operand: u32) -> u8 {
        self.general(operand).map_or_else(|| self.memory_bytes(), |general| general.bytes)
    }

    /// The address of the instruction's memory operand.
    #[inline]
    pub fn memory(&mut self) -> Addressing {
        let decoded = self.decoded;
        let (base, index) = (decoded.memory_base(), decoded.memory_index());
        self.address(
            decoded.segment_prefix(),
            base,
            index,
            decoded.memory_index_scale(),
            decoded.memory_displacement64(),
        )
    }

    /// An address from iced's parts, in which a displacement from rip is already absolute.
    #[inline]
    pub fn address(&mut self, segment: Iced, base: Iced, index: Iced, scale: u32, displacement: u64) -> Addressing {
        let space = if matches!(segment, Iced::FS | Iced::GS) { Space::Thread } else { Space::Flat };
        let (base, scaled) = (general(base), general(index));
        let is_offset = self.word == 4 && (base.is_some() || space == Space::Thread);
        let mut memory = Addressing {
            base: base.map(|base| base.register),
            index: scaled.map(|index| Index { register: index.register, shift: scale.trailing_zeros() as u8 }),
            space,
            displacement: if is_offset { (displacement as i32).into() } else { displacement as i64 },
        };
        match (base.or(scaled), scaled) {
            (_, Some(index)) if index.bytes == 1 => {
                // xlat
                self.copy(ADDRESS, index.register, 1);
                memory.index = Some(Index { register: ADDRESS, shift: 0 });
            }
            (_, None) if index != Iced::None => {
                // A gather or scatter has a vector of indexes.
                self.emit(Effect::Clobber(ADDRESS));
                memory.index = Some(Index { register: ADDRESS, shift: 0 });
            }
            (Some(narrow), _) if narrow.bytes != self.word => {
                compute_address(self.effects, ADDRESS, memory, narrow.bytes);
                memory = Addressing { space, ..Addressing::at(ADDRESS, 0) };
            }
            _ => {}
        }
        memory
    }

    /// A register whose low bytes hold a general register or memory operand: its own, or else `spare`.
    #[inline]
    pub fn fetch(&mut self, operand: u32, spare: Register) -> Register {
        match self.general(operand) {
            Some(General { register, at: 0, .. }) => return register,
            Some(General { register, .. }) => self.set(spare, Operation::ShiftRight, register, Operand::Constant(8), 2),
            None if self.is_memory(operand) => {
                let from = self.memory();
                self.load(spare, from, self.memory_bytes());
            }
            // A segment, control or debug register.
            None => self.emit(Effect::Clobber(spare)),
        }
        spare
    }

    /// An operand that is combined with another. An immediate is sign-extended.
    #[inline]
    pub fn amount(&mut self, operand: u32) -> Operand {
        self.immediate(operand).map_or_else(|| Operand::Register(self.fetch(operand, SECOND)), Operand::Constant)
    }

    /// An operand that is moved or compared. An immediate is zero-extended from `bytes`.
    #[inline]
    pub fn value(&mut self, operand: u32, bytes: u8) -> Operand {
        match self.amount(operand) {
            Operand::Constant(value) => Operand::Constant(zero_extended(value, bytes)),
            register => register,
        }
    }

    /// Puts the low bytes of `value` in a general register or memory operand.
    #[inline]
    pub fn assign(&mut self, operand: u32, value: Operand) {
        if let Some(to) = self.general(operand) {
            self.assign_general(to, value);
        } else if self.is_memory(operand) {
            let to = self.memory();
            self.store(to, value, self.memory_bytes());
        } else if let Operand::Register(register) = value {
            self.emit(Effect::Use(register));
        }
    }

    #[inline]
    pub fn assign_general(&mut self, to: General, value: Operand) {
        let General { register, bytes, at } = to;
        match (bytes, value) {
            (4.., Operand::Unknown) => self.emit(Effect::Clobber(register)),
            (4.., _) => self.emit(Effect::copy(register, value, bytes)),
            _ => self.set(register, Operation::Insert { at, bits: bytes * 8 }, register, value, self.word),
        }
    }

    /// Lets `compute` write the first operand: directly if that is a whole register, and else through a temporary.
    #[inline]
    pub fn produce(&mut self, compute: impl FnOnce(&mut Self, Register, u8)) {
        match self.general(0) {
            Some(General { register, bytes: bytes @ 4.., .. }) => compute(self, register, bytes),
            _ => {
                compute(self, FIRST, self.bytes(0));
                self.assign(0, Operand::Register(FIRST));
            }
        }
    }

    /// Whether both operands are one and the same register.
    #[inline]
    pub fn same_register(&self, one: u32, other: u32) -> bool {
        self.register(one) != Iced::None && self.register(one) == self.register(other)
    }

    /// Whether writing the first operand's own value back changes nothing. In 64-bit mode, `mov edi, edi` does.
    #[inline]
    pub fn rewriting_is_idle(&self) -> bool {
        self.word == 4 || self.general(0).is_none_or(|general| general.bytes != 4)
    }
}
