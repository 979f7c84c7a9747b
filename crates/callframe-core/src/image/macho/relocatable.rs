//! Mach-O objects. Their sections already have addresses, and refer to each other by distance with no relocation,
//! so they all move by the same amount.

use std::sync::Arc;

use object::LittleEndian as LE;
use object::macho;
use object::read::macho::{Nlist, Section as _};

use super::machine::MachTargets;
use super::{MachFile, debug_name, is_in_section, set_permissions, stored_bytes};
use crate::base::{Address, Error};
use crate::image::Image;
use crate::image::bytes::text;
use crate::image::debug::StoredSection;
use crate::image::imports::Import;
use crate::image::link::{BASE, Linker};

const SLIDE: u64 = BASE.0 + 0x1000;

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
    let targets = Arc::new(MachTargets { symbols: symbols.collect(), arch: image.target.arch, slides, thread_local });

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
