//! The operands that `disarm64` does not spell: lists of vector registers, and those of SVE.

use disarm64::{Insn, InsnOperand};
use disarm64_defn::InsnClass as Class;
use disarm64_defn::InsnOperandClass as OperandClass;
use disarm64_defn::InsnOperandKind as Kind;
use disarm64_defn::InsnOperandQualifier as Qualifier;

use super::{Text, general_name};
use crate::isa::aarch64::operands::{OperandShape, Scalable, Structure, element_size};
use crate::isa::aarch64::word::Word;

const SIZES: [&str; 5] = ["b", "h", "s", "d", "q"];
/// Stands for an operand that names no register and is not spelled out.
const ELIDED: &str = "...";

pub fn structure(word: Word) -> Option<Text> {
    let Structure { registers, bytes_each, shape } = Structure::of(word)?;
    let size = word.bits(11, 10) as usize;
    let arrangement = format!("{}{}", (8 << word.bits(30, 30)) >> size, SIZES[size]);
    let (suffix, lanes, index) = match shape {
        OperandShape::Whole => ("1".into(), arrangement, String::new()),
        OperandShape::Interleaved => (registers.to_string(), arrangement, String::new()),
        OperandShape::Replicated => (format!("{registers}r"), arrangement, String::new()),
        OperandShape::Lane { offset } => {
            (registers.to_string(), SIZES[bytes_each.ilog2() as usize].into(), format!("[{}]", offset / bytes_each))
        }
    };
    let names: Vec<_> = (0..registers).map(|at| format!("v{}.{lanes}", (word.d() + at) % 32)).collect();
    let mut operands =
        vec![format!("{{{}}}{index}", names.join(", ")), format!("[{}]", general_name('x', word.n(), "sp"))];
    if word.bit(23) {
        operands.push(general_name('x', word.m(), &format!("#{}", registers * bytes_each)));
    }
    Some(Text { mnemonic: format!("{}{suffix}", if word.bit(22) { "ld" } else { "st" }), operands })
}

/// Spells every register and address, and the immediates that bear on a frame.
pub fn scalable(word: Word, definition: &Insn) -> Text {
    let operands = definition.operands.iter().map(|operand| scalable_operand(word, definition, operand));
    Text { mnemonic: definition.mnemonic.into(), operands: operands.filter(|text| !text.is_empty()).collect() }
}

fn scalable_operand(word: Word, definition: &Insn, operand: &InsnOperand) -> String {
    let qualifier = qualifier(word, definition, operand);
    let size = [Qualifier::S_B, Qualifier::S_H, Qualifier::S_S, Qualifier::S_D, Qualifier::S_Q]
        .iter()
        .position(|&size| Some(size) == qualifier)
        .map(|at| SIZES[at]);
    let suffix = match qualifier {
        Some(Qualifier::P_Z) => "/z".into(),
        Some(Qualifier::P_M) => "/m".into(),
        _ => size.map(|size| format!(".{size}")).unwrap_or_default(),
    };
    let prefix = if matches!(qualifier, Some(Qualifier::W | Qualifier::WSP)) { 'w' } else { 'x' };
    let name: &str = operand.kind.into();
    let index = if name.contains("INDEX") { format!("[{ELIDED}]") } else { String::new() };
    match Scalable::of(word, definition, operand) {
        Some(Scalable::General(number)) => general_name(prefix, number, &format!("{prefix}zr")),
        Some(Scalable::GeneralOrStack(number)) => general_name(prefix, number, "sp"),
        Some(Scalable::Element(number)) => format!("{}{number}", size.unwrap_or("v")),
        Some(Scalable::Vectors { first, count, stride }) => {
            let names: Vec<_> =
                (0..count).map(|at| format!("z{}{suffix}{index}", (first + at * stride) % 32)).collect();
            if name.contains('x') { format!("{{{}}}", names.join(", ")) } else { names.concat() }
        }
        Some(Scalable::Predicates { first, count: 1 }) => format!("p{first}{suffix}"),
        Some(Scalable::Predicates { first, .. }) => format!("{{p{first}{suffix}, p{}{suffix}}}", (first + 1) % 16),
        Some(Scalable::Address) => address(word, definition, name.trim_start_matches("SVE_ADDR_")),
        _ => match operand.kind {
            Kind::SVE_SIMM6 => format!("#{}", word.signed(10, 5)),
            Kind::SVE_PATTERN | Kind::SVE_PATTERN_SCALED => {
                let factor = if operand.kind == Kind::SVE_PATTERN { 1 } else { word.bits(19, 16) + 1 };
                match (word.bits(9, 5), factor) {
                    (31, 1) => String::new(),
                    (_, 1) => pattern(word),
                    _ => format!("{}, mul #{factor}", pattern(word)),
                }
            }
            _ => ELIDED.into(),
        },
    }
}

