//! Windows x64: `RUNTIME_FUNCTION` entries in `.pdata`, and the `UNWIND_INFO` that they point at.
//!
//! The `pe-unwind-info` crate unwinds a live frame, and gives no rows.

use std::ops::Range;

use super::{PdataFormat, relative};
use crate::base::bytes::{signed, unsigned};
use crate::base::{Address, CfaOffset, DwarfRegister, Error};
use crate::image::Image;
use crate::image::unwind::{CfaRule, Coverage, RegisterRule, RuleSource, TableRow, UnwindRange};

pub const FORMAT: PdataFormat = PdataFormat { add_ranges, rows, handler_data, funclet_results, state_lag: 1 };

const ENTRY_SIZE: u64 = 12;
/// The Windows unwinder gives up at this length too.
const LONGEST_CHAIN: usize = 32;
const HAS_HANDLER: u8 = 3;
const CHAINED: u8 = 4;
/// The DWARF numbers of the general registers, in the order that x86 encodes them.
const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const RSP: DwarfRegister = DwarfRegister(7);
const RETURN_ADDRESS: DwarfRegister = DwarfRegister(16);
const XMM0: u16 = 17;

/// A `RUNTIME_FUNCTION`.
struct RuntimeFunction {
    range: Range<Address>,
    info: Address,
}

fn entry(image: &Image, at: Address) -> Option<RuntimeFunction> {
    Some(RuntimeFunction { range: relative(image, at)?..relative(image, at + 4)?, info: relative(image, at + 8)? })
}

/// An `UNWIND_INFO`.
#[derive(Default)]
struct Info<'a> {
    flags: u8,
    frame_register: u8,
    frame_offset: i64,
    codes: &'a [u8],
    /// Where the chained entry or the handler is.
    trailer: Address,
}

impl<'a> Info<'a> {
    fn read(image: &'a Image, at: Address) -> Option<Self> {
        // An odd address names another entry, whose frame this code shares.
        if at.0 & 1 == 1 {
            return Some(Self { flags: CHAINED, trailer: at.offset(-1), ..Self::default() });
        }
        let (&[first, _, count, frame], rest) = image.bytes_at(at)?.split_first_chunk()?;
        matches!(first & 7, 1 | 2).then_some(Self {
            flags: first >> 3,
            frame_register: frame & 15,
            frame_offset: i64::from(frame >> 4) * 16,
            codes: rest.get(..2 * usize::from(count))?,
            trailer: at + 4 + 2 * u64::from(count).next_multiple_of(2),
        })
    }

    /// Assembly may state no frame, and restore the registers in its exception handler.
    fn leaves_all_to_its_handler(&self) -> bool {
        self.flags & HAS_HANDLER != 0 && self.codes.is_empty()
    }

    /// Each step of the prologue in order, with the offset at which it is done.
    fn steps(&self) -> Option<Vec<(u8, PrologueStep)>> {
        let numbered = |number: u8| DwarfRegister(DWARF_NUMBERS[usize::from(number)]);
        let (mut codes, mut steps) = (self.codes, Vec::new());
        while let &[offset, code, ref rest @ ..] = codes {
            let (argument, general) = (code >> 4, numbered(code >> 4));
            let operand = |size| unsigned(rest, 0, size).map(|value| value as i64);
            let (step, size) = match (code & 15, argument) {
                (0, _) => (PrologueStep::Push(general), 0),
                (1, 0) => (PrologueStep::Allocate(operand(2)? * 8), 2),
                (1, 1) => (PrologueStep::Allocate(operand(4)?), 4),
                (2, _) => (PrologueStep::Allocate(i64::from(argument) * 8 + 8), 0),
                (3, _) => (PrologueStep::SetFrame(numbered(self.frame_register), self.frame_offset), 0),
                (4, _) => (PrologueStep::Save(general, operand(2)? * 8), 2),
                (5, _) => (PrologueStep::Save(general, operand(4)?), 4),
                // The place of an epilogue.
                (6, _) => {
                    codes = rest;
                    continue;
                }
                (8, _) => (PrologueStep::Save(DwarfRegister(XMM0 + u16::from(argument)), operand(2)? * 16), 2),
                (9, _) => (PrologueStep::Save(DwarfRegister(XMM0 + u16::from(argument)), operand(4)?), 4),
                (10, _) => (PrologueStep::MachineFrame, 0),
                _ => return None,
            };
            steps.push((offset, step));
            codes = &rest[size..];
        }
        steps.reverse();
        Some(steps)
    }
}

#[derive(Clone, Copy)]
enum PrologueStep {
    Push(DwarfRegister),
    Allocate(i64),
    /// Points a register at this distance above rsp.
    SetFrame(DwarfRegister, i64),
    /// Stores a register at this distance above the base of the fixed frame.
    Save(DwarfRegister, i64),
    MachineFrame,
}

