//! What a skim knows of the registers and the stack along one path, and what each effect does to that.

use super::{Skimmed, usual};
use crate::abi::Convention;
use crate::isa::effect::{Effect, Extent, Memory, Mode, Operand, Operation, Space};
use crate::isa::{Link, Roles};
use crate::register::{Register, RegisterSet};
use crate::units::{ByteSize, CfaOffset};

/// What a register holds: a distance from the CFA, or one of four kinds of other value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Held(i32);

impl Held {
    /// Nothing that the fixpoint could know as an address.
    pub const UNKNOWN: Self = Self(i32::MAX - 3);
    /// The same, but it came from adding or subtracting, as no pointer to a function does.
    pub const SUM: Self = Self(i32::MAX - 2);
    /// It was traceable, but has been through a slot that other code may have changed.
    pub const PRESUMED: Self = Self(i32::MAX - 1);
    /// It derives from an address in the image, so the fixpoint may know it.
    pub const TRACEABLE: Self = Self(i32::MAX);

    const FARTHEST: i64 = 1 << 30;

    #[inline]
    fn is_stack(self) -> bool {
        self < Self::UNKNOWN
    }

    #[inline]
    fn plus(self, amount: i64) -> Self {
        let offset = i64::from(self.0).wrapping_add(amount);
        if self.is_stack() && offset.unsigned_abs() < Self::FARTHEST as u64 {
            Self(offset as i32)
        } else {
            self.max(Self::SUM)
        }
    }
}

/// What all paths to an instruction must agree on. The masks have a bit for each general register.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame {
    sp: Held,
    /// Unknown unless the frame pointer points at its own save slot.
    frame_pointer: Held,
    /// The preserved registers that hold their entry values, and have no saved copy.
    intact: u32,
    saved: u32,
}

/// An index into the frames that a function has had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameId(pub(super) u32);

#[derive(Clone)]
pub struct Path {
    registers: [Held; Register::SCALAR_COUNT],
    frame: Frame,
    frame_id: FrameId,
    /// Whether an address in the frame has been taken.
    has_escaped: bool,
}

impl Path {
    #[inline]
    pub fn get(&self, register: Register) -> Held {
        self.registers.get(register.index()).copied().unwrap_or(Held::UNKNOWN)
    }

    #[inline]
    pub fn frame_id(&self) -> FrameId {
        self.frame_id
    }

    #[inline]
    pub fn sp(&self) -> CfaOffset {
        CfaOffset(self.frame.sp.0.into())
    }
}

#[inline]
fn bit(register: Register) -> u32 {
    1_u32.checked_shl(register.index() as u32).unwrap_or(0)
}

fn registers_in(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let number = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(number)
    })
}

/// What the paths through one function share.
pub struct Stack {
    roles: &'static Roles,
    word: u8,
    least_address: u64,
    entry_sp: Held,
    /// The link register, if there is one.
    link: u32,
    preserved: RegisterSet,
    /// The preserved general registers, with the link register.
    kept: u32,
    /// Whether a preserved register that is not a general one is written anywhere.
    has_other_saves: bool,
    frames: Vec<Frame>,
    deepest: Held,
    /// Where each register is saved, or unknown.
    save_slots: [Held; 32],
    /// The lowest of those, or the return address's slot.
    lowest_save: Held,
    /// A bit for each word that was ever given a traceable value. Words far apart share one.
    traceable_words: [u64; 32],
}

impl Stack {
    pub fn new(roles: &'static Roles, word: u8, least_address: u64) -> Self {
        let (entry_sp, link) = match roles.link {
            Link::Stack => (Held(-i32::from(word)), 0),
            Link::Register(link) => (Held(0), bit(link)),
        };
        Self {
            roles,
            word,
            least_address,
            entry_sp,
            link,
            preserved: RegisterSet::EMPTY,
            kept: 0,
            has_other_saves: false,
            frames: Vec::new(),
            deepest: entry_sp,
            save_slots: [Held::UNKNOWN; 32],
            lowest_save: entry_sp,
            traceable_words: [0; 32],
        }
    }

