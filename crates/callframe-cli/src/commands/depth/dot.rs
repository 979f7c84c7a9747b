//! The call graph for Graphviz. Worst paths are bold, tail calls dashed, and functions with gaps red.

use std::collections::HashSet;
use std::io::{self, Write};

use callframe_core::depth::{Depths, GapKind, Root};

use crate::output::{self, plain};

pub fn print(depths: &Depths, roots: &[Root]) -> io::Result<()> {
    let (graph, mut out) = (&depths.graph, output::stdout());
    let steps = roots.iter().flat_map(|root| root.path.windows(2));
    let worst: HashSet<_> = steps.map(|pair| (pair[0].id, pair[1].id)).collect();
    let bounded = depths.bounded();
    writeln!(out, "digraph calls {{\n  rankdir=LR;\n  node [shape=box, fontname=monospace];")?;
    for id in graph.reachable(roots.iter().flat_map(|root| &root.path).map(|step| step.id)) {
        let node = graph.node(id);
        let mut label = plain(&node.name).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        if node.origin.is_some() || node.own.0 > 0 {
            let open = if bounded[id.index()] { "" } else { "+" };
            label += &format!("\\nown {}, depth {}{open}", node.own, depths.depth(id));
        }
        let mut kinds: Vec<GapKind> = node.gaps.iter().map(|gap| gap.kind).collect();
        kinds.sort_unstable();
        kinds.dedup();
        label.extend(kinds.iter().map(|&kind| format!("\\ngap: {}", super::text::kind_in_words(kind))));
        let colour = if kinds.is_empty() { "" } else { ", color=red" };
        let outline = if node.origin.is_some() { "" } else { ", style=dotted" };
        writeln!(out, "  n{} [label=\"{label}\"{colour}{outline}];", id.index())?;
        for call in &node.calls {
            let weight = if worst.contains(&(id, call.to)) { ", penwidth=3" } else { "" };
            let line = if call.is_tail { ", style=dashed" } else { "" };
            writeln!(out, "  n{} -> n{} [label=\"{}\"{weight}{line}];", id.index(), call.to.index(), call.below)?;
        }
    }
    writeln!(out, "}}")?;
    out.flush()
}
