//! What lies under a function: the functions that it can reach, and their gaps and assumptions.

use rustc_hash::FxHashSet;

use super::graph::{CallGraph, NodeId};
use crate::base::components::Components;

impl CallGraph<'_> {
    /// `roots` and all that they can call, nearest first.
    pub fn reachable(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let mut seen = FxHashSet::default();
        let (mut found, mut next): (Vec<NodeId>, _) = (roots.into_iter().filter(|&id| seen.insert(id)).collect(), 0);
        while let Some(&id) = found.get(next) {
            found.extend(self.node(id).calls.iter().map(|call| call.to).filter(|&callee| seen.insert(callee)));
            next += 1;
        }
        found
    }

    /// For each component, up to `most` of the items that it can reach. This takes one pass however many roots ask.
    pub(super) fn samples<T: Copy + PartialEq, I: Iterator<Item = T>>(
        &self,
        components: &Components<NodeId>,
        most: usize,
        items: impl Fn(NodeId) -> I,
    ) -> Vec<Vec<T>> {
        let mut samples: Vec<Vec<T>> = Vec::new();
        for members in components.iter() {
            let callees = members.iter().flat_map(|&id| &self.node(id).calls);
            let inherited = callees.filter_map(|call| samples.get(components.number(call.to))).flatten().copied();
            let mut sample = Vec::new();
            for item in members.iter().flat_map(|&id| items(id)).chain(inherited) {
                if sample.len() == most {
                    break;
                } else if !sample.contains(&item) {
                    sample.push(item);
                }
            }
            samples.push(sample);
        }
        samples
    }
}
