//! Damaged files give an error or an image, and never a panic.

use std::path::Path;

use callframe_core::image;

use super::exercise::exercise;
use super::{FOREIGN, built, files_in};

const COPIES: u64 = 400;

fn damaged(original: &[u8], seed: u64) -> Vec<u8> {
    let (mut chance, mut bytes) = (fastrand::Rng::with_seed(seed), original.to_vec());
    if chance.u8(..10) == 0 {
        bytes.truncate(chance.usize(..bytes.len()));
        return bytes;
    }
    // Linked files are mostly padding, so the damage goes where there is something.
    let used: Vec<_> = (0..bytes.len()).step_by(8).filter(|&at| bytes[at] != 0).collect();
    for _ in 0..1 << chance.u8(..6) {
        let at = used[chance.usize(..used.len())] + chance.usize(..8);
        let (value, length) =
            ([0, 0xff, 0x7f, 0x80, chance.u8(..)][chance.usize(..5)], [1, 1, 4, 8][chance.usize(..4)]);
        bytes.iter_mut().skip(at).take(length).for_each(|byte| *byte = value);
    }
    bytes
}

fn survives_damage(path: &Path) {
    let original = std::fs::read(path).unwrap();
    let readable = (0..COPIES).filter(|&seed| {
        let read = || image::from_bytes(path, damaged(&original, seed)).map(|image| exercise(&image)).is_ok();
        std::panic::catch_unwind(read).unwrap_or_else(|_| panic!("{} with seed {seed}", path.display()))
    });
    let readable = readable.count() as u64;
    assert!(0 < readable && readable < COPIES, "{readable} copies of {} were read", path.display());
}

#[test]
fn damaged_host_files() {
    let scratch = built(
        "cc -O2 -g -gz -fPIC -c sample.c; cc -shared sample.o -o sample.so; ar rc sample.a sample.o
         cc -O2 -fexceptions -c sample.c -o plain.o",
    );
    files_in(&scratch).iter().for_each(|path| survives_damage(path));
}

#[test]
#[ignore = "needs clang, lld, MinGW and cross compilers"]
fn damaged_files_of_every_format() {
    files_in(&built(FOREIGN)).iter().for_each(|path| survives_damage(path));
}
