//! The GNU notes of an ELF file: its build ID, and the protections that it claims.

use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, elf};

use super::file::ElfFile;
use crate::base::bytes::unsigned;
use crate::image::Image;

pub fn read(file: &ElfFile, image: &mut Image) {
    let in_sections = file.sections.iter().filter(|at| at.kind == elf::SHT_NOTE).map(|at| file.section_bytes(at).ok());
    let in_segments =
        file.segments.iter().filter(|at| at.kind == elf::PT_NOTE).map(|at| file.data.slice(at.offset, at.file_size));
    for bytes in in_sections.chain(in_segments).flatten() {
        let Ok(notes) = NoteIterator::<elf::FileHeader64<_>>::new(LE, 4, &bytes) else { continue };
        for note in notes.map_while(Result::ok).filter(|note| note.name() == b"GNU") {
            match note.n_type(LE) {
                elf::NT_GNU_BUILD_ID => _ = image.debug.build_id.get_or_insert_with(|| note.desc().to_vec()),
                elf::NT_GNU_PROPERTY_TYPE_0 => {
                    let features = property(note.desc(), file.machine.features, file.machine.arch.word_size());
                    // The first bit is BTI or IBT.
                    image.protects_branches |= features.is_some_and(|bits| bits & 1 == 1);
                }
                _ => {}
            }
        }
    }
}

/// The word of the `wanted` type in a list of properties, each of which is padded to `word` bytes.
fn property(list: &[u8], wanted: u32, word: u8) -> Option<u64> {
    let mut at = 0;
    while unsigned(list, at, 4)? != u64::from(wanted) {
        at += 8 + unsigned(list, at + 4, 4)?.next_multiple_of(word.into());
    }
    unsigned(list, at + 8, 4)
}