    /// Starts on a function, and gives the path at its first instruction.
    pub fn enter(&mut self, convention: &Convention) -> Path {
        let (sp, frames) = (self.roles.stack_pointer, std::mem::take(&mut self.frames));
        let kept = convention.preserved.general_bits() & !bit(sp) | self.link;
        *self = Self {
            preserved: convention.preserved,
            kept,
            frames,
            ..Self::new(self.roles, self.word, self.least_address)
        };
        let frame = Frame { sp: self.entry_sp, frame_pointer: Held::UNKNOWN, intact: kept, saved: 0 };
        self.frames.clear();
        self.frames.push(frame);
        let mut path = Path {
            registers: [Held::UNKNOWN; Register::SCALAR_COUNT],
            frame,
            frame_id: FrameId(0),
            has_escaped: false,
        };
        path.registers[sp.index()] = self.entry_sp;
        match self.roles.link {
            Link::Stack => self.note_traceable(self.entry_sp),
            Link::Register(link) => path.registers[link.index()] = Held::TRACEABLE,
        }
        path
    }

    pub fn frame_size(&self) -> ByteSize {
        ByteSize(self.deepest.0.unsigned_abs().into())
    }

    pub fn has_other_saves(&self) -> bool {
        self.has_other_saves
    }

    /// Whether what was concluded from the `earlier` frame holds on this path too.
    #[inline]
    pub fn agree(&self, earlier: FrameId, path: &Path) -> bool {
        let (old, new) = (&self.frames[earlier.0 as usize], &path.frame);
        (old.sp, old.frame_pointer) == (new.sp, new.frame_pointer)
            && old.intact & !new.intact | old.saved & !new.saved == 0
    }

    pub fn has_frame(&self, path: &Path) -> bool {
        path.frame.sp != self.entry_sp
    }

    /// Whether sp and the return address are as they were at the entry.
    pub fn is_unwound(&self, path: &Path) -> bool {
        !self.has_frame(path) && path.frame.intact & self.link == self.link
    }

    /// Whether each preserved general register holds its entry value.
    pub fn is_restored(&self, path: &Path) -> bool {
        path.frame.intact == self.kept
    }

    /// Whether a return with these effects goes back to the caller, with sp as it expects.
    pub fn returns(&self, path: &Path, effects: &[Effect], target: Register) -> bool {
        let (sp, word) = (self.roles.stack_pointer, self.word);
        let pop = [
            Effect::Load {
                to: Some(target),
                from: Memory::at(sp, 0),
                extent: Extent::Bytes(word.into()),
                signed: false,
            },
            Effect::add(sp, sp, word.into(), word),
        ];
        self.is_unwound(path)
            && match self.roles.link {
                Link::Stack => effects == pop,
                Link::Register(link) => {
                    target == link && effects.iter().all(|effect| matches!(effect, Effect::Mode(_)))
                }
            }
    }

    /// Turns the path at a call into the path once it has returned.
    #[inline]
    pub fn finish_call(&mut self, path: &mut Path, clobbers: &RegisterSet) -> Skimmed {
        let clobbers = clobbers.general_bits() | self.link;
        usual(clobbers & (self.kept & !self.link | bit(self.roles.stack_pointer)) == 0)?;
        registers_in(clobbers).for_each(|number| path.registers[number] = Held::UNKNOWN);
        if path.frame.intact & self.link != 0 {
            self.change(path, Frame { intact: path.frame.intact & !self.link, ..path.frame });
        }
        Ok(())
    }

