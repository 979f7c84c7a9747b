//! What the code around a call says that its callee pops.

use rustc_hash::FxHashMap;

use super::equations::Equations;
use super::motion::Motion;
use crate::analysis::flow::fixpoint::Fixpoint;
use crate::analysis::flow::{BlockId, Decoded, EdgeKind, Exit};
use crate::isa::{Effect, Flow};

const MOST_BLOCKS: usize = 32;

impl Fixpoint<'_> {
    /// What the code after the call says that it popped.
    pub(super) fn hinted_pop(
        &self,
        call: BlockId,
        next: BlockId,
        calls: &[BlockId],
        motions: &FxHashMap<BlockId, Motion>,
        known: &mut Equations,
    ) -> Option<i64> {
        let word = i64::from(self.machine.roles.word);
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
                    || decoded.instruction.flow != Flow::Next,
            ))
        });
        let pushed = motions.get(&call)?.pushed;
        match moves.next() {
            Some((amount, false)) if amount < 0 && pushed == 0 => Some(-amount),
            _ => self.cleans_up(next, pushed)?.then_some(0),
        }
    }

    /// Whether the code from `block` on drops the `pushed` bytes of arguments of the call before it.
    ///
    /// MSVC may put that off until several calls later.
    fn cleans_up(&self, mut block: BlockId, pushed: i64) -> Option<bool> {
        // What has been pushed since the call, if no unseen callee pops anything.
        let mut later = 0;
        for _ in 0..MOST_BLOCKS {
            let instructions = self.graph.instructions(block);
            for (index, decoded) in instructions.iter().enumerate() {
                let Some(amount) = self.graph.effects(decoded).iter().find_map(|effect| self.moves_sp(effect)) else {
                    continue;
                };
                if self.leaves_frame(decoded) {
                    return Some(false);
                }
                later -= amount;
                if later < 0 {
                    // An epilogue drops the locals in the same way.
                    let is_epilogue = instructions[index..].iter().any(|decoded| self.leaves_frame(decoded));
                    return Some(later == -pushed || !is_epilogue);
                }
            }
            if let Exit::Call(call) = &self.graph.block(block).exit {
                later = (later - i64::from(call.callee.pops.unwrap_or(0))).max(0);
            }
            let mut edges = self.graph.outgoing(block);
            block = edges.find(|edge| matches!(edge.kind, EdgeKind::Next | EdgeKind::AfterCall))?.to;
        }
        None
    }

    /// Whether the instruction returns, or pops a saved register.
    fn leaves_frame(&self, decoded: &Decoded) -> bool {
        let (effects, sp) = (self.graph.effects(decoded), self.program.roles.stack_pointer);
        let restores = |to| to != sp && self.machine.convention.preserved.contains(to);
        matches!(decoded.instruction.flow, Flow::Return(_))
            || effects.iter().any(|effect| self.moves_sp(effect).is_some())
                && effects.iter().filter_map(Effect::written).any(restores)
    }
}
