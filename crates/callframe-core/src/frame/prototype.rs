//! Says, from a function's prototype, what the incoming arguments are that no variable lives in.

use std::collections::BTreeSet;

use super::evidence::Evidence;
use super::model::{Slot, SlotKind};
use super::ranges::Ranges;
use super::{Drawn, Layout, exact};
use crate::abi::placement::{CallOptions, Home};
use crate::analysis::BaseKind;
use crate::debuginfo::DebugInfo;

/// Claims the arguments that the code uses: a parameter that it copies elsewhere, or a hidden pointer.
pub fn claim(subject: &Drawn, evidence: &Evidence, debug: &DebugInfo, layout: &mut Layout) {
    let touched = evidence.touches.iter().map(|touch| (touch.position, touch.size));
    let used: Ranges = touched
        .chain(evidence.pointers.iter().map(|pointer| (pointer.position, 1)))
        .filter(|(at, size)| at.base_kind == BaseKind::Exact && at.offset.0 >= 0 && *size > 0)
        .map(|(at, size)| at.offset.0..at.offset.0.saturating_add_unsigned(size))
        .filter(|bytes| !layout.claimed.overlaps(bytes))
        .collect();
    if subject.source.is_none() || !used.overlaps(&(0..i64::MAX)) {
        return;
    }
    let Ok(placed) = crate::parameters::of(subject.program, debug, subject.analysis, CallOptions::default()) else {
        return;
    };
    let parameters = placed.call.parameters.iter().filter_map(|value| Some((value, value.name.as_deref()?)));
    let pieces = placed.call.parameters.iter().flat_map(|value| &value.location.pieces);
    let starts: BTreeSet<u64> =
        pieces.filter_map(|piece| if let Home::Stack(offset) = piece.home { Some(offset.0) } else { None }).collect();
    for (value, name) in parameters.chain([(&placed.call.result, "the result")]) {
        let note =
            if value.location.by_reference { format!("address of {name}") } else { format!("{name}, as passed") };
        for piece in &value.location.pieces {
            let Home::Stack(offset) = piece.home else { continue };
            let size = piece.size.0.next_multiple_of(subject.word);
            // Apple's arm64 packs narrow arguments.
            let size = starts.range(offset.0 + 1..).next().map_or(size, |next| size.min(next - offset.0));
            let mut slot = Slot::new(SlotKind::IncomingArgument, exact(offset.0 as i64), piece.size.0).noting(&note);
            // A narrow argument may be read with the rest of its word.
            let read = used.within(slot.offset.0..slot.offset.0.saturating_add_unsigned(size));
            let Some(last) = read.last() else { continue };
            slot.size.0 = slot.size.0.max(last.end.abs_diff(slot.offset.0));
            layout.claim(slot);
        }
    }
}
