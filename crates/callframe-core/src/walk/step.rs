//! One step outwards: from a frame's registers to its caller's.

use super::code::{Code, Region};
use super::link::Link;
use super::rule::{Anchors, Applied, Context, Rule, StateRule};
use super::signal;
use super::stack::{Damage, DamagedSlot, End, FoundBy, Frame, Method};
use crate::analysis::State;
use crate::base::register::Register;
use crate::base::target::Arch;
use crate::base::units::Address;
use crate::isa::Roles;
use crate::process::{Mapping, Memory, Registers};

/// How many further steps must hold before a doubtful one is believed.
const CORROBORATION: usize = 4;

/// All that a walk reads.
pub(super) struct Stepper<'a, 'code> {
    pub code: &'a Code<'code>,
    pub memory: &'a dyn Memory,
    pub mappings: &'a [Mapping],
    pub arch: Arch,
    pub roles: &'static Roles,
    /// The only method to use, if one is forced.
    pub only: Option<Method>,
    pub signature_mask: u64,
}

/// A frame's registers.
#[derive(Clone)]
pub(super) struct Cursor {
    pub registers: Registers,
    pub interrupted: bool,
    /// The slot that the frame pointer was read from, which is to blame if it is wrong.
    pub frame_pointer_slot: Option<Address>,
}

impl Cursor {
    pub fn interrupted(registers: Registers) -> Self {
        Self { registers, interrupted: true, frame_pointer_slot: None }
    }

    pub fn instruction(&self) -> Address {
        self.registers.pc.offset(if self.interrupted { 0 } else { -1 })
    }
}

pub(super) struct Step {
    pub found_by: FoundBy,
    pub cfa: Address,
    pub caller: Cursor,
    pub link: Link,
    pub return_slot: Option<Address>,
    /// The return address as it is stored, with any signature.
    pub stored_return: u64,
    /// A wrong frame pointer that the step got round.
    pub damage: Option<Damage>,
}

pub(super) enum Outcome {
    Caller(Step),
    Outermost {
        cfa: Option<Address>,
    },
    /// The frame's shape is known, but what it gives as the return address is not believed.
    Refused(Step),
    Stuck(End),
}

impl Stepper<'_, '_> {
    pub fn step(&self, cursor: &Cursor) -> Outcome {
        match self.unconfirmed_step(cursor) {
            Outcome::Refused(step) if self.may_be_right(&step) && self.goes_on(&step.caller) => Outcome::Caller(step),
            // A guess that failed says nothing about the frame.
            Outcome::Refused(step) if step.found_by == FoundBy::FramePointer && self.only.is_none() => {
                Outcome::Stuck(self.lack_of_rule(cursor))
            }
            outcome => outcome,
        }
    }

    /// Whether the step leads to a call, though not one that is known to reach the frame.
    fn may_be_right(&self, step: &Step) -> bool {
        matches!(step.link, Link::Elsewhere | Link::Possible)
            || (step.link == Link::Unchecked && self.region(step.caller.registers.pc) == Region::Foreign)
    }

    /// Whether the next few steps from `cursor` meet nothing that speaks against it.
    pub fn goes_on(&self, cursor: &Cursor) -> bool {
        let mut cursor = cursor.clone();
        for _ in 0..CORROBORATION {
            match self.unconfirmed_step(&cursor) {
                Outcome::Caller(step) => cursor = step.caller,
                Outcome::Refused(step) if step.found_by != FoundBy::FramePointer => return false,
                Outcome::Refused(step) if self.may_be_right(&step) => cursor = step.caller,
                Outcome::Refused(_) | Outcome::Outermost { .. } | Outcome::Stuck(_) => break,
            }
        }
        true
    }

    fn unconfirmed_step(&self, cursor: &Cursor) -> Outcome {
        if let Some(offset) = self.signal_context(cursor.registers.pc) {
            return self.signal_step(cursor, offset);
        }
        if self.region(cursor.instruction()) == Region::NotCode {
            return self.stray_call_step(cursor);
        }
        let site = self.code.site(cursor.instruction());
        if site.is_outermost {
            return self.outermost(cursor);
        }
        let attempt = |method, rule: Option<&dyn Rule>| {
            let rule = rule.filter(|_| self.only.is_none_or(|only| only == method))?;
            Some(self.follow(cursor, method, rule))
        };
        let (table, code) = (site.table.as_ref().map(|rule| rule as _), site.code.as_ref().map(|rule| rule as _));
        let outcome = match (attempt(Method::UnwindTable, table), attempt(Method::Code, code)) {
            (Some(by_table), Some(by_code)) => self.better(cursor, table, by_table, by_code),
            (Some(outcome), None) | (None, Some(outcome)) => outcome,
            (None, None) if self.only.is_none_or(|only| only == Method::FramePointer) => {
                self.frame_pointer_step(cursor)
            }
            (None, None) => Outcome::Stuck(self.lack_of_rule(cursor)),
        };
        match outcome {
            Outcome::Refused(_) | Outcome::Stuck(_) if self.starts_thread(cursor) => self.outermost(cursor),
            Outcome::Stuck(End::LostReturnAddress) => self.out_of_handler(cursor).unwrap_or(outcome),
            outcome => outcome,
        }
    }

