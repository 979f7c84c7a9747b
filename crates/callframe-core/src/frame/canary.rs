//! Finds the stack protector's canary.

use super::evidence::{Evidence, Touch};
use super::model::{Slot, SlotKind};
use super::{Drawn, Layout};
use crate::analysis::{BlockId, ComesBack, Exit, Value};
use crate::isa::{Addressing, Effect, Extent, Flow, Space};

/// How many blocks may lie between loading the guard and storing it, or between a failed comparison and its call.
const MOST_HOPS: usize = 4;
/// The canary is stored in the prologue, so only this many stores are tried as one.
const MOST_CANDIDATES: usize = 64;

pub fn claim(subject: &Drawn, evidence: &Evidence, layout: &mut Layout) {
    let words = || evidence.stores().filter(|store| store.size == subject.word);
    let known = words().find(|store| store.value == Value::CANARY);
    let checked = || words().take(MOST_CANDIDATES).find(|store| is_checked_like_one(subject, evidence, store));
    if let Some(store) = known.or_else(checked) {
        layout.claim(Slot::new(SlotKind::Canary, store.position, store.size));
    }
}

/// Where the guard has no name, the canary is a word that is copied from memory once, and is only ever read to be
/// compared with that memory, before a branch to a call that takes no arguments and never returns.
fn is_checked_like_one(subject: &Drawn, evidence: &Evidence, store: &Touch) -> bool {
    let graph = &subject.analysis.graph;
    let only_predecessor = |&block: &BlockId| only(graph.incoming(block)).map(|edge| edge.from);
    let blocks = std::iter::successors(Some(store.block), only_predecessor).take(MOST_HOPS);
    let earlier =
        blocks.flat_map(|block| graph.instructions(block).iter().rev()).skip_while(|it| it.address != store.site);
    let mut effects = earlier.flat_map(|decoded| graph.effects(decoded).iter().rev());
    let filler = effects.find(|effect| store.register.is_some() && effect.written() == store.register);
    let Some(guard) = filler.and_then(|effect| guard_loaded_by(subject, effect)) else { return false };

    // A displacement may have been added to the base beforehand.
    let is_same = |(space, by): (Space, i64)| space == guard.0 && (by == guard.1 || by == 0 || guard.1 == 0);
    let is_check = |block: BlockId| {
        let mut effects = graph.instructions(block).iter().flat_map(|decoded| graph.effects(decoded));
        graph.last(block).is_some_and(|last| matches!(last.instruction.flow, Flow::Branch { .. }))
            && effects.any(|effect| guard_loaded_by(subject, effect).is_some_and(is_same))
            && graph.outgoing(block).any(|edge| gives_up(subject, edge.to))
    };
    let mut others = evidence.touches.iter().filter(|it| it.at == store.at && it.site != store.site).peekable();
    others.peek().is_some() && others.all(|other| !other.is_store && is_check(other.block))
}

/// The space and displacement of a word that is loaded from outside the frame.
fn guard_loaded_by(subject: &Drawn, effect: &Effect) -> Option<(Space, i64)> {
    let Effect::Load { from: Addressing { base, index: None, space, displacement }, extent, .. } = *effect else {
        return None;
    };
    let in_frame = base.is_some_and(|base| [subject.roles.stack_pointer, subject.roles.frame_pointer].contains(&base));
    (extent == Extent::Bytes(subject.word as u16) && !in_frame).then_some((space, displacement))
}

fn gives_up(subject: &Drawn, start: BlockId) -> bool {
    let (graph, convention) = (&subject.analysis.graph, subject.analysis.convention);
    let only_successor = |&block: &BlockId| only(graph.outgoing(block)).map(|edge| edge.to);
    let first_argument = convention.integer_arguments.first().copied().unwrap_or(subject.roles.stack_pointer);
    for block in std::iter::successors(Some(start), only_successor).take(MOST_HOPS) {
        let mut effects = graph.instructions(block).iter().flat_map(|decoded| graph.effects(decoded));
        if effects.any(|effect| effect.written() == Some(first_argument)) {
            return false;
        }
        if let Exit::Call(call) = &graph.block(block).exit {
            let name = call.callee.address.and_then(|address| subject.program.symbol_at(address));
            return call.comes_back != ComesBack::Yes && name.is_none_or(|name| name.contains("__stack_"));
        }
    }
    false
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
