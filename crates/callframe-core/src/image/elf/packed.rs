//! Android's packed relocations: groups of numbers in LEB128, as bionic's loader reads them.

use object::elf;
use object::read::elf::Crel;

const HAS_ONE_INFO: i64 = 1;
const HAS_ONE_STEP: i64 = 2;
const HAS_ONE_ADDEND: i64 = 4;
const HAS_ADDENDS: i64 = 8;
/// A group of any length may take a few bytes, so the table's size is no limit.
const MOST_ENTRIES: i64 = 1 << 22;

/// Visits the entries up to any damage.
pub fn for_each(table: &[u8], word: u8, mut visit: impl FnMut(Crel)) -> Option<()> {
    let mut bytes = gimli::EndianSlice::new(table.strip_prefix(b"APS2")?, gimli::LittleEndian);
    let mut number = || gimli::leb128::read::signed(&mut bytes).ok();
    let (mut left, mut offset, mut addend) = (number()?.min(MOST_ENTRIES), number()?, 0_i64);
    let type_bits = if word == 8 { 32 } else { 8 };
    while left > 0 {
        let (count, flags) = (number().filter(|&count| count > 0)?.min(left), number()?);
        let step = if flags & HAS_ONE_STEP != 0 { Some(number()?) } else { None };
        let info = if flags & HAS_ONE_INFO != 0 { Some(number()?) } else { None };
        let addends = flags & (HAS_ADDENDS | HAS_ONE_ADDEND);
        addend = match addends {
            HAS_ADDENDS => addend,
            0 | HAS_ONE_ADDEND => 0,
            _ => addend.wrapping_add(number()?),
        };
        for _ in 0..count {
            offset = offset.wrapping_add(step.or_else(&mut number)?);
            let info = info.or_else(&mut number)? as u64;
            if addends == HAS_ADDENDS {
                addend = addend.wrapping_add(number()?);
            }
            let r_type = elf::RelocationType((info & ((1 << type_bits) - 1)) as u32);
            visit(Crel { r_offset: offset as u64, r_sym: (info >> type_bits) as u32, r_type, r_addend: addend });
        }
        left -= count;
    }
    Some(())
}
