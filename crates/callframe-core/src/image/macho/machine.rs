//! Mach-O's CPU types, and the relocations of each.

use object::LittleEndian as LE;
use object::macho::{self, RelocationInfo};

use crate::base::bytes::{sign_extend, signed};
use crate::base::{Address, Arch};
use crate::image::link::{Field, Linker, page_distance};

pub fn cpu_name(cpu: u32, subtype: u32) -> String {
    let name = match (cpu, subtype & 0xff) {
        (0x0100_0007, 8) => "x86_64h",
        (0x0100_0007, _) => "x86_64",
        (0x0100_000c, 2) => "arm64e",
        (0x0100_000c, _) => "arm64",
        (0x0200_000c, _) => "arm64_32",
        (7, _) => "32-bit x86 macOS",
        (12, _) => "32-bit Arm",
        (18 | 0x0100_0012, _) => "PowerPC",
        _ => return format!("Mach-O CPU type {cpu:#x}"),
    };
    name.into()
}

pub fn arch_of(cpu: u32) -> Option<Arch> {
    match macho::CpuType(cpu) {
        macho::CPU_TYPE_X86_64 => Some(Arch::X86_64),
        macho::CPU_TYPE_ARM64 => Some(Arch::Aarch64),
        _ => None,
    }
}

/// What relocations refer to.
pub struct MachTargets {
    pub arch: Arch,
    pub symbols: Vec<Address>,
    /// How far each section has moved.
    pub slides: Vec<u64>,
    /// The routine behind each thread-local variable.
    pub thread_local: Address,
}

/// What the entry before a relocation adds to it.
#[derive(Clone, Copy, Default)]
struct Prefix {
    addend: i64,
    subtracted: Option<Address>,
}

impl MachTargets {
    /// The symbol's address. For a section, the place already holds the old address, so this is how far it moved.
    fn value(&self, entry: &RelocationInfo) -> Option<Address> {
        let index = entry.r_symbolnum as usize;
        if entry.r_extern {
            self.symbols.get(index).copied()
        } else {
            self.slides.get(index.checked_sub(1)?).copied().map(Address)
        }
    }

    pub fn relocate(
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