    fn outermost(&self, cursor: &Cursor) -> Outcome {
        Outcome::Outermost { cfa: self.cfa_of(cursor) }
    }

    pub fn cfa_of(&self, cursor: &Cursor) -> Option<Address> {
        self.code.site(cursor.instruction()).rules().find_map(|rule| rule.cfa(self.context(&cursor.registers)).ok())
    }

    /// Leaves an AArch64 signal handler that did not keep x30, by the record that x29 still points at.
    fn out_of_handler(&self, cursor: &Cursor) -> Option<Outcome> {
        let (cfa, sp) = (self.cfa_of(cursor)?, cursor.registers.sp(self.arch)?);
        let is_handler = self.arch == Arch::Aarch64 && self.signal_frame_above(cfa, &cursor.registers) == Some(cfa);
        is_handler.then(|| self.signal_step(cursor, (cfa - sp).wrapping_add(signal::AARCH64_CONTEXT)))
    }

    fn context<'c>(&'c self, registers: &'c Registers) -> Context<'c> {
        Context { arch: self.arch, registers, memory: self.memory }
    }

    /// Where the addresses that `rule` knows of are in `frame`.
    pub fn anchors(&self, frame: &Frame, rule: &StateRule) -> Anchors {
        let mut registers = Registers::new(frame.pc);
        let known = [(self.roles.stack_pointer, frame.sp), (self.roles.frame_pointer, frame.frame_pointer)];
        for (register, value) in known {
            value.into_iter().for_each(|value| registers.set(register, value.0));
        }
        rule.anchors(self.context(&registers), frame.cfa)
    }

    /// Prefers the table, unless it fails where the code does not, or relies on a frame pointer that is wrong.
    fn better(&self, cursor: &Cursor, table: Option<&dyn Rule>, by_table: Outcome, by_code: Outcome) -> Outcome {
        let frame_pointer = self.roles.frame_pointer;
        let uses_frame_pointer = table.is_some_and(|rule| rule.relies_on(frame_pointer));
        let table_cfa = match &by_table {
            Outcome::Caller(step) | Outcome::Refused(step) => Some(step.cfa),
            Outcome::Outermost { .. } => return by_table,
            Outcome::Stuck(_) => None,
        };
        let table_holds = matches!(by_table, Outcome::Caller(_));
        let blame = |mut step: Step| {
            let value = cursor.registers.get(frame_pointer).filter(|_| uses_frame_pointer);
            step.damage = value.filter(|_| table_cfa != Some(step.cfa)).map(|value| self.wrong_base(cursor, value));
            step
        };
        match by_code {
            Outcome::Caller(step) if !table_holds => Outcome::Caller(blame(step)),
            Outcome::Caller(step) if uses_frame_pointer && table_cfa != Some(step.cfa) && step.link == Link::Proven => {
                Outcome::Caller(blame(step))
            }
            Outcome::Refused(step) if !table_holds && (uses_frame_pointer || table_cfa.is_none()) => {
                Outcome::Refused(blame(step))
            }
            _ => by_table,
        }
    }

    pub fn wrong_base(&self, cursor: &Cursor, value: u64) -> Damage {
        let register = Some(self.roles.frame_pointer);
        Damage { slot: DamagedSlot::SavedRegister, register, address: cursor.frame_pointer_slot, value, owner: None }
    }

