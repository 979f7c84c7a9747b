//! Any bytes as code for each instruction set.

#![no_main]

use callframe::isa;
use callframe::target::{Arch, Platform};
use callframe::units::Address;

libfuzzer_sys::fuzz_target!(|code: &[u8]| {
    let (code, start) = (&code[..code.len().min(32)], Address(0x1000));
    for isa in [Arch::X86_64, Arch::I386, Arch::Aarch64].map(isa::of) {
        let mut effects = Vec::new();
        match isa.lifter(code, start).lift(start, &mut effects) {
            Some(instruction) => assert!((1..=code.len()).contains(&instruction.length.into())),
            None => assert!(effects.is_empty()),
        }
        isa.disassemble(code, start, &|_| None);
        for platform in [Platform::Linux, Platform::Windows] {
            isa.helper(platform, None, code);
        }
    }
});