/// A definition lists an operand's qualifiers in the order in which its class encodes them.
fn qualifier(word: Word, definition: &Insn, operand: &InsnOperand) -> Option<Qualifier> {
    // A vector that lists none is like the first operand.
    let follows =
        operand.qualifiers.is_empty() && operand.class != OperandClass::PRED_REG && definition.operands.len() > 2;
    let operand = if follows { definition.operands.first()? } else { operand };
    let (first, size) = (*operand.qualifiers.first()?, word.bits(23, 22));
    if operand.qualifiers.iter().all(|&other| other == first) {
        return Some(first);
    }
    let variant = match definition.class {
        Class::SVE_SIZE_BHSD | Class::SVE_SIZE_BHS => size,
        Class::SVE_SIZE_HSD => size.checked_sub(1)?,
        Class::SVE_SIZE_SD => size & 1,
        Class::SVE_MOVPRFX => size << 1 | word.bits(16, 16),
        Class::SVE_CPY => size << 1 | word.bits(14, 14),
        Class::SVE_PRED_ZM => word.bits(4, 4),
        Class::SVE_INDEX => (size << 5 | word.bits(20, 16)).trailing_zeros(),
        Class::SVE_SHIFT_PRED => (size << 2 | word.bits(9, 8)).checked_ilog2()?,
        Class::SVE_SHIFT_UNPRED => (size << 2 | word.bits(20, 19)).checked_ilog2()?,
        _ => return None,
    };
    operand.qualifiers.get(variant as usize).copied()
}

fn pattern(word: Word) -> String {
    match word.bits(9, 5) {
        0 => "pow2".into(),
        count @ 1..=8 => format!("vl{count}"),
        power @ 9..=13 => format!("vl{}", 1 << (power - 5)),
        29 => "mul4".into(),
        30 => "mul3".into(),
        31 => "all".into(),
        other => format!("#{other}"),
    }
}

fn address(word: Word, definition: &Insn, form: &str) -> String {
    let (base, element) = (general_name('x', word.n(), "sp"), element_size(definition.mnemonic));
    let (count, unit) = match form {
        "RI_S9xVL" => (word.scalable_offset(), ", mul vl"),
        "RI_S4xVL" => (word.signed(19, 16), ", mul vl"),
        "RI_S4x2xVL" => (word.signed(19, 16) * 2, ", mul vl"),
        "RI_S4x3xVL" => (word.signed(19, 16) * 3, ", mul vl"),
        "RI_S4x4xVL" => (word.signed(19, 16) * 4, ", mul vl"),
        "RI_S4x16" => (word.signed(19, 16) * 16, ""),
        "RI_S4x32" => (word.signed(19, 16) * 32, ""),
        _ if form.starts_with("RI_U6") => (i64::from(word.bits(21, 16)) << element, ""),
        _ => {
            let shift = if element == 0 { String::new() } else { format!(", lsl #{element}") };
            return match form.get(..2) {
                Some("RR" | "RX" | "RM") => format!("[{base}, {}{shift}]", general_name('x', word.m(), "xzr")),
                Some("RZ") => format!("[{base}, z{}{ELIDED}]", word.m()),
                Some("ZI" | "ZX" | "ZZ") => format!("[z{}{ELIDED}]", word.n()),
                _ => format!("[{base}, {ELIDED}]"),
            };
        }
    };
    if count == 0 { format!("[{base}]") } else { format!("[{base}, #{count}{unit}]") }
}