    /// Applies the effects of one instruction.
    #[inline]
    pub fn apply(&mut self, path: &mut Path, effects: &[Effect]) -> Skimmed {
        for effect in effects {
            match *effect {
                Effect::Set { to, operation, left, right, bytes } => {
                    self.set(path, to, operation, left, right, bytes)?
                }
                Effect::Load { to, ref from, extent, .. } => self.load(path, to, from, extent)?,
                Effect::Store { ref to, value, extent } => self.store(path, to, value, extent)?,
                Effect::Clobber(to) => self.write(path, to, Held::UNKNOWN)?,
                // A loop that probes the stack ends when sp meets its limit.
                Effect::Compare { left, right, .. } => {
                    let sp = self.roles.stack_pointer;
                    usual((left != sp) & (right != Operand::Register(sp)))?;
                }
                Effect::Mode(mode) => usual(mode != Mode::SystemCall)?,
                Effect::Use(_) => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn operand(&self, path: &Path, operand: Operand) -> Held {
        match operand {
            Operand::Register(register) => path.get(register),
            Operand::Constant(number) => self.number(number),
            Operand::Scalable(_) | Operand::Unknown => Held::UNKNOWN,
        }
    }

    #[inline]
    fn number(&self, number: i64) -> Held {
        if (number as u64).wrapping_sub(self.least_address) < 1 << 40 { Held::TRACEABLE } else { Held::UNKNOWN }
    }

    #[inline]
    fn set(
        &mut self,
        path: &mut Path,
        to: Register,
        operation: Operation,
        left: Register,
        right: Operand,
        bytes: u8,
    ) -> Skimmed {
        let (one, other, is_whole) = (path.get(left), self.operand(path, right), bytes >= self.word);
        let (value, source) = match (operation, right) {
            (Operation::Copy, Operand::Register(source)) if is_whole => (other, source),
            (Operation::Add, Operand::Constant(amount)) if is_whole && one.is_stack() => (one.plus(amount), left),
            (Operation::Subtract, Operand::Constant(amount)) if is_whole && one.is_stack() => {
                (one.plus(amount.wrapping_neg()), left)
            }
            (Operation::Copy | Operation::Extend { .. }, _) => return self.write(path, to, other.max(Held::UNKNOWN)),
            (Operation::Add | Operation::Subtract, _) => return self.write(path, to, one.max(other).max(Held::SUM)),
            _ => return self.write(path, to, one.max(other).max(Held::UNKNOWN)),
        };
        // Another register holds this path's value only, and other paths may bring another.
        let is_agreed = source == self.roles.stack_pointer
            || (source == self.roles.frame_pointer && path.frame.frame_pointer.is_stack());
        if to == self.roles.stack_pointer {
            usual(is_agreed && value <= self.entry_sp)?;
            self.move_sp(path, value);
            return Ok(());
        }
        usual(!is_agreed || value >= path.frame.sp)?;
        self.write(path, to, value)?;
        if to == self.roles.frame_pointer && is_agreed && self.is_save_slot(path, to, value) {
            self.change(path, Frame { frame_pointer: value, ..path.frame });
        } else {
            path.has_escaped |= value.is_stack() & to.is_general();
        }
        Ok(())
    }

    fn move_sp(&mut self, path: &mut Path, sp: Held) {
        let dropped = registers_in(path.frame.saved).filter(|&number| self.save_slots[number] < sp);
        let saved = dropped.fold(path.frame.saved, |saved, number| saved & !(1 << number));
        path.registers[self.roles.stack_pointer.index()] = sp;
        self.deepest = self.deepest.min(sp);
        self.change(path, Frame { sp, saved, ..path.frame });
    }

    #[inline]
    fn change(&mut self, path: &mut Path, frame: Frame) {
        (path.frame, path.frame_id) = (frame, FrameId(self.frames.len() as u32));
        self.frames.push(frame);
    }

    #[inline(always)]
    fn write(&mut self, path: &mut Path, to: Register, value: Held) -> Skimmed {
        let Some(held) = path.registers.get_mut(to.index()) else {
            self.has_other_saves |= self.preserved.contains(to);
            return Ok(());
        };
        *held = value;
        let frame_pointer = if path.frame.frame_pointer.is_stack() { bit(self.roles.frame_pointer) } else { 0 };
        if bit(to) & (path.frame.intact | frame_pointer | bit(self.roles.stack_pointer)) != 0 {
            usual(to != self.roles.stack_pointer)?;
            let frame_pointer = if bit(to) == frame_pointer { Held::UNKNOWN } else { path.frame.frame_pointer };
            self.change(path, Frame { frame_pointer, intact: path.frame.intact & !bit(to), ..path.frame });
        }
        Ok(())
    }

    #[inline]
    fn is_save_slot(&self, path: &Path, register: Register, at: Held) -> bool {
        path.frame.saved & bit(register) != 0 && self.save_slots[register.index() % 32] == at
    }

    /// Where `memory` starts from. With an index, a place on the stack is only where its array starts.
    #[inline]
    fn locate(&self, path: &Path, memory: &Memory) -> Skimmed<Held> {
        let base = memory.base.map_or(Held::UNKNOWN, |base| path.get(base));
        if base.is_stack() && memory.space != Space::Thread {
            let at = base.plus(memory.displacement);
            usual(memory.space == Space::Flat && at >= path.frame.sp)?;
            return Ok(at);
        }
        let index = memory.index.map_or(Held::UNKNOWN, |index| path.get(index.register));
        Ok(base.max(index).max(self.number(memory.displacement)))
    }

    #[inline]
    fn load(&mut self, path: &mut Path, to: Option<Register>, from: &Memory, extent: Extent) -> Skimmed {
        let at = self.locate(path, from)?;
        let Some(to) = to else { return Ok(()) };
        let from_slot = if path.has_escaped { Held::PRESUMED } else { Held::TRACEABLE };
        let from_elsewhere = if at >= Held::PRESUMED { at } else { Held::UNKNOWN };
        self.write(path, to, if at.is_stack() & self.is_traceable(at) { from_slot } else { from_elsewhere })?;
        if self.is_save_slot(path, to, at) && self.is_one_agreed_word(path, from, extent) {
            let Frame { intact, saved, .. } = path.frame;
            self.change(path, Frame { intact: intact | bit(to), saved: saved & !bit(to), ..path.frame });
        }
        Ok(())
    }

    fn is_one_agreed_word(&self, path: &Path, memory: &Memory, extent: Extent) -> bool {
        let frame_pointer = Some(self.roles.frame_pointer).filter(|_| path.frame.frame_pointer.is_stack());
        memory.index.is_none()
            && extent == Extent::Bytes(self.word.into())
            && memory.base.is_some_and(|base| base == self.roles.stack_pointer || Some(base) == frame_pointer)
    }

    #[inline]
    fn store(&mut self, path: &mut Path, to: &Memory, value: Operand, extent: Extent) -> Skimmed {
        let at = self.locate(path, to)?;
        if !at.is_stack() {
            return Ok(());
        }
        if self.operand(path, value) >= Held::PRESUMED {
            self.note_traceable(at);
        }
        let size = if let Extent::Bytes(size) | Extent::AtMost(size) = extent { size } else { 1 };
        let end = Held(at.0 + i32::from(size));
        if end > self.lowest_save && at.0 < 0 {
            let overlaps = |slot: Held| slot < end && at.0 < slot.0 + i32::from(self.word);
            let is_spared = |number: usize| !overlaps(self.save_slots[number]);
            usual(end <= self.entry_sp && registers_in(path.frame.saved).all(is_spared))?;
        }
        if let Operand::Register(register) = value
            && path.frame.intact & bit(register) != 0
            && self.is_one_agreed_word(path, to, extent)
        {
            let slot = &mut self.save_slots[register.index() % 32];
            usual(*slot == at || !slot.is_stack())?;
            (*slot, self.lowest_save) = (at, self.lowest_save.min(at));
            let Frame { intact, saved, .. } = path.frame;
            self.change(path, Frame { intact: intact & !bit(register), saved: saved | bit(register), ..path.frame });
        }
        Ok(())
    }

    #[inline]
    fn word_bit(at: Held) -> (usize, u64) {
        let word = at.0.cast_unsigned() / 8;
        (word as usize / 64 % 32, 1 << (word % 64))
    }

    #[inline]
    fn note_traceable(&mut self, at: Held) {
        let (index, bit) = Self::word_bit(at);
        self.traceable_words[index] |= bit;
    }

    #[inline]
    fn is_traceable(&self, at: Held) -> bool {
        let (index, bit) = Self::word_bit(at);
        self.traceable_words[index] & bit != 0
    }
}
