//! Solves for how many bytes each unseen callee pops, where callees may pop their arguments.
//!
//! sp at each block entry is an unknown, and edges and exits are equations between them. Only the edge after an
//! unseen call has none. If its two sides are tied together anyway, that gives the amount. If not, the code around
//! the call decides, and ties them.

use rustc_hash::FxHashMap;

use super::exit::{Call, ComesBack, Exit, Gap, GapReason};
use super::fixpoint::Fixpoint;
use super::graph::{BlockId, Edge, EdgeKind};
use crate::analysis::domain::{AnchorId, AnchorKind, Kind, State, Value};
use crate::image::Kind as ImageKind;
use crate::isa::effect::{Effect, Memory, Operand, Operation, Space};
use crate::units::Address;

/// A variable plus an offset.
type Place = (usize, i64);

/// Variables whose differences are known, as a union-find with offsets.
#[derive(Clone)]
struct Differences(Vec<Place>);

impl Differences {
    fn root(&mut self, (variable, offset): Place) -> Place {
        let (mut root, mut distance) = (variable, 0);
        while self.0[root].0 != root {
            let (parent, step) = self.0[root];
            let (grandparent, next_step) = self.0[parent];
            self.0[root] = (grandparent, step + next_step);
            (root, distance) = (grandparent, distance + step + next_step);
        }
        (root, distance + offset)
    }

    /// `left - right`, if that is known.
    fn between(&mut self, left: Place, right: Place) -> Option<i64> {
        let (left, right) = (self.root(left), self.root(right));
        (left.0 == right.0).then_some(left.1 - right.1)
    }

    /// States that two places are equal, unless their difference is already known.
    fn equate(&mut self, left: Place, right: Place) {
        let (left, right) = (self.root(left), self.root(right));
        if left.0 != right.0 {
            self.0[left.0] = (right.0, right.1 - left.1);
        }
    }
}

/// sp at a block's last instruction and after it, and what the block pushes.
#[derive(Clone, Copy)]
struct Motion {
    at_last: Place,
    at_end: Place,
    /// The bytes that were pushed since sp last moved otherwise, saved registers apart.
    pushed: i64,
    /// The most that a callee can pop without taking a saved register or the return address.
    room: i64,
    /// Whether the word at the top of the stack is a constant, and so no pointer to a result.
    top_is_constant: bool,
}

/// A call whose callee's pop is not known, and what the code around it suggests.
struct Unknown {
    call: BlockId,
    next: BlockId,
    motion: Motion,
    hint: Option<i64>,
}

/// Whether it is the store to `fs:[0]` that ends a prologue on 32-bit Windows.
fn registers_handler(effect: &Effect) -> bool {
    matches!(effect, Effect::Store { to: Memory { base: None, space: Space::Thread, displacement: 0, .. }, .. })
}

