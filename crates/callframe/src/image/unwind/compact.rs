//! Apple's compact unwind encodings: `__unwind_info` in a linked file, and `__compact_unwind` in an object.

use std::ops::Range;

use macho_unwind_info::UnwindInfo;
use macho_unwind_info::opcodes::{OpcodeX86_64, RegisterNameX86_64};
use rustc_hash::FxHashMap;

use super::row::{CfaRule, Coverage, RegisterRule, TableRow};
use super::{Record, UnwindRange};
use crate::Error;
use crate::image::Image;
use crate::image::bytes::unsigned;
use crate::target::Arch;
use crate::units::{Address, CfaOffset};

const OBJECT_ENTRY_SIZE: usize = 32;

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
    let Ok(table) = UnwindInfo::parse(&section.bytes) else { return };
    let lsdas = lsda_index(&section.bytes, image.base).unwrap_or_default();
    let (mut functions, mut reached) = (table.functions(), Address(0));
    while let Ok(Some(function)) = functions.next() {
        let (mut start, end) = (image.base + function.start_address.into(), image.base + function.end_address.into());
        if start < reached || end < start {
            return;
        }
        reached = end;
        let end = image.section_at(start).map_or(end, |section| end.min(section.range.end));
        // The linker merges neighbours that have the same encoding.
        let later = &image.function_starts[image.function_starts.partition_point(|&at| at <= start)..];
        for next in later.iter().copied().take_while(|&at| at < end).chain([end]) {
            add(start..next, function.opcode, lsdas.get(&start).copied());
            start = next;
        }
    }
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
        cfa: CfaRule::Register { register, offset },
        registers: Vec::new(),
        return_column,
        return_signed: false,
        coverage: Coverage::Body,
    };
    saves.into_iter().for_each(|(register, offset)| row.set(register, Some(RegisterRule::AtCfa(CfaOffset(offset)))));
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
