//! Windows on Arm: `.pdata` entries that are packed, or point at an `.xdata` record.
//!
//! From Microsoft's "ARM64 exception handling". An unwind code stands for one instruction. A prologue's are listed last
//! first and an epilogue's in order, so at any instruction the codes that are left say what is on the stack.

use std::ops::Range;

use super::{PdataFormat, Rows, relative};
use crate::base::bytes::{sign_extend, unsigned};
use crate::base::{Address, CfaOffset, DwarfRegister, Error};
use crate::image::Image;
use crate::image::unwind::{CfaRule, Coverage, RegisterRule, RuleSource, TableRow, UnwindRange};

pub const FORMAT: PdataFormat = PdataFormat { add_ranges, rows, handler_data, funclet_results, state_lag: 0 };

/// DWARF's numbers.
const FP: u16 = 29;
const LR: u16 = 30;
const SP: u16 = 31;
const D0: u16 = 64;

/// What one instruction of a prologue does, or one of an epilogue undoes.
#[derive(Clone, Copy)]
enum UnwindCode {
    /// Lowers sp, and then stores up to two registers, `step` bytes apart, from `at` bytes above it.
    Store {
        lowers: i64,
        at: i64,
        step: i64,
        registers: [Option<u16>; 2],
    },
    /// Points x29 this far above sp.
    SetFrame(i64),
    Sign,
    /// Stores the pair after the one that the code after it in the list does.
    NextPair,
    /// The codes after this are those of the function that this is a fragment of.
    Parent,
    Unsupported,
}

const fn allocate(lowers: i64) -> UnwindCode {
    UnwindCode::Store { lowers, at: 0, step: 8, registers: [None; 2] }
}

/// A store at `offset` from sp. A negative one lowers sp first.
fn store(first: u16, second: Option<u16>, offset: i64) -> UnwindCode {
    UnwindCode::Store { lowers: (-offset).max(0), at: offset.max(0), step: 8, registers: [Some(first), second] }
}

/// A record, in either form.
struct Description {
    length: u64,
    prologue: Vec<UnwindCode>,
    /// The offset and the codes of each epilogue. One with no offset ends the function.
    epilogues: Vec<(Option<u64>, Vec<UnwindCode>)>,
    handler_data: Option<Address>,
}

fn bits(word: u64, at: u8, count: u8) -> u64 {
    word >> at & ((1 << count) - 1)
}

/// Reads the second word of a `.pdata` entry, and what it points at.
fn describe(image: &Image, at: Address) -> Option<Description> {
    let word = image.unsigned_at(at, 4)?;
    if word & 3 != 0 {
        return Some(unpack(word));
    }
    let start = relative(image, at)?;
    let bytes = image.bytes_at(start)?;
    let header = unsigned(bytes, 0, 4).filter(|&header| bits(header, 18, 2) == 0)?;
    let (count, words, first_scope) = match header >> 22 {
        0 => (unsigned(bytes, 4, 2)?, unsigned(bytes, 6, 1)?, 8),
        _ => (bits(header, 22, 5), header >> 27, 4),
    };
    // With this bit, the count is the index of the codes of the only epilogue.
    let has_one = bits(header, 21, 1) == 1;
    let first_code = first_scope + if has_one { 0 } else { 4 * count };
    let codes = bytes.get(first_code as usize..)?.get(..4 * words as usize)?;
    let scope = |nth| {
        let scope = unsigned(bytes, first_scope + 4 * nth, 4)?;
        Some((Some(4 * bits(scope, 0, 18)), decode(codes.get(scope as usize >> 22..)?)?))
    };
    Some(Description {
        length: 4 * bits(header, 0, 18),
        prologue: decode(codes)?,
        epilogues: if has_one {
            vec![(None, decode(codes.get(count as usize..)?)?)]
        } else {
            (0..count).map(scope).collect::<Option<_>>()?
        },
        handler_data: (bits(header, 20, 1) == 1).then(|| start + first_code + 4 * words + 4),
    })
}

