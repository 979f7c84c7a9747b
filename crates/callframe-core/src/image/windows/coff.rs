//! COFF objects: lays them out and applies their relocations.

use std::sync::Arc;

use object::read::coff::{CoffHeader, Symbol as _, SymbolTable};
use object::{LittleEndian as LE, pe};

use super::{add_symbols, foreign_machine, has, microsoft, section_name, set_permissions, target, weak_default};
use crate::base::bytes::{signed, unsigned};
use crate::base::error::Error;
use crate::base::target::Arch;
use crate::base::units::Address;
use crate::image::bytes::{SharedBytes, text};
use crate::image::debug::{PartId, StoredSection};
use crate::image::imports::Import;
use crate::image::link::{BASE, Field, Linker};
use crate::image::memory::Section;
use crate::image::symbols::Binding;
use crate::image::{Image, ImageKind, refusal};

/// What image-relative addresses count from. It lies below the imports, which handlers may be.
const IMAGE_BASE: Address = Address(BASE.0 - 0x1000_0000);

/// A COFF object has no magic number, only a machine and an empty optional header.
pub fn is_object(bytes: &[u8]) -> bool {
    let machine = pe::Machine(unsigned(bytes, 0, 2).unwrap_or(0) as u16);
    let is_known = target(machine).is_ok() || foreign_machine(machine).is_some();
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
enum Placed {
    Loaded(Section),
    Debug(PartId),
    Dropped,
}

/// What a symbol stands for.
#[derive(Clone, Copy, Default)]
struct Value {
    address: Address,
    /// What a section-relative relocation gives.
    in_section: u64,
}

fn read_as<Coff: CoffHeader>(data: &SharedBytes) -> Result<Image, Error> {
    let (bytes, mut offset): (&[u8], _) = (data, 0);
    let header = Coff::parse(bytes, &mut offset)?;
    let mut image = Image::empty(data, target(header.machine())?, ImageKind::Object);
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
        placed.iter().map(|at| if let Placed::Loaded(at) = at { Some(at.range.start) } else { None }).collect();

    let (arch, mut entries_left) = (image.target.arch, bytes.len() / size_of::<pe::ImageRelocation>());
    for (header, placed) in headers.iter().zip(&mut placed) {
        let relocations = header.coff_relocations(bytes)?;
        entries_left =
            entries_left.checked_sub(relocations.len()).ok_or_else(|| Error::malformed("relocations overlap"))?;
        match placed {
            _ if relocations.is_empty() => {}
            Placed::Loaded(section) => {
                let mut bytes = section.bytes.to_vec();
                for entry in relocations {
                    match apply(arch, entry, &values, section.range.start, &mut bytes) {
                        Some(Some((slot, size, target))) => linker.note_pointer(slot, size, target),
                        Some(None) => {}
                        None => linker.note_unapplied(),
                    }
                }
                section.bytes = bytes.into();
            }
            Placed::Debug(part) => {
                let (relocations, values) = (relocations.to_vec(), values.clone());
                let is_code_view = header.raw_name() == b".debug$S";
                let relocate = move |bytes: &mut [u8]| {
                    for entry in &relocations {
                        let entry = if is_code_view { as_one_section(arch, entry, bytes) } else { *entry };
                        apply(arch, &entry, &values, Address(0), bytes);
                    }
                };
                image.debug.relocate(part, Box::new(relocate));
            }
            Placed::Dropped => {}
        }
    }

    let sections =
        placed.into_iter().filter_map(|at| if let Placed::Loaded(section) = at { Some(section) } else { None });
    linker.finish(sections.collect(), &mut image);
    for section in &image.memory.sections {
        if section.name.starts_with(".pdata") && arch == Arch::X86_64 {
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

fn place(
    header: &pe::ImageSectionHeader,
    name: String,
    linker: &mut Linker,
    image: &mut Image,
) -> Result<Placed, Error> {
    let bytes = match header.coff_file_range().filter(|&(offset, _)| offset != 0) {
        Some((offset, size)) => image.data.slice(offset.into(), size.into()),
        None => Some(SharedBytes::default()),
    };
    if name.starts_with(".debug") {
        return Ok(
            bytes.map_or(Placed::Dropped, |bytes| Placed::Debug(image.debug.add(&name, StoredSection::plain(bytes))))
        );
    }
    if has(header, pe::IMAGE_SCN_LNK_REMOVE) || has(header, pe::IMAGE_SCN_LNK_INFO) {
        return Ok(Placed::Dropped);
    }
    let bytes = bytes.ok_or_else(|| Error::malformed(format_args!("section {name} ends past the file")))?;
    let mut section = linker.place(name, header.size_of_raw_data.get(LE).into(), header.coff_alignment(), bytes)?;
    set_permissions(&mut section, header);
    Ok(Placed::Loaded(section))
}

fn symbol_values<'a, Coff: CoffHeader>(
    symbols: &SymbolTable<'a, &'a [u8], Coff>,
    placed: &[Placed],
    linker: &mut Linker,
    image: &mut Image,
) -> Arc<[Value]> {
    let defined = |symbol: &Coff::Symbol| {
        let offset = u64::from(symbol.value());
        Some(match placed.get(symbol.section()?.0.checked_sub(1)?)? {
            Placed::Loaded(section) => Value { address: section.range.start + offset, in_section: offset },
            Placed::Debug(part) => Value { address: Address(part.offset + offset), in_section: part.offset + offset },
            Placed::Dropped => Value::default(),
        })
    };
    let mut values = vec![Value::default(); symbols.len()];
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
            Value { address, in_section: 0 }
        });
    }
    values.into()
}

