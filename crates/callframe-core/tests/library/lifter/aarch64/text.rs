//! The disassembler against an assembler, and both it and the lifter on arbitrary words.

use std::fs;
use std::process::Command;

use super::{lift, spelled};

const LISTING: &[&str] = &[
    "stp x29, x30, [sp, #-32]!",
    "mov x29, sp",
    "mov w0, #0xffffffff",
    "mov x1, #0xff00ff00ff00ff00",
    "movk x1, #0x12",
    "cmp w0, #0x7",
    "tst x2, x3, lsl #4",
    "cset w0, ne",
    "lsl x0, x1, #3",
    "sxtw x0, w1",
    "ubfx w0, w1, #4, #5",
    "sbfiz x0, x1, #2, #32",
    "umull x0, w1, w2",
    "mov v0.16b, v8.16b",
    "mov x0, v1.d[1]",
    "fcvt d3, s8",
    "st1 {v8.1d, v9.1d, v10.1d, v11.1d}, [sp], #32",
    "ld2 {v31.h, v0.h}[5], [x0], x2",
    "addvl sp, sp, #-3",
    "cntb x12, all, mul #2",
    "str z8, [sp, #2, mul vl]",
    "ldr p4, [sp]",
    "ld2d {z0.d, z1.d}, p1/z, [x6, x7, lsl #3]",
    "paciasp",
    "ret",
];

#[test]
#[ignore = "needs the aarch64-linux-gnu binutils"]
fn assembled_instructions_read_as_they_were_written() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.s"), LISTING.join("\n") + "\n").unwrap();
    let script = "aarch64-linux-gnu-as -march=armv8.5-a+sve a.s -o a.o && aarch64-linux-gnu-objcopy -O binary a.o a";
    assert!(Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap().success());
    let code = fs::read(folder.path().join("a")).unwrap();
    let read: Vec<_> = code.as_chunks().0.iter().map(|&bytes| spelled(u32::from_le_bytes(bytes))).collect();
    assert_eq!(read, LISTING);
}

#[test]
fn nearly_every_word_that_can_be_spelled_can_be_lifted() {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<u32> = (0..50_000).map(|_| random.u32(..)).filter(|&word| !spelled(word).is_empty()).collect();
    let lifted = words.iter().filter(|&&word| lift(word).is_some()).count();
    assert!(words.len() > 15_000 && lifted * 100 > words.len() * 97, "{lifted} of {}", words.len());
}
