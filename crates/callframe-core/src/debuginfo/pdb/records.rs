//! CodeView's raw records, and checks of the sizes that the PDB library takes on trust and would panic on.

use pdb2::{Error, Result, StreamIndex};

use super::PdbFile;

pub const TYPES: StreamIndex = StreamIndex(2);
pub const IDS: StreamIndex = StreamIndex(4);
/// The kind of a subsection of lines.
pub const LINES: u32 = 0xf2;

pub fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Each record starts with its length, which leaves itself out, and its kind.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = word(bytes, 0)? as u16;
        bytes.split_off(..2 + usize::from(length)).filter(|_| length >= 2)
    })
}

pub fn kind(record: &[u8]) -> u16 {
    (word(record, 0).unwrap_or(0) >> 16) as u16
}

/// Whether each block of lines in these subsections is as long as its count says.
pub fn lines_are_sound(mut rest: &[u8]) -> Option<()> {
    const HAS_COLUMNS: u32 = 1 << 16;
    while !rest.is_empty() {
        let kind = word(rest, 0)?;
        let subsection = rest.split_off(..(word(rest, 4)? as usize).checked_add(8)?)?;
        if kind == LINES {
            let row_size = if word(subsection, 12)? & HAS_COLUMNS == 0 { 8 } else { 12 };
            let mut blocks = subsection.get(20..)?;
            while !blocks.is_empty() {
                let (count, size) = (word(blocks, 4)?, word(blocks, 8)?);
                blocks.split_off(..size as usize).filter(|_| 12 + row_size * u64::from(count) <= size.into())?;
            }
        }
    }
    Some(())
}

/// Fails if a count in the stream of types or IDs would have the library reserve more than the stream can fill.
pub fn check_counts(file: &mut PdbFile, index: StreamIndex) -> Result<()> {
    const LISTS: [u16; 2] = [0x1201, 0x1604];
    let Some(stream) = file.raw_stream(index)?.filter(|stream| !stream.is_empty()) else { return Ok(()) };
    let fits = |count: Option<u32>, bytes: &[u8]| count.is_some_and(|count| count as usize <= bytes.len() / 4);
    let count = word(&stream, 12).zip(word(&stream, 8)).map(|(end, first)| end.wrapping_sub(first));
    let body = word(&stream, 4).and_then(|header| stream.get(header as usize..)).unwrap_or_default();
    let mut lists = records(body).filter(|record| LISTS.contains(&kind(record)));
    if fits(count, body) && lists.all(|list| fits(word(list, 4), list)) { Ok(()) } else { Err(Error::UnexpectedEof) }
}

/// Whether the offsets in the table of named streams lie within its names.
pub fn stream_names_are_sound(file: &mut PdbFile) -> Option<()> {
    let (header, stream) = (file.pdb_information().ok()?, file.raw_stream(StreamIndex(1)).ok()??);
    let table = stream.get(header.names_offset.checked_add(header.names_size)?..)?;
    let words: Vec<usize> = table.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize).collect();
    // A count, a capacity and two bit sets come before the pairs of a name's offset and a stream.
    let [count, _, present, rest @ ..] = &words[..] else { return None };
    let (deleted, rest) = rest.get(*present..)?.split_first()?;
    rest.get(*deleted..)?.iter().step_by(2).take(*count).all(|&offset| offset <= header.names_size).then_some(())
}
