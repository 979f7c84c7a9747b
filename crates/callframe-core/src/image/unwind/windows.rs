//! Windows x64: `RUNTIME_FUNCTION` entries in `.pdata`, and the `UNWIND_INFO` that they point at.

use std::ops::Range;

use super::row::{CfaRule, Coverage, RegisterRule, TableRow};
use super::{CallSite, Record, UnwindRange, catch, lsda};
use crate::base::bytes::unsigned;
use crate::base::error::Error;
use crate::base::register::DwarfRegister;
use crate::base::units::{Address, CfaOffset};
use crate::image::Image;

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
struct Entry {
    range: Range<Address>,
    info: Address,
}

fn relative(image: &Image, at: Address) -> Option<Address> {
    Some(image.base + image.unsigned_at(at, 4)?)
}

fn entry(image: &Image, at: Address) -> Option<Entry> {
    Some(Entry { range: relative(image, at)?..relative(image, at + 4)?, info: relative(image, at + 8)? })
}

/// An `UNWIND_INFO`.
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
            return Some(Self {
                flags: CHAINED,
                frame_register: 0,
                frame_offset: 0,
                codes: &[],
                trailer: at.offset(-1),
            });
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
    fn steps(&self) -> Option<Vec<(u8, Step)>> {
        let (mut codes, mut steps) = (self.codes, Vec::new());
        while let &[offset, code, ref rest @ ..] = codes {
            let (argument, general) = (code >> 4, DwarfRegister(DWARF_NUMBERS[usize::from(code >> 4)]));
            let operand = |size| unsigned(rest, 0, size).map(|value| value as i64);
            let (step, size) = match (code & 15, argument) {
                (0, _) => (Step::Push(general), 0),
                (1, 0) => (Step::Allocate(operand(2)? * 8), 2),
                (1, 1) => (Step::Allocate(operand(4)?), 4),
                (2, _) => (Step::Allocate(i64::from(argument) * 8 + 8), 0),
                (3, _) => (
                    Step::SetFrame(DwarfRegister(DWARF_NUMBERS[usize::from(self.frame_register)]), self.frame_offset),
                    0,
                ),
                (4, _) => (Step::Save(general, operand(2)? * 8), 2),
                (5, _) => (Step::Save(general, operand(4)?), 4),
                // The place of an epilogue.
                (6, _) => {
                    codes = rest;
                    continue;
                }
                (8, _) => (Step::Save(DwarfRegister(XMM0 + u16::from(argument)), operand(2)? * 16), 2),
                (9, _) => (Step::Save(DwarfRegister(XMM0 + u16::from(argument)), operand(4)?), 4),
                (10, _) => (Step::MachineFrame, 0),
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
enum Step {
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

pub fn add_ranges(image: &Image, ranges: &mut Vec<UnwindRange>) {
    for table in &image.unwind.pdata {
        let count = (table.end - table.start) / ENTRY_SIZE;
        for Entry { range, info } in (0..count).map_while(|index| entry(image, table.start + index * ENTRY_SIZE)) {
            let (links, parent) = chain(image, info).unwrap_or_default();
            let is_by_hand = links.first().is_some_and(Info::leaves_all_to_its_handler);
            let range = if is_by_hand { entry_before(image, range.start)..range.end } else { range };
            ranges.push(UnwindRange { range, parent, signal_frame: false, record: Record::Windows(info), lsda: None });
        }
    }
}

/// OpenSSL's assembly starts a record after the instructions that save rdi and rsi, which are the function's real entry.
fn entry_before(image: &Image, start: Address) -> Address {
    /// `mov [rsp+8], rdi`, `mov [rsp+16], rsi`, `mov rax, rsp`
    const ENTRY: [u8; 13] = [0x48, 0x89, 0x7c, 0x24, 8, 0x48, 0x89, 0x74, 0x24, 16, 0x48, 0x89, 0xe0];
    let entry = start.offset(-(ENTRY.len() as i64));
    if image.bytes_at(entry).is_some_and(|code| code.starts_with(&ENTRY)) { entry } else { start }
}

pub fn rows(image: &Image, range: &Range<Address>, info: Address) -> Result<Vec<TableRow>, Error> {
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

fn row(range: Range<Address>, steps: impl Iterator<Item = Step> + Clone) -> Result<TableRow, Error> {
    let mut row = TableRow {
        range,
        cfa: CfaRule::Register { register: RSP, offset: 8 },
        registers: vec![(RETURN_ADDRESS, RegisterRule::AtCfa(CfaOffset(-8)))],
        return_column: RETURN_ADDRESS,
        return_signed: false,
        coverage: Coverage::OutsideEpilogues,
    };
    let (mut depth, mut frame, mut saves) = (8, None, Vec::new());
    for step in steps {
        match step {
            Step::Push(register) => {
                depth += 8;
                saves.push((register, Some(-depth), 0));
            }
            Step::Allocate(size) => depth += size,
            Step::SetFrame(register, offset) => frame = Some((register, depth, offset)),
            Step::Save(register, offset) => saves.push((register, None, offset)),
            Step::MachineFrame => return Err(Error::unsupported("its unwind codes describe an interrupt's frame")),
        }
    }
    let (register, base_depth, offset) = frame.unwrap_or((RSP, depth, 0));
    row.cfa = CfaRule::Register { register, offset: base_depth - offset };
    // The unwinder undoes the steps from last to first, so the first save of a register stands.
    for &(register, pushed_at, offset) in saves.iter().rev() {
        row.set(register, Some(RegisterRule::AtCfa(CfaOffset(pushed_at.unwrap_or(offset - base_depth)))));
    }
    Ok(row)
}

/// What a function does about exceptions.
#[derive(Default)]
pub struct Handlers {
    pub sites: Vec<CallSite>,
    /// The `catch` blocks, `__except` filters and `__finally` blocks, which the system calls.
    pub funclets: Vec<Address>,
}

/// Reads a handler's data. A stripped file does not name its handlers, so the data's shape decides.
pub fn handlers(image: &Image, range: &UnwindRange, info: Address) -> Option<Handlers> {
    let (links, _) = chain(image, info)?;
    let data = links.last().filter(|info| info.flags & HAS_HANDLER != 0)?.trailer + 4;
    let function = range.parent.unwrap_or(range.range.start);
    let is_own =
        |address| image.unwind_range_at(address).is_some_and(|at| at.parent.unwrap_or(at.range.start) == function);
    let gcc_table = || {
        let sites = lsda::call_sites(image, data, function).filter(|_| image.unsigned_at(data, 1) == Some(0xff))?;
        Some(Handlers { sites, funclets: Vec::new() })
    };
    let catches = || catch::handlers(image, relative(image, data)?, function);
    let mut handlers = scope_table(image, data).or_else(catches).or_else(gcc_table)?;
    handlers.sites.retain(|site| {
        site.range.start < range.range.end && range.range.start < site.range.end && is_own(site.landing_pad)
    });
    Some(handlers)
}

/// The `__try` ranges that `__C_specific_handler` reads, each with its `__except` block.
fn scope_table(image: &Image, table: Address) -> Option<Handlers> {
    let count = image.unsigned_at(table, 4).filter(|count| (1..4096).contains(count))?;
    let mut handlers = Handlers::default();
    for at in (0..count).map(|index| table + 4 + 16 * index) {
        let (range, landing_pad) = (relative(image, at)?..relative(image, at + 4)?, relative(image, at + 12)?);
        if range.is_empty() || !image.is_code(range.start) {
            return None;
        }
        // A filter that takes every exception is the number 1.
        handlers.funclets.extend(relative(image, at + 8).filter(|&funclet| image.is_code(funclet)));
        // A `__finally` has no target: its funclet is called, and returns to the unwinder.
        handlers.sites.extend((landing_pad != image.base).then_some(CallSite { range, landing_pad }));
    }
    Some(handlers)
}
