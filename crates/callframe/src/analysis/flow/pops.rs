//! Solves for how many bytes each unseen callee pops, where callees may pop their arguments.
//!
//! sp at each block entry is an unknown, and edges and exits are equations between them. Only the edge after an
//! unseen call has none. If its two sides are tied together anyway, that gives the amount. If not, the code around
//! the call decides, and ties them.

use rustc_hash::FxHashMap;

use super::exit::{Call, ComesBack, Exit, GapReason};
use super::fixpoint::Fixpoint;
use super::graph::{BlockId, Edge, EdgeKind};
use crate::analysis::domain::{AnchorId, AnchorKind, Kind, State, Value};
use crate::isa::effect::{Effect, Operand, Operation};
use crate::units::Address;

/// A variable plus an offset.
type Place = (usize, i64);

/// Variables whose differences are known, as a union-find with offsets.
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
        let mut pops = FxHashMap::default();
        // Calls that the code around them speaks for come first, so that the others take what is left over.
        let mut hinted: Vec<(BlockId, Option<i64>)> = Vec::new();
        for &id in &calls {
            let hint =
                after_call.get(&id).and_then(|&next| self.hinted_pop(id, next, &all_calls, &motions, &mut known));
            hinted.push((id, hint));
        }
        hinted.sort_by_key(|(_, hint)| hint.is_none());
        for (id, hint) in hinted {
            let (Some(motion), Some(&next)) = (motions.get(&id), after_call.get(&id)) else { continue };
            let solved = known.between((next.index(), 0), motion.at_last);
            let pop = solved.map_or(hint.unwrap_or(self.usual_pop(motion)), |solved| {
                self.plausible(solved, motion, next).or(hint).unwrap_or(0)
            });
            known.equate((next.index(), 0), (motion.at_last.0, motion.at_last.1 + pop));
            if let (Some(last), true) = (self.graph.last(id), pop != 0) {
                pops.insert(last.address, pop as i32);
            }
        }
        let changed = pops != self.facts.pops;
        if changed {
            self.facts.dead_calls.clear();
            self.facts.merges.clear();
            self.facts.pops = pops;
        }
        changed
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
            let moves = instructions.filter_map(|effects| effects.iter().find_map(|effect| self.moves_sp(effect)));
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
                Some(value) if is_save(value) && moved < 0 && pushed == 0 => lowest_save = Some(state.get(sp).offset()),
                Some(value) => (pushed, top) = (pushed - moved, value),
                None if state.get(sp) != at_last => (pushed, top) = (0, Value::UNKNOWN),
                None => {}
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

    fn usual_pop(&self, motion: &Motion) -> i64 {
        if self.aligns_calls() { 0 } else { motion.pushed.min(motion.room.max(0)) }
    }

    /// The solved amount if a callee can pop that much, and else nothing, so that the imbalance shows.
    fn plausible(&self, solved: i64, motion: &Motion, next: BlockId) -> Option<i64> {
        let word = i64::from(self.machine.word);
        let is_join = self.graph.is_join(next) || self.refused.iter().any(|refused| refused.1 == next);
        let is_possible = (0..=motion.room.min(0xffff)).contains(&solved) && solved % word == 0;
        // Where callees seldom pop, a call that runs into another path more likely never returns.
        let is_likely = is_possible && (solved <= word || !self.aligns_calls() || !is_join);
        (is_likely || !self.aligns_calls()).then_some(if is_likely { solved } else { 0 })
    }
}
