//! The places where sp moves by no fixed amount: realignment, and allocation at run time.

use super::evidence::Evidence;
use super::model::{Slot, SlotKind};
use super::{Drawn, Layout};
use crate::analysis::{AnchorId, AnchorKind, BaseKind, Position, Value};
use crate::base::CfaOffset;

pub fn claim(subject: &Drawn, evidence: &Evidence, layout: &mut Layout) {
    let (analysis, taken) = (subject.analysis, evidence.sp_anchors());
    let mut run_time_parts: Vec<Slot> = Vec::new();
    for (id, anchor) in analysis.terms.anchors().filter(|(id, _)| taken.contains(id)) {
        let Some(at) = analysis.position(Value::stack(id, 0)) else { continue };
        match anchor.kind {
            AnchorKind::Aligned { alignment, widest_gap, .. }
                if at.base_kind == BaseKind::Aligned && widest_gap > 0 =>
            {
                let offset = CfaOffset(gap_start(evidence, id, at.offset.0, widest_gap as i64));
                let gap = Slot::new(SlotKind::AlignmentGap, Position { offset, ..at }, widest_gap);
                layout.claim(gap.noting(format!("at most; aligns sp to {alignment}")));
            }
            AnchorKind::Scaled { .. } => {
                // Its position is that of the anchor that it is counted from, not that of sp.
                let own = evidence.sp_values.iter().filter(|sp| sp.anchor() == Some(id));
                let top = own.filter_map(|&sp| analysis.position(sp)).max_by_key(|at| at.offset);
                run_time_parts.extend(top.map(|at| Slot::new(SlotKind::Unnamed, at, 0).noting("scalable vectors")));
            }
            _ if at.base_kind == BaseKind::Dynamic => {
                run_time_parts.push(Slot::new(SlotKind::Unnamed, at, 0).noting("allocated at run time"));
            }
            _ => {}
        }
    }
    // One row stands for them all, since each lies below the one before by an unknown amount.
    let Some(part) = run_time_parts.into_iter().max_by_key(|part| part.offset) else { return };
    layout.slots.iter_mut().filter(|save| save.size.0 == 0).for_each(|save| save.offset = part.offset);
    layout.slots.push(part);
}

/// If room is made first and sp is aligned afterwards, that room is counted from the aligned sp, and the gap lies
/// above it.
fn gap_start(evidence: &Evidence, anchor: AnchorId, aligned: i64, widest: i64) -> i64 {
    let touched = evidence.touches.iter().map(|touch| (touch.at, touch.position));
    let mut uses = touched.clone().chain(evidence.pointers.iter().map(|pointer| (pointer.at, pointer.position)));
    if !uses.any(|(at, _)| at.anchor() == Some(anchor) && at.offset() >= 0) {
        return aligned;
    }
    let exact = touched.filter(|(_, at)| at.base_kind == BaseKind::Exact).map(|(_, at)| at.offset.0);
    exact.filter(|&offset| offset >= aligned + widest).min().map_or(aligned, |lowest| lowest - widest)
}