/// Every convention but cdecl decorates a C name with its argument bytes. MinGW's C++ names do not say.
fn import(name: &str) -> Import {
    let may_pop = name.contains(['@', '?']) || name.starts_with("__Z") || microsoft::bytes_popped_by(name).is_some();
    Import { pops_nothing: !may_pop, ..Import::named(name) }
}

/// CodeView gives an address as a section and an offset. This makes the whole image section 1.
fn as_one_section(arch: Arch, entry: &pe::ImageRelocation, bytes: &mut [u8]) -> pe::ImageRelocation {
    let mut entry = *entry;
    match (arch, entry.typ.get(LE)) {
        (Arch::X86_64, pe::IMAGE_REL_AMD64_SECREL) => entry.typ.set(LE, pe::IMAGE_REL_AMD64_ADDR32NB),
        (Arch::I386, pe::IMAGE_REL_I386_SECREL) => entry.typ.set(LE, pe::IMAGE_REL_I386_DIR32NB),
        (Arch::X86_64, pe::IMAGE_REL_AMD64_SECTION) | (Arch::I386, pe::IMAGE_REL_I386_SECTION) => {
            Field::Data(2).write(bytes, entry.virtual_address.get(LE).into(), 1);
        }
        _ => {}
    }
    entry
}

/// Applies one relocation to a section at `start`. If it writes an address, gives the slot, its size and the address.
fn apply(
    arch: Arch,
    entry: &pe::ImageRelocation,
    values: &[Value],
    start: Address,
    bytes: &mut [u8],
) -> Option<Option<(Address, u8, Address)>> {
    let (symbol, offset) =
        (values.get(entry.symbol_table_index.get(LE) as usize)?, entry.virtual_address.get(LE).into());
    let (kind, place) = (entry.typ.get(LE), start + offset);
    let (size, value, is_pointer) = match (arch, kind) {
        (Arch::X86_64, pe::IMAGE_REL_AMD64_ADDR64) => (8, symbol.address.0, true),
        (Arch::X86_64, pe::IMAGE_REL_AMD64_ADDR32) | (Arch::I386, pe::IMAGE_REL_I386_DIR32) => {
            (4, symbol.address.0, true)
        }
        (Arch::X86_64, pe::IMAGE_REL_AMD64_ADDR32NB) | (Arch::I386, pe::IMAGE_REL_I386_DIR32NB) => {
            (4, symbol.address - IMAGE_BASE, false)
        }
        // REL32 to REL32_5: the instruction ends 4 to 9 bytes after the field starts.
        (Arch::X86_64, pe::RelocationType(to_end @ 4..=9)) => (4, symbol.address - (place + to_end.into()), false),
        (Arch::I386, pe::IMAGE_REL_I386_REL32) => (4, symbol.address - (place + 4), false),
        (Arch::X86_64, pe::IMAGE_REL_AMD64_SECREL) | (Arch::I386, pe::IMAGE_REL_I386_SECREL) => {
            (4, symbol.in_section, false)
        }
        (Arch::X86_64, pe::IMAGE_REL_AMD64_SECTION)
        | (Arch::I386, pe::IMAGE_REL_I386_SECTION)
        | (_, pe::RelocationType(0)) => {
            return Some(None);
        }
        _ => return None,
    };
    let value = Address(value).offset(signed(bytes, offset, size)?);
    Field::Data(size).write(bytes, offset, value.0)?;
    Some(is_pointer.then_some((place, size, value)))
}
