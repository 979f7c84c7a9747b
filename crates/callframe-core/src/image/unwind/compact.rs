//! Apple's compact unwind encodings: `__unwind_info` in a linked file, and `__compact_unwind` in an object.

use std::ops::Range;

use macho_unwind_info::opcodes::{OpcodeX86_64, RegisterNameX86_64};
use rustc_hash::FxHashMap;

use super::row::{CfaRule, Coverage, RegisterRule, TableRow};
use super::{Record, UnwindRange};
use crate::base::bytes::unsigned;
use crate::base::error::Error;
use crate::base::register::DwarfRegister;
use crate::base::target::Arch;
use crate::base::units::{Address, CfaOffset};
use crate::image::Image;

const OBJECT_ENTRY_SIZE: usize = 32;
const COMPRESSED_PAGE: u64 = 3;

fn mode(encoding: u32) -> u32 {
    encoding >> 24 & 15
}

pub fn add_ranges(image: &Image, ranges: &mut Vec<UnwindRange>) {
    let defers_to_dwarf = if image.target.arch == Arch::Aarch64 { 3 } else { 4 };
    let mut add = |range, encoding, lsda| {
        if mode(encoding) != 0 && mode(encoding) != defers_to_dwarf {
            ranges.push(UnwindRange {
                range,
                parent: None,
                signal_frame: false,
                record: Record::Compact(encoding),
                lsda,
            });
        }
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

/// The CFA as a register and an offset, and the offset at which each register is saved.
type Frame = ((u16, i64), Vec<(u16, i64)>);

pub fn rows(image: &Image, range: &Range<Address>, encoding: u32) -> Result<Vec<TableRow>, Error> {
    let (frame, return_column) = match image.target.arch {
        Arch::Aarch64 => (arm64(encoding), 30),
        _ => (x86_64(image, range.start, encoding), 16),
    };
    let ((register, offset), saves) =
        frame.ok_or_else(|| Error::malformed("its compact unwind encoding is unknown"))?;
    let mut row = TableRow {
        range: range.clone(),
        cfa: CfaRule::Register { register: DwarfRegister(register), offset },
        registers: Vec::new(),
        return_column: DwarfRegister(return_column),
        return_signed: false,
        coverage: Coverage::Body,
    };
    saves
        .into_iter()
        .for_each(|(register, offset)| row.set(DwarfRegister(register), Some(RegisterRule::AtCfa(CfaOffset(offset)))));
    Ok(vec![row])
}

fn arm64(encoding: u32) -> Option<Frame> {
    let (cfa, mut saved) = match mode(encoding) {
        2 => ((31, i64::from(encoding >> 12 & 0xfff) * 16), vec![]),
        4 => ((29, 16), vec![30, 29]),
        _ => return None,
    };
    // A bit for each pair from x19 and x20, and then from d8 and d9.
    let pairs = [(0, 19), (1, 21), (2, 23), (3, 25), (4, 27), (8, 72), (9, 74), (10, 76), (11, 78)];
    saved.extend(pairs.iter().filter(|(bit, _)| encoding >> bit & 1 == 1).flat_map(|&(_, first)| [first, first + 1]));
    Some((cfa, saved.into_iter().zip((1..).map(|slot| -8 * slot)).collect()))
}

fn x86_64(image: &Image, start: Address, encoding: u32) -> Option<Frame> {
    let number = |register: RegisterNameX86_64| match register {
        RegisterNameX86_64::Rbx => 3,
        RegisterNameX86_64::Rbp => 6,
        RegisterNameX86_64::R12 => 12,
        RegisterNameX86_64::R13 => 13,
        RegisterNameX86_64::R14 => 14,
        RegisterNameX86_64::R15 => 15,
    };
    let mut saves = vec![(16, -8)];
    let (size, pushed) = match OpcodeX86_64::parse(encoding) {
        OpcodeX86_64::FrameBased { stack_offset_in_bytes, saved_regs } => {
            let slots = (0..).map(|slot| 8 * slot - 16 - i64::from(stack_offset_in_bytes));
            saves.push((6, -16));
            saves
                .extend(saved_regs.iter().rev().zip(slots).filter_map(|(&register, at)| Some((number(register?), at))));
            return Some(((6, 16), saves));
        }
        OpcodeX86_64::FramelessImmediate { stack_size_in_bytes, saved_regs } => {
            (stack_size_in_bytes.into(), saved_regs)
        }
        // A large size is read from the function's own `sub`.
        OpcodeX86_64::FramelessIndirect {
            immediate_offset_from_function_start: at,
            stack_adjust_in_bytes,
            saved_regs,
        } => (image.unsigned_at(start + at.into(), 4)? as i64 + i64::from(stack_adjust_in_bytes), saved_regs),
        _ => return None,
    };
    saves.extend(pushed.into_iter().rev().flatten().map(number).zip((2..).map(|slot| -8 * slot)));
    Some(((7, size), saves))
}
