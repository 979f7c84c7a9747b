//! The call-site table that GCC, Clang and rustc leave for their personality routines.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader};

use super::CallSite;
use crate::base::Address;
use crate::image::Image;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Reads the table at `table`, for the code that begins at `start`.
pub fn call_sites(image: &Image, table: Address, start: Address) -> Option<Vec<CallSite>> {
    let word = image.target.arch.word_size();
    let mut bytes = Bytes::new(image.bytes_at(table)?, LittleEndian);
    let pads_from = match DwEhPe(bytes.read_u8().ok()?) {
        gimli::DW_EH_PE_omit => start,
        encoding if encoding.application() == gimli::DW_EH_PE_pcrel => table + 1 + number(&mut bytes, encoding, word)?,
        encoding => Address(number(&mut bytes, encoding, word)?),
    };
    if DwEhPe(bytes.read_u8().ok()?) != gimli::DW_EH_PE_omit {
        // The offset of the table of types.
        bytes.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(bytes.read_u8().ok()?);
    let length = bytes.read_uleb128().ok()?;
    let mut entries = bytes.split(length.try_into().ok()?).ok()?;
    let mut sites = Vec::new();
    while !entries.is_empty() {
        let mut field = || number(&mut entries, encoding, word);
        let (from, length, pad) = (start + field()?, field()?, field()?);
        // The action, which says what is caught.
        entries.read_uleb128().ok()?;
        if pad != 0 {
            sites.push(CallSite { range: from..from + length, landing_pad: pads_from + pad });
        }
    }
    Some(sites)
}

fn number(bytes: &mut Bytes<'_>, encoding: DwEhPe, word: u8) -> Option<u64> {
    let value = match encoding.format() {
        gimli::DW_EH_PE_absptr => bytes.read_address(word),
        gimli::DW_EH_PE_uleb128 => bytes.read_uleb128(),
        gimli::DW_EH_PE_udata2 => bytes.read_u16().map(u64::from),
        gimli::DW_EH_PE_udata4 => bytes.read_u32().map(u64::from),
        gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => bytes.read_u64(),
        gimli::DW_EH_PE_sleb128 => bytes.read_sleb128().map(|value| value as u64),
        gimli::DW_EH_PE_sdata2 => bytes.read_i16().map(|value| value as u64),
        gimli::DW_EH_PE_sdata4 => bytes.read_i32().map(|value| value as u64),
        _ => return None,
    };
    value.ok()
}