    fn follow(&self, cursor: &Cursor, method: Method, rule: &dyn Rule) -> Outcome {
        let applied = match rule.apply(self.context(&cursor.registers)) {
            Ok(applied) => applied,
            Err(End::Unreadable(address)) if !self.on_same_stack(cursor, address) => {
                return Outcome::Stuck(End::LostRegister);
            }
            Err(end) => return Outcome::Stuck(end),
        };
        if applied.return_address.is_none() {
            return Outcome::Outermost { cfa: Some(applied.cfa) };
        }
        let step = self.checked(cursor, method.into(), applied);
        let outwards = cursor.registers.sp(self.arch).is_none_or(|sp| step.cfa >= sp);
        match step.link {
            Link::Proven | Link::Signal => Outcome::Caller(step),
            // A function that changes stacks has a frame base, and so has one whose base was overwritten.
            Link::Possible | Link::Unchecked if outwards || method == Method::UnwindTable => Outcome::Caller(step),
            _ if outwards && self.on_same_stack(cursor, step.cfa.offset(-1)) => Outcome::Refused(step),
            _ => Outcome::Stuck(End::LostRegister),
        }
    }

    fn checked(&self, cursor: &Cursor, found_by: FoundBy, applied: Applied) -> Step {
        let Applied { cfa, mut registers, return_address, return_slot, saves } = applied;
        let stored_return = return_address.unwrap_or(0);
        registers.pc = self.unsigned(stored_return);
        let link = self.link(registers.pc, cursor.instruction());
        let saved = saves.iter().find(|save| save.0 == self.roles.frame_pointer);
        let frame_pointer_slot = saved.map(|save| save.1).or(cursor.frame_pointer_slot);
        let caller = Cursor { registers, interrupted: false, frame_pointer_slot };
        Step { found_by, cfa, caller, link, return_slot, stored_return, damage: None }
    }

    fn frame_pointer_step(&self, cursor: &Cursor) -> Outcome {
        let (forced, word) = (self.only.is_some(), u64::from(self.arch.word_size()));
        let record = cursor.registers.get(self.roles.frame_pointer);
        // On AArch64 the last caller's sp is only known to lie above the record.
        let floor = cursor.frame_pointer_slot.map(|slot| slot + 1).max(cursor.registers.sp(self.arch));
        let is_record = |&record: &u64| record % word == 0 && Some(Address(record)) >= floor;
        let applied = record
            .filter(is_record)
            .map(|record| self.context(&cursor.registers).through_frame_record(Address(record)));
        let Some(Ok(applied)) = applied else {
            return Outcome::Stuck(if forced { End::EndOfChain } else { self.lack_of_rule(cursor) });
        };
        let mut step = self.checked(cursor, FoundBy::FramePointer, applied);
        if self.arch == Arch::Aarch64 {
            self.settle_stack_pointer(&mut step);
        }
        match step.link {
            Link::Proven | Link::Signal => Outcome::Caller(step),
            Link::Possible | Link::Unchecked | Link::Elsewhere if forced => Outcome::Caller(step),
            _ => Outcome::Refused(step),
        }
    }

    /// An AArch64 frame record may be anywhere in its frame, so only the caller's own record says where sp was.
    fn settle_stack_pointer(&self, step: &mut Step) {
        let registers = &mut step.caller.registers;
        let site = self.code.site(registers.pc.offset(-1));
        let distance = if step.link == Link::Signal { None } else { site.frame_pointer_above_sp };
        match registers.get(self.roles.frame_pointer).zip(distance) {
            Some((record, distance)) => step.cfa = Address(record).offset(-distance),
            None if step.link == Link::Signal => {
                step.cfa = self.signal_frame_above(step.cfa, registers).unwrap_or(step.cfa)
            }
            None => return registers.forget(self.roles.stack_pointer),
        }
        registers.set(self.roles.stack_pointer, step.cfa.0);
    }

    /// Finds the AArch64 signal frame by the copy of x29 and x30 that the kernel chains above it.
    fn signal_frame_above(&self, floor: Address, registers: &Registers) -> Option<Address> {
        let record = Address(registers.get(self.roles.frame_pointer)?);
        let copy = Some(self.memory.bytes(record, 16)?);
        let saved_x29 = signal::AARCH64_CONTEXT + 29 * 8;
        let starts =
            (floor.0.checked_next_multiple_of(16)?..record.0.saturating_sub(saved_x29)).step_by(16).take(1 << 12);
        starts.map(Address).find(|&start| self.memory.bytes(start + saved_x29, 16) == copy)
    }

