//! Names the buffer that most likely ran over a damaged slot, and the saved registers that lay in its way.

use std::ops::Range;

use super::Describer;
use crate::base::{Address, CfaOffset};
use crate::debuginfo::{Shape, SourceType, Variable};
use crate::frame::Slot;
use crate::walk::{Activation, Damage, DamagedSlot, Stack, WalkedFrame};

/// How many frames inwards from a damaged slot a buffer is sought.
const MOST_FRAMES: usize = 16;
/// How many bytes below a damaged slot a buffer may end.
const FARTHEST: u64 = 1 << 16;

/// A variable that an index or a copy can run out of.
#[derive(Clone)]
pub(super) struct OverrunBuffer {
    pub name: String,
    pub type_name: String,
    pub range: Range<Address>,
    pub owner: Activation,
}

impl Describer<'_, '_> {
    /// Each damaged slot, from the lowest up, with its source.
    pub(super) fn trace_overruns(&self, stack: &Stack) -> Vec<(Damage, Option<OverrunBuffer>)> {
        let mut traced: Vec<(Damage, Option<OverrunBuffer>)> = Vec::new();
        for damage in &stack.damage {
            let below = traced.last().and_then(|(below, source)| Some((below, source.as_ref()?)));
            let source = match below {
                Some((below, source)) if self.is_one_overrun(stack, below, damage) => Some(source.clone()),
                _ => self.source_of(stack, damage),
            };
            traced.push((damage.clone(), source));
        }
        let saves: Vec<_> =
            traced.iter().flat_map(|(damage, source)| self.saves_in_the_way(stack, damage, source)).collect();
        traced.extend(saves);
        traced.sort_by_key(|(damage, _)| damage.address);
        traced.dedup_by_key(|(damage, _)| (damage.address, damage.slot));
        traced
    }

    /// Whether no return address survives between two damaged slots.
    fn is_one_overrun(&self, stack: &Stack, below: &Damage, above: &Damage) -> bool {
        let (Some(low), Some(high)) = (below.address, above.address) else { return false };
        let between = |frame: &&WalkedFrame| self.return_slot(frame).is_some_and(|slot| low < slot && slot < high);
        let is_damaged =
            |frame: &WalkedFrame| stack.damage.iter().any(|damage| damage.address == self.return_slot(frame));
        let inner = stack.frames.iter().take_while(|frame| frame.sp < Some(high) || frame.interrupted);
        inner.filter(between).all(is_damaged)
    }

    fn return_slot(&self, frame: &WalkedFrame) -> Option<Address> {
        Some(frame.cfa?.offset(self.stepper.code.outline_holding(frame.instruction())?.return_slot?.0))
    }

    /// The nearest buffer below the slot, unless the same filling runs on down into the end of a lower one.
    fn source_of(&self, stack: &Stack, damage: &Damage) -> Option<OverrunBuffer> {
        let slot = damage.address.or(damage.owner.map(|owner| owner.cfa))?;
        let inner =
            stack.frames.iter().rev().filter(|frame| frame.sp.is_some_and(|sp| sp <= slot && slot - sp < 2 * FARTHEST));
        let mut suspects: Vec<Activation> = damage.owner.into_iter().collect();
        suspects.extend(inner.filter_map(WalkedFrame::activation).take(MOST_FRAMES));
        // A callee may have overrun its caller's frame and returned.
        let innermost = suspects.iter().copied().min_by_key(|suspect| suspect.cfa);
        suspects.extend(innermost.and_then(|caller| self.stepper.returned_callee(caller)));

        let mut buffers: Vec<OverrunBuffer> = suspects.iter().flat_map(|&suspect| self.buffers_of(suspect)).collect();
        buffers.retain(|buffer| buffer.range.end <= slot && slot - buffer.range.end < FARTHEST);
        buffers.sort_by_key(|buffer| slot - buffer.range.end);
        let spills = |buffer: &&OverrunBuffer| damage.address.is_some() && self.is_filled(buffer, slot);
        // An overrun from another frame would have hit the return address between, unless that lies below the locals.
        let is_near =
            |buffer: &&OverrunBuffer| suspects.iter().all(|it| !(buffer.owner.cfa < it.cfa && it.cfa <= slot));
        let is_blocked = |buffer: &OverrunBuffer| {
            let from = Damage { address: Some(buffer.range.end.offset(-1)), ..damage.clone() };
            damage.address.is_some() && !self.is_one_overrun(stack, &from, damage)
        };
        buffers.retain(|buffer| !is_blocked(buffer));
        buffers.iter().rev().find(spills).or(buffers.iter().find(is_near)).cloned()
    }

