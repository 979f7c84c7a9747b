//! The stack as labelled slots, and the history of each.
//!
//! The slots tile the stack with no gaps. Those below the floor are dead, and keep their labels until they are reused.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::mirror::Mirror;
use super::recording::{RecordedSlot, SlotRole, SlotState};
use super::values::{bytes_text, number_text};
use crate::base::bytes::little_endian;
use crate::base::{Address, ByteSize, Register};
use crate::debuginfo::{Shape, SourceType};
use crate::process::Memory;

/// How far above the first CFA arguments are looked for.
const ARGUMENT_REACH: u64 = 1024;
/// An sp further below the first CFA than this is taken to be on another stack.
const DEEPEST: u64 = 16 << 20;
/// How much is read below the floor at a time.
const MARGIN: u64 = 256;
const DEAD_SLOTS_KEPT: usize = 16;
/// The bytes of a large variable that its value is written from.
const BYTES_SHOWN: u64 = 256;

/// What a slot is.
#[derive(Clone)]
pub struct SlotLabel {
    pub kind: SlotRole,
    pub text: Arc<str>,
    pub detail: String,
    pub ty: Option<Arc<SourceType>>,
    /// Set while the slot must keep its value.
    pub guard: Option<Guard>,
    /// The register that is saved here.
    pub saves: Option<Register>,
}

#[derive(Clone)]
pub struct Guard {
    pub value: u64,
    /// The function that depends on it.
    pub owner: Arc<str>,
}

impl SlotLabel {
    pub fn new(kind: SlotRole, text: impl Into<Arc<str>>) -> Self {
        Self { kind, text: text.into(), detail: String::new(), ty: None, guard: None, saves: None }
    }

    pub fn unnamed() -> Self {
        Self::new(SlotRole::Unnamed, "unnamed")
    }

    fn unused() -> Self {
        Self::new(SlotRole::Unused, "unused")
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.kind, SlotRole::Unnamed | SlotRole::Unused)
    }
}

/// A slot as it is now.
#[derive(Clone)]
pub struct Tile {
    pub range: Range<Address>,
    pub label: SlotLabel,
    /// An index into the history.
    version: usize,
}

pub struct LabelledStack {
    mirror: Mirror,
    tiles: BTreeMap<Address, Tile>,
    history: Vec<RecordedSlot>,
    first_cfa: Address,
    floor: Address,
    frame_pointer: Register,
    word_size: u8,
    /// The position that changes belong to.
    pub position: usize,
}

impl LabelledStack {
    pub fn new(cfa: Address, frame_pointer: Register, word_size: u8, memory: &dyn Memory) -> Self {
        let mut mirror = Mirror::ending_at(cfa + ARGUMENT_REACH);
        mirror.extend_down(cfa, memory);
        mirror.mark(&mirror.range(), Some(0));
        let (tiles, history) = Default::default();
        Self { mirror, tiles, history, first_cfa: cfa, floor: cfa, frame_pointer, word_size, position: 0 }
    }

    pub fn into_history(mut self) -> Vec<RecordedSlot> {
        self.history.retain(|slot| slot.until != Some(slot.from));
        self.history
    }

    pub fn floor(&self) -> Address {
        self.floor
    }

    /// Whether `address` can be on this stack.
    pub fn reaches(&self, address: Address) -> bool {
        (Address(self.first_cfa.0.saturating_sub(DEEPEST))..self.mirror.range().end).contains(&address)
    }

    pub fn tile_at(&self, address: Address) -> Option<&Tile> {
        self.tiles.range(..=address).next_back().map(|(_, tile)| tile).filter(|tile| address < tile.range.end)
    }

    pub fn slot(&self, tile: &Tile) -> &RecordedSlot {
        &self.history[tile.version]
    }

    /// The tiles that overlap `range`, lowest first.
    pub fn tiles_in(&self, range: &Range<Address>) -> Vec<Tile> {
        let start = self.tile_at(range.start).map_or(range.start, |tile| tile.range.start);
        self.tiles.range(start..range.end.max(start)).map(|(_, tile)| tile.clone()).collect()
    }

