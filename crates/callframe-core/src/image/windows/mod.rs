//! COFF objects, and PE libraries and executables.

mod coff;
mod directories;
mod expansion;
mod handlers;
mod machine;
pub(super) mod microsoft;
mod pe;

pub(super) use coff::{is_object, read as read_object};
pub(super) use machine::CoffMachine;
use object::LittleEndian as LE;
use object::pe::{self as format, ImageSectionHeader};
use object::read::coff::{CoffHeader, Symbol as _, SymbolTable};
pub(super) use pe::{is_image, read as read_image};

use super::Image;
use super::bytes::text;
use super::memory::Section;
use super::symbols::{Binding, Symbol, SymbolKind};
use crate::base::Address;

fn has(header: &ImageSectionHeader, flag: format::SectionFlags) -> bool {
    header.characteristics.get(LE).0 & flag.0 != 0
}

fn section_name(header: &ImageSectionHeader, strings: object::StringTable<'_>) -> String {
    text(header.name(strings).unwrap_or(header.raw_name()))
}

fn set_permissions(section: &mut Section, header: &ImageSectionHeader) {
    section.executable = has(header, format::IMAGE_SCN_MEM_EXECUTE) || has(header, format::IMAGE_SCN_CNT_CODE);
    section.writable = has(header, format::IMAGE_SCN_MEM_WRITE);
}

/// The symbol that a weak one stands for when nothing else defines it.
fn weak_default<'a, Coff: CoffHeader>(
    table: &SymbolTable<'a, &'a [u8], Coff>,
    index: object::SymbolIndex,
) -> Option<&'a Coff::Symbol> {
    table.symbol(index).ok().filter(|symbol| symbol.has_aux_weak_external())?;
    table.symbol(table.aux_weak_external(index).ok()?.default_symbol()).ok()
}

/// Adds a COFF symbol table. `external` is the binding of its external symbols.
fn add_symbols<'a, Coff: CoffHeader>(
    image: &mut Image,
    table: &SymbolTable<'a, &'a [u8], Coff>,
    external: Binding,
    address_of: impl Fn(&Coff::Symbol) -> Option<Address>,
) {
    for (index, raw) in table.iter() {
        let default = weak_default(table, index);
        let binding = match raw.storage_class() {
            format::IMAGE_SYM_CLASS_EXTERNAL | format::IMAGE_SYM_CLASS_WEAK_EXTERNAL => external,
            format::IMAGE_SYM_CLASS_STATIC | format::IMAGE_SYM_CLASS_LABEL => Binding::Local,
            _ => continue,
        };
        let Some(address) = address_of(default.unwrap_or(raw)) else { continue };
        let name = text(raw.name(table.strings()).unwrap_or_default());
        image.unnamed_labels.extend(name.starts_with("..@").then_some(address));
        // Sections and the compilers' own labels.
        if name.is_empty() || name.starts_with(['.', '$']) || name.starts_with("__ehinfo$") {
            continue;
        }
        let kind = match image.section_at(address) {
            _ if raw.derived_type() == format::IMAGE_SYM_DTYPE_FUNCTION => SymbolKind::Function,
            Some(section) if section.executable && !is_linker_list(&name) => SymbolKind::Untyped,
            _ => SymbolKind::Data,
        };
        let name = image.symbols.copy_name(&name);
        image.symbols.list.push(Symbol { weak: default.is_some(), ..Symbol::new(name, address, kind, binding) });
    }
}

/// MinGW's linker puts its lists of constructors at the end of `.text`.
fn is_linker_list(name: &str) -> bool {
    name.ends_with("TOR_LIST__")
}