/// The codes up to `end`.
fn decode(mut bytes: &[u8]) -> Option<Vec<UnwindCode>> {
    let mut codes = Vec::new();
    while let Some(&first) = bytes.first().filter(|&&first| first != 0xe4) {
        let size = match first {
            0xc0..=0xdf | 0xe2 => 2,
            0xe7 => 3,
            0xe0 => 4,
            _ => 1,
        };
        let word = bytes.split_off(..size)?.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let (register, low) = (|at, count| bits(word, at, count) as u16, |count| bits(word, 0, count) as i64);
        let pair = |first: u16, offset| store(first, Some(first + 1), offset);
        codes.push(match first {
            0x00..=0x1f => allocate(16 * low(5)),
            0x20..=0x3f => pair(19, -8 * low(5)),
            0x40..=0x7f => pair(FP, 8 * low(6)),
            0x80..=0xbf => pair(FP, -8 * (low(6) + 1)),
            0xc0..=0xc7 => allocate(16 * low(11)),
            0xc8..=0xcb => pair(19 + register(6, 4), 8 * low(6)),
            0xcc..=0xcf => pair(19 + register(6, 4), -8 * (low(6) + 1)),
            0xd0..=0xd3 => store(19 + register(6, 4), None, 8 * low(6)),
            0xd4..=0xd5 => store(19 + register(5, 4), None, -8 * (low(5) + 1)),
            0xd6..=0xd7 => store(19 + 2 * register(6, 3), Some(LR), 8 * low(6)),
            0xd8..=0xd9 => pair(D0 + 8 + register(6, 3), 8 * low(6)),
            0xda..=0xdb => pair(D0 + 8 + register(6, 3), -8 * (low(6) + 1)),
            0xdc..=0xdd => store(D0 + 8 + register(6, 3), None, 8 * low(6)),
            0xde => store(D0 + 8 + register(5, 3), None, -8 * (low(5) + 1)),
            0xe0 => allocate(16 * low(24)),
            0xe1 => UnwindCode::SetFrame(0),
            0xe2 => UnwindCode::SetFrame(8 * low(8)),
            0xe3 => allocate(0),
            0xe5 => UnwindCode::Parent,
            0xe6 => UnwindCode::NextPair,
            0xe7 => store_any(word),
            0xec => continue,
            0xfc => UnwindCode::Sign,
            _ => UnwindCode::Unsupported,
        });
    }
    for index in (1..codes.len()).rev() {
        if let (UnwindCode::NextPair, UnwindCode::Store { at, step, registers: [_, Some(last)], .. }) =
            (codes[index - 1], codes[index])
        {
            let first = if last == 28 { D0 + 8 } else { last + 1 };
            codes[index - 1] =
                UnwindCode::Store { lowers: 0, at: at + 2 * step, step, registers: [Some(first), Some(first + 1)] };
        }
    }
    Some(codes)
}

/// `save_any_reg`: one or two x, d or q registers.
fn store_any(word: u64) -> UnwindCode {
    let (is_pair, lowers_sp, kind, offset) =
        (bits(word, 14, 1) == 1, bits(word, 13, 1) == 1, bits(word, 6, 2), bits(word, 0, 6) as i64);
    let (first, step) = (bits(word, 8, 5) as u16 + if kind == 0 { 0 } else { D0 }, if kind == 2 { 16 } else { 8 });
    let (lowers, at) = if lowers_sp { (16 * (offset + 1), 0) } else { (0, offset * if is_pair { 16 } else { step }) };
    let store = UnwindCode::Store { lowers, at, step, registers: [Some(first), is_pair.then_some(first + 1)] };
    if kind == 3 { UnwindCode::Unsupported } else { store }
}

/// Writes out the standard prologue that a packed entry stands for.
fn unpack(word: u64) -> Description {
    let (floats, integers, homes, chain) =
        (bits(word, 13, 3) as u16, bits(word, 16, 4) as u16, bits(word, 20, 1) as i64, bits(word, 21, 2));
    let general: Vec<u16> = (19..19 + integers).chain((chain == 1).then_some(LR)).collect();
    let vectors: Vec<u16> = (D0 + 8..=D0 + 8 + floats).filter(|_| floats > 0).collect();
    let saved = (8 * (general.len() + vectors.len()) as i64 + 64 * homes + 15) & !15;
    let locals = 16 * bits(word, 23, 9) as i64 - saved;
    let mut codes = Vec::from_iter((chain == 2).then_some(UnwindCode::Sign));
    // The first store lowers sp for them all, but no code can say so of x19 paired with lr.
    let (mut at, mut is_lowered) = (0, general == [19, LR]);
    codes.extend(is_lowered.then_some(allocate(saved)));
    for pair in general.chunks(2).chain(vectors.chunks(2)) {
        codes.push(store(pair[0], pair.get(1).copied(), if is_lowered { at } else { -saved }));
        (at, is_lowered) = (at + 8 * pair.len() as i64, true);
    }
    codes.extend((0..4 * homes).map(|nth| allocate(if nth == 0 && !is_lowered { saved } else { 0 })));
    if chain < 2 || locals > 512 {
        codes.extend([locals.min(4080), locals - 4080].into_iter().filter(|&size| size > 0).map(allocate));
    }
    if chain >= 2 {
        codes.extend([store(FP, Some(LR), if locals > 512 { 0 } else { -locals }), UnwindCode::SetFrame(0)]);
    }
    codes.reverse();
    // An epilogue neither sets sp from x29 nor loads the arguments again.
    let is_undone = |code: &UnwindCode| {
        !matches!(code, UnwindCode::SetFrame(_) | UnwindCode::Store { lowers: 0, registers: [None, _], .. })
    };
    let mut epilogues = vec![(None, codes.iter().copied().filter(is_undone).collect())];
    if word & 3 == 2 {
        codes.insert(0, UnwindCode::Parent);
        epilogues.clear();
    }
    Description { length: 4 * bits(word, 2, 11), prologue: codes, epilogues, handler_data: None }
}

/// How many instructions the codes stand for in their own fragment.
fn own_count(codes: &[UnwindCode]) -> usize {
    codes.iter().take_while(|code| !matches!(code, UnwindCode::Parent)).count()
}

