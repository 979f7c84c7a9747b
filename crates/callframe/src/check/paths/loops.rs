//! Which registers each loop changes.

use crate::analysis::{BlockId, Edge, Exit};
use crate::check::subject::Subject;
use crate::register::RegisterSet;

/// The strongly connected components of a function's graph.
pub struct Loops {
    component: Vec<usize>,
    /// For a component with a cycle, the registers that it writes.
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
                written |= subject
                    .moments(block)
                    .flat_map(|moment| moment.effects)
                    .filter_map(|effect| effect.written())
                    .collect();
                if let Exit::Call(call) = &graph.block(block).exit {
                    written |= call.callee.clobbers;
                }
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

    /// The registers that the loop around `block` writes.
    pub fn written_around(&self, block: BlockId) -> Option<RegisterSet> {
        *self.written.get(self.component[block.index()])?
    }

    /// Whether the edge starts a turn of a loop: it enters one, or goes backwards within one.
    pub fn starts_turn(&self, subject: &Subject, edge: Edge) -> bool {
        let start = |block| subject.analysis.graph.block(block).start;
        self.component[edge.from.index()] != self.component[edge.to.index()] || start(edge.to) <= start(edge.from)
    }
}
