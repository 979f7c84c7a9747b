//! Mach-O objects. Their sections already have addresses, and refer to each other by distance with no relocation,
//! so they all move by the same amount.

use std::sync::Arc;

use object::LittleEndian as LE;
use object::macho::{self, RelocationInfo};
use object::read::macho::{Nlist, Section as _};

use super::{MachFile, debug_name, is_in_section, set_permissions, stored_bytes};
use crate::base::bytes::{sign_extend, signed};
use crate::base::error::Error;
use crate::base::target::Arch;
use crate::base::units::Address;
use crate::image::Image;
use crate::image::bytes::text;
use crate::image::debug::StoredSection;
use crate::image::imports::Import;
use crate::image::link::{BASE, Field, Linker, page_distance};

const SLIDE: u64 = BASE.0 + 0x1000;

/// What relocations refer to.
struct Targets {
    arch: Arch,
    symbols: Vec<Address>,
    /// How far each section has moved.
    slides: Vec<u64>,
    /// The routine behind each thread-local variable.
    thread_local: Address,
}

pub fn read(file: &MachFile<'_>, image: &mut Image) -> Result<(), Error> {
    let mut linker = Linker::new(image);
    let mut sections = Vec::new();
    let mut debug_parts = Vec::new();
    let mut entries_left = file.bytes.len() / size_of::<macho::Relocation<LE>>();
    for header in &file.sections {
        let (bytes, entries) = (stored_bytes(header, &image.data), header.relocations(LE, file.bytes)?);
        entries_left =
            entries_left.checked_sub(entries.len()).ok_or_else(|| Error::malformed("relocations overlap"))?;
        if let Some(name) = debug_name(header) {
            debug_parts
                .push((image.debug.add(&name, StoredSection::plain(bytes.unwrap_or_default())), entries.to_vec()));
        } else {
            let mut section =
                linker.place_at(text(header.name()), Address(header.addr(LE)) + SLIDE, header.size(LE), bytes?)?;
            section.shown = Address(header.addr(LE));
            set_permissions(&mut section, header, image);
            sections.push((section, entries));
        }
    }
    let thread_local = image.imports.add(Import::named("__tlv_bootstrap"));
    let symbols = file.symbols.iter().map(|symbol| match symbol.n_type().0 & 0xee {
        0 => {
            let weak = symbol.n_desc(LE).0 & macho::N_WEAK_REF.0 != 0;
            image.imports.add(Import { weak, ..Import::named(text(file.name(symbol))) })
        }
        _ => Address(symbol.n_value(LE)) + if is_in_section(symbol) { SLIDE } else { 0 },
    });
    let slides = file.sections.iter().map(|header| if debug_name(header).is_some() { 0 } else { SLIDE }).collect();
    let targets = Arc::new(Targets { symbols: symbols.collect(), arch: image.target.arch, slides, thread_local });

    for (section, entries) in sections.iter_mut().filter(|(_, entries)| !entries.is_empty()) {
        let mut bytes = section.bytes.to_vec();
        targets.relocate(entries, section.range.start, &mut bytes, Some(&mut linker));
        section.bytes = bytes.into();
    }
    for (part, entries) in debug_parts.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        let targets = targets.clone();
        image.debug.relocate(&part, Box::new(move |bytes| targets.relocate(&entries, Address(0), bytes, None)));
    }
    linker.finish(sections.into_iter().map(|(section, _)| section).collect(), image);
    file.add_symbols(image, SLIDE, Address(SLIDE));
    Ok(())
}

/// What the entry before a relocation adds to it.
#[derive(Clone, Copy, Default)]
struct Prefix {
    addend: i64,
    subtracted: Option<Address>,
}

impl Targets {
    /// The symbol's address. For a section, the place already holds the old address, so this is how far it moved.
    fn value(&self, entry: &RelocationInfo) -> Option<Address> {
        let index = entry.r_symbolnum as usize;
        if entry.r_extern {
            self.symbols.get(index).copied()
        } else {
            self.slides.get(index.checked_sub(1)?).copied().map(Address)
        }
    }

