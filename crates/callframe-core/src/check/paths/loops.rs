//! Which registers each loop changes.

use crate::analysis::{BlockId, Edge, Exit};
use crate::base::register::RegisterSet;
use crate::check::subject::Subject;
use crate::isa::effect::{Effect, Operand, Operation};

/// The strongly connected components of a function's graph.
pub struct Loops {
    component: Vec<usize>,
    /// For a component with a cycle, the registers that it computes. A flag that it only sets keeps its value on the
    /// way in.
    written: Vec<Option<RegisterSet>>,
}

impl Loops {
    pub fn of(subject: &Subject) -> Self {
        let graph = &subject.analysis.graph;
        let (mut finished, mut seen) = (Vec::new(), vec![false; graph.block_count()]);
        let mut stack = vec![(BlockId::ENTRY, graph.outgoing(BlockId::ENTRY))];
        seen[BlockId::ENTRY.index()] = true;
        while let Some((block, edges)) = stack.last_mut() {
            match edges.find(|edge| !std::mem::replace(&mut seen[edge.to.index()], true)) {
                Some(edge) => stack.push((edge.to, graph.outgoing(edge.to))),
                None => {
                    finished.push(*block);
                    stack.pop();
                }
            }
        }

        let mut loops = Self { component: vec![usize::MAX; graph.block_count()], written: Vec::new() };
        for &root in finished.iter().rev() {
            if loops.component[root.index()] != usize::MAX {
                continue;
            }
            let (id, mut pending, mut written, mut has_cycle) =
                (loops.written.len(), vec![root], RegisterSet::EMPTY, false);
            loops.component[root.index()] = id;
            while let Some(block) = pending.pop() {
                written |= written_in(subject, block, |effect| !is_constant(effect));
                for edge in graph.incoming(block) {
                    if loops.component[edge.from.index()] == usize::MAX {
                        loops.component[edge.from.index()] = id;
                        pending.push(edge.from);
                    }
                    has_cycle |= loops.component[edge.from.index()] == id;
                }
            }
            loops.written.push(has_cycle.then_some(written));
        }
        loops
    }

    /// The registers that may differ from turn to turn, if the edge enters a loop or goes backwards within one.
    ///
    /// A backward edge answers for the blocks that it spans, since each block of a cycle is spanned by one.
    pub fn changed_across(&self, subject: &Subject, edge: Edge) -> Option<RegisterSet> {
        let component = self.component[edge.to.index()];
        let whole = (*self.written.get(component)?)?;
        let order = |block| subject.analysis.graph.block(block).start - subject.analysis.function.address;
        if self.component[edge.from.index()] != component {
            return Some(whole);
        }
        let span = order(edge.to)..=order(edge.from);
        let first = subject.blocks.partition_point(|&block| order(block) < *span.start());
        let spanned = subject.blocks[first..].iter().take_while(|&&block| span.contains(&order(block)));
        let own = spanned.filter(|block| self.component[block.index()] == component);
        own.map(|&block| written_in(subject, block, |_| true)).reduce(|all, more| all | more)
    }
}

fn is_constant(effect: &Effect) -> bool {
    matches!(effect, Effect::Set { operation: Operation::Copy, right: Operand::Constant(_), .. })
}

fn written_in(subject: &Subject, block: BlockId, counts: impl Fn(&Effect) -> bool) -> RegisterSet {
    let written = subject
        .moments(block)
        .flat_map(|moment| moment.effects)
        .filter(|effect| counts(effect))
        .filter_map(|effect| effect.written())
        .collect();
    match &subject.analysis.graph.block(block).exit {
        Exit::Call(call) => call.callee.clobbers | written,
        _ => written,
    }
}
