//! The floor for any analysis of an x86-64 file: decodes its code once, on one core, and does nothing with it.
//!
//! `scripts/benchmark decode` times it beside `callframe list`.

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::{Object, ObjectSection, SectionKind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo bench` adds a flag of its own.
    for path in std::env::args_os().skip(1).filter(|argument| argument != "--bench") {
        let bytes = callframe_core::image::SharedBytes::map(path.as_ref())?;
        let (mut instruction, mut count) = (Instruction::default(), 0_u64);
        for section in object::File::parse(&*bytes)?.sections().filter(|section| section.kind() == SectionKind::Text) {
            let mut decoder = Decoder::new(64, section.data()?, DecoderOptions::NONE);
            while decoder.can_decode() {
                decoder.decode_out(&mut instruction);
                std::hint::black_box(&instruction);
                count += 1;
            }
        }
        println!("{count} instructions");
    }
    Ok(())
}