    fn relocate(
        &self,
        entries: &[macho::Relocation<LE>],
        start: Address,
        bytes: &mut [u8],
        mut linker: Option<&mut Linker>,
    ) {
        let mut prefix = Prefix::default();
        for entry in entries.iter().map(|entry| entry.info(LE)) {
            match (self.arch, entry.r_type) {
                (Arch::Aarch64, macho::ARM64_RELOC_ADDEND) => prefix.addend = sign_extend(entry.r_symbolnum.into(), 24),
                (Arch::Aarch64, macho::ARM64_RELOC_SUBTRACTOR) | (Arch::X86_64, macho::X86_64_RELOC_SUBTRACTOR) => {
                    prefix.subtracted = self.value(&entry);
                }
                _ => {
                    let applied = self.apply(&entry, std::mem::take(&mut prefix), start, bytes, linker.as_deref_mut());
                    if let (None, Some(linker)) = (applied, &mut linker) {
                        linker.note_unapplied();
                    }
                }
            }
        }
    }

    fn apply(
        &self,
        entry: &RelocationInfo,
        prefix: Prefix,
        start: Address,
        bytes: &mut [u8],
        linker: Option<&mut Linker>,
    ) -> Option<()> {
        let (offset, size) = (u64::from(entry.r_address), 1 << entry.r_length);
        let (place, stored) = (start + offset, signed(bytes, offset, size)?);
        let target = self.value(entry)?.offset(prefix.addend);
        // Type 0 is an address or a difference on both instruction sets.
        if entry.r_type.0 == 0 || entry.r_type == macho::ARM64_RELOC_AUTHENTICATED_POINTER && self.arch == Arch::Aarch64
        {
            let target = target.offset(if entry.r_type.0 == 0 { stored } else { (stored as i32).into() });
            if let (None, Some(linker)) = (prefix.subtracted, linker) {
                linker.note_pointer(place, size, target);
            }
            return Field::Data(size).write(bytes, offset, target - prefix.subtracted.unwrap_or_default());
        }
        let linker = linker?;
        let mut descriptor_slot = || {
            let descriptor = linker.got_slot(self.thread_local);
            linker.got_slot(descriptor)
        };
        let (field, value) = match (self.arch, entry.r_type) {
            (Arch::X86_64, _) if !entry.r_extern => return Some(()),
            (Arch::X86_64, kind) => {
                let target = match kind {
                    macho::X86_64_RELOC_GOT | macho::X86_64_RELOC_GOT_LOAD => linker.got_slot(target),
                    macho::X86_64_RELOC_TLV => descriptor_slot(),
                    _ => target,
                };
                (Field::Data(size), target.offset(stored) - (place + size.into()))
            }
            (_, macho::ARM64_RELOC_BRANCH26) => (Field::BRANCH_26, target - place),
            (_, macho::ARM64_RELOC_PAGE21) => (Field::Adrp, page_distance(target, place)),
            (_, macho::ARM64_RELOC_PAGEOFF12) => (Field::PageOffset, target.0),
            (_, macho::ARM64_RELOC_GOT_LOAD_PAGE21) => (Field::Adrp, page_distance(linker.got_slot(target), place)),
            (_, macho::ARM64_RELOC_GOT_LOAD_PAGEOFF12) => (Field::PageOffset, linker.got_slot(target).0),
            (_, macho::ARM64_RELOC_TLVP_LOAD_PAGE21) => (Field::Adrp, page_distance(descriptor_slot(), place)),
            (_, macho::ARM64_RELOC_TLVP_LOAD_PAGEOFF12) => (Field::PageOffset, descriptor_slot().0),
            (_, macho::ARM64_RELOC_POINTER_TO_GOT) => {
                (Field::Data(size), linker.got_slot(target) - if entry.r_pcrel { place } else { Address(0) })
            }
            _ => return None,
        };
        field.write(bytes, offset, value)
    }
}
