//! The CodeView of an unlinked object, gathered as a linker would gather it for a PDB.

use super::container::{FIRST_TYPE, PdbContents};
use super::records::{LINES, kind, records, word};
use crate::debuginfo::Warnings;
use crate::image::Image;

/// Each `.debug$S` and `.debug$T` section starts with this.
const SIGNATURE: u32 = 4;

const SYMBOLS: u32 = 0xf1;
const FILE_NAMES: u32 = 0xf3;
const FILES: u32 = 0xf4;
const INLINED_LINES: u32 = 0xf6;

const LOCAL_PROCEDURE: u16 = 0x1146;
const GLOBAL_PROCEDURE: u16 = 0x1147;
const END_OF_PROCEDURE: u16 = 0x114f;
/// Where a procedure's record holds the offset of its end, and its type.
const END_FIELD: usize = 8;
const TYPE_FIELD: usize = 28;

const PRECOMPILED_TYPES: u16 = 0x1509;
const TYPE_SERVER: u16 = 0x1515;

/// The bytes of a PDB for the object, if it has more CodeView than the name of its compiler.
pub fn as_pdb(object: &Image, warnings: &Warnings) -> Option<Vec<u8>> {
    let section = |name| warnings.or_default(object.debug_section(name));
    let (symbols, types) = (section(".debug$S")?, section(".debug$T").or_else(|| section(".debug$P"))?);
    let types = records(types.get(4..)?).collect();
    let mut contents = PdbContents { symbols: SIGNATURE.to_le_bytes().into(), types, ..PdbContents::default() };
    if contents.types.first().is_some_and(|&first| matches!(kind(first), TYPE_SERVER | PRECOMPILED_TYPES)) {
        warnings.types_elsewhere();
        contents.types.clear();
    }
    if gather(&symbols, &mut contents).is_none() {
        warnings.damaged("a CodeView record ends too early");
    }
    Some(contents.to_pdb())
}

/// Sorts the subsections of all the object's `.debug$S` sections.
fn gather<'a>(mut rest: &'a [u8], contents: &mut PdbContents<'a>) -> Option<()> {
    while let Some(start) = rest.iter().position(|&byte| byte != 0) {
        rest = &rest[start..];
        let kind = word(rest, 0)?;
        let size = if kind == SIGNATURE { 4 } else { (word(rest, 4)? as usize).checked_add(8)? };
        let subsection = rest.split_off(..size)?;
        match kind {
            SYMBOLS => add_symbols(&subsection[8..], contents)?,
            LINES | FILES | INLINED_LINES => contents.lines.extend(subsection),
            FILE_NAMES => contents.file_names = &subsection[8..],
            _ => {}
        }
    }
    Some(())
}

/// A linker tells each procedure where it ends, and gives it a type in place of its ID.
fn add_symbols(subsection: &[u8], PdbContents { symbols, types, .. }: &mut PdbContents) -> Option<()> {
    let set = |symbols: &mut [u8], at: usize, value: u32| symbols[at..at + 4].copy_from_slice(&value.to_le_bytes());
    let mut procedure = None;
    for record in records(subsection) {
        let start = symbols.len();
        symbols.extend(record);
        match kind(record) {
            LOCAL_PROCEDURE | GLOBAL_PROCEDURE => {
                let id = word(record, TYPE_FIELD)?.checked_sub(FIRST_TYPE).and_then(|index| types.get(index as usize));
                set(symbols, start + TYPE_FIELD, id.and_then(|id| word(id, 8)).unwrap_or(0));
                procedure = Some(start);
            }
            END_OF_PROCEDURE => set(symbols, procedure.take()? + END_FIELD, start as u32),
            _ => {}
        }
    }
    Some(())
}