/// How many instructions an epilogue has, with the return that follows one which leaves nothing on the stack.
fn epilogue_count(codes: &[UnwindCode]) -> u64 {
    (own_count(codes) + usize::from(own_count(codes) + 1 >= codes.len())) as u64
}

fn add_ranges(image: &Image, table: &Range<Address>, ranges: &mut Vec<UnwindRange>) {
    let entries =
        (table.start.0..table.end.0).step_by(8).map_while(|at| Some((relative(image, Address(at))?, Address(at) + 4)));
    for (start, at) in entries {
        let Some(Description { mut length, prologue, epilogues, .. }) = describe(image, at) else { continue };
        // MSVC ends a fragment before its last return, which needs no record.
        let is_cut =
            epilogues.iter().any(|(start, codes)| start.is_some_and(|it| it + 4 * epilogue_count(codes) > length));
        length += 4 * u64::from(is_cut && relative(image, at + 4) != Some(start + length));
        // A fragment does not name its function. Most go on from the record before.
        let before = ranges.last().filter(|last| last.range.end == start);
        let parent = (own_count(&prologue) < prologue.len())
            .then(|| before.map_or(start, |last| last.parent.unwrap_or(last.range.start)));
        ranges.push(UnwindRange { parent, ..UnwindRange::new(start..start + length, RuleSource::Windows(at)) });
    }
}

fn rows(image: &Image, range: &Range<Address>, at: Address) -> Rows {
    let Description { prologue, epilogues, .. } =
        describe(image, at).ok_or_else(|| Error::malformed("its unwind codes cannot be read"))?;
    let (own, length) = (own_count(&prologue), range.end - range.start);
    let mut changes: Vec<(u64, &[UnwindCode])> =
        (0..=own).map(|done| (4 * done as u64, &prologue[own - done..])).collect();
    for (start, codes) in &epilogues {
        let count = epilogue_count(codes);
        let start = start.unwrap_or(length.saturating_sub(4 * count));
        while changes.pop_if(|last| last.0 >= start).is_some() {}
        changes.extend((0..count).map(|done| (start + 4 * done, &codes[done as usize..])));
        changes.push((start + 4 * count, &prologue));
    }
    let ends = changes.iter().skip(1).map(|next| next.0.min(length)).chain([length]);
    let spans = changes.iter().zip(ends).filter(|(change, end)| change.0 < *end);
    spans.map(|(&(start, codes), end)| row(range.start + start..range.start + end, codes)).collect()
}

fn row(range: Range<Address>, codes: &[UnwindCode]) -> Result<TableRow, Error> {
    let by = |register, offset| CfaRule::Register { register: DwarfRegister(register), offset };
    let (mut row, mut depth, mut frame) =
        (TableRow::new(range, by(SP, 0), DwarfRegister(LR), Coverage::Everywhere), 0, None);
    let lowered = |code: &UnwindCode| if let UnwindCode::Store { lowers, .. } = code { *lowers } else { 0 };
    let total: i64 = codes.iter().map(lowered).sum();
    for &code in codes.iter().rev() {
        match code {
            UnwindCode::Store { lowers, at, step, registers } => {
                depth += lowers;
                for (register, offset) in registers.into_iter().flatten().map(DwarfRegister).zip([at, at + step]) {
                    // Once x29 is set, the body may move sp further than the codes say.
                    let place = match frame {
                        Some(_) => RegisterRule::AtRegister(DwarfRegister(SP), total - depth + offset),
                        None => RegisterRule::AtCfa(CfaOffset(offset - depth)),
                    };
                    row.set(register, row.rule(register).cloned().or(Some(place)));
                }
            }
            UnwindCode::SetFrame(offset) => frame = frame.or(Some(by(FP, depth - offset))),
            UnwindCode::Sign => row.return_signed = true,
            UnwindCode::Parent => {}
            UnwindCode::NextPair | UnwindCode::Unsupported => {
                return Err(Error::unsupported("its unwind codes describe a trap's frame, or one with SVE"));
            }
        }
    }
    Ok(TableRow { cfa: frame.unwrap_or(by(SP, depth)), ..row })
}

fn handler_data(image: &Image, at: Address) -> Option<Address> {
    describe(image, at)?.handler_data
}

/// A funclet forms its result with `adr x0`, or with `adrp x0` and `add x0, x0`.
fn funclet_results(code: &[u8], start: Address) -> Vec<Address> {
    let result = |offset: u64| {
        let (word, place) =
            (unsigned(code, offset, 4).filter(|word| word & 0x1f00_001f == 0x1000_0000)?, start + offset);
        let distance = sign_extend(bits(word, 5, 19) << 2 | bits(word, 29, 2), 21);
        if word >> 31 == 0 {
            return Some(place.offset(distance));
        }
        let add = unsigned(code, offset + 4, 4).filter(|add| add & 0xffc0_03ff == 0x9100_0000)?;
        Some(Address(place.0 & !0xfff).offset(distance << 12) + bits(add, 10, 12))
    };
    (0..code.len() as u64).step_by(4).filter_map(result).collect()
}
