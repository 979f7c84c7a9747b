//! Follows one instruction's effects: what it saved, restored, stored and loaded.

use std::ops::Range;

use super::Observer;
use super::calls::return_label;
use crate::base::register::{Bank, Register};
use crate::base::units::Address;
use crate::isa::Link;
use crate::isa::effect::{Effect, Flow, Operand, Operation, StateChange};
use crate::process::Memory;
use crate::trace::activation::{Source, State};
use crate::trace::code::Decoded;
use crate::trace::evaluate::Evaluator;
use crate::trace::recording::{Phase, SlotKind};
use crate::trace::stack::{Guard, Label};

/// What an instruction did, in the terms of a call.
#[derive(Default)]
pub(super) struct Deeds {
    pub saved: Vec<Source>,
    pub restored: Vec<Source>,
    /// Those of `restored` whose slots no longer held what was saved, with what they held.
    pub spoilt: Vec<(Source, u64)>,
    /// Every other store, on the stack or off it.
    pub stores: Vec<Range<Address>>,
    pub loads: Vec<Load>,
    /// The registers that its effects write, and for a plain copy, where from.
    pub sets: Vec<(Register, Option<Register>)>,
    pub stores_canary: bool,
    /// The register whose argument it stored.
    pub stores_argument: Option<Register>,
    pub sets_frame_pointer: bool,
    pub realigns: bool,
    /// Whether the bytes that it freed held a callee's arguments.
    pub frees_arguments: bool,
}

pub(super) struct Load {
    pub range: Range<Address>,
    pub to: Option<Register>,
    /// The name of the slot, if it has one, and its value before the instruction.
    pub slot: Option<(Option<String>, String)>,
}

