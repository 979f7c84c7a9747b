//! COFF objects: lays them out and applies their relocations.

use std::sync::Arc;

use object::read::coff::{CoffHeader, Symbol as _, SymbolTable};
use object::{LittleEndian as LE, pe};

use super::machine::{CoffMachine, CountedFrom, foreign_name};
use super::{add_symbols, has, microsoft, section_name, set_permissions, weak_default};
use crate::base::bytes::unsigned;
use crate::base::{Address, Error};
use crate::image::bytes::{SharedBytes, text};
use crate::image::debug::{PartId, StoredSection};
use crate::image::imports::Import;
use crate::image::link::{BASE, Field, Linker, page_distance};
use crate::image::memory::Section;
use crate::image::symbols::Binding;
use crate::image::{Image, ImageKind, refusal};
use object::pe::ImageSectionHeader as Header;

/// What image-relative addresses count from. It lies below the imports, which handlers may be.
const IMAGE_BASE: Address = Address(BASE.0 - 0x1000_0000);

/// A COFF object has no magic number, only a machine and an empty optional header.
pub fn is_object(bytes: &[u8]) -> bool {
    let machine = pe::Machine(unsigned(bytes, 0, 2).unwrap_or(0) as u16);
    let is_known = CoffMachine::numbered(machine).is_ok() || foreign_name(machine).is_some();
    is_known && unsigned(bytes, 16, 2) == Some(0) || is_anonymous(bytes)
}

/// A big object, or one from `cl /GL`. Version 0 is a record in an import library.
fn is_anonymous(bytes: &[u8]) -> bool {
    matches!(bytes, [0, 0, 0xff, 0xff, 1 | 2, 0, ..])
}

pub fn read(data: &SharedBytes) -> Result<Image, Error> {
    if !is_anonymous(data) {
        read_as::<pe::ImageFileHeader>(data)
    } else if object::read::coff::anon_object_class_id(&**data)? == pe::ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID {
        read_as::<pe::AnonObjectHeaderBigobj>(data)
    } else {
        Err(refusal::microsoft_lto_object())
    }
}

/// What becomes of a section.
enum CoffSection {
    Loaded(Section),
    Debug(PartId),
    Dropped,
}

/// What a symbol stands for.
#[derive(Clone, Copy, Default)]
struct SymbolValue {
    address: Address,
    /// What a section-relative relocation gives.
    in_section: u64,
}

fn read_as<Coff: CoffHeader>(data: &SharedBytes) -> Result<Image, Error> {
    let (bytes, mut offset): (&[u8], _) = (data, 0);
    let header = Coff::parse(bytes, &mut offset)?;
    let machine = CoffMachine::numbered(header.machine())?;
    let mut image = Image::empty(data, machine.target(), ImageKind::Object);
    image.base = IMAGE_BASE;
    let (headers, symbols) = (header.sections(bytes, offset)?, header.symbols(bytes)?);
    if symbols
        .iter()
        .any(|(_, symbol)| symbol.name(symbols.strings()).is_ok_and(|name| name.ends_with(b"__gnu_lto_slim")))
    {
        return Err(refusal::slim_lto_object());
    }
    let mut linker = Linker::new(&mut image);
    let placed =
        headers.iter().map(|header| place(header, section_name(header, symbols.strings()), &mut linker, &mut image));
    let mut placed = placed.collect::<Result<Vec<_>, _>>()?;
    let values = symbol_values(&symbols, &placed, &mut linker, &mut image);
    let starts: Vec<_> =
        placed.iter().map(|at| if let CoffSection::Loaded(at) = at { Some(at.range.start) } else { None }).collect();

    let mut entries_left = bytes.len() / size_of::<pe::ImageRelocation>();
    for (header, placed) in headers.iter().zip(&mut placed) {
        let relocations = header.coff_relocations(bytes)?;
        entries_left =
            entries_left.checked_sub(relocations.len()).ok_or_else(|| Error::malformed("relocations overlap"))?;
        match placed {
            _ if relocations.is_empty() => {}
            CoffSection::Loaded(section) => {
                let mut bytes = section.bytes.to_vec();
                for entry in relocations {
                    match apply(machine, entry, &values, section.range.start, false, &mut bytes) {
                        Some(Some((slot, size, target))) => linker.note_pointer(slot, size, target),
                        Some(None) => {}
                        None => linker.note_unapplied(),
                    }
                }
                section.bytes = bytes.into();
            }
            CoffSection::Debug(part) => {
                let (relocations, values) = (relocations.to_vec(), values.clone());
                let is_code_view = header.raw_name() == b".debug$S";
                let relocate = move |bytes: &mut [u8]| {
                    for entry in &relocations {
                        apply(machine, entry, &values, Address(0), is_code_view, bytes);
                    }
                };
                image.debug.relocate(part, Box::new(relocate));
            }
            CoffSection::Dropped => {}
        }
    }

    let sections =
        placed.into_iter().filter_map(|at| if let CoffSection::Loaded(section) = at { Some(section) } else { None });
    linker.finish(sections.collect(), &mut image);
    for section in &image.memory.sections {
        if section.name.starts_with(".pdata") {
            image.unwind.pdata.push(section.range.clone());
        } else if section.name.starts_with(".eh_frame") {
            image.unwind.eh_frames.push(section.range.start);
        }
    }
    add_symbols(&mut image, &symbols, Binding::Exported, |symbol| {
        Some((*starts.get(symbol.section()?.0.checked_sub(1)?)?)? + symbol.value().into())
    });
    image.symbols.sort();
    Ok(image)
}

