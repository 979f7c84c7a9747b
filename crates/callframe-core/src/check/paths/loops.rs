//! Which registers each loop changes.

use crate::analysis::{BlockId, Edge, Exit};
use crate::base::RegisterSet;
use crate::base::components::{Components, Indexed};
use crate::check::Subject;
use crate::isa::{Effect, Operand, Operation};

impl Indexed for BlockId {
    fn index(self) -> usize {
        self.index()
    }
}

pub struct Loops {
    components: Components<BlockId>,
    /// For a component with a cycle, the registers that it computes. A flag that it only sets keeps its value on the
    /// way in.
    written: Vec<Option<RegisterSet>>,
}

impl Loops {
    pub fn of(subject: &Subject) -> Self {
        let next = |block| subject.graph.outgoing(block).map(|edge| edge.to);
        let components = Components::of(subject.graph.block_count(), [BlockId::ENTRY].into_iter(), next);
        let written = |blocks: &[BlockId]| {
            let each = blocks.iter().map(|&block| written_in(subject, block, |effect| !is_constant(effect)));
            each.reduce(|all, more| all | more).filter(|_| next(blocks[0]).any(|to| blocks.contains(&to)))
        };
        Self { written: components.iter().map(written).collect(), components }
    }

    /// The registers that may differ from turn to turn, if the edge enters a loop or goes backwards within one.
    ///
    /// A backward edge answers for the blocks that it spans, since each block of a cycle is spanned by one.
    pub fn changed_across(&self, subject: &Subject, edge: Edge) -> Option<RegisterSet> {
        let component = self.components.number(edge.to);
        let whole = (*self.written.get(component)?)?;
        let order = |block| subject.graph.block(block).start - subject.function.address;
        if self.components.number(edge.from) != component {
            return Some(whole);
        }
        let span = order(edge.to)..=order(edge.from);
        let first = subject.blocks.partition_point(|&block| order(block) < *span.start());
        let spanned = subject.blocks[first..].iter().take_while(|&&block| span.contains(&order(block)));
        let own = spanned.filter(|block| self.components.number(**block) == component);
        own.map(|&block| written_in(subject, block, |_| true)).reduce(|all, more| all | more)
    }
}

fn is_constant(effect: &Effect) -> bool {
    matches!(effect, Effect::Set { operation: Operation::Copy, right: Operand::Constant(_), .. })
}

fn written_in(subject: &Subject, block: BlockId, counts: impl Fn(&Effect) -> bool) -> RegisterSet {
    let written = subject.graph.effects_in(block).filter(|it| counts(it.1)).filter_map(|it| it.1.written()).collect();
    match &subject.graph.block(block).exit {
        Exit::Call(call) => call.callee.clobbers | written,
        _ => written,
    }
}
