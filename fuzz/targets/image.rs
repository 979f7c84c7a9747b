//! Any bytes as a binary file.

#![no_main]

#[path = "../../crates/callframe-cli/tests/cli/image/exercise.rs"]
mod exercise;

use callframe_core::analysis::{Options, Program};
use callframe_core::check::{Settings, Unit, check};
use callframe_core::debuginfo::DebugInfo;

const MOST_FUNCTIONS: usize = 16;

/// Handing small jobs to other threads takes longer than doing them, and blurs the coverage.
fn use_one_thread() {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
}

libfuzzer_sys::fuzz_target!(init: use_one_thread(), |bytes: &[u8]| {
    let Ok(image) = callframe_core::image::from_bytes("input".as_ref(), bytes.to_vec()) else { return };
    exercise::exercise(&image);
    let (image, debug) = DebugInfo::attach(image);
    let program = Program::new(&image, Options::default());
    let functions = program.functions().all();
    for function in functions.iter().take(MOST_FUNCTIONS) {
        debug.frames_at(function.address);
        debug.function_at(function.address);
        debug.signature_at(function.address);
    }
    if functions.len() <= MOST_FUNCTIONS {
        check(&[Unit { image: &image, options: Options::default() }], Settings::default(), &());
    } else {
        functions.iter().take(MOST_FUNCTIONS).for_each(|function| drop(program.analyse(*function)));
    }
});
