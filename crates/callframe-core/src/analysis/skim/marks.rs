//! Which instructions a skim has visited, and with what frame.

use std::ops::Range;

use super::path::AgreedId;
use super::{Skimmed, Unusual, usual};
use crate::base::Address;

const MOST_BYTES: u64 = 1 << 22;
const MOST_REGIONS: usize = 4;

const LENGTH: u32 = 0xf;
const LABEL: u32 = 0x10;
const FRAME_SHIFT: u32 = 5;

/// The function's extent, or that of a part.
#[derive(Clone)]
pub struct MarkedRange {
    range: Range<Address>,
    first_mark: usize,
}

impl MarkedRange {
    pub fn range(&self) -> Range<Address> {
        self.range.clone()
    }

    #[inline]
    fn index(&self, address: Address) -> usize {
        self.first_mark + (address - self.range.start) as usize
    }
}

/// For each byte: the length of the visited instruction that starts there, its frame, and whether a jump leads there.
#[derive(Default)]
pub struct Marks {
    regions: Vec<MarkedRange>,
    marks: Vec<u32>,
}

impl Marks {
    pub fn clear(&mut self) {
        self.regions.clear();
        self.marks.clear();
    }

    pub fn add_region(&mut self, range: Range<Address>) -> Skimmed {
        let (bytes, first_mark) = (range.end - range.start, self.marks.len());
        usual(self.regions.len() < MOST_REGIONS && (1..MOST_BYTES).contains(&bytes))?;
        usual(self.regions().all(|other| other.end <= range.start || range.end <= other.start))?;
        self.marks.resize(first_mark + bytes as usize, 0);
        self.regions.push(MarkedRange { range, first_mark });
        Ok(())
    }

    pub fn regions(&self) -> impl Iterator<Item = &Range<Address>> {
        self.regions.iter().map(|region| &region.range)
    }

    #[inline]
    pub fn region_of(&self, address: Address) -> Option<MarkedRange> {
        self.regions.iter().find(|region| region.range.contains(&address)).cloned()
    }

    #[inline]
    fn get(&self, address: Address) -> u32 {
        self.region_of(address).map_or(0, |region| self.marks[region.index(address)])
    }

    /// The frame at a visited instruction. Running off the end of the region is unusual.
    #[inline]
    pub fn frame_at(&self, region: &MarkedRange, address: Address) -> Skimmed<Option<AgreedId>> {
        if address >= region.range.end {
            return Err(Unusual);
        }
        let mark = self.marks[region.index(address)];
        Ok((mark & LENGTH != 0).then_some(AgreedId(mark >> FRAME_SHIFT)))
    }

    #[inline]
    pub fn visit(&mut self, region: &MarkedRange, address: Address, length: u8, frame: AgreedId) {
        self.marks[region.index(address)] |= frame.0 << FRAME_SHIFT | u32::from(length);
    }

    #[inline]
    pub fn label(&mut self, region: &MarkedRange, address: Address) {
        self.marks[region.index(address)] |= LABEL;
    }

    pub fn is_visited(&self, address: Address) -> bool {
        self.get(address) & LENGTH != 0
    }

    /// The last address in `block`, or its end, that a jump leads to.
    pub fn last_label(&self, block: &Range<Address>) -> Option<Address> {
        (block.start.0..=block.end.0).rev().map(Address).find(|&address| self.get(address) & LABEL != 0)
    }

    /// Whether `address` lies past the first byte of a visited instruction.
    pub fn is_inside_an_instruction(&self, address: Address) -> bool {
        (1..LENGTH).any(|back| self.get(address.offset(-i64::from(back))) & LENGTH > back)
    }

    /// The runs of bytes that no visited instruction covers. Instructions that overlap are unusual.
    pub fn holes(&self) -> Skimmed<Vec<Range<Address>>> {
        let mut holes = Vec::new();
        for region in &self.regions {
            let marks = &self.marks[region.first_mark..region.index(region.range.end)];
            let (mut at, mut count) = (0, 0);
            while let Some(skipped) = marks.get(at..).and_then(|rest| rest.iter().position(|mark| mark & LENGTH != 0)) {
                if skipped > 0 {
                    holes.push(region.range.start + at as u64..region.range.start + (at + skipped) as u64);
                }
                at += skipped + (marks[at + skipped] & LENGTH) as usize;
                count += 1;
            }
            holes.extend((at < marks.len()).then(|| region.range.start + at as u64..region.range.end));
            usual(count == marks.iter().filter(|&mark| mark & LENGTH != 0).count())?;
        }
        Ok(holes)
    }
}
