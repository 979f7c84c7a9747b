//! Accounts for the bytes that nothing else explains: spills, unnamed objects and padding.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::evidence::{Evidence, Touch};
use super::model::{Slot, SlotBase, SlotKind};
use super::ranges::Ranges;
use super::{Drawn, Layout};
use crate::analysis::{AnchorKind, Value};
use crate::base::ByteSize;

/// Compilers seldom pad this much. Such a gap below a pointer is more likely a buffer that is filled from its end.
const SUSPICIOUS_GAP: i64 = 32;
/// Scalars that lie closer together than this are taken to be neighbours, with no object between them.
const NEIGHBOURLY: i64 = 16;

pub fn claim(subject: &Drawn, evidence: &Evidence, layout: &mut Layout) {
    let analysis = subject.analysis;
    let bottom = -(analysis.frame_size.0 as i64);
    let lowest = layout.slots.iter().map(|slot| slot.offset.0).fold(bottom - analysis.red_zone.0 as i64, i64::min);
    let remainder = Remainder::new(subject, evidence, layout);
    let mut slots = Vec::new();
    for gap in layout.claimed.gaps(lowest..0) {
        // A pointer reaches from where it points up to the next thing that is known to be something else.
        let starts: Vec<i64> = remainder.pointers.range(gap.clone()).copied().chain([gap.end]).collect();
        remainder.out_of_reach(gap.start..starts[0], &mut slots);
        starts.windows(2).for_each(|pair| remainder.in_reach(pair[0]..pair[1], &mut slots));
    }

    let shifts = layout.slots.iter().filter(|slot| slot.kind == SlotKind::AlignmentGap || slot.size.0 == 0);
    let shifts: Vec<(i64, SlotBase)> = shifts.map(|shift| (shift.offset.0, shift.base)).collect();
    let mut cuts: Vec<i64> = shifts.iter().map(|&(offset, _)| offset).chain([bottom]).collect();
    cuts.sort_unstable();
    let is_scalable = analysis.terms.anchors().any(|(_, anchor)| matches!(anchor.kind, AnchorKind::Scaled { .. }));
    let marks: Vec<i64> = layout.slots.iter().filter(|slot| slot.size.0 == 0).map(|slot| slot.offset.0).collect();
    for mut slot in slots.into_iter().flat_map(|slot| cut(slot, &cuts, &marks)) {
        let above = shifts.iter().filter(|&&(offset, _)| slot.offset.0 < offset);
        slot.base = above.map(|&(_, base)| base).max().unwrap_or(SlotBase::Cfa);
        // More than a call's alignment needs, so it is a further allocation whose size happens to be fixed.
        if slot.base == SlotBase::Dynamic && slot.kind == SlotKind::Padding && slot.size.0 >= 16 && !is_scalable {
            slot = Slot { kind: SlotKind::Unnamed, ..slot }.noting("allocated on the way");
        }
        layout.share(slot);
    }
}

/// Splits padding where the drawing marks something, such as sp, and any slot where a row of no size lies in it.
fn cut(mut slot: Slot, cuts: &[i64], rows: &[i64]) -> Vec<Slot> {
    let mut parts = Vec::new();
    for &at in cuts {
        if (slot.kind == SlotKind::Padding || rows.contains(&at)) && slot.offset.0 < at && at < slot.end().0 {
            parts.push(Slot { size: ByteSize(at.abs_diff(slot.offset.0)), ..slot.clone() });
            slot = plain(slot.kind, at..slot.end().0);
        }
    }
    parts.push(slot);
    parts
}

fn plain(kind: SlotKind, bytes: Range<i64>) -> Slot {
    Slot::new(kind, super::exact(bytes.start), bytes.end.abs_diff(bytes.start))
}

struct Remainder<'a> {
    subject: &'a Drawn<'a>,
    /// The pointers that no variable explains.
    pointers: BTreeSet<i64>,
    /// The bytes that are loaded or stored by name, joined where accesses overlap.
    cells: Ranges,
    loaded: Ranges,
    stored: Ranges,
    /// Stored from a register.
    spilled: Ranges,
    stores: FxHashMap<i64, Vec<&'a Touch>>,
}

