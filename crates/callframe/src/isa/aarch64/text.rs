//! Instructions as text.

use disarm64::InsnDisplay;

use super::word::Word;
use crate::units::Address;

pub fn disassemble(word: Word, pc: Address, _name: &dyn Fn(Address) -> Option<String>) -> Option<String> {
    let text = disarm64::decoder::decode(word.0)?.display_at(pc.0).to_string();
    Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
}
