//! The slots that explain a change in a frame.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::ByteSize;
use crate::frame::{Frame, SlotKind};

/// A variable, or all the slots of one kind that have no name.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Cause {
    pub kind: SlotKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    /// The inlined function that the variable belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_from: Option<String>,
    /// 0 if the frame has no such slot, and null if the build's slots are not known.
    pub old_size: Option<ByteSize>,
    pub new_size: Option<ByteSize>,
}

/// What differs between two frames, largest change first. With only one of them, what it holds.
pub fn causes(old: Option<&Frame>, new: Option<&Frame>) -> Vec<Cause> {
    // Variables with names cannot be set against bytes with none, so those are then compared as one.
    let mut frames = [old, new].into_iter().flatten();
    let is_lopsided = frames.clone().any(|frame| frame.source.is_none()) && frames.any(|frame| frame.source.is_some());
    let mut all = BTreeMap::new();
    for (side, frame) in [old, new].into_iter().enumerate() {
        let mut counted_from = BTreeMap::new();
        for slot in frame.iter().flat_map(|frame| &frame.slots).filter(|slot| slot.offset.0 < 0) {
            let key = match slot.kind {
                SlotKind::Variable | SlotKind::Spill if is_lopsided => (SlotKind::Unnamed, None, None),
                SlotKind::Variable => (slot.kind, slot.name.clone(), slot.inlined_from.clone()),
                kind => (kind, None, None),
            };
            // Slots come from the top down, and copies of one inlined variable may share their bytes.
            let top = counted_from.entry(key.clone()).or_insert(0);
            let bytes = (slot.end().0.min(*top) - slot.offset.0).max(0) as u64;
            *top = slot.offset.0.min(*top);
            let is_named = key.1.is_some();
            let (sizes, type_name) = all.entry(key).or_insert(([0; 2], None));
            sizes[side] += bytes;
            *type_name = slot.type_name.clone().filter(|_| is_named);
        }
    }
    let changed = all.into_iter().filter(|((kind, ..), (sizes, _))| {
        sizes[0] != sizes[1] && (*kind != SlotKind::ReturnAddress || (old.is_some() && new.is_some()))
    });
    let mut changed: Vec<_> = changed.collect();
    changed.sort_by_key(|(_, (sizes, _))| std::cmp::Reverse(sizes[0].abs_diff(sizes[1])));
    let causes = changed.into_iter().map(|((kind, name, inlined_from), (sizes, type_name))| {
        let (old_size, new_size) = (old.map(|_| ByteSize(sizes[0])), new.map(|_| ByteSize(sizes[1])));
        Cause { kind, name, type_name, inlined_from, old_size, new_size }
    });
    causes.collect()
}
