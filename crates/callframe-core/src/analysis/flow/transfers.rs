//! Where control goes at the end of a block: branches, calls, tail calls and returns.

use super::RETURN_ADDRESS_CARRIER;
use super::exit::{Call, ComesBack, Exit, GapReason};
use super::fixpoint::Fixpoint;
use super::graph::{Decoded, EdgeKind, Tail};
use crate::analysis::callee::Callee;
use crate::analysis::decide::{self, Destination};
use crate::analysis::domain::{Access, Machine, State, Value, ValueKind};
use crate::base::CodeAddress;
use crate::isa::{Condition, Effect, Flow, Link, Operand, Operation, StateChange};
use crate::system::Helper;

impl Machine<'_> {
    /// Turns the state at a call into the state once it has returned.
    #[inline]
    pub fn finish_call(&mut self, state: &mut State, decoded: &Decoded, call: &Call, touch: &mut impl FnMut(Access)) {
        let return_address = Value::constant(decoded.end().0 as i64);
        let link = decoded.instruction.flow.link().unwrap_or(self.roles.link);
        if let Some(Helper::Effects(effects)) = call.callee.helper.as_deref() {
            state.set(RETURN_ADDRESS_CARRIER, return_address);
            if let Link::Register(link) = link {
                state.set(link, return_address);
            }
            return effects.iter().for_each(|effect| self.apply(state, effect, decoded.address, touch));
        }
        let sp = self.sp(state);
        state.forget(call.callee.clobbers);
        match link {
            Link::Register(link) => state.set(link, Value::UNKNOWN),
            Link::Stack => state.set(self.roles.stack_pointer, sp.plus(call.popped.into())),
        }
        state.erase_below(sp);
    }

    /// Whether sp and the return address are as they were at the entry, so that another function can take over.
    pub fn is_unwound(&self, state: &State) -> bool {
        self.sp(state) == State::entry_sp(self.roles) && state.return_address(self.roles) == Value::RETURN_ADDRESS
    }
}

