//! Which registers the vector operands name. Both the lifter and the disassembler need it.

use disarm64::{Insn, InsnOperand};
use disarm64_defn::InsnFlags as Flags;
use disarm64_defn::InsnOperandClass as Class;
use disarm64_defn::InsnOperandKind as Kind;

use super::word::Word;

/// The register list of an Advanced SIMD load or store.
pub struct Structure {
    pub registers: u8,
    /// The bytes of memory that go with each register.
    pub bytes_each: u8,
    pub shape: OperandShape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OperandShape {
    /// One register after the other.
    Whole,
    Interleaved,
    /// One element, copied to every lane.
    Replicated,
    /// The lane that starts at this byte.
    Lane {
        offset: u8,
    },
}

impl Structure {
    pub fn of(word: Word) -> Option<Self> {
        let (size, wide) = (word.bits(11, 10), word.bit(30));
        let ordered = word.is(0xbfbf_fc00, 0x0d01_8400);
        if !word.bit(23) && word.m() != 0 && !ordered {
            return None;
        }
        if !word.bit(24) {
            let (registers, shape) = match word.bits(15, 12) {
                _ if word.bit(21) => return None,
                0b0111 => (1, OperandShape::Whole),
                0b1010 => (2, OperandShape::Whole),
                0b0110 => (3, OperandShape::Whole),
                0b0010 => (4, OperandShape::Whole),
                _ if size == 0b11 && !wide => return None,
                0b1000 => (2, OperandShape::Interleaved),
                0b0100 => (3, OperandShape::Interleaved),
                0b0000 => (4, OperandShape::Interleaved),
                _ => return None,
            };
            return Some(Self { registers, bytes_each: 8 << u8::from(wide), shape });
        }
        let offset = (word.bits(30, 30) << 3 | word.bits(12, 10)) as u8;
        let (bytes_each, shape) = match word.bits(15, 14) {
            0b11 if word.bit(22) && !word.bit(12) => (1 << size, OperandShape::Replicated),
            0b10 if offset % 8 == 1 => (8, OperandShape::Lane { offset: offset - 1 }),
            scale @ 0..3 if offset.is_multiple_of(1 << scale) => (1 << scale, OperandShape::Lane { offset }),
            _ => return None,
        };
        Some(Self { registers: (word.bits(13, 13) << 1 | word.bits(21, 21)) as u8 + 1, bytes_each, shape })
    }
}

/// What an operand of an SVE or SME instruction names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalable {
    /// 31 is the zero register.
    General(u8),
    /// 31 is sp.
    GeneralOrStack(u8),
    /// The low element of a vector register.
    Element(u8),
    Vectors {
        first: u8,
        count: u8,
        stride: u8,
    },
    Predicates {
        first: u8,
        count: u8,
    },
    Address,
    /// An immediate, or matrix storage, which no convention preserves in registers.
    Other,
}