fn place(header: &Header, name: String, linker: &mut Linker, image: &mut Image) -> Result<CoffSection, Error> {
    let bytes = match header.coff_file_range().filter(|&(offset, _)| offset != 0) {
        Some((offset, size)) => image.data.slice(offset.into(), size.into()),
        None => Some(SharedBytes::default()),
    };
    image.is_signed |= matches!(&*name, ".llvm_addrsig" | ".rdata$zzz" | ".chks64");
    if name.starts_with(".debug") {
        return Ok(bytes.map_or(CoffSection::Dropped, |bytes| {
            CoffSection::Debug(image.debug.add(&name, StoredSection::plain(bytes)))
        }));
    }
    if has(header, pe::IMAGE_SCN_LNK_REMOVE) || has(header, pe::IMAGE_SCN_LNK_INFO) {
        return Ok(CoffSection::Dropped);
    }
    let bytes = bytes.ok_or_else(|| Error::malformed(format_args!("section {name} ends past the file")))?;
    let mut section = linker.place(name, header.size_of_raw_data.get(LE).into(), header.coff_alignment(), bytes)?;
    set_permissions(&mut section, header);
    Ok(CoffSection::Loaded(section))
}

fn symbol_values<'a, Coff: CoffHeader>(
    symbols: &SymbolTable<'a, &'a [u8], Coff>,
    placed: &[CoffSection],
    linker: &mut Linker,
    image: &mut Image,
) -> Arc<[SymbolValue]> {
    let defined = |symbol: &Coff::Symbol| {
        let offset = u64::from(symbol.value());
        Some(match placed.get(symbol.section()?.0.checked_sub(1)?)? {
            CoffSection::Loaded(section) => SymbolValue { address: section.range.start + offset, in_section: offset },
            CoffSection::Debug(part) => {
                SymbolValue { address: Address(part.offset + offset), in_section: part.offset + offset }
            }
            CoffSection::Dropped => SymbolValue::default(),
        })
    };
    let mut values = vec![SymbolValue::default(); symbols.len()];
    for (index, symbol) in symbols.iter() {
        let default = weak_default(symbols, index);
        values[index.0] = defined(default.unwrap_or(symbol)).unwrap_or_else(|| {
            let name = text(symbol.name(symbols.strings()).unwrap_or_default());
            let address = if symbol.section_number() != pe::IMAGE_SYM_UNDEFINED {
                Address(symbol.value().into())
            } else if let Some(imported) = name.strip_prefix("__imp_") {
                linker.got_slot(image.imports.add(import(imported)))
            } else if let Some(routine) = name.strip_suffix("_fptr").filter(|name| name.contains("__guard_")) {
                linker.got_slot(image.imports.add(Import::named(routine)))
            } else if image.plain_name(&name) == "__ImageBase" {
                IMAGE_BASE
            } else {
                image.imports.add(Import { weak: default.is_some(), ..import(&name) })
            };
            SymbolValue { address, in_section: 0 }
        });
    }
    values.into()
}

/// Every convention but cdecl decorates a C name with its argument bytes. MinGW's C++ names do not say.
fn import(name: &str) -> Import {
    let may_pop = name.contains(['@', '?']) || name.starts_with("__Z") || microsoft::bytes_popped_by(name).is_some();
    Import { pops_nothing: !may_pop, ..Import::named(name) }
}

/// Applies one relocation to a section at `start`. If it writes an address, gives the slot, its size and the address.
///
/// CodeView gives an address as a section and an offset. For that, the whole image is section 1.
fn apply(
    machine: &CoffMachine,
    entry: &pe::ImageRelocation,
    values: &[SymbolValue],
    start: Address,
    is_code_view: bool,
    bytes: &mut [u8],
) -> Option<Option<(Address, u8, Address)>> {
    let (symbol, offset) =
        (values.get(entry.symbol_table_index.get(LE) as usize)?, entry.virtual_address.get(LE).into());
    let Some((origin, field)) = (machine.relocation)(entry.typ.get(LE)) else {
        return (entry.typ.get(LE).0 == 0).then_some(None);
    };
    let (place, target) = (start + offset, symbol.address.offset(field.read(bytes, offset)?));
    let value = match origin {
        CountedFrom::Zero => target.0,
        CountedFrom::Place(past) => target - (place + past),
        CountedFrom::Page => page_distance(target, place),
        CountedFrom::Section if !is_code_view => symbol.in_section.wrapping_add(target - symbol.address),
        CountedFrom::ImageBase | CountedFrom::Section => target - IMAGE_BASE,
        CountedFrom::SectionNumber => 1,
    };
    field.write(bytes, offset, value)?;
    Some(if let (CountedFrom::Zero, Field::Data(size)) = (origin, field) { Some((place, size, target)) } else { None })
}
