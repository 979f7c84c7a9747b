//! Which instructions fault on a misaligned memory operand.

use iced_x86::{Decoder, DecoderOptions, EncodingKind, Mnemonic};

pub fn is_demanded(bitness: u32, code: &[u8]) -> bool {
    use Mnemonic::*;
    let instruction = Decoder::new(bitness, code, DecoderOptions::NONE).decode();
    let is_wide = instruction.memory_size().size() >= 16;
    match instruction.mnemonic() {
        Movups | Movupd | Movdqu | Lddqu | Pcmpestri | Pcmpestrm | Pcmpistri | Pcmpistrm => false,
        Fnstenv | Fstenv | Fldenv | Fnsave | Fsave | Frstor => false,
        Vmovaps | Vmovapd | Vmovdqa | Vmovdqa32 | Vmovdqa64 | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => is_wide,
        // Every other SSE instruction with a whole vector in memory does, as do `fxsave` and `cmpxchg16b`.
        _ => is_wide && instruction.encoding() == EncodingKind::Legacy,
    }
}
