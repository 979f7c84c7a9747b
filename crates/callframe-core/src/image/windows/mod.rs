//! COFF objects, and PE libraries and executables.

mod coff;
mod directories;
mod expansion;
mod handlers;
pub(super) mod microsoft;
mod pe;

pub(super) use coff::{is_object, read as read_object};
use object::LittleEndian as LE;
use object::pe::{self as format, ImageSectionHeader};
use object::read::coff::{CoffHeader, Symbol as _, SymbolTable};
pub(super) use pe::{is_image, read as read_image};

use super::bytes::text;
use super::memory::Section;
use super::symbols::{Binding, Symbol, SymbolKind};
use super::{Image, refusal};
use crate::base::error::Error;
use crate::base::target::{Arch, Platform, Target};
use crate::base::units::Address;

/// The instruction sets that Windows has run on and callframe does not read.
fn foreign_machine(machine: format::Machine) -> Option<&'static str> {
    match machine.0 {
        0xaa64 | 0xa641 | 0xa64e => Some("Windows on Arm"),
        0x1c0 | 0x1c2 | 0x1c4 => Some("32-bit Arm"),
        0x200 => Some("Itanium"),
        0x5032 | 0x5064 => Some("RISC-V"),
        _ => None,
    }
}

fn target(machine: format::Machine) -> Result<Target, Error> {
    let arch = match machine {
        format::IMAGE_FILE_MACHINE_AMD64 => Arch::X86_64,
        format::IMAGE_FILE_MACHINE_I386 => Arch::I386,
        _ => {
            let number = format!("COFF machine {:#x}", machine.0);
            return Err(refusal::instruction_set(foreign_machine(machine).unwrap_or(&number)));
        }
    };
    Ok(Target { arch, platform: Platform::Windows })
}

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
