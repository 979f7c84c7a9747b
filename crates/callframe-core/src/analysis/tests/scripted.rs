//! Guards, modes, links and 4-byte registers, on an instruction set whose every instruction is written out.

use std::ops::Range;

use super::IMAGE;
use crate::abi::convention::aapcs64;
use crate::analysis::{Analysis, Exit, Options, Program, State, Value};
use crate::base::{Address, Arch, ByteSize, CodeAddress, DecodeMode, DwarfRegister, Part, Register};
use crate::isa::{self, Addressing, Condition, Effect, Extent, Flow, Instruction, Isa, Lifter, Link, Operand, Roles};

const SP: Register = Register::general(31);
const LINK: Register = Register::general(30);
const OTHER: DecodeMode = DecodeMode { encoding: 1, pending: 0 };

/// An instruction of two bytes, which decodes only in its own mode.
#[derive(Clone)]
struct Line(DecodeMode, Instruction, Vec<Effect>);

struct Script {
    roles: &'static Roles,
    lines: Vec<Line>,
}

fn start() -> Address {
    IMAGE.symbols().iter().find(|symbol| IMAGE.name(symbol) == "f").unwrap().address
}

impl Lifter for &Script {
    fn lift(&mut self, at: CodeAddress, effects: &mut Vec<Effect>) -> Option<Instruction> {
        let line = self.lines.get((at.address - start()) as usize / 2).filter(|line| line.0 == at.mode)?;
        effects.extend(&line.2);
        Some(line.1)
    }
}

/// Lets a lifter borrow the script for as long as any code.
struct Scripted(&'static Script);

impl Isa for Scripted {
    fn arch(&self) -> Arch {
        Arch::Aarch64
    }

    fn roles(&self) -> &'static Roles {
        self.0.roles
    }

    fn code_address(&self, pointer: Address) -> CodeAddress {
        CodeAddress { address: Address(pointer.0 & !1), mode: DecodeMode { encoding: pointer.0 as u8 & 1, pending: 0 } }
    }

    fn lifter<'a>(&self, _: &'a [u8], _: Address) -> Box<dyn Lifter + 'a> {
        Box::new(self.0)
    }

    fn disassemble(&self, _: &[u8], _: CodeAddress, _: crate::isa::Namer) -> Option<String> {
        None
    }

    fn register_name(&self, register: Register) -> &'static str {
        isa::of(self.arch()).register_name(register)
    }

    fn dwarf_number(&self, _: Register) -> Option<DwarfRegister> {
        None
    }

    fn return_address_column(&self) -> DwarfRegister {
        DwarfRegister::NONE
    }
}

fn line(flow: Flow, effects: &[Effect]) -> Line {
    Line(DecodeMode::USUAL, Instruction::plain(2, flow, false, false), effects.into())
}

fn when(guard: Condition, Line(mode, instruction, effects): Line) -> Line {
    Line(mode, Instruction { guard: Some(guard), ..instruction }, effects)
}

fn modes(Range { start, end }: Range<DecodeMode>, Line(_, instruction, effects): Line) -> Line {
    Line(start, Instruction { next_mode: end, ..instruction }, effects)
}

fn move_sp(by: i64) -> Line {
    line(Flow::Next, &[Effect::add(SP, SP, by, 4)])
}

fn leave() -> Line {
    line(Flow::Return(LINK), &[])
}

/// The analysis, and the state at each return.
fn analyse(lines: &[Line]) -> (Analysis, Vec<State>) {
    let roles = Roles { word: 4, part_size: 4, has_guards: true, ..*isa::of(Arch::Aarch64).roles() };
    let script = Box::leak(Box::new(Script { roles: Box::leak(Box::new(roles)), lines: lines.into() }));
    let mut program = Program::new(&IMAGE, Options { convention: Some(&aapcs64::BASE), ..Options::default() });
    program.roles = script.roles;
    program.isa = Box::leak(Box::new(Scripted(script)));
    let (analysis, mut states) = (program.analyse(program.functions().all()[0]), Vec::new());
    program
        .replay(&analysis, |step| states.extend(matches!(step.exit, Exit::Return { .. }).then(|| step.after.clone())));
    (analysis, states)
}

