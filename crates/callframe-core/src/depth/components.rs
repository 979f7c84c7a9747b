//! Strongly connected components, by Tarjan's method with a stack of its own, since call chains have no limit.

use super::graph::{GraphCall, GraphNode, NodeId};

const NONE: u32 = u32::MAX;

/// Sets of functions that can all reach each other. A callee's is numbered no later than its caller's.
pub struct Components {
    number: Vec<u32>,
    /// All nodes, component by component.
    order: Vec<NodeId>,
}

impl Components {
    /// The components along the calls that `counts` takes.
    pub fn of(nodes: &[GraphNode], counts: impl Fn(NodeId, &GraphCall) -> bool) -> Self {
        let (mut number, mut order) = (vec![NONE; nodes.len()], Vec::with_capacity(nodes.len()));
        // A node's place on `open` serves as its index in the search.
        let (mut low, mut open, mut count) = (vec![NONE; nodes.len()], Vec::new(), 0);
        let mut path: Vec<(NodeId, u32, std::slice::Iter<GraphCall>)> = Vec::new();
        for start in (0..nodes.len() as u32).map(NodeId) {
            let mut fresh = (low[start.index()] == NONE).then_some(start);
            loop {
                if let Some(id) = fresh.take() {
                    low[id.index()] = open.len() as u32;
                    path.push((id, open.len() as u32, nodes[id.index()].calls.iter()));
                    open.push(id);
                }
                let Some(&mut (id, place, ref mut calls)) = path.last_mut() else { break };
                let (caller, callee) = match calls.find(|call| counts(id, call)) {
                    Some(call) if low[call.to.index()] == NONE => {
                        fresh = Some(call.to);
                        continue;
                    }
                    Some(call) => (id, call.to),
                    None => {
                        path.pop();
                        if low[id.index()] == place {
                            open[place as usize..].iter().for_each(|member| number[member.index()] = count);
                            order.extend(open.drain(place as usize..));
                            count += 1;
                        }
                        (path.last().map_or(id, |caller| caller.0), id)
                    }
                };
                if number[callee.index()] == NONE {
                    low[caller.index()] = low[caller.index()].min(low[callee.index()]);
                }
            }
        }
        Self { number, order }
    }

    pub fn number(&self, id: NodeId) -> usize {
        self.number[id.index()] as usize
    }

    pub fn are_together(&self, one: NodeId, other: NodeId) -> bool {
        self.number(one) == self.number(other)
    }

    /// The members of each component, callees first.
    pub fn iter(&self) -> impl Iterator<Item = &[NodeId]> {
        self.order.chunk_by(|&one, &other| self.are_together(one, other))
    }
}
