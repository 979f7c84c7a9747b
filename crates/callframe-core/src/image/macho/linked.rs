//! Mach-O libraries and executables: what dyld would make of them.

use object::read::macho::{ExportData, Fixup, Nlist, Section as _, Segment as _};
use object::{LittleEndian as LE, macho};
use rustc_hash::FxHashMap;

use super::{MachFile, debug_name, is_in_section, set_permissions, stored_bytes};
use crate::base::{Address, Error};
use crate::image::Image;
use crate::image::bytes::text;
use crate::image::debug::StoredSection;
use crate::image::imports::{Import, Imports};
use crate::image::memory::{Section, Segment};
use crate::image::symbols::{Binding, SymbolKind};

pub fn read(file: &MachFile<'_>, image: &mut Image) -> Result<(), Error> {
    let text_segment = file.segments.iter().find(|segment| segment.name() == b"__TEXT");
    image.base = Address(text_segment.map_or(0, |segment| segment.vmaddr(LE)));
    let segments = file.segments.iter().map(|segment| Segment {
        range: Address(segment.vmaddr(LE))..Address(segment.vmaddr(LE).saturating_add(segment.vmsize(LE))),
        file_offset: segment.fileoff(LE),
        file_size: segment.filesize(LE),
        executable: segment.initprot(LE).0 & macho::VM_PROT_EXECUTE.0 != 0,
        writable: segment.initprot(LE).0 & macho::VM_PROT_WRITE.0 != 0,
    });
    image.memory.segments = segments.collect();
    let mut sections = Vec::new();
    for header in &file.sections {
        let bytes = stored_bytes(header, &image.data);
        if let Some(name) = debug_name(header) {
            image.debug.add(&name, StoredSection::plain(bytes.unwrap_or_default()));
        } else {
            let mut section = Section::new(text(header.name()), Address(header.addr(LE)), header.size(LE), bytes?);
            set_permissions(&mut section, header, image);
            sections.push(section);
        }
    }
    image.memory.set_sections(sections);
    image.imports = Imports::beside(image.sections(), image.target.arch);
    file.add_symbols(image, 0, image.base);

    let defined = file.symbols.iter().filter(|symbol| is_in_section(symbol) && symbol.n_type().0 & macho::N_EXT.0 != 0);
    let defined = defined.map(|symbol| (file.name(symbol), Address(symbol.n_value(LE)))).collect();
    let mut loader = Loader { file, image, defined, slots: Vec::new() };
    let outcome = file.commands.iter().try_for_each(|command| loader.run(*command));
    let Loader { slots, .. } = loader;
    image.warnings.extend(outcome.err().map(|error| format!("the loader's tables are {error}")));
    image.memory.set_slots(slots);
    Ok(())
}

struct Loader<'a> {
    file: &'a MachFile<'a>,
    image: &'a mut Image,
    defined: FxHashMap<&'a [u8], Address>,
    slots: Vec<(Address, Address)>,
}

impl Loader<'_> {
    fn run(&mut self, command: object::read::macho::LoadCommandData<'_, LE>) -> Result<(), Error> {
        let (bytes, base) = (self.file.bytes, self.image.base);
        if let Some(main) = command.entry_point()? {
            self.image.entry_point = Some(base + main.entryoff.get(LE));
        } else if let Some(info) = command.dyld_info()? {
            self.follow_opcodes(info)?;
            self.add_exports(info.exports_trie(LE, bytes)?)?;
        } else if let Some(table) = command.dyld_chained_fixups()? {
            self.follow_chains(table)?;
        } else if let Some(table) = command.dyld_exports_trie()? {
            self.add_exports(table.exports_trie(LE, bytes)?)?;
        } else if command.cmd() == macho::LC_FUNCTION_STARTS {
            for start in command.data::<macho::LinkeditDataCommand<LE>>()?.function_starts(LE, bytes, base.0)? {
                self.image.function_starts.push(Address(start?));
            }
        }
        Ok(())
    }

    /// A fully stripped file has its exports here only.
    fn add_exports(&mut self, exports: object::read::macho::ExportsTrieIterator<'_>) -> Result<(), Error> {
        if !self.defined.is_empty() {
            return Ok(());
        }
        for export in exports.take(self.file.bytes.len() / 8) {
            let export = export?;
            if let ExportData::Regular { address } = *export.data() {
                let address = self.image.base + address;
                let kind = if self.image.is_code(address) { SymbolKind::Function } else { SymbolKind::Data };
                self.image.symbols.add(&text(export.name()), address, kind, Binding::Exported);
            }
        }
        Ok(())
    }

    fn symbol(&mut self, name: &[u8], weak: bool, addend: i64) -> Address {
        let import = || self.image.imports.add(Import { weak, ..Import::named(text(name)) });
        self.defined.get(name).copied().unwrap_or_else(import).offset(addend)
    }

    fn slot(&self, segment: usize, offset: u64) -> Result<Address, Error> {
        // One opcode can stand for any number of slots.
        let is_sound = |at: &&Segment| offset < at.file_size && self.slots.len() < self.file.bytes.len() / 4;
        let segment = self.image.segments().get(segment).filter(is_sound);
        Ok(segment.ok_or_else(|| Error::malformed("a pointer lies outside its segment"))?.range.start + offset)
    }

    /// Bindings come first, because a lazy pointer is also rebased, to the helper that binds it.
    fn follow_opcodes(&mut self, info: &macho::DyldInfoCommand<LE>) -> Result<(), Error> {
        let bytes = self.file.bytes;
        for bind in
            info.binds(LE, bytes, 8)?.chain(info.lazy_binds(LE, bytes, 8)?).chain(info.weak_binds(LE, bytes, 8)?)
        {
            let bind = bind?;
            let weak = bind.flags.0 & macho::BIND_SYMBOL_FLAGS_WEAK_IMPORT.0 != 0;
            let entry = (
                self.slot(bind.segment_index.into(), bind.segment_offset)?,
                self.symbol(bind.symbol, weak, bind.addend),
            );
            self.slots.push(entry);
        }
        for rebase in info.rebases(LE, bytes, 8)? {
            let rebase = rebase?;
            let slot = self.slot(rebase.segment_index.into(), rebase.segment_offset)?;
            let target =
                self.image.unsigned_at(slot, 8).ok_or_else(|| Error::malformed("a pointer lies in no section"))?;
            self.slots.push((slot, Address(target)));
        }
        Ok(())
    }

    fn follow_chains(&mut self, table: &macho::LinkeditDataCommand<LE>) -> Result<(), Error> {
        let (bytes, base) = (self.file.bytes, self.image.base);
        let chains = table.chained_fixups(LE, bytes)?;
        let imports = chains.imports(LE)?.collect::<Result<Vec<_>, _>>()?;
        for starts in chains.segments(LE)? {
            let starts = starts?;
            let index = starts.index() as usize;
            let segment = self.file.segments.get(index).and_then(|segment| segment.data(LE, bytes).ok());
            for fixup in starts.fixups(LE, base.0, segment.unwrap_or_default()) {
                let (offset, fixup) = fixup?;
                let target = match fixup {
                    Fixup::Rebase(rebase) => base + rebase.target_offset,
                    Fixup::Bind(bind) => {
                        let import = imports
                            .get(bind.ordinal as usize)
                            .ok_or_else(|| Error::malformed("an import is missing"))?;
                        self.symbol(import.name, import.weak_import, import.addend.wrapping_add(bind.addend.into()))
                    }
                    _ => crate::image::memory::UNKNOWN_POINTER,
                };
                self.slots.push((self.slot(index, offset)?, target));
            }
        }
        Ok(())
    }
}
