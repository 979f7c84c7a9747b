//! Exclusive, ordered and atomic accesses, and the block copies that share their encodings.

use disarm64_defn::InsnFeatureSet as Feature;

use super::memory::{AccessKind, Indexing, Transfer};
use super::{FIRST, Lift, SECOND, displaced, general, require, value};
use crate::isa::{Addressing, Effect, Extent, Operand};

impl Lift<'_> {
    pub(super) fn exclusive(&mut self) -> Option<()> {
        let word = self.word;
        require(!word.bit(24))?;
        let (memory, loads) = (Addressing::at(word.base(), 0), word.bit(22));
        let (bytes, half) = (1 << word.bits(31, 30), 4 << word.bits(30, 30));
        match (word.bit(23), word.bit(21)) {
            (true, false) => self.transfer(Transfer::plain(loads, bytes, false), word.d(), memory),
            (true, true) => {
                require(word.a() == 31)?;
                self.uses(word.m());
                self.exchange(word.d(), word.m(), bytes, false);
            }
            (false, true) if !word.bit(31) => {
                require(word.a() == 31 && !word.bit(0) && !word.bit(16))?;
                [word.d(), word.d() + 1].into_iter().for_each(|number| self.uses(number));
                self.exchange_pair([word.m(), word.m() + 1], half);
            }
            (false, true) if loads => {
                self.transfer_pair(Transfer::plain(true, half, false), [word.d(), word.a()], memory)
            }
            (false, false) if loads => self.load(general(word.d()), memory, bytes),
            (false, pair) => {
                self.uses(word.d());
                if pair {
                    self.uses(word.a());
                }
                self.may_store(if pair { 2 * half } else { bytes });
                self.clobbers(word.m());
            }
        }
        Some(())
    }

    fn may_store(&mut self, bytes: u8) {
        let to = Addressing::at(self.word.base(), 0);
        self.push(Effect::Store { to, value: Operand::Unknown, extent: Extent::AtMost(bytes.into()) });
    }

    /// Memory changes by way of `input`, and `result` gets what it held.
    fn exchange(&mut self, input: u8, result: u8, bytes: u8, swaps: bool) {
        let memory = Addressing::at(self.word.base(), 0);
        self.load(Some(FIRST), memory, bytes);
        if swaps {
            self.store(memory, value(input), bytes);
        } else {
            self.uses(input);
            // Only a compare-and-swap may leave memory alone.
            if self.word.bits(29, 27) == 0b111 {
                self.store(memory, Operand::Unknown, bytes)
            } else {
                self.may_store(bytes)
            }
        }
        self.copy(general(result), Operand::Register(FIRST), 8);
    }

    /// Memory changes by way of two registers, which get what it held.
    fn exchange_pair(&mut self, numbers: [u8; 2], half: u8) {
        let memory = Addressing::at(self.word.base(), 0);
        numbers.into_iter().for_each(|number| self.uses(number));
        self.load(Some(FIRST), memory, half);
        self.load(Some(SECOND), displaced(memory, half.into()), half);
        self.may_store(2 * half);
        self.copy(general(numbers[0]), Operand::Register(FIRST), 8);
        self.copy(general(numbers[1]), Operand::Register(SECOND), 8);
    }

    pub(super) fn atomic(&mut self) -> Option<()> {
        let (word, definition) = (self.word, self.definition()?);
        let (memory, bytes) = (Addressing::at(word.base(), 0), 1 << word.bits(31, 30));
        match definition.feature_set {
            Feature::LSE => self.exchange(word.m(), word.d(), bytes, word.bit(15)),
            Feature::RCPC => self.load(general(word.d()), memory, bytes),
            Feature::LS64 => {
                require(word.d() < 24)?;
                let (transfer, base) =
                    (Transfer::plain(definition.mnemonic == "ld64b", 8, false), Addressing::at(FIRST, 0));
                self.copy(Some(FIRST), Operand::Register(word.base()), 8);
                (0..8).for_each(|at| self.transfer(transfer, word.d() + at, displaced(base, i64::from(at) * 8)));
                self.clobbers(word.m());
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn ordered_or_tagged(&mut self) -> Option<()> {
        let (word, definition) = (self.word, self.definition()?);
        match definition.feature_set {
            Feature::MEMTAG => self.tagged(definition.mnemonic)?,
            Feature::MOPS | Feature::MOPS_MEMTAG => self.block_operation()?,
            Feature::LSE128 => self.exchange_pair([word.d(), word.m()], 8),
            Feature::RCPC3 if !word.bit(26) => self.ordered_with_writeback(),
            Feature::RCPC2 | Feature::RCPC3 => {
                let transfer = self.sized_transfer().filter(|transfer| transfer.kind != AccessKind::Prefetch)?;
                self.transfer(transfer, word.d(), Addressing::at(word.base(), word.signed(20, 12)));
            }
            _ => return None,
        }
        Some(())
    }

    /// `ldiapp` and `stilp`, and the forms of `ldapr` and `stlr` that pop and push.
    fn ordered_with_writeback(&mut self) {
        let word = self.word;
        let (loads, pair) = (word.bit(22), !word.bit(23));
        let transfer = Transfer::plain(loads, 4 << word.bits(30, 30), false);
        let size = i64::from(transfer.bytes) << u8::from(pair);
        let (indexing, offset) = match (pair && word.bit(12), loads) {
            (true, _) => (Indexing::Offset, 0),
            (false, true) => (Indexing::After, size),
            (false, false) => (Indexing::Before, -size),
        };
        self.indexed(indexing, offset, |lift, memory| match pair {
            true => lift.transfer_pair(transfer, [word.d(), word.m()], memory),
            false => lift.transfer(transfer, word.d(), memory),
        });
    }

    /// One of the three steps of a `cpy` or `set`. Only the first finds the block's start in its registers.
    fn block_operation(&mut self) -> Option<()> {
        let word = self.word;
        let (fills, target) = (word.bits(23, 22) == 0b11, general(word.d())?);
        let step = if fills { word.bits(15, 14) } else { word.bits(23, 22) };
        self.uses(word.m());
        self.push(Effect::Use(general(word.n())?));
        if !fills {
            let from = Addressing::at(general(word.m())?, 0);
            self.push(Effect::Load { to: None, from, extent: Extent::Unbounded, signed: false });
        }
        let extent = if step == 0 { Extent::Counted(general(word.n())?, 1) } else { Extent::Unbounded };
        self.push(Effect::Store { to: Addressing::at(target, 0), value: Operand::Unknown, extent });
        self.clobbers(word.d());
        self.clobbers(word.n());
        if !fills {
            self.clobbers(word.m());
        }
        self.sets_flags = step == 0;
        Some(())
    }
}
