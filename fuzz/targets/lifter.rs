//! Any bytes as code for each instruction set.

#![no_main]

use callframe_core::base::target::{Arch, Platform};
use callframe_core::base::units::Address;
use callframe_core::base::units::CodeAddress;
use callframe_core::isa;

libfuzzer_sys::fuzz_target!(|code: &[u8]| {
    let (code, start) = (&code[..code.len().min(32)], Address(0x1000));
    for isa in [Arch::X86_64, Arch::I386, Arch::Aarch64].map(isa::of) {
        let mut effects = Vec::new();
        match isa.lifter(code, start).lift(CodeAddress::usual(start), &mut effects) {
            Some(instruction) => assert!((1..=code.len()).contains(&instruction.length.into())),
            None => assert!(effects.is_empty()),
        }
        isa.disassemble(code, CodeAddress::usual(start), &|_, _| None);
        for platform in [Platform::Linux, Platform::Windows] {
            isa.helper(platform, None, code);
        }
    }
});