    /// Whether all from the buffer's last word up to `slot` looks like one run of data: text, or a repeated pattern.
    fn is_filled(&self, buffer: &OverrunBuffer, slot: Address) -> bool {
        const PERIOD: usize = 8;
        let start = buffer.range.start.max(buffer.range.end.offset(-(PERIOD as i64)));
        self.stepper.memory.bytes(start, (slot - start) as usize + 1).is_some_and(|bytes| {
            let is_text = bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
            is_text || bytes.iter().zip(bytes.iter().skip(PERIOD)).all(|(low, high)| low == high)
        })
    }

    /// The owner's saved registers between the source and the damaged slot. Nothing else can tell that they are wrong.
    fn saves_in_the_way(
        &self,
        stack: &Stack,
        damage: &Damage,
        source: &Option<OverrunBuffer>,
    ) -> Vec<(Damage, Option<OverrunBuffer>)> {
        let (Some(buffer), Some(owner), Some(limit)) = (source, damage.owner, damage.address) else {
            return Vec::new();
        };
        let body =
            self.stepper.code.outline_holding(owner.instruction).map_or(owner.instruction, |function| function.body());
        let is_in_call = stack.frames.iter().any(|frame| !frame.interrupted && frame.activation() == Some(owner));
        let site = self.stepper.code.site(if is_in_call { owner.instruction } else { body });
        let saved = |(register, slot): (_, CfaOffset)| {
            let address = owner.cfa.offset(slot.0);
            (buffer.range.end..limit).contains(&address).then_some(())?;
            let value = self.stepper.memory.word(self.stepper.arch, address)?;
            let (register, address, owner) = (Some(register), Some(address), Some(owner));
            Some((Damage { slot: DamagedSlot::SavedRegister, register, address, value, owner }, source.clone()))
        };
        let preserved = self.stepper.code.in_file(owner.instruction).map(|file| file.program.convention().preserved);
        let saves =
            site.code.iter().flat_map(|rule| &rule.saved.0).filter_map(|&(name, at)| Some((name.register?, at)));
        saves.filter(|save| preserved.is_some_and(|preserved| preserved.contains(save.0))).filter_map(saved).collect()
    }

    /// Those in scope come first, since variables of different scopes may share bytes.
    fn buffers_of(&self, owner: Activation) -> Vec<OverrunBuffer> {
        let Some((placed, file)) = self.place(owner, None).zip(self.stepper.code.in_file(owner.instruction)) else {
            return Vec::new();
        };
        let variables = placed.layout.slots.iter().filter_map(|slot| Some((slot, placed.layout.variable(slot)?)));
        let mut arrays: Vec<_> =
            variables.filter(|(slot, variable)| slot.size.0 > 0 && holds_array(&variable.ty)).collect();
        arrays.sort_by_key(|(_, variable)| !variable.in_scope_at(file.address));
        let buffer = |(slot, variable): (&Slot, &Variable)| {
            let (name, type_name, start) = (variable.name.clone(), variable.ty.name.clone(), placed.address_of(slot)?);
            Some(OverrunBuffer { name, type_name, range: start..start + slot.size.0, owner })
        };
        arrays.into_iter().filter_map(buffer).collect()
    }
}

fn holds_array(ty: &SourceType) -> bool {
    match &*ty.shape {
        Shape::Array { .. } => true,
        Shape::Record { members, .. } => members.iter().any(|member| holds_array(&member.ty)),
        _ => false,
    }
}