/// The record at `info`, then each that it is chained to, with the start of the last one's code.
fn chain(image: &Image, info: Address) -> Option<(Vec<Info<'_>>, Option<Address>)> {
    let (mut links, mut parent) = (vec![Info::read(image, info)?], None);
    while let Some(last) = links.last().filter(|last| last.flags & CHAINED != 0) {
        let next = entry(image, last.trailer).filter(|_| links.len() < LONGEST_CHAIN)?;
        parent = Some(next.range.start);
        links.push(Info::read(image, next.info)?);
    }
    Some((links, parent))
}

fn add_ranges(image: &Image, table: &Range<Address>, ranges: &mut Vec<UnwindRange>) {
    let count = (table.end - table.start) / ENTRY_SIZE;
    for RuntimeFunction { range, info } in (0..count).map_while(|index| entry(image, table.start + index * ENTRY_SIZE))
    {
        let (links, parent) = chain(image, info).unwrap_or_default();
        let is_by_hand = links.first().is_some_and(Info::leaves_all_to_its_handler);
        let range = if is_by_hand { entry_before(image, range.start)..range.end } else { range };
        ranges.push(UnwindRange { parent, ..UnwindRange::new(range, RuleSource::Windows(info)) });
    }
}

/// OpenSSL's assembly starts a record after the instructions that save rdi and rsi, which are the function's real entry.
fn entry_before(image: &Image, start: Address) -> Address {
    /// `mov [rsp+8], rdi`, `mov [rsp+16], rsi`, `mov rax, rsp`
    const ENTRY: [u8; 13] = [0x48, 0x89, 0x7c, 0x24, 8, 0x48, 0x89, 0x74, 0x24, 16, 0x48, 0x89, 0xe0];
    let entry = start.offset(-(ENTRY.len() as i64));
    if image.bytes_at(entry).is_some_and(|code| code.starts_with(&ENTRY)) { entry } else { start }
}

fn rows(image: &Image, range: &Range<Address>, info: Address) -> Result<Vec<TableRow>, Error> {
    let damaged = || Error::malformed("its unwind codes cannot be read");
    let (links, _) = chain(image, info).ok_or_else(damaged)?;
    if links.first().is_some_and(Info::leaves_all_to_its_handler) {
        return Err(Error::unsupported("it has no unwind codes, and a handler of its own unwinds it"));
    }
    let mut steps = Vec::new();
    for (index, link) in links.iter().enumerate().rev() {
        // The prologues of the records that this one is chained to are over before its code starts.
        let own = link.steps().ok_or_else(damaged)?.into_iter();
        steps.extend(own.map(|(offset, step)| (if index == 0 { offset } else { 0 }, step)));
    }
    let mut starts: Vec<_> = steps.iter().map(|step| step.0).chain([0]).collect();
    starts.sort_unstable();
    starts.dedup();
    let mut rows = Vec::new();
    for (index, &start) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map_or(range.end, |&next| range.end.min(range.start + next.into()));
        let done = steps.iter().filter(|step| step.0 <= start).map(|step| step.1);
        rows.push(row(range.start + start.into()..end, done)?);
    }
    rows.retain(|row| !row.range.is_empty());
    Ok(rows)
}

fn row(range: Range<Address>, steps: impl Iterator<Item = PrologueStep> + Clone) -> Result<TableRow, Error> {
    let (mut depth, mut frame, mut saves) = (8, None, Vec::new());
    for step in steps {
        match step {
            PrologueStep::Push(register) => {
                depth += 8;
                saves.push((register, Some(-depth), 0));
            }
            PrologueStep::Allocate(size) => depth += size,
            PrologueStep::SetFrame(register, offset) => frame = Some((register, depth, offset)),
            PrologueStep::Save(register, offset) => saves.push((register, None, offset)),
            PrologueStep::MachineFrame => {
                return Err(Error::unsupported("its unwind codes describe an interrupt's frame"));
            }
        }
    }
    let (register, base_depth, offset) = frame.unwrap_or((RSP, depth, 0));
    let cfa = CfaRule::Register { register, offset: base_depth - offset };
    let mut row = TableRow::new(range, cfa, RETURN_ADDRESS, Coverage::OutsideEpilogues);
    row.set(RETURN_ADDRESS, Some(RegisterRule::AtCfa(CfaOffset(-8))));
    // The unwinder undoes the steps from last to first, so the first save of a register stands.
    for &(register, pushed_at, offset) in saves.iter().rev() {
        row.set(register, Some(RegisterRule::AtCfa(CfaOffset(pushed_at.unwrap_or(offset - base_depth)))));
    }
    Ok(row)
}

fn handler_data(image: &Image, info: Address) -> Option<Address> {
    Some(chain(image, info)?.0.last().filter(|info| info.flags & HAS_HANDLER != 0)?.trailer + 4)
}

/// A funclet forms its result with `lea rax, [rip + distance]`.
fn funclet_results(code: &[u8], start: Address) -> Vec<Address> {
    let loads = code.windows(7).zip(7..).filter(|(bytes, _)| bytes.starts_with(&[0x48, 0x8d, 0x05]));
    loads.filter_map(|(bytes, end)| Some((start + end).offset(signed(bytes, 3, 4)?))).collect()
}