impl Fixpoint<'_> {
    /// Passes the state at the end of a block on. With `resumes`, the kernel may also go on to the next instruction.
    #[inline]
    pub(super) fn transfer(&mut self, tail: Tail, state: &mut State, resumes: bool) -> Exit {
        let last = self.graph.instruction(tail).clone();
        if resumes && last.instruction.flow != Flow::Next {
            self.fall_through(tail, &last, EdgeKind::Next, state);
        }
        match last.instruction.flow {
            Flow::Next => self.fall_through(tail, &last, EdgeKind::Next, state),
            Flow::Branch { target, condition } => {
                let limit = self.probe_limit(tail, condition, state);
                let on_side = |is_equal: bool| limit.as_ref().filter(|_| is_equal).unwrap_or(&*state);
                let fallen = self.fall_through(tail, &last, EdgeKind::Next, on_side(condition == Condition::NotEqual));
                let taken = on_side(condition == Condition::Equal);
                match self.jump(tail, last.next().jump_to(target), EdgeKind::Taken, taken) {
                    Exit::Within => fallen,
                    exit => exit,
                }
            }
            Flow::Jump(target) => self.jump(tail, last.next().jump_to(target), EdgeKind::Taken, state),
            Flow::JumpTo(register) => self.jump_to(tail, state.get(register), state),
            Flow::Call { target, .. } if !self.program.image.may_call(target) => Exit::Gap(GapReason::OutsideCode),
            Flow::Call { target, .. } => self.call(tail, &last, Value::constant(target.0 as i64), state),
            Flow::CallTo { target: register, .. }
                if state.get(register) == Value::RETURN_ADDRESS && self.machine.roles.link != Link::Stack =>
            {
                self.returning(Value::RETURN_ADDRESS, self.machine.sp(state))
            }
            Flow::CallTo { target: register, .. } => {
                let pointer = state.get(register);
                let tag =
                    pointer.as_address().map_or(0, |pointer| self.program.isa.code_address(pointer).address - pointer);
                self.call(tail, &last, pointer.plus(tag as i64), state)
            }
            Flow::Return(register) => {
                let to = state.get(register);
                // A pushed address makes this a jump. One left in the link register by a call is a fault.
                let is_pushed = |&to: &_| self.program.image.is_code(to) && self.program.roles.link == Link::Stack;
                match to.as_address().filter(is_pushed) {
                    Some(target) => self.jump(tail, self.program.isa.code_address(target), EdgeKind::Taken, state),
                    None => self.returning(to, self.machine.sp(state)),
                }
            }
            Flow::Trap => Exit::Stop,
            Flow::Leave if self.graph.effects(&last).contains(&Effect::Change(StateChange::SystemCall)) => Exit::Stop,
            // It may have pushed an address in its own code.
            Flow::Leave
                if self
                    .machine
                    .sp(state)
                    .as_cfa_offset()
                    .is_some_and(|sp| sp.0 < State::entry_sp(self.machine.roles).offset()) =>
            {
                Exit::Gap(GapReason::UnresolvedJump)
            }
            Flow::Leave => Exit::Far,
        }
    }

    fn returning(&self, to: Value, sp: Value) -> Exit {
        if self.is_foreign(sp) { Exit::Gap(GapReason::ContextSwitch) } else { Exit::Return { to, sp } }
    }

    fn is_foreign(&self, sp: Value) -> bool {
        let kind = sp.anchor().map(|anchor| &self.machine.terms.anchor(anchor).kind);
        matches!(kind, Some(crate::analysis::AnchorKind::Foreign))
    }

    /// If the branch compares sp with another stack address, the state in which they are equal.
    #[inline]
    fn probe_limit(&self, tail: Tail, condition: Condition, state: &State) -> Option<State> {
        if !matches!(condition, Condition::Equal | Condition::NotEqual) {
            return None;
        }
        let sp = self.program.roles.stack_pointer;
        let recent = self.graph.instructions(self.graph.block_of(tail)).iter().rev().take(4);
        let setter = recent.into_iter().find(|decoded| decoded.instruction.sets_flags)?;
        let limit = self.graph.effects(setter).iter().find_map(|effect| match *effect {
            Effect::Compare { left, right: Operand::Register(right), masked: false, .. } if left == sp => Some(right),
            Effect::Compare { left, right: Operand::Register(right), masked: false, .. } if right == sp => Some(left),
            _ => None,
        })?;
        let limit = Some(state.get(limit).trusted()).filter(|limit| limit.is_stack())?;
        let mut equal = state.clone();
        equal.set(sp, limit);
        Some(equal)
    }

    #[inline]
    pub(super) fn fall_through(&mut self, tail: Tail, last: &Decoded, kind: EdgeKind, state: &State) -> Exit {
        let next = self.next_to_run(last, kind);
        self.jump(tail, self.resumption(next.address).map_or(next, |resume| next.jump_to(resume)), kind, state)
    }

    /// A jump to a known address: within the function, into a part of it, or on to another function.
    #[inline]
    pub(super) fn jump(&mut self, tail: Tail, target: CodeAddress, kind: EdgeKind, state: &State) -> Exit {
        if self.function.extent().contains(&target.address) {
            self.usage.note_sp(self.machine.sp(state));
            self.propagate(tail, target, kind, state);
            return Exit::Within;
        }
        self.jump_out(tail, target, kind, state)
    }

    fn jump_out(&mut self, tail: Tail, at: CodeAddress, kind: EdgeKind, state: &State) -> Exit {
        let (program, image, target) = (self.program, self.program.image, at.address);
        let is_section_end = || image.section_at(target).is_none() && image.is_code(target.offset(-1));
        if (matches!(kind, EdgeKind::Next | EdgeKind::Skipped) && !image.is_own_code(target))
            || is_section_end()
            || self.lacks_its_return(target, kind)
        {
            return Exit::Gap(GapReason::OutsideCode);
        }
        let destination = match program.destination(target) {
            Destination::Nameless if self.facts.parts.contains(&target) => Destination::Part,
            destination => destination,
        };
        if destination == Destination::EmptyPart || self.facts.dead_ends.contains(&target) {
            return Exit::Within;
        }
        if program.is_entry(target) {
            let callee = program.callee_at_depth(target, self.depth);
            match callee.helper.as_deref() {
                Some(&Helper::GoesTo(register)) => return self.jump_to(tail, state.get(register), state),
                Some(Helper::Returns) => {
                    let (roles, sp) = (self.machine.roles, self.machine.sp(state));
                    return self.returning(state.return_address(roles), sp.plus(roles.pushed_by_call().into()));
                }
                _ => {}
            }
            if destination
                .is_tail_call(self.machine.is_unwound(state), || state.keeps(self.machine.convention.preserved))
            {
                return self.tail_call(Value::constant(target.0 as i64), callee, state);
            }
        }
        if self.runs_off_the_end(tail, target, state) {
            // Assembly that has lost its return looks the same, but it has no cold part to come from.
            let is_from_part = !self.function.extent().contains(&self.graph.instruction(tail).address);
            return if is_from_part && target == self.function.end {
                Exit::Within
            } else {
                Exit::Gap(GapReason::OutsideCode)
            };
        }
        self.note_region(target);
        self.propagate(tail, at, kind, state);
        Exit::Within
    }

    pub(super) fn tail_call(&self, target: Value, callee: Callee, state: &State) -> Exit {
        let comes_back = if callee.returns { ComesBack::Yes } else { ComesBack::No };
        let (sp, popped) = (self.machine.sp(state), callee.pops.unwrap_or(0));
        Exit::TailCall(Call { target, callee, sp, popped, comes_back })
    }

    fn jump_to(&mut self, tail: Tail, target: Value, state: &State) -> Exit {
        let sp = self.machine.sp(state);
        if target == Value::RETURN_ADDRESS {
            return self.returning(target, sp);
        }
        if let Some(exit) = self.jump_through_table(tail, target, state) {
            return exit;
        }
        if self.is_foreign(sp) {
            Exit::Gap(GapReason::ContextSwitch)
        } else if self.machine.is_unwound(state) && !self.is_computed(tail, target) {
            self.tail_call(target, self.program.conventional(self.program.convention, None), state)
        } else {
            Exit::Gap(GapReason::UnresolvedJump)
        }
    }

    /// Whether a jump's target is the result of arithmetic, as that of a tail call never is.
    fn is_computed(&self, tail: Tail, target: Value) -> bool {
        let Flow::JumpTo(register) = self.graph.instruction(tail).instruction.flow else { return false };
        let mut effects = self.graph.effects_in(self.graph.block_of(tail)).rev().map(|(_, effect)| effect);
        let is_relative =
            |table: crate::analysis::Table| table.entry_size != self.machine.roles.word || target.offset() != 0;
        target.kind() == ValueKind::Indexed
            || self.machine.terms.table_of(target).is_some_and(is_relative)
            || matches!(
                effects.find(|effect| effect.written() == Some(register)),
                Some(Effect::Set { operation: Operation::Add | Operation::Subtract, .. })
            )
    }

    fn call(&mut self, tail: Tail, last: &Decoded, mut target: Value, state: &mut State) -> Exit {
        let program = self.program;
        let summary = |target: Value| match target.as_address() {
            Some(address) => program.callee_at_depth(address, self.depth),
            None => program.conventional(program.convention, None),
        };
        // On a second visit the callee is at hand.
        let mut callee = match &self.graph.block(last.block()).exit {
            Exit::Call(earlier) if earlier.target == target => earlier.callee.clone(),
            // A call to the function's own next instruction only sets the link register.
            _ if target.as_address() == Some(last.end())
                && program.roles.link != Link::Stack
                && program.functions.starting_at(last.end()).is_none()
                && self.function.is_sized
                && self.function.extent().contains(&last.end()) =>
            {
                Callee { helper: Some(Helper::Effects(Vec::new()).into()), ..summary(Value::UNKNOWN) }
            }
            _ => summary(target),
        };
        if let Some(&Helper::GoesTo(register)) = callee.helper.as_deref() {
            target = state.get(register);
            callee = summary(target);
        }
        // A pointer that waited in a local variable may have been replaced since.
        if target.is_presumed() && callee.source.is_in_image() {
            callee = Callee { returns: callee.returns, pops: callee.pops, ..summary(Value::UNKNOWN) };
        }

        let (resumption, region) = (self.resumption(last.end()), self.region(last.address));
        let comes_back = if !callee.returns && !self.facts.ways.calls.contains(&last.address) {
            ComesBack::No
        } else if !self.facts.dead_calls.is_empty() && self.facts.dead_calls.contains(&last.address) {
            ComesBack::Contradicted
        } else if resumption.is_some()
            || callee.helper.is_some()
            || decide::comes_back(&mut self.code, true, last.next(), region)
        {
            ComesBack::Yes
        } else {
            ComesBack::No
        };
        let popped = callee.pops.or_else(|| self.facts.pops.get(&last.address).copied()).unwrap_or(0);
        let mut call = Call { target, callee, sp: self.machine.sp(state), popped, comes_back };
        self.machine.finish_call(state, last, &call, &mut |_| {});
        self.usage.note_sp(self.machine.sp(state));
        if comes_back == ComesBack::Yes {
            let refused = self.refused.len();
            self.fall_through(tail, last, EdgeKind::AfterCall, state);
            if self.refused.len() > refused {
                call.comes_back = ComesBack::Contradicted;
            }
        }
        for nth in 0.. {
            let Some((pad, popped)) = self.code.landing_pad(last.end().offset(-1), nth) else { break };
            if program.cannot_throw(&call.callee) {
                break;
            }
            state.set(program.roles.stack_pointer, call.sp.plus(i64::from(popped.0 as u16)));
            self.enter(tail, pad, EdgeKind::LandingPad { popped: u32::from(popped.0 as u16) }, state);
        }
        Exit::Call(call)
    }
}
