//! What each type of static relocation computes, from the three processor supplements.

use object::elf::*;

use crate::base::target::Arch;
use crate::image::link::Field;

/// A formula. S is the symbol, A the addend, P the place, and G(x) the GOT slot that holds x.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// The bytes stay as they are: a marker, or a thread-local offset, whose value does not matter.
    Keep,
    /// S + A
    Absolute,
    /// S + A - P
    Relative,
    /// Page(S + A) - Page(P)
    Page,
    /// S + A - GOT
    FromGot,
    /// GOT + A - P
    GotRelative,
    /// G(S) + A
    Slot,
    /// G(S) + A - P
    SlotRelative,
    /// Page(G(S)) - Page(P)
    SlotPage,
    /// G(S) + A - GOT
    SlotFromGot,
    /// G(S) - Page(GOT)
    SlotFromGotPage,
}

/// What a relocation refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Symbol,
    /// Thread-local data that only the loader can work out.
    Loader,
}

pub fn describe(arch: Arch, kind: RelocationType) -> Option<(Formula, Field, Subject)> {
    let (symbol, loader) = match arch {
        Arch::X86_64 => (x86_64(kind), x86_64_thread_local(kind)),
        Arch::I386 => (i386(kind), i386_thread_local(kind)),
        Arch::Aarch64 => (aarch64(kind), aarch64_thread_local(kind)),
    };
    let with = |subject| move |(formula, field)| (formula, field, subject);
    symbol.map(with(Subject::Symbol)).or(loader.map(with(Subject::Loader)))
}

fn x86_64(kind: RelocationType) -> Option<(Formula, Field)> {
    let (formula, size) = match kind {
        R_X86_64_64 => (Formula::Absolute, 8),
        R_X86_64_32 | R_X86_64_32S => (Formula::Absolute, 4),
        R_X86_64_16 => (Formula::Absolute, 2),
        R_X86_64_8 => (Formula::Absolute, 1),
        R_X86_64_PC64 => (Formula::Relative, 8),
        R_X86_64_PC32 | R_X86_64_PLT32 => (Formula::Relative, 4),
        R_X86_64_PC16 => (Formula::Relative, 2),
        R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX => (Formula::SlotRelative, 4),
        R_X86_64_GOTPCREL64 => (Formula::SlotRelative, 8),
        R_X86_64_GOT32 => (Formula::SlotFromGot, 4),
        R_X86_64_GOT64 | R_X86_64_GOTPLT64 => (Formula::SlotFromGot, 8),
        R_X86_64_GOTOFF64 | R_X86_64_PLTOFF64 => (Formula::FromGot, 8),
        R_X86_64_GOTPC32 => (Formula::GotRelative, 4),
        R_X86_64_GOTPC64 => (Formula::GotRelative, 8),
        R_X86_64_NONE | R_X86_64_TLSDESC_CALL | R_X86_64_SIZE32 | R_X86_64_SIZE64 => (Formula::Keep, 1),
        R_X86_64_DTPOFF32 | R_X86_64_DTPOFF64 | R_X86_64_TPOFF32 | R_X86_64_TPOFF64 => (Formula::Keep, 1),
        _ => return None,
    };
    Some((formula, Field::Data(size)))
}

fn x86_64_thread_local(kind: RelocationType) -> Option<(Formula, Field)> {
    matches!(kind, R_X86_64_TLSGD | R_X86_64_TLSLD | R_X86_64_GOTTPOFF | R_X86_64_GOTPC32_TLSDESC)
        .then_some((Formula::SlotRelative, Field::Data(4)))
}

fn i386(kind: RelocationType) -> Option<(Formula, Field)> {
    let (formula, size) = match kind {
        R_386_32 => (Formula::Absolute, 4),
        R_386_16 => (Formula::Absolute, 2),
        R_386_8 => (Formula::Absolute, 1),
        R_386_PC32 | R_386_PLT32 => (Formula::Relative, 4),
        R_386_PC16 => (Formula::Relative, 2),
        R_386_GOT32 | R_386_GOT32X => (Formula::SlotFromGot, 4),
        R_386_GOTOFF => (Formula::FromGot, 4),
        R_386_GOTPC => (Formula::GotRelative, 4),
        R_386_NONE | R_386_TLS_DESC_CALL | R_386_SIZE32 => (Formula::Keep, 1),
        R_386_TLS_LE | R_386_TLS_LE_32 | R_386_TLS_LDO_32 => (Formula::Keep, 1),
        _ => return None,
    };
    Some((formula, Field::Data(size)))
}

fn i386_thread_local(kind: RelocationType) -> Option<(Formula, Field)> {
    let formula = match kind {
        R_386_TLS_IE => Formula::Slot,
        R_386_TLS_GD | R_386_TLS_LDM | R_386_TLS_GOTIE | R_386_TLS_IE_32 | R_386_TLS_GOTDESC => Formula::SlotFromGot,
        _ => return None,
    };
    Some((formula, Field::Data(4)))
}