fn depths(lines: &[Line]) -> Vec<Option<i64>> {
    analyse(lines).1.iter().map(|state| state.get(SP).as_cfa_offset().map(|sp| -sp.0)).collect()
}

#[test]
fn a_run_under_one_guard_happens_whole_or_not_at_all() {
    let equal = |line| when(Condition::Equal, line);
    assert_eq!(depths(&[move_sp(-16), equal(move_sp(16)), equal(leave()), move_sp(16), leave()]), [Some(0); 2]);
    assert_eq!(depths(&[move_sp(-16), equal(leave()), move_sp(16), leave()]), [Some(16), Some(0)]);
}

#[test]
fn just_one_of_two_opposite_guards_holds() {
    let pair = [move_sp(-16), when(Condition::Below, move_sp(16)), when(Condition::AboveOrEqual, move_sp(16)), leave()];
    assert_eq!(depths(&pair), [Some(0)]);

    let mut with_new_flags = pair;
    with_new_flags[1].1.sets_flags = true;
    assert_eq!(depths(&with_new_flags), [None]);
}

#[test]
fn a_jump_into_a_guarded_run_does_not_know_the_guard() {
    let branch = line(Flow::Branch { target: start() + 4, condition: Condition::Less }, &[]);
    let equal = |line| when(Condition::Equal, line);
    let skipped_return = [branch, equal(line(Flow::Jump(start() + 4), &[])), equal(leave()), move_sp(-8), leave()];
    assert_eq!(depths(&skipped_return), [Some(0), Some(8)]);
}

#[test]
fn the_mode_follows_pointers_and_the_instruction_before() {
    let (scratch, pending) = (Register::general(9), DecodeMode { pending: 3, ..OTHER });
    let to = |pointer: Address| {
        line(Flow::JumpTo(scratch), &[Effect::copy(scratch, Operand::Constant(pointer.0 as i64), 4)])
    };
    let lines = |pointer| {
        let jump = modes(pending..pending, line(Flow::Jump(start() + 6), &[]));
        [to(pointer), modes(OTHER..pending, move_sp(-8)), jump, modes(OTHER..OTHER, leave())]
    };
    let (analysis, _) = analyse(&lines(start() + 3));
    assert_eq!((analysis.is_complete(), analysis.frame_size), (true, ByteSize(8)));
    assert!(!analyse(&lines(start() + 2)).0.is_complete());
}

#[test]
fn a_call_changes_only_its_own_link() {
    let returns_after_call_through = |link| {
        let call = line(Flow::CallTo { target: Register::general(0), link: Link::Register(link) }, &[]);
        analyse(&[
            line(Flow::Next, &[Effect::copy(Register::general(19), Operand::Register(LINK), 4)]),
            call,
            line(Flow::Return(Register::general(19)), &[]),
        ])
        .0
        .returns_to_caller()
    };
    // The register that holds the return address here is one that the convention preserves.
    assert!(returns_after_call_through(LINK));
    assert!(!returns_after_call_through(Register::general(19)));
}

#[test]
fn a_four_byte_register_is_saved_and_restored() {
    let (single, extent) = (Register::vector(8, Part::Low), Extent::Bytes(4));
    let save = |register, at| Effect::Store { to: Addressing::at(SP, at), value: Operand::Register(register), extent };
    let restore = Effect::Load { to: Some(single), from: Addressing::at(SP, 0), extent, signed: false };
    let body = line(Flow::Next, &[save(single, 0), save(LINK, 4), Effect::Clobber(single), restore]);
    let (_, states) = analyse(&[move_sp(-8), body, move_sp(8), leave()]);
    assert_eq!(states[0].get(single), Value::entry(single));
}
