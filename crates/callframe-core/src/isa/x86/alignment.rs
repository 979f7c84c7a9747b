//! Which instructions fault on a misaligned memory operand.

use iced_x86::{Decoder, DecoderOptions, EncodingKind, Mnemonic};

pub fn demanded(bitness: u32, code: &[u8]) -> Option<u64> {
    use Mnemonic::*;
    let instruction = Decoder::new(bitness, code, DecoderOptions::NONE).decode();
    let size = Some(instruction.memory_size().size() as u64).filter(|&size| size >= 16)?;
    match instruction.mnemonic() {
        Movups | Movupd | Movdqu | Lddqu | Maskmovdqu | Pcmpestri | Pcmpestrm | Pcmpistri | Pcmpistrm => None,
        Fnstenv | Fstenv | Fldenv | Fnsave | Fsave | Frstor => None,
        Vmovaps | Vmovapd | Vmovdqa | Vmovdqa32 | Vmovdqa64 | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => Some(size),
        // Every other SSE instruction with a whole vector in memory does, as do `fxsave` and `cmpxchg16b`.
        _ => (instruction.encoding() == EncodingKind::Legacy).then_some(16),
    }
}
