//! The data directories of a PE file: exports, imports, base relocations and the load configuration.

use object::read::pe::{ImageNtHeaders, PeFile};
use object::{LittleEndian as LE, pe};
use rustc_hash::FxHashSet;

use super::microsoft;
use crate::base::bytes::unsigned;
use crate::base::{Address, Error};
use crate::image::Image;
use crate::image::bytes::{c_string, text};
use crate::image::imports::Import;
use crate::image::symbols::{Binding, SymbolKind};
use std::ops::Range;

/// How the names of the C runtime's libraries start. Their C functions are cdecl.
const C_RUNTIMES: [&str; 4] = ["api-ms-win-crt-", "msvcr", "ucrtbase", "vcruntime"];

/// Each word that the loader fills, and its value.
type Slots = Vec<(Address, Address)>;

pub fn read<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>, image: &mut Image) {
    let mut slots = Slots::new();
    let base = image.base;
    let directory = |index| file.data_directory(index).map(|at| base + at.virtual_address.get(LE).into());
    if let Some(configuration) = directory(pe::IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG) {
        load_configuration(configuration, image, &mut slots);
    }
    let outcomes = [
        ("export table", exports(file, image)),
        ("import table", imports(file, image, &mut slots)),
        ("table of base relocations", base_relocations(file, image, &mut slots)),
    ];
    for (name, outcome) in outcomes {
        image.warnings.extend(outcome.err().map(|error| format!("the {name} is {error}")));
    }
    image.memory.set_slots(slots);
    if let Some(thread_storage) = directory(pe::IMAGE_DIRECTORY_ENTRY_TLS) {
        let word = u64::from(image.target.arch.word_size());
        let callbacks = image.initial_pointer(thread_storage + 3 * word).unwrap_or_default();
        let starts =
            (0..).map_while(|index| image.initial_pointer(callbacks + index * word).filter(|&at| image.is_code(at)));
        image.function_starts.extend(starts.collect::<Vec<_>>());
    }
}

/// The ranges of x64 code, if the load configuration points at the metadata of code in two instruction sets.
pub fn hybrid_x64_code<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>, image: &Image) -> Option<Vec<Range<Address>>> {
    const METADATA: u64 = 0xc8;
    let start = image.base + file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG)?.virtual_address.get(LE).into();
    let metadata =
        Address(image.unsigned_at(start + METADATA, 8).filter(|_| image.unsigned_at(start, 4) > Some(METADATA))?);
    let (map, count) = (image.base + image.unsigned_at(metadata + 4, 4)?, image.unsigned_at(metadata + 8, 4)?);
    // The low bits of each start give its instruction set.
    let entries = (0..count).map_while(|nth| image.unsigned_at(map + 8 * nth, 8)).filter(|entry| entry & 3 == 2);
    let range = |entry: u64| image.base + (entry & 0xffff_fffc)..image.base + (entry & 0xffff_fffc) + (entry >> 32);
    Some(entries.map(range).collect())
}

fn exports<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>, image: &mut Image) -> Result<(), Error> {
    let Some(table) = file.export_table()? else { return Ok(()) };
    // Some libraries merge their read-only data, virtual tables and all, into `.text`.
    let mut data = FxHashSet::default();
    for (name, index) in table.name_iter() {
        let (name, relative) = (text(table.name_from_pointer(name)?), table.address_by_index(index)?);
        let address = image.base + relative.into();
        let is_data = !image.is_code(address) || microsoft::names_data(&name);
        data.extend(is_data.then_some(relative));
        if !table.is_forward(relative) {
            let kind = if is_data { SymbolKind::Data } else { SymbolKind::Function };
            image.symbols.add(&name, address, kind, Binding::Exported);
        }
    }
    let all = table.addresses().iter().map(|address| address.get(LE));
    let functions = all.filter(|&address| !table.is_forward(address) && !data.contains(&address));
    image.function_starts.extend(functions.map(|address| image.base + address.into()));
    Ok(())
}

/// A name as an object file would spell it: on i386, a C name has an underscore that import tables drop.
fn decorated(name: &str, image: &Image) -> String {
    let is_bare = image.system().decorates_names && !name.contains(['?', '@']);
    if is_bare { format!("_{name}") } else { name.to_owned() }
}

