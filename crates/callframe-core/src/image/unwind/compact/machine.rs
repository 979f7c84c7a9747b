//! What a compact unwind encoding says on each instruction set.

use std::ops::Range;

use macho_unwind_info::opcodes::{OpcodeX86_64, RegisterNameX86_64};

use crate::base::{Address, Arch, CfaOffset, DwarfRegister, Error};
use crate::image::{CfaRule, Coverage, Image, RegisterRule, TableRow};

fn mode(encoding: u32) -> u32 {
    encoding >> 24 & 15
}

/// Whether the encoding has rules of its own, and does not defer to DWARF.
pub fn has_rules(image: &Image, encoding: u32) -> bool {
    ![0, if image.target.arch == Arch::Aarch64 { 3 } else { 4 }].contains(&mode(encoding))
}

/// The CFA as a register and an offset, and the offset at which each register is saved.
type CompactFrame = ((u16, i64), Vec<(u16, i64)>);

pub fn rows(image: &Image, range: &Range<Address>, encoding: u32) -> Result<Vec<TableRow>, Error> {
    let (frame, return_column) = match image.target.arch {
        Arch::Aarch64 => (arm64(encoding), 30),
        _ => (x86_64(image, range.start, encoding), 16),
    };
    let ((register, offset), saves) =
        frame.ok_or_else(|| Error::malformed("its compact unwind encoding is unknown"))?;
    let cfa = CfaRule::Register { register: DwarfRegister(register), offset };
    let mut row = TableRow::new(range.clone(), cfa, DwarfRegister(return_column), Coverage::Body);
    for (register, offset) in saves {
        row.set(DwarfRegister(register), Some(RegisterRule::AtCfa(CfaOffset(offset))));
    }
    Ok(vec![row])
}

fn arm64(encoding: u32) -> Option<CompactFrame> {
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

fn x86_64(image: &Image, start: Address, encoding: u32) -> Option<CompactFrame> {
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
