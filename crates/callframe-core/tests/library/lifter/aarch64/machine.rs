//! Runs instructions under qemu, by way of `runner.c`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use callframe_core::base::register::{Part, Register};

use crate::lifter::model::Registers;

pub const CODE: u64 = 0x2000_0000;
pub const DATA: u64 = 0x4000_0000;
pub const WINDOW: usize = 8192;

#[derive(Clone, PartialEq)]
pub struct State {
    pub registers: Registers,
    pub pc: u64,
    pub flags: u64,
    pub changed: BTreeMap<u64, u8>,
}

/// The state's fields in the runner's order, each with its size. The two that are `None` are pc and the flags.
fn layout() -> impl Iterator<Item = (Option<Register>, usize)> {
    let general = (0..32).map(|number| (Some(Register::general(number)), 8));
    let parts = [(Part::Low, 8), (Part::High, 8), (Part::Rest, 16)];
    let vectors =
        (0..32).flat_map(move |number| parts.map(|(part, bytes)| (Some(Register::vector(number, part)), bytes)));
    let predicates = (0..16).map(|number| (Some(Register::predicate(number)), 4));
    general.chain([(None, 16), (Some(Register::control(0)), 8)]).chain(vectors).chain(predicates)
}

/// The state after each instruction. One that faults leaves pc where it was.
pub fn run(memory: &[u8], cases: &[(u32, State)]) -> Vec<State> {
    let folder = tempfile::tempdir().unwrap();
    let [source, runner, input] = ["runner.c", "runner", "input"].map(|name| folder.path().join(name));
    fs::write(&source, include_str!("runner.c")).unwrap();
    let mut compiler = Command::new("aarch64-linux-gnu-gcc");
    assert!(compiler.args(["-O2", "-static", "-o"]).args([&runner, &source]).status().unwrap().success());

    let mut bytes = memory.to_vec();
    for (word, state) in cases {
        bytes.extend(u64::from(*word).to_le_bytes());
        for (register, size) in layout() {
            let other = u128::from(state.flags) << 64 | u128::from(state.pc);
            bytes.extend_from_slice(
                &register.map_or(other, |register| state.registers[register.index()]).to_le_bytes()[..size],
            );
        }
    }
    fs::write(&input, bytes).unwrap();
    let mut qemu = Command::new("qemu-aarch64");
    qemu.args(["-cpu", "max,sme=off,pauth-impdef=on,sve-default-vector-length=32"]).arg(&runner);
    let output = qemu.current_dir(&folder).stdin(File::open(&input).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));

    let mut rest = &output.stdout[..];
    let mut take = |size| {
        let mut value = [0; 16];
        value[..size].copy_from_slice(rest.split_off(..size).unwrap());
        u128::from_le_bytes(value)
    };
    let mut read = || {
        let mut state = State { registers: [0; Register::COUNT], pc: 0, flags: 0, changed: BTreeMap::new() };
        let changes = take(8);
        for (register, size) in layout() {
            match (register, take(size)) {
                (Some(register), value) => state.registers[register.index()] = value,
                (None, value) => (state.pc, state.flags) = (value as u64, (value >> 64) as u64 & 0xf000_0000),
            }
        }
        state.changed =
            (0..changes).map(|_| take(4)).map(|change| (DATA + (change >> 8) as u64, change as u8)).collect();
        state
    };
    cases.iter().map(|_| read()).collect()
}