fn imports<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>, image: &mut Image, slots: &mut Slots) -> Result<(), Error> {
    // For each library: its name, the names that it supplies, and their slots.
    let mut libraries = Vec::new();
    if let Some(table) = file.import_table()? {
        let mut descriptors = table.descriptors()?;
        while let Some(library) = descriptors.next()? {
            let (names, slots) = (library.original_first_thunk.get(LE), library.first_thunk.get(LE));
            libraries.push([library.name.get(LE), if names == 0 { slots } else { names }, slots]);
        }
    }
    if let Some(table) = file.delay_load_import_table()? {
        let mut descriptors = table.descriptors()?;
        while let Some(library) = descriptors.next()? {
            let fields = [library.dll_name_rva, library.import_name_table_rva, library.import_address_table_rva];
            libraries.push(fields.map(|field| field.get(LE)));
        }
    }
    let word = image.target.arch.word_size();
    let string = |image: &Image, at: Address| text(c_string(image.bytes_at(at).unwrap_or_default(), 0));
    for fields in libraries {
        let [library, names, first] = fields.map(|field| image.base + field.into());
        let library = string(image, library);
        let is_c_runtime = C_RUNTIMES.iter().any(|prefix| library.to_ascii_lowercase().starts_with(prefix));
        let mut offset = 0;
        while let Some(entry) = image.unsigned_at(names + offset, word).filter(|&entry| entry != 0) {
            if slots.len() > image.data.len() / usize::from(word) {
                return Err(Error::malformed("its lists overlap"));
            }
            let name = match entry >> (8 * word - 1) {
                0 => decorated(&string(image, image.base + entry + 2), image),
                _ => format!("{library}#{}", entry & 0xffff),
            };
            let pops_nothing = is_c_runtime
                && !name.contains(['@', '?'])
                && !name.ends_with("CxxThrowException")
                && microsoft::bytes_popped_by(&name).is_none();
            slots.push((first + offset, image.imports.add(Import { pops_nothing, ..Import::named(name) })));
            offset += u64::from(word);
        }
        image.memory.frozen.push(first..first + offset);
    }
    Ok(())
}

fn base_relocations<Pe: ImageNtHeaders>(file: &PeFile<'_, Pe>, image: &Image, slots: &mut Slots) -> Result<(), Error> {
    let Some(mut blocks) = file.data_directories().relocation_blocks(file.data(), &file.section_table())? else {
        return Ok(());
    };
    while let Some(block) = blocks.next()? {
        let pointers =
            block.filter(|entry| matches!(entry.typ, pe::IMAGE_REL_BASED_HIGHLOW | pe::IMAGE_REL_BASED_DIR64));
        let places = pointers.map(|entry| image.base + entry.virtual_address.into());
        slots.extend(
            places.filter_map(|slot| Some((slot, Address(image.unsigned_at(slot, image.target.arch.word_size())?)))),
        );
    }
    Ok(())
}

/// Names the security cookie, binds the control-flow guard's pointers, and adds the functions in the guard's table.
fn load_configuration(start: Address, image: &mut Image, slots: &mut Slots) {
    let word = image.target.arch.word_size();
    let bytes = image.bytes_at(start).unwrap_or_default();
    let fields = bytes.get(..unsigned(bytes, 0, 4).unwrap_or(0) as usize).unwrap_or_default().to_vec();
    // From the cookie on, each field is one word.
    let cookie_offset = if word == 8 { 0x58 } else { 0x3c };
    let field =
        |index: u64| unsigned(&fields, cookie_offset + index * u64::from(word), word).filter(|&value| value != 0);
    if let Some(cookie) = field(0) {
        image.symbols.add(&decorated("__security_cookie", image), Address(cookie), SymbolKind::Data, Binding::Hidden);
    }
    let mut routines = vec![(3, "__guard_check_icall"), (4, "__guard_dispatch_icall")];
    if word == 8 {
        // The extended guard's pointers, which follow the same conventions.
        routines.extend([(24, "__guard_check_icall"), (25, "__guard_dispatch_icall"), (26, "__guard_dispatch_icall")]);
    }
    for (index, name) in routines {
        let Some(slot) = field(index).map(Address) else { continue };
        let name = decorated(name, image);
        image.function_starts.extend(image.unsigned_at(slot, word).map(Address));
        image.symbols.add(&format!("{name}_fptr"), slot, SymbolKind::Data, Binding::Hidden);
        image.memory.frozen.push(slot..slot + word.into());
        slots.push((slot, image.imports.add(Import::named(name))));
    }
    if let (Some(table), Some(count)) = (field(5), field(6)) {
        let stride = 4 + (field(7).unwrap_or(0) >> 28 & 15) as usize;
        let entries = image.bytes_at(Address(table)).unwrap_or_default().chunks_exact(stride).take(count as usize);
        let starts: Vec<_> = entries.filter_map(|entry| Some(image.base + unsigned(entry, 0, 4)?)).collect();
        image.function_starts.extend(starts);
    }
}
