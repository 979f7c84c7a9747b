//! Which slots may have been written by the time that each block starts.

use rustc_hash::FxHashMap;

use crate::analysis::{BlockId, Exit};
use crate::base::units::Address;
use crate::frame::Drawn;
use crate::frame::evidence::{Evidence, Touch};
use crate::frame::model::{Frame, Slot, SlotKind};
use crate::isa::Link;

/// Indexes into a frame's slots.
#[derive(Clone, Default)]
pub struct SlotSet(Vec<u64>);

impl SlotSet {
    fn insert(&mut self, index: usize) {
        self.0.resize(self.0.len().max(index / 64 + 1), 0);
        self.0[index / 64] |= 1 << (index % 64);
    }

    fn remove(&mut self, index: usize) {
        self.0.get_mut(index / 64).into_iter().for_each(|word| *word &= !(1 << (index % 64)));
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..64 * self.0.len()).filter(|&index| self.contains(index))
    }

    /// Says whether anything was new.
    fn add_all(&mut self, other: &Self) -> bool {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        let grow = |(word, more): (&mut u64, &u64)| std::mem::replace(word, *word | more) != *word;
        self.0.iter_mut().zip(&other.0).map(grow).fold(false, std::ops::BitOr::bitor)
    }
}

/// A load or store, and the slot that it falls in.
pub struct SlotAccess<'a> {
    pub touch: &'a Touch,
    pub slot: usize,
}

pub struct Writes<'a> {
    /// What the caller has filled.
    pub given: SlotSet,
    accesses: FxHashMap<Address, Vec<SlotAccess<'a>>>,
    /// The slots whose addresses each instruction gives away, so that other code may write them.
    lent: FxHashMap<Address, Vec<usize>>,
    /// A call uses these up.
    arguments: Vec<usize>,
    at_block_starts: Vec<Option<SlotSet>>,
}

impl<'a> Writes<'a> {
    pub fn new(subject: &Drawn, evidence: &'a Evidence, frame: &Frame) -> Self {
        let graph = &subject.analysis.graph;
        let mut writes = Self {
            given: SlotSet::default(),
            accesses: FxHashMap::default(),
            lent: FxHashMap::default(),
            arguments: (0..frame.slots.len())
                .filter(|&at| frame.slots[at].kind == SlotKind::OutgoingArgument)
                .collect(),
            at_block_starts: vec![None; graph.block_count()],
        };
        let is_pushed_by_call = |slot: &Slot| subject.roles.link == Link::Stack && slot.end().0 == 0;
        for (index, slot) in frame.slots.iter().enumerate() {
            if slot.kind == SlotKind::IncomingArgument
                || (slot.kind == SlotKind::ReturnAddress && is_pushed_by_call(slot))
            {
                writes.given.insert(index);
            }
        }
        for touch in evidence.touches.iter().filter(|touch| touch.at.is_stack()) {
            let is_argument = |&slot: &usize| frame.slots[slot].kind == SlotKind::OutgoingArgument;
            let slot = slot_at(frame, touch.position.offset.0, touch.site);
            if let Some(slot) =
                slot.filter(|slot| touch.size > 0 && (subject.is_in_fixed_part(touch.at) || is_argument(slot)))
            {
                writes.accesses.entry(touch.site).or_default().push(SlotAccess { touch, slot });
            }
        }
        for pointer in &evidence.pointers {
            writes.lent.entry(pointer.site).or_default().extend(slot_at(
                frame,
                pointer.position.offset.0,
                pointer.site,
            ));
        }

        writes.at_block_starts[BlockId::ENTRY.index()] = Some(writes.given.clone());
        let mut pending = std::collections::BTreeSet::from([BlockId::ENTRY]);
        while let Some(block) = pending.pop_first() {
            let mut filled = writes.before(block);
            graph.instructions(block).iter().for_each(|decoded| writes.fill(decoded.address, &mut filled));
            if matches!(&graph.block(block).exit, Exit::Call(call) if call.callee.helper.is_none()) {
                writes.arguments.iter().for_each(|&slot| filled.remove(slot));
            }
            for edge in graph.outgoing(block) {
                let known = &mut writes.at_block_starts[edge.to.index()];
                if known.is_none() | known.get_or_insert_default().add_all(&filled) {
                    pending.insert(edge.to);
                }
            }
        }
        writes
    }

    pub fn before(&self, block: BlockId) -> SlotSet {
        self.at_block_starts[block.index()].clone().unwrap_or_default()
    }

    pub fn accesses(&self, site: Address) -> &[SlotAccess<'a>] {
        self.accesses.get(&site).map_or(&[], Vec::as_slice)
    }

    /// Adds what the instruction at `site` fills.
    pub fn fill(&self, site: Address, filled: &mut SlotSet) {
        let stored = self.accesses(site).iter().filter(|access| access.touch.is_store).map(|access| access.slot);
        stored.chain(self.lent.get(&site).into_iter().flatten().copied()).for_each(|slot| filled.insert(slot));
    }
}

/// Of variables that share the byte, the one that is in scope at `site`.
fn slot_at(frame: &Frame, offset: i64, site: Address) -> Option<usize> {
    let above = frame.slots.partition_point(|slot| slot.end().0 > offset);
    let holders = (0..above).rev().filter(|&index| frame.slots[index].offset.0 <= offset);
    let mut holders =
        holders.take_while(|&index| index + 1 == above || frame.slots[index].variable.is_some()).peekable();
    let first = *holders.peek()?;
    let is_live = |&index: &usize| frame.variable(&frame.slots[index]).is_none_or(|it| it.in_scope_at(site));
    holders.find(is_live).or(Some(first))
}