    /// A call through a bad pointer has built no frame yet, so its return address is where the call left it.
    fn stray_call_step(&self, cursor: &Cursor) -> Outcome {
        if self.only == Some(Method::FramePointer) {
            return self.frame_pointer_step(cursor);
        }
        let at_entry = StateRule::new(&State::at_entry(self.roles), self.roles);
        let applied = at_entry.apply(self.context(&cursor.registers));
        match applied.map(|applied| self.checked(cursor, FoundBy::Code, applied)) {
            Ok(step) if step.link == Link::Proven => Outcome::Caller(step),
            Ok(step) if step.link == Link::Possible => Outcome::Refused(step),
            _ => Outcome::Stuck(End::UnknownCode),
        }
    }

    pub fn is_signal_return(&self, address: Address) -> bool {
        // The vDSO may be unreadable as a file, and a caller of the library may not say which other memory is code.
        let may_be_code = self.region(address) != Region::NotCode || self.mappings.is_empty();
        may_be_code && self.signal_context(address).is_some()
    }

    fn signal_context(&self, pc: Address) -> Option<u64> {
        self.code.signal_contexts.get(pc, || {
            signal::context_offset(self.arch, pc, |start, code| match self.code.bytes_at(start) {
                Some(bytes) => bytes.starts_with(code),
                None => self.memory.bytes(start, code.len()).is_some_and(|bytes| bytes == code),
            })
        })
    }

    fn signal_step(&self, cursor: &Cursor, offset: u64) -> Outcome {
        let Some(sp) = cursor.registers.sp(self.arch) else { return Outcome::Stuck(End::LostRegister) };
        let Some(registers) = signal::interrupted_registers(self.arch, self.memory, sp + offset) else {
            return Outcome::Stuck(End::Unreadable(sp + offset));
        };
        Outcome::Caller(Step {
            found_by: FoundBy::Signal,
            cfa: registers.sp(self.arch).unwrap_or(sp),
            link: Link::Signal,
            return_slot: None,
            stored_return: registers.pc.0,
            damage: None,
            caller: Cursor::interrupted(registers),
        })
    }

    /// The new thread's side of `clone`. Its system call gives 0, and then it clears the frame pointer as the ABI asks.
    fn starts_thread(&self, cursor: &Cursor) -> bool {
        const BYTES_TO_FIRST_CALL: u64 = 64;
        let is_zero = |register| cursor.registers.get(register) == Some(0);
        // Where the thread's side is a function of its own, the system call in sight is the one that ends it.
        let is_near = |end: &Address| cursor.registers.pc.0.abs_diff(end.0) < BYTES_TO_FIRST_CALL;
        (is_zero(self.roles.frame_pointer) || is_zero(Register::general(0)))
            && self.code.outline_holding(cursor.instruction()).is_some_and(|it| it.system_calls.iter().any(is_near))
    }

    fn lack_of_rule(&self, cursor: &Cursor) -> End {
        if self.region(cursor.instruction()) == Region::Known { End::NoRule } else { End::UnknownCode }
    }

    pub fn region(&self, address: Address) -> Region {
        match self.code.region(address) {
            Region::NotCode if self.mapping_at(address).is_some_and(|mapping| mapping.executable) => {
                // A file's data may share pages with its code.
                let is_in_file = self.code.bytes_at(address).is_some();
                if is_in_file { Region::NotCode } else { Region::Foreign }
            }
            region => region,
        }
    }

    pub fn mapping_at(&self, address: Address) -> Option<&Mapping> {
        Mapping::holding(self.mappings, address)
    }

    /// Whether `address` is in the mapping that the frame is in. An overflow leaves sp below that.
    fn on_same_stack(&self, cursor: &Cursor, address: Address) -> bool {
        const LARGEST_FRAME: u64 = 1 << 28;
        cursor.registers.sp(self.arch).is_none_or(|sp| address - sp < LARGEST_FRAME)
            && (self.mappings.is_empty() || self.mapping_at(address).is_some())
    }

    /// A code address without its AArch64 signature.
    pub fn unsigned(&self, stored: u64) -> Address {
        let plain = Address(stored & !self.signature_mask);
        if plain.0 != stored && self.region(plain) != Region::NotCode { plain } else { Address(stored) }
    }

    pub fn frame(&self, cursor: &Cursor, found_by: FoundBy) -> Frame {
        Frame {
            pc: cursor.registers.pc,
            interrupted: cursor.interrupted,
            sp: cursor.registers.sp(self.arch),
            frame_pointer: cursor.registers.get(self.roles.frame_pointer).map(Address),
            cfa: None,
            found_by,
            recovered: false,
            after_gap: false,
            pc_is_uncertain: false,
            is_signal_return: self.signal_context(cursor.registers.pc).is_some(),
        }
    }
}