    pub fn bytes(&self, range: &Range<Address>) -> Vec<u8> {
        self.mirror.values(range)
    }

    pub fn number(&self, range: &Range<Address>) -> u64 {
        little_endian(&self.bytes(range))
    }

    /// Gives a frame the bytes down to `floor`, or takes back those below it.
    pub fn set_floor(&mut self, floor: Address, memory: &dyn Memory) {
        if !self.reaches(floor) {
            return;
        }
        let former = std::mem::replace(&mut self.floor, floor);
        if floor < former {
            if floor < self.mirror.range().start {
                self.mirror.extend_down(Address(floor.0.saturating_sub(MARGIN)), memory);
            }
            self.mirror.mark(&(floor..former), None);
            self.label(floor..former, SlotLabel::unused());
        } else if floor > former {
            if let Some(tile) = self.tile_at(floor).filter(|tile| tile.range.start < floor && tile.label.is_anonymous())
            {
                self.label(floor..tile.range.end, tile.label.clone());
            }
            self.tiles.range_mut(former..floor).for_each(|(_, tile)| tile.label.guard = None);
            self.drop_dead(DEAD_SLOTS_KEPT);
        }
    }

    /// Makes `range` one slot. What is left of the slots that it overlaps loses its name.
    pub fn label(&mut self, range: Range<Address>, label: SlotLabel) {
        let held = self.mirror.range();
        if range.is_empty() || range.start < held.start || range.end > held.end {
            return;
        }
        let top = self.tiles.last_key_value().map_or(self.first_cfa, |(_, tile)| tile.range.end.max(self.first_cfa));
        let mut leftovers = Vec::from_iter(Some(top..range.start));
        for tile in self.tiles_in(&range) {
            self.remove(tile.range.start);
            leftovers.extend([tile.range.start..range.start, range.end..tile.range.end]);
        }
        self.insert(range, label);
        for range in leftovers.into_iter().filter(|range| !range.is_empty()) {
            let label =
                if self.mirror.written_at(&range).is_some() { SlotLabel::unnamed() } else { SlotLabel::unused() };
            self.insert(range, label);
        }
    }

    /// Renames the slot at `address` from the time that it took its value, now that its purpose is known.
    pub fn rename_in_hindsight(&mut self, address: Address, text: &str) {
        if let Some(version) = self.tile_at(address).map(|tile| tile.version) {
            self.history[version].label = text.into();
        }
    }

    pub fn release_guard(&mut self, address: Address) {
        if let Some(tile) = self.tiles.get_mut(&address) {
            tile.label.guard = None;
        }
    }

    /// Takes in a store to `range`, and gives the guarded slots that it damaged.
    pub fn store(&mut self, range: &Range<Address>, memory: &dyn Memory) -> Vec<Tile> {
        let changes = self.mirror.refresh(range, memory);
        self.written(range, !changes.is_empty())
    }

    /// Takes in whatever code that was not watched has done. Gives the live slots that it changed, and those damaged.
    pub fn refresh(&mut self, memory: &dyn Memory) -> (Vec<Tile>, Vec<Tile>) {
        self.drop_dead(0);
        self.mirror.forget_below(self.floor);
        let (mut changed, mut damaged) = (BTreeMap::new(), BTreeMap::new());
        for run in self.mirror.refresh(&self.mirror.range(), memory) {
            damaged.extend(self.written(&run, true).into_iter().map(|tile| (tile.range.start, tile)));
            changed.extend(self.tiles_in(&run).into_iter().map(|tile| (tile.range.start, tile)));
        }
        (changed.into_values().collect(), damaged.into_values().collect())
    }

    /// Stops calling a variable unset: code that was not watched may have written the value that it already had.
    pub fn assume_set(&mut self, address: Address) {
        let is_unset = |tile: &&Tile| !tile.label.is_anonymous() && self.slot(tile).state == SlotState::Unset;
        if let Some(tile) = self.tile_at(address).filter(is_unset).cloned() {
            self.mirror.mark(&tile.range, Some(0));
            self.label(tile.range, tile.label);
        }
    }