impl<'a> Remainder<'a> {
    fn new(subject: &'a Drawn, evidence: &'a Evidence, layout: &Layout) -> Self {
        let variables: Ranges = layout.slots.iter().filter(|slot| slot.variable.is_some()).map(Slot::bytes).collect();
        let pointers = evidence.pointers.iter().map(|pointer| pointer.position.offset.0);
        let touches = || evidence.touches.iter().filter(|touch| subject.is_in_fixed_part(touch.at));
        let mut stores = FxHashMap::<i64, Vec<&Touch>>::default();
        touches().filter(|it| it.is_store).for_each(|it| stores.entry(it.position.offset.0).or_default().push(it));
        Self {
            subject,
            pointers: pointers.filter(|&offset| offset < 0 && !variables.contains(offset)).collect(),
            cells: touches().map(Touch::bytes).collect(),
            loaded: touches().filter(|touch| !touch.is_store).map(Touch::bytes).collect(),
            stored: touches().filter(|touch| touch.is_store).map(Touch::bytes).collect(),
            spilled: touches().filter(|touch| touch.is_store && touch.register.is_some()).map(Touch::bytes).collect(),
            stores,
        }
    }

    fn is_stored_and_loaded(&self, cell: &Range<i64>) -> bool {
        self.stored.overlaps(cell) && self.loaded.overlaps(cell)
    }

    fn out_of_reach(&self, bytes: Range<i64>, slots: &mut Vec<Slot>) {
        slots.extend(self.cells.within(bytes.clone()).into_iter().map(|cell| self.cell(cell, true)));
        slots.extend(self.cells.gaps(bytes.clone()).into_iter().map(|gap| {
            let may_be_buffer = gap.end - gap.start >= SUSPICIOUS_GAP && self.pointers.contains(&bytes.end);
            if may_be_buffer {
                plain(SlotKind::Unnamed, gap).noting("below a pointer that may reach it")
            } else {
                plain(SlotKind::Padding, gap)
            }
        }));
    }

    /// One object, and above it any scalars that look like variables of their own.
    fn in_reach(&self, bytes: Range<i64>, slots: &mut Vec<Slot>) {
        let mut top = bytes.end;
        for cell in self.cells.within(bytes.clone()).into_iter().rev() {
            if cell.start == bytes.start || top - cell.end >= NEIGHBOURLY || !self.is_stored_and_loaded(&cell) {
                break;
            }
            slots.extend((cell.end < top).then(|| plain(SlotKind::Unnamed, cell.end..top)));
            top = cell.start;
            slots.push(self.cell(cell, false));
        }
        slots.push(plain(SlotKind::Unnamed, bytes.start..top).noting("address taken"));
    }

    fn cell(&self, cell: Range<i64>, is_private: bool) -> Slot {
        let stores = self.stores.get(&cell.start).map_or(&[][..], Vec::as_slice);
        let entry_value = stores.first().and_then(|store| store.value.as_entry());
        let register = entry_value.map(|register| self.subject.name_of(register));
        let is_spill = self.is_stored_and_loaded(&cell)
            && (is_private || stores.iter().any(|it| it.moves_sp))
            && self.spilled.overlaps(&cell);
        let is_only_written = !self.loaded.overlaps(&cell);
        let slot = Slot { register, ..plain(if is_spill { SlotKind::Spill } else { SlotKind::Unnamed }, cell) };
        match (stores.first(), register) {
            (Some(store), _) if store.value == Value::at_cfa(Default::default()) => slot.noting("holds the CFA"),
            (Some(store), _) if store.reads_pc && stores.len() == 1 => {
                slot.noting("pushed to read the program counter")
            }
            (_, Some(register)) if !is_spill => slot.noting(format!("set from {register}")),
            (_, None) if is_only_written => slot.noting("only written"),
            _ => slot,
        }
    }
}
