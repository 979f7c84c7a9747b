//! The sequence that replaces an indirect jump or a return, so that the processor cannot speculate past it.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register as Iced};

use super::X86;
use super::operand::general;
use crate::base::Register;
use crate::base::register::x86::RSP;

pub enum Retpoline {
    Jumps(Register),
    Returns,
}

/// A call over a `pause` loop, to code that replaces or drops the return address and returns.
pub fn retpoline(isa: &X86, code: &[u8]) -> Option<Retpoline> {
    let &[0xe8, distance, 0, 0, 0, 0xf3, 0x90, ..] = code else { return None };
    let mut decoder = Decoder::new(isa.bitness(), code.get(5 + usize::from(distance)..)?, DecoderOptions::NONE);
    let (first, second) = (decoder.decode(), decoder.decode());
    if second.mnemonic() != Mnemonic::Ret || general(first.memory_base())?.register != RSP {
        return None;
    }
    match (first.mnemonic(), first.op0_register(), first.memory_displacement64()) {
        (Mnemonic::Mov, Iced::None, 0) => Some(Retpoline::Jumps(general(first.op1_register())?.register)),
        (Mnemonic::Lea, Iced::RSP, 8) | (Mnemonic::Lea, Iced::ESP, 4) => Some(Retpoline::Returns),
        _ => None,
    }
}
