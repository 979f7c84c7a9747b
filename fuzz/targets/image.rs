//! Any bytes as a binary file.

#![no_main]

#[path = "../../crates/callframe-cli/tests/cli/image/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(image) = callframe::image::from_bytes("input".as_ref(), bytes.to_vec()) {
        exercise::exercise(&image);
    }
});
