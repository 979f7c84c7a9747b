//! CodeView's numbers for registers.

use crate::base::Arch;
use crate::base::register::{Register, aarch64, x86};
use crate::debuginfo::model::Base;

/// The pseudo-register that 32-bit code without a frame pointer counts from.
const VIRTUAL_FRAME: u16 = 30006;

pub fn frame_base(arch: Arch, encoded: u8) -> Option<Base> {
    let register = match (arch, encoded) {
        (Arch::I386, 1) => return Some(Base::AlignedStack),
        (Arch::I386, 3) => x86::RBX,
        (Arch::X86_64, 1) => x86::RSP,
        (Arch::I386 | Arch::X86_64, 2) => x86::RBP,
        (Arch::X86_64, 3) => x86::R13,
        (Arch::Aarch64, 1) => aarch64::SP,
        (Arch::Aarch64, 2) => aarch64::x(29),
        _ => return None,
    };
    Some(Base::FrameRegister(register))
}

pub fn base(arch: Arch, number: pdb2::Register) -> Option<Base> {
    if number.0 == VIRTUAL_FRAME { Some(Base::AlignedStack) } else { register(arch, number).map(Base::FrameRegister) }
}

/// The general register with this CodeView number, at 32 or 64 bits.
pub fn register(arch: Arch, pdb2::Register(number): pdb2::Register) -> Option<Register> {
    const WIDE: [Register; 8] = [x86::RAX, x86::RBX, x86::RCX, x86::RDX, x86::RSI, x86::RDI, x86::RBP, x86::RSP];
    let general = |number: u16| Some(Register::general(number as u8));
    match (arch, number) {
        (Arch::Aarch64, 10..=40) => general(number - 10),
        (Arch::Aarch64, 50..=81) => general(number - 50),
        (Arch::I386 | Arch::X86_64, 17..=24) => general(number - 17),
        (Arch::X86_64, 328..=335) => Some(WIDE[usize::from(number - 328)]),
        (Arch::X86_64, 336..=343) => general(number - 336 + 8),
        (Arch::X86_64, 360..=367) => general(number - 360 + 8),
        _ => None,
    }
}
