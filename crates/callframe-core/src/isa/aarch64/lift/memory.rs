//! Loads and stores of one register or a pair.

use super::vectors::{Parts, high, low};
use super::{FIRST, Lift, displaced, general, require, value};
use crate::base::Register;
use crate::isa::Operand::{self, Constant};
use crate::isa::{Addressing, Effect, Extent, Index, Operation};

/// What moves between a register and memory.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub kind: AccessKind,
    pub bytes: u8,
    pub vector: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AccessKind {
    Store,
    Load,
    /// Extends the sign to this many bytes.
    LoadSigned(u8),
    Prefetch,
}

/// When the base register moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Indexing {
    Offset,
    Before,
    After,
}

impl Transfer {
    pub fn plain(loads: bool, bytes: u8, vector: bool) -> Self {
        Self { kind: if loads { AccessKind::Load } else { AccessKind::Store }, bytes, vector }
    }
}

impl Lift<'_> {
    pub(super) fn memory(&mut self) -> Option<()> {
        let word = self.word;
        match word.bits(29, 28) {
            0b11 => self.single(),
            0b10 => self.pair(),
            0b01 if !word.bit(24) => self.literal(),
            0b01 => self.ordered_or_tagged(),
            _ if word.bit(26) => self.structure(),
            _ => self.exclusive(),
        }
    }

    /// What the size and opc fields of a single-register form ask for.
    pub(super) fn sized_transfer(&self) -> Option<Transfer> {
        let (size, opcode, vector) = (self.word.bits(31, 30), self.word.bits(23, 22), self.word.bit(26));
        let kind = match (vector, opcode, size) {
            (_, 0 | 1, _) => return Some(Transfer::plain(opcode == 1, 1 << size, vector)),
            (true, _, 0) => return Some(Transfer::plain(opcode == 3, 16, true)),
            (false, 2, 3) => AccessKind::Prefetch,
            (false, 2, _) => AccessKind::LoadSigned(8),
            (false, 3, 0 | 1) => AccessKind::LoadSigned(4),
            _ => return None,
        };
        Some(Transfer { kind, bytes: 1 << size, vector })
    }

    fn single(&mut self) -> Option<()> {
        let word = self.word;
        if !word.bit(24) && word.bit(21) && word.bits(11, 10) != 0b10 {
            return if word.bit(10) { self.authenticated_load() } else { self.atomic() };
        }
        let transfer = self.sized_transfer()?;
        if word.bit(24) {
            let offset = i64::from(word.bits(21, 10)) * i64::from(transfer.bytes);
            self.transfer(transfer, word.d(), Addressing::at(word.base(), offset));
        } else if word.bit(21) {
            require(word.bit(14))?;
            let shift = if word.bit(12) { transfer.bytes.ilog2() as u8 } else { 0 };
            let index = match self.extended_register(8) {
                Operand::Register(register) => Some(Index { register, shift }),
                _ => None,
            };
            self.transfer(transfer, word.d(), Addressing { index, ..Addressing::at(word.base(), 0) });
        } else {
            let form = word.bits(11, 10);
            require((form == 0 || transfer.kind != AccessKind::Prefetch) && !(form == 0b10 && transfer.vector))?;
            self.indexed(indexing(form), word.signed(20, 12), |lift, memory| lift.transfer(transfer, word.d(), memory));
        }
        Some(())
    }

    fn authenticated_load(&mut self) -> Option<()> {
        let word = self.word;
        require(word.bits(31, 30) == 0b11 && !word.bit(26))?;
        let offset = (word.signed(22, 22) << 9 | i64::from(word.bits(20, 12))) * 8;
        let indexing = if word.bit(11) { Indexing::Before } else { Indexing::Offset };
        self.indexed(indexing, offset, |lift, memory| lift.load(general(word.d()), memory, 8));
        Some(())
    }

    fn pair(&mut self) -> Option<()> {
        let word = self.word;
        let (loads, vector, form) = (word.bit(22), word.bit(26), word.bits(24, 23));
        let (transfer, scale) = match (word.bits(31, 30), vector) {
            (0b01, false) if form == 0 => return None,
            (0b01, false) if loads => (Transfer { kind: AccessKind::LoadSigned(8), bytes: 4, vector }, 4),
            // stgp
            (0b01, false) => (Transfer::plain(false, 8, false), 16),
            (size, _) => {
                let bytes = if vector { 4 << size.min(2) } else { 4 << (size >> 1) };
                (Transfer::plain(loads, bytes, vector), bytes)
            }
        };
        self.indexed(indexing(form), word.signed(21, 15) * i64::from(scale), |lift, memory| {
            lift.transfer_pair(transfer, [word.d(), word.a()], memory);
        });
        Some(())
    }

    fn literal(&mut self) -> Option<()> {
        let word = self.word;
        let (kind, bytes) = match (word.bits(31, 30), word.bit(26)) {
            (2, false) => (AccessKind::LoadSigned(8), 4),
            (3, false) => (AccessKind::Prefetch, 8),
            (3, true) => return None,
            (size, _) => (AccessKind::Load, 4 << size),
        };
        let memory = Addressing::absolute(word.relative(self.pc, 23, 5));
        self.transfer(Transfer { kind, bytes, vector: word.bit(26) }, word.d(), memory);
        Some(())
    }

    /// Makes an access at `offset` from the base, or at the base if it moves before or after.
    pub(super) fn indexed(&mut self, indexing: Indexing, offset: i64, access: impl FnOnce(&mut Self, Addressing)) {
        let base = self.word.base();
        let step = |lift: &mut Self, when| {
            if indexing == when && offset != 0 {
                lift.push(Effect::add(base, base, offset, 8));
            }
        };
        step(self, Indexing::Before);
        access(self, Addressing::at(base, if indexing == Indexing::Offset { offset } else { 0 }));
        step(self, Indexing::After);
    }

    pub(super) fn transfer_pair(&mut self, transfer: Transfer, numbers: [u8; 2], memory: Addressing) {
        let mut halves = [(numbers[0], memory), (numbers[1], displaced(memory, transfer.bytes.into()))];
        // The base must last until both halves are loaded.
        if transfer.kind != AccessKind::Store && !transfer.vector && general(numbers[0]) == memory.base {
            halves.reverse();
        }
        for (number, memory) in halves {
            self.transfer(transfer, number, memory);
        }
    }

    pub(super) fn transfer(&mut self, transfer: Transfer, number: u8, memory: Addressing) {
        let bytes = transfer.bytes;
        match (transfer.kind, transfer.vector) {
            (AccessKind::Store, false) => self.store(memory, value(number), bytes),
            (AccessKind::Load, false) => self.load(general(number), memory, bytes),
            (AccessKind::LoadSigned(width), _) => {
                let to = general(number).map(|to| if width == 8 { to } else { FIRST });
                self.push(Effect::Load { to, from: memory, extent: Extent::Bytes(bytes.into()), signed: true });
                if width < 8 && to.is_some() {
                    self.copy(general(number), Operand::Register(FIRST), width);
                }
            }
            // A prefetch cannot fault, so code may give it any address.
            (AccessKind::Prefetch, _) => {}
            (AccessKind::Store, true) => {
                self.store(memory, Operand::Register(low(number)), bytes.min(8));
                if bytes == 16 {
                    self.store(displaced(memory, 8), Operand::Register(high(number)), 8);
                }
            }
            (AccessKind::Load, true) => {
                self.load(Some(low(number)), memory, bytes.min(8));
                if bytes == 16 {
                    self.load(Some(high(number)), displaced(memory, 8), 8);
                }
                self.zeroes_above(number, Parts::arrangement(bytes == 16));
            }
        }
    }

    /// The instructions of memory tagging that take an address.
    pub(super) fn tagged(&mut self, mnemonic: &str) -> Option<()> {
        let word = self.word;
        let zeroed = match mnemonic {
            "stg" | "st2g" => 0,
            "stzg" => 2,
            "stz2g" => 4,
            "ldg" => {
                // Only the tag changes, and the pointer names the same byte.
                self.push(Effect::Use(word.base()));
                if let Some(to) = general(word.d()) {
                    self.push(Effect::copy(to, Operand::Register(to), 8));
                }
                return Some(());
            }
            _ => return None,
        };
        self.indexed(indexing(word.bits(11, 10)), word.signed(20, 12) * 16, |lift, memory| {
            lift.effects.extend([Register::general(word.d()), word.base()].map(Effect::Use));
            (0..zeroed).for_each(|at| lift.store(displaced(memory, at * 8), Constant(0), 8));
        });
        Some(())
    }

    /// Moves the base on by a register.
    pub(super) fn advance_base(&mut self, by: Register) {
        let base = self.word.base();
        self.push(Effect::Set {
            to: base,
            operation: Operation::Add,
            left: base,
            right: Operand::Register(by),
            bytes: 8,
        });
    }
}

fn indexing(form: u32) -> Indexing {
    match form {
        0b01 => Indexing::After,
        0b11 => Indexing::Before,
        _ => Indexing::Offset,
    }
}
