//! Instructions that save, load or reset processor state: the direction flag, the control registers, the x87 stack.

use iced_x86::Mnemonic as M;

use super::operand::Lifting;
use super::registers::{MXCSR, X87_CONTROL};
use crate::base::{Part, Register};
use crate::isa::{Addressing, Effect, Extent, Operand, StateChange};

/// The x87 control word after `fninit`.
const INITIAL_X87_CONTROL: Operand = Operand::Constant(0x37f);

/// Offsets in the area of `fxsave` (Intel SDM volume 1, table 10-2). The x87 control word is first.
const MXCSR_OFFSET: i64 = 24;
const VECTORS_OFFSET: i64 = 160;

impl Lifting<'_> {
    pub fn processor_state(&mut self) -> Option<()> {
        match self.decoded.mnemonic() {
            M::Std => self.emit(Effect::Change(StateChange::Direction(true))),
            M::Cld => self.emit(Effect::Change(StateChange::Direction(false))),
            M::Emms | M::Femms => self.emit(Effect::Change(StateChange::X87Empty)),
            M::Ffree | M::Fincstp | M::Fdecstp => self.emit(Effect::Change(StateChange::X87Unknown)),
            M::Ldmxcsr | M::Vldmxcsr => self.load_control(MXCSR),
            M::Fldcw => self.load_control(X87_CONTROL),
            M::Stmxcsr | M::Vstmxcsr => self.assign(0, Operand::Register(MXCSR)),
            M::Fnstcw | M::Fstcw => self.assign(0, Operand::Register(X87_CONTROL)),
            M::Fninit | M::Finit => self.reset_x87(),
            M::Fnstenv | M::Fstenv => {
                self.save_x87();
                // It masks every exception.
                self.emit(Effect::Clobber(X87_CONTROL));
            }
            M::Fnsave | M::Fsave => {
                self.save_x87();
                self.reset_x87();
            }
            M::Fldenv | M::Frstor => drop(self.restore_x87()),
            #[rustfmt::skip]
            M::Fxsave | M::Fxsave64 | M::Xsave | M::Xsave64 | M::Xsavec | M::Xsavec64 | M::Xsaveopt | M::Xsaveopt64
            | M::Xsaves | M::Xsaves64 => self.save_all(),
            M::Fxrstor | M::Fxrstor64 | M::Xrstor | M::Xrstor64 | M::Xrstors | M::Xrstors64 => self.restore_all(),
            _ => return None,
        }
        Some(())
    }

    fn load_control(&mut self, register: Register) {
        let from = self.memory();
        self.load(register, from, self.memory_bytes());
    }

    fn reset_x87(&mut self) {
        self.emit(Effect::copy(X87_CONTROL, INITIAL_X87_CONTROL, 2));
        self.emit(Effect::Change(StateChange::X87Empty));
    }

    /// The size of the area that holds the state. That of `xsave` depends on the processor.
    fn area(&self) -> Extent {
        match self.decoded.memory_size().size() {
            0 => Extent::Unbounded,
            bytes => Extent::Bytes(bytes as u16),
        }
    }

    fn save_x87(&mut self) -> Addressing {
        let to = self.memory();
        self.emit(Effect::Store { to, value: Operand::Unknown, extent: self.area() });
        self.store(to, Operand::Register(X87_CONTROL), 2);
        to
    }

    fn restore_x87(&mut self) -> Addressing {
        let from = self.memory();
        self.emit(Effect::Load { to: None, from, extent: self.area(), signed: false });
        self.load(X87_CONTROL, from, 2);
        self.emit(Effect::Change(StateChange::X87Unknown));
        from
    }

    /// `xsave` and `xrstor` are taken to move all that `fxsave` does. What a pair of them leaves out, it keeps too.
    fn save_all(&mut self) {
        let area = self.save_x87();
        for (register, offset, bytes) in self.saved_registers() {
            self.store(further(area, offset), Operand::Register(register), bytes);
        }
    }

    fn restore_all(&mut self) {
        let area = self.restore_x87();
        for (register, offset, bytes) in self.saved_registers() {
            self.load(register, further(area, offset), bytes);
        }
        if self.area() == Extent::Unbounded {
            let (legacy, all) = if self.word == 8 { (16, 32) } else { (8, 8) };
            let uppers = (0..legacy).map(|number| Register::vector(number, Part::Rest));
            let newer = (legacy..all).flat_map(|number| Part::ALL.map(|part| Register::vector(number, part)));
            self.effects.extend(uppers.chain(newer).chain((0..8).map(Register::predicate)).map(Effect::Clobber));
        }
    }

    fn saved_registers(&self) -> impl Iterator<Item = (Register, i64, u8)> + use<> {
        let halves =
            (0..self.word * 2).flat_map(|number| [Part::Low, Part::High].map(|part| Register::vector(number, part)));
        let halves = halves.zip((VECTORS_OFFSET..).step_by(8)).map(|(half, offset)| (half, offset, 8));
        halves.chain([(MXCSR, MXCSR_OFFSET, 4)])
    }
}

pub fn further(memory: Addressing, bytes: i64) -> Addressing {
    Addressing { displacement: memory.displacement.wrapping_add(bytes), ..memory }
}
