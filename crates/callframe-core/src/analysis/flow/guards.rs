//! Instructions that run only if the flags meet a condition.
//!
//! Each has a block to itself, with an edge that skips it. An edge from such a block knows how the guard came out, so
//! a run of instructions under one guard, or under it and its opposite, has two paths through it and no more.

use super::exit::Exit;
use super::fixpoint::Fixpoint;
use super::graph::{BlockId, Decoded, Edge, EdgeKind, Tail};
use crate::analysis::domain::State;
use crate::base::CodeAddress;
use crate::isa::Condition;

/// What the flags are known to meet on an edge of this kind from `last`.
fn known_on(last: &Decoded, kind: EdgeKind) -> Option<Condition> {
    let guard = last.instruction.guard.filter(|&guard| guard != Condition::Other)?;
    match kind {
        EdgeKind::Skipped => Some(guard.negated()),
        EdgeKind::Next if !last.instruction.sets_flags => Some(guard),
        _ => None,
    }
}

impl Fixpoint<'_> {
    /// Passes `state` round the block's one instruction, unless every way in knows that its guard holds.
    pub(super) fn skip_guarded(&mut self, block: BlockId, tail: Tail, state: &State) -> Exit {
        let (graph, last) = (&self.graph, self.graph.instruction(tail).clone());
        let known = |edge: Edge| known_on(graph.last(edge.from)?, edge.kind);
        if block != BlockId::ENTRY && graph.incoming(block).map(known).all(|known| known == last.instruction.guard) {
            return Exit::Within;
        }
        self.fall_through(tail, &last, EdgeKind::Skipped, state)
    }

    /// The first instruction after `last` that an edge of this kind does not know to be skipped.
    #[inline]
    pub(super) fn next_to_run(&mut self, last: &Decoded, kind: EdgeKind) -> CodeAddress {
        let mut next = last.next();
        if let Some(known) = known_on(last, kind) {
            while let Some(skipped) =
                self.code.lift(next, &mut Vec::new()).filter(|it| it.guard == Some(known.negated()))
            {
                next = skipped.next(next.address);
            }
        }
        next
    }
}
