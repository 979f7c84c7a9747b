//! Runs instructions on this processor, through `runner.c`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use callframe_core::base::register::{Part, Register};

use crate::lifter::model::Registers;

pub const CODE: u64 = 0x1110_0000;
pub const DATA: u64 = 0x1230_0000;
pub const WINDOW: usize = 4096;

const HEADER: usize = 16 + 3 * 8;
const RECORD: usize = HEADER + 8 * (2 + 16 + 8) + 32 * 32;

#[derive(Clone)]
pub struct State {
    /// Still [`CODE`] if the instruction faulted.
    pub pc: u64,
    pub flags: u64,
    pub x87_status: u64,
    pub registers: Registers,
    pub changed: BTreeMap<u64, u8>,
}

/// Each register of a record, with its size.
fn layout() -> impl Iterator<Item = (Register, usize)> {
    let words = [1, 0].map(Register::control).into_iter().chain((0..16).map(Register::general));
    let vectors =
        (0..32).flat_map(|number| Part::ALL.map(|part| Register::vector(number, part)).into_iter().zip([8, 8, 16]));
    words.chain((0..8).map(Register::predicate)).map(|register| (register, 8)).chain(vectors)
}

pub fn run(compiler: &str, memory: &[u8], cases: &[([u8; 16], State)]) -> Vec<State> {
    let folder = tempfile::tempdir().unwrap();
    let [source, runner, input] = ["runner.c", "runner", "input"].map(|name| folder.path().join(name));
    fs::write(&source, include_str!("runner.c")).unwrap();
    assert!(Command::new(compiler).args(["-O1", "-static", "-o"]).args([&runner, &source]).status().unwrap().success());

    let mut bytes = memory.to_vec();
    for (code, state) in cases {
        bytes.extend(code);
        bytes.extend([state.pc, state.flags, state.x87_status].map(u64::to_le_bytes).as_flattened());
        layout().for_each(|(register, size)| bytes.extend(&state.registers[register.index()].to_le_bytes()[..size]));
    }
    fs::write(&input, bytes).unwrap();
    let output = Command::new(runner).stdin(File::open(input).unwrap()).output().unwrap();
    let done = output.stdout.len() / (RECORD + WINDOW);
    assert_eq!(
        done,
        cases.len(),
        "the runner ended with {} near {:x?}",
        output.status,
        cases.get(done).map(|case| case.0)
    );
    output.stdout.chunks(RECORD + WINDOW).map(|record| read(record, memory)).collect()
}

fn read(record: &[u8], memory: &[u8]) -> State {
    let mut rest = &record[16..];
    let mut take = |size| {
        let mut bytes = [0; 16];
        bytes[..size].copy_from_slice(rest.split_off(..size).unwrap());
        u128::from_le_bytes(bytes)
    };
    let [pc, flags, x87_status] = [8; 3].map(|size| take(size) as u64);
    let mut registers = [0; Register::COUNT];
    layout().for_each(|(register, size)| registers[register.index()] = take(size));
    let mut changed = BTreeMap::new();
    for (block, (after, before)) in
        (DATA..).step_by(64).zip(rest.chunks(64).zip(memory.chunks(64))).filter(|(_, (a, b))| a != b)
    {
        changed.extend(
            (block..).zip(after.iter().zip(before)).filter(|(_, (a, b))| a != b).map(|(at, (&byte, _))| (at, byte)),
        );
    }
    State { pc, flags, x87_status, registers, changed }
}
