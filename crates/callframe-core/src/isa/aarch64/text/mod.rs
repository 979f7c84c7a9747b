//! Instructions as text, spelled as objdump spells them.

mod alias;
mod vector;

use disarm64::{InsnDisplay, InsnOpcode};
use disarm64_defn::InsnOperandKind as Kind;

use super::word::Word;
use crate::base::Address;

/// An instruction's mnemonic and operands, on their way to their usual spelling.
struct Text {
    mnemonic: String,
    operands: Vec<String>,
}

pub fn disassemble(word: Word, pc: Address, name: crate::isa::Namer) -> Option<String> {
    let opcode = word.opcode()?;
    let definition = opcode.definition();
    let mut text = match word.bits(28, 25) {
        0b0000 | 0b0010 if word.0 >> 16 != 0 => vector::scalable(word, definition),
        0b0110 if word.bits(31, 29) & 0b101 == 0 => vector::structure(word)?,
        _ => Text::parse(&opcode.display_at(pc.0).to_string().to_lowercase())?,
    };
    let target = definition.operands.last().and_then(|operand| match operand.kind {
        Kind::ADDR_PCREL26 => Some(word.relative(pc, 25, 0)),
        Kind::ADDR_PCREL19 => Some(word.relative(pc, 23, 5)),
        Kind::ADDR_PCREL14 => Some(word.relative(pc, 18, 5)),
        Kind::ADDR_PCREL9 => Some(word.relative(pc, 13, 5)),
        Kind::ADDR_PCREL21 | Kind::ADDR_ADRP => Some(word.computed_address(pc)),
        _ => None,
    });
    if let (Some(target), Some(operand)) = (target, text.operands.last_mut()) {
        // A page's address names nothing, even where a symbol happens to start there.
        let named = if definition.mnemonic == "adrp" { None } else { name(target, true) };
        *operand = named.unwrap_or_else(|| target.to_string());
    }
    alias::prefer(&mut text, word, definition);
    Some(format!("{} {}", text.mnemonic, text.operands.join(", ")).trim_end().to_owned())
}

impl Text {
    fn parse(line: &str) -> Option<Self> {
        if line.contains("<undefined>") {
            return None;
        }
        let (mnemonic, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let mut depth = 0;
        let separates = |letter| {
            depth += i32::from(matches!(letter, '[' | '{')) - i32::from(matches!(letter, ']' | '}'));
            letter == ',' && depth == 0
        };
        let operands = rest.split(separates).map(str::trim).filter(|operand| !operand.is_empty());
        Some(Self { mnemonic: mnemonic.into(), operands: operands.map(String::from).collect() })
    }

    /// Takes another mnemonic, and keeps only the operands at these positions.
    fn becomes(&mut self, mnemonic: &str, kept: &[usize]) {
        self.mnemonic = mnemonic.into();
        self.operands = kept.iter().filter_map(|&at| self.operands.get(at).cloned()).collect();
    }

    fn with(&mut self, operand: String) -> &mut Self {
        self.operands.push(operand);
        self
    }
}

/// A general register's name. `last` is what number 31 is called.
fn general_name(prefix: char, number: u8, last: &str) -> String {
    if number == 31 { last.into() } else { format!("{prefix}{number}") }
}