impl Observer<'_> {
    pub(super) fn instruction(&mut self, before: &State, decoded: &Decoded, memory: &dyn Memory) -> (Phase, String) {
        let (former_sp, sp) = (Address(before.get(self.roles.stack_pointer).unwrap_or_default()), self.sp());
        let mut deeds = Deeds::default();
        if sp < former_sp {
            self.settle_floor(memory);
        }
        self.follow_effects(before, decoded, &mut deeds, memory);
        if let flow @ (Flow::Return(_) | Flow::JumpTo(_)) = decoded.instruction.flow {
            if let Some(sentence) = self.try_return(matches!(flow, Flow::Return(_)), memory) {
                return (Phase::Return, sentence);
            }
            // A recorded `longjmp` ends like this.
            if self.stack.reaches(sp) && self.activations.last().is_some_and(|frame| sp > frame.cfa) {
                self.drop_abandoned_frames();
            }
        }
        if sp > former_sp && self.stack.reaches(sp) {
            let freed = self.stack.tiles_in(&(former_sp..sp));
            deeds.frees_arguments = freed.iter().any(|tile| tile.label.kind == SlotKind::IncomingArgument);
            self.activations.last_mut().into_iter().for_each(|frame| frame.red_zone = None);
        }
        self.settle_floor(memory);
        let phase = self.phase(&mut deeds, former_sp);
        self.place_variables(memory);
        (phase, self.sentence(before, decoded, &deeds, phase))
    }

    fn phase(&mut self, deeds: &mut Deeds, former_sp: Address) -> Phase {
        let (sp, fp) = (self.sp(), self.state.get(self.roles.frame_pointer).map(Address));
        let Some(frame) = self.activations.last_mut() else { return Phase::Body };
        let writes_fp = deeds.sets.iter().any(|&(register, _)| register == self.roles.frame_pointer);
        if let Some(fp) = fp.filter(|&fp| writes_fp && fp < frame.cfa && self.stack.is_anchor(fp)) {
            (frame.frame_pointer, deeds.sets_frame_pointer) = (Some(fp), true);
        }
        let makes_room = sp < former_sp && deeds.stores.is_empty() && deeds.saved.is_empty() && !frame.is_set_up;
        frame.is_set_up |= makes_room && !deeds.realigns;
        let builds = !deeds.saved.is_empty() || deeds.sets_frame_pointer || deeds.stores_canary || makes_room;
        if builds || deeds.stores_argument.is_some() && sp == former_sp {
            Phase::Prologue
        } else if !deeds.restored.is_empty() || sp > former_sp && sp >= frame.lowest_save && !deeds.frees_arguments {
            Phase::Epilogue
        } else {
            if frame.is_set_up && frame.source.as_ref().is_some_and(|(source, _)| source.prologue_end.is_none()) {
                frame.body.get_or_insert_with(|| self.state.general.clone());
            }
            Phase::Body
        }
    }

    fn follow_effects(&mut self, before: &State, decoded: &Decoded, deeds: &mut Deeds, memory: &dyn Memory) {
        let mut evaluator = Evaluator::new(&before.general, self.word_size);
        // Signing changes the link register, but it still stands for the return address.
        let signs = decoded.effects.iter().any(|effect| matches!(effect, Effect::Change(StateChange::SignReturn(_))));
        let mut writes_unseen = false;
        for effect in &decoded.effects {
            let source = match *effect {
                Effect::Store { to, value, extent } => {
                    if let Some(range) = evaluator.range(to, extent) {
                        self.store(range, self.source_of(value), deeds, memory);
                    }
                    Source::Other
                }
                Effect::Load { to, from, extent, .. } => {
                    let is_argument = from.base.is_some_and(|base| self.is_frame_base(base));
                    match evaluator.range(from, extent) {
                        Some(range) if self.stack.reaches(range.start) => self.load(range, to, is_argument, deeds),
                        range => self.load_from_elsewhere(range, to, deeds),
                    }
                }
                Effect::Set { to, operation, right, .. } => {
                    deeds.realigns |= to == self.roles.stack_pointer && operation == Operation::And;
                    let copies = matches!(operation, Operation::Copy | Operation::Extend { .. });
                    let from = if let (true, Operand::Register(from)) = (copies, right) { Some(from) } else { None };
                    deeds.sets.push((to, from));
                    from.map_or(Source::Other, |_| self.source_of(right))
                }
                Effect::Clobber(register) => {
                    deeds.sets.push((register, None));
                    Source::Other
                }
                _ => Source::Other,
            };
            if let Some((register, frame)) = effect.written().filter(|_| !signs).zip(self.activations.last_mut()) {
                frame.set_source(register, source);
            }
            writes_unseen |= evaluator.writes_unseen(effect);
            evaluator.apply(effect);
        }
        if writes_unseen {
            self.catch_up(memory);
        }
        if let (Flow::Call { .. }, Link::Stack) = (decoded.instruction.flow, self.roles.link) {
            // A call to the next instruction, which is a way to push the program counter.
            self.store(self.sp()..self.sp() + self.word_size.into(), Source::Other, deeds, memory);
        }
    }

    fn is_frame_base(&self, register: Register) -> bool {
        register == self.roles.stack_pointer
            || register == self.roles.frame_pointer
                && self.activations.last().is_some_and(|it| it.frame_pointer.is_some())
    }

    fn source_of(&self, operand: Operand) -> Source {
        match (operand, self.activations.last()) {
            (Operand::Register(register), Some(frame)) => frame.source_of(register),
            _ => Source::Other,
        }
    }

    fn store(&mut self, range: Range<Address>, source: Source, deeds: &mut Deeds, memory: &dyn Memory) {
        let sp = self.sp();
        let Some(frame) = self.activations.last_mut().filter(|_| self.stack.reaches(range.start)) else {
            return deeds.stores.push(range);
        };
        if range.start < self.stack.floor() && sp - range.start <= self.convention.red_zone.0 {
            frame.red_zone = Some(range.start);
            self.stack.set_floor(range.start, memory);
        }
        // The bytes may have outlived the variable or the argument that they are named after.
        for tile in self.stack.tiles_in(&(range.start..range.end.min(frame.cfa))) {
            let is_named = matches!(tile.label.kind, SlotKind::Variable | SlotKind::IncomingArgument);
            let is_current =
                tile.range.start >= frame.cfa || frame.placed.iter().any(|one| tile.range.contains(&one.1.start));
            if is_named && !is_current || tile.range.end <= self.stack.floor() {
                self.stack.label(tile.range, Label::unnamed());
            }
        }
        self.current.damaged.extend(self.stack.store(&range, memory));

        let is_free = self.stack.tiles_in(&range).iter().all(|tile| tile.label.is_anonymous());
        let is_own = (self.stack.floor()..frame.cfa).contains(&range.start);
        let may_save = is_free && is_own && range.end - range.start == u64::from(self.word_size);
        let value = self.stack.number(&range);
        let guard = Some(Guard { value, owner: frame.function.clone() });
        let label = match source {
            Source::ReturnAddress if may_save && !frame.has_return_slot => {
                frame.has_return_slot = true;
                return_label(frame, value)
            }
            Source::Entry(register)
                if may_save
                    && self.convention.preserved.contains(register)
                    && !frame.saved.contains(register)
                    && frame.return_address.is_some()
                    && frame.entry.get(register) == Some(value) =>
            {
                frame.saved.insert(register);
                let text = format!("saved {}", self.code.isa.register_name(register));
                Label { guard, saves: Some(register), ..Label::new(SlotKind::SavedRegister, text) }
            }
            Source::Canary if may_save => {
                deeds.stores_canary = true;
                return self.stack.label(range, Label { guard, ..Label::new(SlotKind::Canary, "stack canary") });
            }
            _ => {
                let arguments = [self.convention.integer_arguments, self.convention.vector_arguments].concat();
                match source {
                    Source::Entry(register) if is_own && frame.body.is_none() && arguments.contains(&register) => {
                        deeds.stores_argument = Some(register);
                    }
                    Source::ReturnAddress if may_save => {
                        self.stack.label(range.clone(), Label::new(SlotKind::Unnamed, "copy of the return address"));
                    }
                    _ => {}
                }
                return deeds.stores.push(range);
            }
        };
        frame.lowest_save = frame.lowest_save.min(range.start);
        deeds.saved.push(source);
        self.stack.label(range, label);
    }

    /// `by_frame_base` tells that it was addressed from sp or the frame pointer, as a stack argument would be.
    fn load(&mut self, range: Range<Address>, to: Option<Register>, by_frame_base: bool, deeds: &mut Deeds) -> Source {
        let Some(frame) = self.activations.last_mut() else { return Source::Other };
        let is_anonymous = self.stack.tiles_in(&range).iter().all(|tile| tile.label.is_anonymous());
        if by_frame_base && is_anonymous && range.start >= frame.cfa && frame.return_address.is_some() {
            let detail = format!("read by {}", frame.function);
            self.stack.label(range.clone(), Label { detail, ..Label::new(SlotKind::IncomingArgument, "argument") });
        }
        self.current.read.get_or_insert(range.start);
        let tile = self.stack.tile_at(range.start).cloned();
        let own = tile.as_ref().filter(|tile| tile.range == range && range.start < frame.cfa).map(|tile| &tile.label);
        let source = match own {
            Some(Label { saves: Some(register), .. }) => Source::Entry(*register),
            Some(Label { kind: SlotKind::ReturnAddress, .. }) => Source::ReturnAddress,
            _ => Source::Other,
        };
        // A pop may reach its register by way of a temporary.
        let is_for = |register| to.is_some_and(|to| to == register || matches!(to.bank(), Bank::Temporary(_)));
        let restores = match (source, self.roles.link) {
            (Source::Entry(register), _)
                if is_for(register) && self.state.get(register) == Some(self.stack.number(&range)) =>
            {
                frame.saved.remove(register);
                true
            }
            (Source::ReturnAddress, Link::Register(link)) if to == Some(link) => {
                frame.has_return_slot = false;
                true
            }
            _ => false,
        };
        if restores {
            let value = self.stack.number(&range);
            if own.and_then(|label| label.guard.as_ref()).is_some_and(|guard| guard.value != value) {
                deeds.spoilt.push((source, value));
            }
            self.stack.release_guard(range.start);
            deeds.restored.push(source);
        } else {
            let slot = self.slot_words(&range);
            deeds.loads.push(Load { range, to, slot });
        }
        source
    }

    fn load_from_elsewhere(&self, range: Option<Range<Address>>, to: Option<Register>, deeds: &mut Deeds) -> Source {
        let is_canary =
            to.and_then(|to| self.state.general.get(to)).is_some_and(|value| self.canaries.contains(&value));
        match range {
            _ if is_canary => deeds.loads.push(Load { range: Range::default(), to, slot: Some(canary_words()) }),
            Some(range) => deeds.loads.push(Load { range, to, slot: None }),
            None => deeds.sets.extend(to.map(|to| (to, None))),
        }
        if is_canary { Source::Canary } else { Source::Other }
    }
}

fn canary_words() -> (Option<String>, String) {
    (Some("the thread's canary".into()), "a random number".into())
}