impl Scalable {
    /// Gives `None` for the operands of recent SME extensions, which are not decoded.
    pub fn of(word: Word, definition: &Insn, operand: &InsnOperand) -> Option<Self> {
        let field = || {
            operand
                .bit_fields
                .last()
                .map(|field| word.bits((field.lsb + field.width - 1).into(), field.lsb.into()) as u8)
        };
        let list = |first, count| Self::Vectors { first, count, stride: 1 };
        let predicate = |first| Self::Predicates { first, count: 1 };
        Some(match operand.kind {
            Kind::Rd_SP | Kind::Rn_SP | Kind::SVE_Rn_SP => Self::GeneralOrStack(field()?),
            Kind::SVE_Vd | Kind::SVE_Vn | Kind::SVE_Vm | Kind::Vd => Self::Element(field()?),
            Kind::SVE_Zd | Kind::SVE_Zt | Kind::SVE_Zn | Kind::SVE_Zm_5 | Kind::SVE_Zm_16 => list(field()?, 1),
            Kind::SVE_Za_5 | Kind::SVE_Za_16 | Kind::SME_Zm => list(field()?, 1),
            Kind::SVE_Zn_INDEX | Kind::SVE_Zn_5_INDEX => list(word.n(), 1),
            Kind::SVE_Zm3_INDEX | Kind::SVE_Zm3_22_INDEX | Kind::SVE_Zm3_19_INDEX => list(word.m() & 7, 1),
            Kind::SVE_Zm3_10_INDEX | Kind::SVE_Zm3_11_INDEX => list(word.m() & 7, 1),
            Kind::SVE_Zm4_INDEX | Kind::SVE_Zm4_11_INDEX => list(word.m() & 15, 1),
            Kind::SVE_Zn0_INDEX | Kind::SVE_Zn1_17_INDEX | Kind::SVE_Zn2_18_INDEX | Kind::SVE_Zn3_22_INDEX => {
                list(word.n(), 1)
            }
            Kind::SVE_Zd0_INDEX | Kind::SVE_Zd1_17_INDEX | Kind::SVE_Zd2_18_INDEX | Kind::SVE_Zd3_22_INDEX => {
                list(word.d(), 1)
            }
            Kind::SVE_Zm1_23_INDEX | Kind::SVE_Zm2_22_INDEX | Kind::SVE_Zm3_12_INDEX => list(word.m(), 1),
            Kind::SME_Zm_INDEX1 | Kind::SME_Zm_INDEX2 | Kind::SME_Zm_INDEX3_1 | Kind::SME_Zm_INDEX3_2 => {
                list(field()?, 1)
            }
            Kind::SME_Zm_INDEX3_10 | Kind::SME_Zm_INDEX4_1 | Kind::SME_Zm_INDEX4_10 => list(field()?, 1),
            Kind::SVE_ZnxN | Kind::SVE_ZtxN => list(field()?, list_length(definition)),
            Kind::SME_Zdnx2 => list(word.d() & !1, 2),
            Kind::SME_Zdnx4 => list(word.d() & !3, 4),
            Kind::SME_Znx2 => list(word.n() & !1, 2),
            Kind::SME_Znx4 => list(word.n() & !3, 4),
            Kind::SME_Zmx2 => list(word.m() & !1, 2),
            Kind::SME_Zmx4 => list(word.m() & !3, 4),
            Kind::SME_Ztx2_STRIDED => Self::Vectors { first: word.d() & 0b10111, count: 2, stride: 8 },
            Kind::SME_Ztx4_STRIDED => Self::Vectors { first: word.d() & 0b10011, count: 4, stride: 4 },
            Kind::SME_PNd3 | Kind::SME_PNg3 => predicate(8 + field()?),
            Kind::SME_PNn3_INDEX1 | Kind::SME_PNn3_INDEX2 => predicate(8 + field()?),
            Kind::SME_PnT_Wm_imm => predicate(word.n() & 15),
            Kind::SME_Pdx2 => Self::Predicates { first: word.d() & 14, count: 2 },
            Kind::SME_PdxN => Self::Predicates { first: field()?, count: 2 },
            Kind::SME_ZAda_1b | Kind::SME_ZAda_2b | Kind::SME_ZAda_3b | Kind::SME_list_of_64bit_tiles => Self::Other,
            _ => match operand.class {
                Class::INT_REG => Self::General(field()?),
                Class::PRED_REG => predicate(field()?),
                Class::ADDRESS => Self::Address,
                Class::IMMEDIATE | Class::ZA_ACCESS | Class::SYSTEM => Self::Other,
                _ => return None,
            },
        })
    }
}

/// The length of an SVE register list, whose three bits the definition keeps as flags.
fn list_length(definition: &Insn) -> u8 {
    let bit = |flag, value| if definition.flags.contains(flag) { value } else { 0 };
    let length = bit(Flags::HAS_OPCODE_DEPENDENT_FIELD_1, 1)
        | bit(Flags::HAS_OPCODE_DEPENDENT_FIELD_2, 2)
        | bit(Flags::HAS_OPCODE_DEPENDENT_FIELD_4, 4);
    length.max(1)
}

/// The base-2 logarithm of the bytes in each element that an SVE load or store moves.
pub fn element_size(mnemonic: &str) -> usize {
    mnemonic.bytes().last().and_then(|last| b"bhwdq".iter().position(|&size| size == last)).unwrap_or(0)
}
