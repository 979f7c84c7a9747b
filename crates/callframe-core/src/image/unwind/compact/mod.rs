//! Apple's compact unwind encodings: `__unwind_info` in a linked file, and `__compact_unwind` in an object.

mod machine;

use rustc_hash::FxHashMap;

use super::{RuleSource, UnwindRange};
use crate::base::Address;
use crate::base::bytes::unsigned;
use crate::image::Image;
pub use machine::rows;

const OBJECT_ENTRY_SIZE: usize = 32;
const COMPRESSED_PAGE: u64 = 3;

pub fn add_ranges(image: &Image, ranges: &mut Vec<UnwindRange>) {
    let mut add = |range, encoding, lsda| {
        let own = UnwindRange { lsda, ..UnwindRange::new(range, RuleSource::Compact(encoding)) };
        ranges.extend(machine::has_rules(image, encoding).then_some(own));
    };
    if let Some(section) = image.section_named("__compact_unwind") {
        for entry in section.bytes.chunks_exact(OBJECT_ENTRY_SIZE) {
            let field = |offset, size| unsigned(entry, offset, size).unwrap_or(0);
            let (start, lsda) = (Address(field(0, 8)), Address(field(24, 8)));
            add(start..start + field(8, 4), field(12, 4) as u32, Some(lsda).filter(|lsda| lsda.0 != 0));
        }
    }
    let Some(section) = image.section_named("__unwind_info") else { return };
    let lsdas = lsda_index(&section.bytes, image.base).unwrap_or_default();
    let entries = entries(&section.bytes).unwrap_or_default();
    for (&(start, encoding), &(end, _)) in entries.iter().zip(entries.iter().skip(1)) {
        let (mut start, end) = (image.base + start, image.base + end);
        let end = image.section_at(start).map_or(end, |section| end.min(section.range.end));
        // The linker merges neighbours that have the same encoding.
        let later = &image.function_starts[image.function_starts.partition_point(|&at| at <= start)..];
        for next in later.iter().copied().take_while(|&at| at < end).chain([end]) {
            add(start..next, encoding, lsdas.get(&start).copied());
            start = next;
        }
    }
}

/// The offset at which each encoding starts to apply, in order, and then the end of the last.
///
/// The `macho-unwind-info` crate walks these pages too, but indexes them without checks.
fn entries(table: &[u8]) -> Option<Vec<(u64, u32)>> {
    let (word, half) = (|at| unsigned(table, at, 4), |at| unsigned(table, at, 2));
    let (common, common_count, index, page_count) = (word(4)?, word(8)?, word(20)?, word(24)?.checked_sub(1)?);
    let mut entries = Vec::new();
    for header in (0..page_count).map(|page| index + 12 * page) {
        let (first, page) = (word(header)?, word(header + 4)?);
        let (kind, start, count) = (word(page)?, page + half(page + 4)?, half(page + 6)?);
        for entry in 0..count {
            let (offset, encoding) = if kind == COMPRESSED_PAGE {
                let packed = word(start + 4 * entry)?;
                let encoding = match (packed >> 24).checked_sub(common_count) {
                    Some(own) => page + half(page + 8)? + 4 * own,
                    None => common + 4 * (packed >> 24),
                };
                (first + (packed & 0xff_ffff), word(encoding)?)
            } else {
                (word(start + 8 * entry)?, word(start + 8 * entry + 4)?)
            };
            entries.push((offset, encoding as u32));
        }
        if entries.len() > table.len() / 4 {
            return None;
        }
    }
    entries.push((word(index + 12 * page_count)?, 0));
    entries.is_sorted_by_key(|entry| entry.0).then_some(entries)
}

/// Each function's LSDA. Their array runs from the first entry of the top-level index to its last.
fn lsda_index(table: &[u8], base: Address) -> Option<FxHashMap<Address, Address>> {
    let (index, count) = (unsigned(table, 20, 4)?, unsigned(table, 24, 4)?);
    let (start, end) = (unsigned(table, index + 8, 4)?, unsigned(table, index + 12 * count.checked_sub(1)? + 8, 4)?);
    let entries = table.get(start as usize..end as usize)?.chunks_exact(8);
    entries.map(|entry| Some((base + unsigned(entry, 0, 4)?, base + unsigned(entry, 4, 4)?))).collect()
}