impl Fixpoint<'_> {
    /// Works out the pops from the last run's graph, and says whether they differ from those that it assumed.
    pub(super) fn solve_pops(&mut self) -> bool {
        let unseen = |exit: &Exit| matches!(exit, Exit::Call(call) if call.callee.pops.is_none() && call.comes_back != ComesBack::No);
        if !self.program.callees.may_pop {
            return false;
        }
        let mut calls: Vec<BlockId> =
            self.graph.reached().filter(|(_, block)| unseen(&block.exit)).map(|(id, _)| id).collect();
        if calls.is_empty() {
            return false;
        }
        calls.sort_by_key(|&id| self.graph.block(id).start - self.function.address);

        let blocks: Vec<BlockId> = self.graph.reached().map(|(id, _)| id).collect();
        // Running blocks from a made-up sp would leave their anchors counted from it.
        let terms = self.machine.terms.clone();
        let motions: FxHashMap<BlockId, Motion> =
            blocks.iter().filter_map(|&id| Some((id, self.motion(id)?))).collect();
        let scratch_terms = std::mem::replace(&mut self.machine.terms, terms);
        let count = self.graph.block_count() + scratch_terms.anchors().count() + 1;
        let mut known = Differences((0..count).map(|variable| (variable, 0)).collect());
        let entry_sp = (self.variable_of(AnchorId::CFA), -i64::from(self.machine.word));
        known.equate((BlockId::ENTRY.index(), 0), entry_sp);

        let refused = self.refused.iter().map(|&(from, to, kind)| Edge { from: self.graph.block_of(from), to, kind });
        let mut edges: Vec<Edge> = blocks.iter().flat_map(|&id| self.graph.outgoing(id)).chain(refused).collect();
        // A call may not return, and a range of calls with one landing pad may take in some that cannot throw.
        let doubt = |edge: &Edge| match edge.kind {
            EdgeKind::LandingPad { .. } | EdgeKind::Table { checked: false } => 1,
            _ if self.graph.is_join(edge.to) || self.refused.iter().any(|refused| refused.1 == edge.to) => {
                2 * u8::from(self.call_before(*edge).is_some())
            }
            _ => 0,
        };
        edges.sort_by_cached_key(doubt);
        let mut after_call = FxHashMap::default();
        let exits = blocks.iter().filter_map(|id| Some((&self.graph.block(*id).exit, motions.get(id)?)));
        for (_, motion) in exits.filter(|(exit, _)| matches!(exit, Exit::Return { .. } | Exit::TailCall(_))) {
            known.equate(motion.at_last, entry_sp);
        }
        for edge in &edges {
            let Some(motion) = motions.get(&edge.from) else { continue };
            let to = (edge.to.index(), 0);
            match edge.kind {
                EdgeKind::AfterCall if unseen(&self.graph.block(edge.from).exit) => {
                    after_call.extend([(edge.from, edge.to)])
                }
                // Alignment says more than a table that is right only at the calls that can throw.
                EdgeKind::LandingPad { .. } if self.aligns_calls() => {}
                EdgeKind::LandingPad { popped } => {
                    known.equate(to, (motion.at_last.0, motion.at_last.1 + i64::from(popped)))
                }
                _ if self.facts.merges.contains(&self.graph.block(edge.to).start) => {}
                _ => known.equate(to, motion.at_end),
            }
        }
        for id in blocks.iter().filter(|&&id| matches!(self.graph.block(id).exit, Exit::Gap(GapReason::UnresolvedJump)))
        {
            if let (Some(motion), true) =
                (motions.get(id), self.graph.outgoing(*id).next().is_none() && self.restores_before(*id))
            {
                known.equate(motion.at_last, entry_sp);
            }
        }

        let is_call =
            |id: &BlockId| matches!(&self.graph.block(*id).exit, Exit::Call(call) if call.callee.helper.is_none());
        let mut all_calls: Vec<BlockId> = blocks.iter().copied().filter(is_call).collect();
        all_calls.sort_by_key(|&id| self.graph.block(id).start - self.function.address);
        // Calls that the code around them speaks for come first, so that the others take what is left over.
        let mut unknowns: Vec<Unknown> = Vec::new();
        let alignment = self.machine.convention.stack_alignment.0 as i64;
        let mut public =
            all_calls.iter().filter(|&&call| self.calls_public_function(call)).filter_map(|call| motions.get(call));
        let aligns_to_less = self.machine.terms.anchors().any(
            |(_, anchor)| matches!(anchor.kind, AnchorKind::Aligned { alignment: made, .. } if made < alignment as u64),
        );
        let ignores_alignment = self.aligns_calls()
            && (aligns_to_less
                || public.any(|motion| {
                    known.between(motion.at_last, (entry_sp.0, 0)).is_some_and(|at| at % alignment != 0)
                }));
        for &call in &calls {
            let (Some(&motion), Some(&next)) = (motions.get(&call), after_call.get(&call)) else { continue };
            let hint = self.hinted_pop(call, next, &all_calls, &motions, &mut known).filter(|_| !ignores_alignment);
            unknowns.push(Unknown { call, next, motion, hint });
        }
        unknowns.sort_by_key(|unknown| unknown.hint.is_none());
        // Where callees mostly pop, a caller may still clean up after many calls at once.
        let (mut pops, misfits) = self.assign(&unknowns, known.clone(), !self.aligns_calls());
        if misfits > 0 {
            // Where they seldom do, the code may not keep the alignment that the hints rest on.
            unknowns.iter_mut().for_each(|unknown| unknown.hint = unknown.hint.filter(|_| !self.aligns_calls()));
            let (others, other_misfits) = self.assign(&unknowns, known, false);
            pops = if other_misfits < misfits && (other_misfits == 0 || !self.aligns_calls()) { others } else { pops };
        }
        let changed = pops != self.facts.pops;
        if changed {
            self.facts.dead_calls.clear();
            self.facts.merges.clear();
            self.facts.pops = pops;
        }
        changed
    }

    /// A return that goes astray where callees mostly pop, and the code is a compiler's: a guess was wrong.
    pub(super) fn unsolved_pops(&self) -> Option<Gap> {
        if !self.program.callees.may_pop || self.aligns_calls() || self.program.image.kind() == ImageKind::Object {
            return None;
        }
        let exits = || self.graph.reached().map(|(id, block)| (id, &block.exit));
        exits().find(|(_, exit)| matches!(exit, Exit::Call(call) if call.callee.pops.is_none()))?;
        let (block, _) =
            exits().find(|(_, exit)| matches!(exit, Exit::Return { to, .. } if *to != Value::RETURN_ADDRESS))?;
        Some(Gap { address: self.graph.last(block)?.address, reason: GapReason::UnknownPops })
    }

    fn variable_of(&self, anchor: AnchorId) -> usize {
        self.graph.block_count() + anchor.index()
    }

    /// Whether calls keep sp aligned, and so show by their alignment what the one before them popped.
    fn aligns_calls(&self) -> bool {
        self.machine.convention.stack_alignment.0 > u64::from(self.machine.word)
    }

    fn calls_public_function(&self, block: BlockId) -> bool {
        let Exit::Call(call) = &self.graph.block(block).exit else { return false };
        !call.callee.sight.is_in_image() || call.callee.address != call.target.as_address()
    }

    /// Whether the block pops something, as one that ends in a tail call mostly does.
    fn restores_before(&self, block: BlockId) -> bool {
        let effects = self.graph.instructions(block).iter().flat_map(|decoded| self.graph.effects(decoded));
        effects.into_iter().any(|effect| self.moves_sp(effect).is_some_and(|amount| amount > 0))
    }

    pub(super) fn moves_sp(&self, effect: &Effect) -> Option<i64> {
        let sp = self.program.roles.stack_pointer;
        match *effect {
            Effect::Set { to, operation, left, right: Operand::Constant(amount), .. } if to == sp && left == sp => {
                match operation {
                    Operation::Add => Some(i64::from(amount as i32)),
                    Operation::Subtract => Some(-i64::from(amount as i32)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn motion(&mut self, block: BlockId) -> Option<Motion> {
        let sp = self.program.roles.stack_pointer;
        let mut state = State::blank(self.machine.word);
        self.snapshots.load(self.graph.block(block).state?, &mut state);
        let real_sp = state.get(sp);
        let start = self.machine.terms.make_anchor(Address(0), AnchorKind::Foreign);
        let preserved = self.machine.convention.preserved;
        let is_save =
            |value: Value| value == Value::RETURN_ADDRESS || value.as_entry().is_some_and(|r| preserved.contains(r));
        let saves = state.slots().filter(|slot| is_save(slot.value) && slot.at.has_base_of(real_sp));
        let mut lowest_save = saves.map(|slot| slot.at.offset() - real_sp.offset()).min();
        state.set(sp, start);

        let (mut at_last, mut pushed, mut top) = (start, 0, Value::UNKNOWN);
        // A control-flow guard's check comes between the arguments and the call.
        let mut before = self.graph.incoming(block).filter(|edge| edge.kind == EdgeKind::AfterCall);
        let is_check = |exit: &Exit| matches!(exit, Exit::Call(call) if call.callee.helper.is_some() && !call.callee.sight.is_in_image());
        if let Some(edge) = before.find(|edge| is_check(&self.graph.block(edge.from).exit) && !self.aligns_calls()) {
            let instructions =
                self.graph.instructions(edge.from).iter().rev().map(|decoded| self.graph.effects(decoded));
            let arguments = instructions.take_while(|effects| !effects.iter().any(registers_handler));
            let moves = arguments.filter_map(|effects| effects.iter().find_map(|effect| self.moves_sp(effect)));
            pushed = moves.take_while(|&amount| amount == -i64::from(self.machine.word)).map(|amount| -amount).sum();
        }
        for decoded in self.graph.instructions(block) {
            at_last = state.get(sp);
            let mut stored = None;
            for effect in self.graph.effects(decoded) {
                self.machine.apply(&mut state, effect, decoded.address, &mut |access| {
                    stored = stored.or((access.is_store && access.at == access.sp).then_some(access.value));
                });
            }
            let moved = state.get(sp).offset() - at_last.offset();
            match stored {
                Some(value) if is_save(value) && moved < 0 && state.slot_holding(value) == Some(state.get(sp)) => {
                    (lowest_save, pushed) = (Some(state.get(sp).offset()), 0);
                }
                Some(value) => (pushed, top) = (pushed - moved, value),
                None if state.get(sp) != at_last => (pushed, top) = (0, Value::UNKNOWN),
                None => {}
            }
            // MSVC also pushes to make room for locals, which show when their address is taken.
            for effect in self.graph.effects(decoded) {
                if registers_handler(effect) {
                    pushed = 0;
                } else if let Effect::Set { to, operation: Operation::Add, left, .. } = *effect
                    && left == self.program.roles.frame_pointer
                    && state.get(to).has_base_of(state.get(sp))
                    && let above @ 0.. = state.get(to).offset() - state.get(sp).offset()
                {
                    pushed = pushed.min(above);
                }
            }
        }
        if let (Exit::Call(call), Some(last)) = (&self.graph.block(block).exit, self.graph.last(block)) {
            let call = Call { popped: call.callee.pops.unwrap_or(0), ..call.clone() };
            self.machine.finish_call(&mut state, last, &call, &mut |_| {});
        }
        let place = |value: Value| {
            Some((
                if value.has_base_of(start) { block.index() } else { self.variable_of(value.anchor()?) },
                value.offset(),
            ))
        };
        let room = lowest_save.filter(|_| at_last.has_base_of(start)).map_or(i64::MAX, |save| save - at_last.offset());
        Some(Motion {
            at_last: place(at_last)?,
            at_end: place(state.get(sp))?,
            pushed,
            room,
            top_is_constant: top.kind() == Kind::Constant,
        })
    }

    /// What the code after the call says that it popped.
    fn hinted_pop(
        &self,
        call: BlockId,
        next: BlockId,
        calls: &[BlockId],
        motions: &FxHashMap<BlockId, Motion>,
        known: &mut Differences,
    ) -> Option<i64> {
        let word = i64::from(self.machine.word);
        if self.aligns_calls() {
            const MOST_TRIED: usize = 64;
            let alignment = self.machine.convention.stack_alignment.0 as i64;
            let position = calls.partition_point(|&id| {
                self.graph.block(id).start - self.function.address
                    < self.graph.block(call).start - self.function.address
            });
            let later = || calls.iter().cycle().skip(position + 1).take(MOST_TRIED.min(calls.len()));
            // A compiler may skip alignment for a function of the same file, so those speak last.
            let others = later().filter(|&&id| self.calls_public_function(id)).chain(later());
            let distance =
                others.into_iter().find_map(|other| known.between(motions.get(other)?.at_last, (next.index(), 0)))?;
            let is_result_pointer = (distance + word) % alignment == 0 && !motions.get(&call)?.top_is_constant;
            return Some(if is_result_pointer { word } else { 0 });
        }
        // A caller that cleans up does so next. One that keeps a fixed frame puts back what the callee took.
        let mut moves = self.graph.instructions(next).iter().filter_map(|decoded| {
            let effects = self.graph.effects(decoded);
            let amount = effects.iter().find_map(|effect| self.moves_sp(effect))?;
            let is_restore =
                effects.iter().filter_map(Effect::written).any(|to| self.machine.convention.preserved.contains(to));
            Some((
                amount,
                is_restore
                    || effects.iter().any(|effect| matches!(effect, Effect::Store { .. }))
                    || decoded.instruction.flow != crate::isa::effect::Flow::Next,
            ))
        });
        let pushed = motions.get(&call)?.pushed;
        match moves.next() {
            Some((amount, false)) if amount < 0 && pushed == 0 => Some(-amount),
            _ => self.cleans_up(next, pushed)?.then_some(0),
        }
    }

    /// The pop of each call that has one, and how many calls are left with an amount that no callee can pop.
    fn assign(
        &self,
        unknowns: &[Unknown],
        mut known: Differences,
        callees_pop: bool,
    ) -> (FxHashMap<Address, i32>, usize) {
        let (mut pops, mut misfits) = (FxHashMap::default(), 0);
        for &Unknown { call, next, motion, hint } in unknowns {
            let usual = if callees_pop { motion.pushed.min(motion.room.max(0)) } else { 0 };
            let pop = match known.between((next.index(), 0), motion.at_last) {
                Some(solved) if self.is_plausible(solved, &motion, next) => solved,
                Some(_) => {
                    misfits += 1;
                    hint.filter(|_| self.aligns_calls()).unwrap_or(0)
                }
                None => hint.unwrap_or(usual),
            };
            known.equate((next.index(), 0), (motion.at_last.0, motion.at_last.1 + pop));
            pops.extend(self.graph.last(call).filter(|_| pop != 0).map(|last| (last.address, pop as i32)));
        }
        (pops, misfits)
    }

    /// Whether a callee can pop that much. If not, the imbalance is left to show.
    fn is_plausible(&self, solved: i64, motion: &Motion, next: BlockId) -> bool {
        let word = i64::from(self.machine.word);
        let is_join = self.graph.is_join(next) || self.refused.iter().any(|refused| refused.1 == next);
        // Where callees seldom pop, a call that runs into another path more likely never returns.
        (0..=motion.room.min(0xffff)).contains(&solved)
            && solved % word == 0
            && (solved <= word || !self.aligns_calls() || !is_join)
    }
}
