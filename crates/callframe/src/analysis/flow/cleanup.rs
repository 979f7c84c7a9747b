//! Looks past a call for the caller's own clean-up, which MSVC may put off until several calls later.

use super::exit::Exit;
use super::fixpoint::Fixpoint;
use super::graph::{BlockId, Decoded, EdgeKind};
use crate::isa::effect::{Effect, Flow};

const MOST_BLOCKS: usize = 32;

impl Fixpoint<'_> {
    /// Whether the code from `block` on drops the `pushed` bytes of arguments of the call before it.
    pub(super) fn cleans_up(&self, mut block: BlockId, pushed: i64) -> Option<bool> {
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