const BRANCH_19: Field = Field::Branch { at: 5, bits: 19 };

fn aarch64(kind: RelocationType) -> Option<(Formula, Field)> {
    Some(match kind {
        R_AARCH64_ABS64 => (Formula::Absolute, Field::Data(8)),
        R_AARCH64_ABS32 => (Formula::Absolute, Field::Data(4)),
        R_AARCH64_ABS16 => (Formula::Absolute, Field::Data(2)),
        R_AARCH64_PREL64 => (Formula::Relative, Field::Data(8)),
        // 314 is R_AARCH64_PLT32.
        R_AARCH64_PREL32 | RelocationType(314) => (Formula::Relative, Field::Data(4)),
        R_AARCH64_PREL16 => (Formula::Relative, Field::Data(2)),
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => (Formula::Relative, Field::BRANCH_26),
        R_AARCH64_CONDBR19 | R_AARCH64_LD_PREL_LO19 => (Formula::Relative, BRANCH_19),
        R_AARCH64_TSTBR14 => (Formula::Relative, Field::Branch { at: 5, bits: 14 }),
        R_AARCH64_ADR_PREL_LO21 => (Formula::Relative, Field::Adr),
        R_AARCH64_ADR_PREL_PG_HI21 | R_AARCH64_ADR_PREL_PG_HI21_NC => (Formula::Page, Field::Adrp),
        R_AARCH64_ADD_ABS_LO12_NC
        | R_AARCH64_LDST8_ABS_LO12_NC
        | R_AARCH64_LDST16_ABS_LO12_NC
        | R_AARCH64_LDST32_ABS_LO12_NC
        | R_AARCH64_LDST64_ABS_LO12_NC
        | R_AARCH64_LDST128_ABS_LO12_NC => (Formula::Absolute, Field::PageOffset),
        R_AARCH64_MOVW_UABS_G0 | R_AARCH64_MOVW_UABS_G0_NC | R_AARCH64_MOVW_SABS_G0 => {
            (Formula::Absolute, Field::Move { group: 0 })
        }
        R_AARCH64_MOVW_UABS_G1 | R_AARCH64_MOVW_UABS_G1_NC | R_AARCH64_MOVW_SABS_G1 => {
            (Formula::Absolute, Field::Move { group: 1 })
        }
        R_AARCH64_MOVW_UABS_G2 | R_AARCH64_MOVW_UABS_G2_NC | R_AARCH64_MOVW_SABS_G2 => {
            (Formula::Absolute, Field::Move { group: 2 })
        }
        R_AARCH64_MOVW_UABS_G3 => (Formula::Absolute, Field::Move { group: 3 }),
        R_AARCH64_ADR_GOT_PAGE => (Formula::SlotPage, Field::Adrp),
        R_AARCH64_LD64_GOT_LO12_NC => (Formula::Slot, Field::PageOffset),
        R_AARCH64_GOT_LD_PREL19 => (Formula::SlotRelative, BRANCH_19),
        R_AARCH64_LD64_GOTPAGE_LO15 => (Formula::SlotFromGotPage, Field::SlotOffset),
        R_AARCH64_NONE | RelocationType(256) => (Formula::Keep, Field::Data(1)),
        _ => return None,
    })
}

fn aarch64_thread_local(kind: RelocationType) -> Option<(Formula, Field)> {
    Some(match kind {
        R_AARCH64_TLSGD_ADR_PAGE21 | R_AARCH64_TLSIE_ADR_GOTTPREL_PAGE21 | R_AARCH64_TLSDESC_ADR_PAGE21 => {
            (Formula::SlotPage, Field::Adrp)
        }
        R_AARCH64_TLSGD_ADD_LO12_NC
        | R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC
        | R_AARCH64_TLSDESC_LD64_LO12
        | R_AARCH64_TLSDESC_ADD_LO12 => (Formula::Slot, Field::PageOffset),
        R_AARCH64_TLSIE_LD_GOTTPREL_PREL19 | R_AARCH64_TLSDESC_LD_PREL19 => (Formula::SlotRelative, BRANCH_19),
        RelocationType(512..=573) | R_AARCH64_TLS_DTPREL => (Formula::Keep, Field::Data(1)),
        _ => return None,
    })
}

/// Whether the slot is a TLS descriptor, whose first word is a function that keeps a private convention.
pub fn is_descriptor(arch: Arch, kind: RelocationType) -> bool {
    match arch {
        Arch::X86_64 => matches!(kind, R_X86_64_GOTPC32_TLSDESC | R_X86_64_TLSDESC),
        Arch::I386 => matches!(kind, R_386_TLS_GOTDESC | R_386_TLS_DESC),
        Arch::Aarch64 => matches!(kind, RelocationType(560..=564) | R_AARCH64_TLSDESC),
    }
}