    fn written(&mut self, range: &Range<Address>, changed: bool) -> Vec<Tile> {
        self.mirror.mark(range, Some(self.position));
        let mut damaged = Vec::new();
        for tile in self.tiles_in(range) {
            if tile.label.is_anonymous() {
                // Narrow stores share a row, or a buffer with no debug information would take one for each byte.
                let rounded = Address(range.start.0 & !3)..Address(range.end.0.saturating_add(3) & !3);
                self.label(rounded.start.max(tile.range.start)..rounded.end.min(tile.range.end), SlotLabel::unnamed());
                continue;
            }
            self.label(tile.range.clone(), tile.label.clone());
            if changed && tile.label.guard.as_ref().is_some_and(|guard| guard.value != self.number(&tile.range)) {
                damaged.push(tile);
            }
        }
        damaged
    }

    fn drop_dead(&mut self, kept: usize) {
        let dead = self.tiles.range(..self.floor).rev().filter(|(_, tile)| tile.range.end <= self.floor);
        let dropped: Vec<Address> = dead.skip(kept).map(|(&address, _)| address).collect();
        dropped.into_iter().for_each(|address| self.remove(address));
    }

    fn remove(&mut self, address: Address) {
        if let Some(tile) = self.tiles.remove(&address) {
            self.history[tile.version].until = Some(self.position);
        }
    }

    fn insert(&mut self, range: Range<Address>, label: SlotLabel) {
        self.history.push(self.describe(&range, &label));
        self.tiles.insert(range.start, Tile { range, label, version: self.history.len() - 1 });
    }

    fn describe(&self, range: &Range<Address>, label: &SlotLabel) -> RecordedSlot {
        let size = range.end - range.start;
        let bytes = self.mirror.values(&(range.start..range.start + size.min(BYTES_SHOWN)));
        let number = little_endian(&bytes);
        let written_at = if label.kind == SlotRole::Unused { None } else { self.mirror.written_at(range) };
        let lost = label.guard.as_ref().map(|guard| guard.value).filter(|&value| value != number);
        let may_point = size == u64::from(self.word_size)
            && written_at.is_some()
            && label.ty.as_ref().map_or(label.is_anonymous(), |ty| matches!(*ty.shape, Shape::Pointer { .. }));
        let pointee = self.tile_at(Address(number)).filter(|tile| may_point && tile.label.ty.is_some());
        RecordedSlot {
            address: range.start,
            size: ByteSize(size),
            kind: label.kind,
            label: label.text.to_string(),
            detail: match (lost, pointee) {
                (Some(value), _) => format!("overwritten; was {}", number_text(value, self.word_size)),
                (_, Some(tile)) if label.detail.is_empty() => format!("points at {}", tile.label.text),
                (_, Some(tile)) => format!("{}, points at {}", label.detail, tile.label.text),
                _ if label.is_anonymous() => format!("{size} byte{}", if size == 1 { "" } else { "s" }),
                _ => label.detail.clone(),
            },
            value: match &label.ty {
                _ if label.kind == SlotRole::Unused => String::new(),
                Some(ty) => ty.value_text(&bytes),
                None => bytes_text(&bytes),
            },
            state: match (lost, written_at) {
                (Some(_), _) => SlotState::Damaged,
                (_, Some(_)) => SlotState::Set,
                _ => SlotState::Unset,
            },
            from: self.position,
            until: None,
            written_at: written_at.filter(|&position| position > 0),
            points_at: Some(Address(number))
                .filter(|&to| label.saves == Some(self.frame_pointer) && self.is_anchor(to)),
        }
    }

    /// Whether a live saved frame pointer starts at `address`, so that a frame pointer may point there.
    pub fn is_anchor(&self, address: Address) -> bool {
        address >= self.floor
            && self.tiles.get(&address).is_some_and(|tile| tile.label.saves == Some(self.frame_pointer))
    }
}
