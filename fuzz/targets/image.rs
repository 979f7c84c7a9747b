//! Any bytes as a binary file.

#![no_main]

#[path = "../../crates/callframe-cli/tests/cli/image/exercise.rs"]
mod exercise;

use callframe::analysis::{Options, Program};
use callframe::check::{Settings, Unit, check};

const MOST_FUNCTIONS: usize = 16;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(image) = callframe::image::from_bytes("input".as_ref(), bytes.to_vec()) {
        exercise::exercise(&image);
        let program = Program::new(&image, Options::default());
        for function in program.functions().all().iter().take(MOST_FUNCTIONS) {
            program.analyse(*function);
        }
        if program.functions().all().len() <= MOST_FUNCTIONS {
            check(&[Unit { image: &image, options: Options::default() }], Settings::default(), &());
        }
    }
});
