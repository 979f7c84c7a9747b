//! Lays a function's frame over the real stack, and reads what is in each slot.

use std::sync::Arc;

use super::{Describer, FrameSlots, SlotValue};
use crate::analysis::{AnchorKind, Value};
use crate::base::{Address, CfaOffset};
use crate::debuginfo::Storage;
use crate::frame::{self, Slot, SlotBase, SlotKind};
use crate::walk::{Activation, WalkedFrame};

/// How many bytes of a variable are read.
const MOST_BYTES: u64 = 256;
/// How many bytes of a slot with no type are shown.
const MOST_RAW_BYTES: usize = 16;

/// A function's frame at a real place.
pub(super) struct PlacedFrame {
    pub layout: Arc<frame::Frame>,
    /// For each kind of base, the address that offsets count from.
    origins: Vec<(SlotBase, Address)>,
}

impl PlacedFrame {
    pub fn address_of(&self, slot: &Slot) -> Option<Address> {
        self.origins.iter().find(|origin| origin.0 == slot.base).map(|origin| origin.1.offset(slot.offset.0))
    }
}

impl Describer<'_, '_> {
    /// `live` gives the registers, without which nothing below a part of run-time size can be placed.
    pub(super) fn place(&self, run: Activation, live: Option<&WalkedFrame>) -> Option<PlacedFrame> {
        let code = self.stepper.code;
        let (file, function) = (code.in_file(run.instruction)?, code.holding(run.instruction)?);
        let analysis = &function.analysis;
        let layout = self.layouts.get(function.outline.entry, || {
            Arc::new(frame::Frame::of(file.program, analysis, file.module.open().map(|open| &open.debug)))
        });
        let origin = |value: Value, address: Address| {
            let position = analysis.position(value)?;
            Some((position.base_kind.into(), address.offset(-position.offset.0)))
        };
        let realigned = analysis.terms.anchors().find_map(|(id, anchor)| {
            let AnchorKind::Aligned { from, alignment, .. } = anchor.kind else { return None };
            origin(Value::stack(id, 0), Address(run.cfa.offset(from.as_cfa_offset()?.0).0 & alignment.wrapping_neg()))
        });
        let by_sp = || origin(code.site(run.instruction).sp, live?.sp?);
        Some(PlacedFrame {
            layout,
            origins: [Some((SlotBase::Cfa, run.cfa)), realigned, by_sp()].into_iter().flatten().collect(),
        })
    }

    pub(super) fn slots_of(&self, frame: &WalkedFrame) -> Option<FrameSlots> {
        let placed = self.place(frame.activation().filter(|_| !frame.is_signal_return)?, Some(frame))?;
        let red_zone = if frame.interrupted { placed.layout.red_zone.0 } else { 0 };
        let floor = frame.sp?.offset(-(red_zone as i64));
        let value = |slot: &Slot| {
            let address = placed.address_of(slot);
            let value =
                address.filter(|&address| address >= floor).and_then(|at| self.text_of(frame, &placed, slot, at));
            SlotValue { slot: slot.clone(), address, value }
        };
        Some(FrameSlots { slots: placed.layout.slots.iter().map(value).collect(), layout: placed.layout })
    }

    fn text_of(&self, frame: &WalkedFrame, placed: &PlacedFrame, slot: &Slot, address: Address) -> Option<String> {
        if slot.size.0 == 0 || matches!(slot.kind, SlotKind::Padding | SlotKind::AlignmentGap) {
            return None;
        }
        let bytes = self.stepper.memory.bytes(address, slot.size.0.min(MOST_BYTES) as usize)?;
        if let Some(variable) = placed.layout.variable(slot).filter(|_| slot.piece_offset.is_none()) {
            let instruction = self.stepper.code.in_file(frame.instruction())?.address;
            // Elsewhere the bytes belong to another variable, or hold an old value.
            variable.locations_at(instruction).find(|location| !matches!(location.storage, Storage::Register(_)))?;
            if variable.ty.size == Some(slot.size) {
                return Some(variable.ty.value_text(&bytes));
            }
        }
        if bytes.len() > 8 {
            let shown: Vec<String> = bytes.iter().take(MOST_RAW_BYTES).map(|byte| format!("{byte:02x}")).collect();
            return Some(shown.join(" ") + if bytes.len() > MOST_RAW_BYTES { " ..." } else { "" });
        }
        let number = crate::base::bytes::little_endian(&bytes);
        Some(match self.meaning(frame, slot, number) {
            Some(meaning) => format!("{number:#x} ({meaning})"),
            None => format!("{number:#x}"),
        })
    }

    /// What a word points at, if that is a caller or a place in this frame.
    fn meaning(&self, frame: &WalkedFrame, slot: &Slot, word: u64) -> Option<String> {
        if slot.kind == SlotKind::ReturnAddress {
            let target = self.stepper.unsigned(word);
            if self.stepper.is_signal_return(target) {
                return Some("signal return".into());
            }
            let (name, start) = self.stepper.code.function_at(target.offset(-1))?;
            return Some(start.map_or(name.clone(), |start| format!("{name}+{:#x}", target - start)));
        }
        let cfa = frame.cfa.filter(|&cfa| (frame.sp..Some(cfa)).contains(&Some(Address(word))))?;
        Some(format!("CFA{}", CfaOffset((Address(word) - cfa) as i64)))
    }
}
