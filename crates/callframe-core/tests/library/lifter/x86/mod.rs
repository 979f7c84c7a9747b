//! The x86 lifter against the processor that runs the tests.

mod cases;
mod machine;

use std::collections::BTreeMap;

use callframe_core::base::register::x86::RSP;
use callframe_core::base::register::{Bank, Register, RegisterSet};
use callframe_core::base::target::Arch;
use callframe_core::base::units::Address;
use callframe_core::base::units::CodeAddress;
use callframe_core::isa::effect::{Addressing, Condition, Effect, Extent, Flow, Instruction, Operand, StateChange};
use callframe_core::isa::{self, Isa};
use fastrand::Rng;

use super::model::Model;
use cases::{CONDITIONS, DIRECTION};
use machine::{CODE, DATA, State, WINDOW};

const DRAWS: usize = 120_000;
/// For each mnemonic with memory, and for each without. The integer ones have many more forms.
const MOST_CASES: usize = 6;
const MOST_INTEGER_CASES: usize = 40;

/// What would harm the runner, what gives a new answer each time, and what the lifter simplifies by design.
#[rustfmt::skip]
const LEFT_OUT: [&str; 38] = [
    "sys", "int", "popf", "wr", "rd", "xrstor", "xsave", "fxrstor", "xbegin", "lds", "les", "lfs", "lgs", "lss", "far ",
    "cpuid", "tpause", "umwait", "lsl", "fs", "gs", "ss,", "ds,", "es,", "pop ss", "pop ds", "pop es", "zmm", "tmm",
    "sgdt", "sidt", "sldt", "smsw", "str ", "vmcall", "vmmcall", "vmfunc", "pause",
];

#[test]
#[ignore = "needs an x86-64 Linux host with AVX"]
fn x86_64_instructions_do_what_their_effects_say() {
    agree(isa::of(Arch::X86_64), "x86_64-linux-gnu-gcc");
}

#[test]
#[ignore = "needs i686-linux-gnu-gcc, and an x86 Linux host with AVX"]
fn i386_instructions_do_what_their_effects_say() {
    agree(isa::of(Arch::I386), "i686-linux-gnu-gcc");
}

struct Case {
    mnemonic: String,
    text: String,
    instruction: Instruction,
    effects: Vec<Effect>,
}

fn is_left_out(text: &str) -> bool {
    let starts_word = |part: &str| text.match_indices(part).any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric));
    let is_x87 = text.starts_with('f') && !text.contains(':') && !text.starts_with("fxrstor");
    !is_x87 && LEFT_OUT.into_iter().any(starts_word)
}

/// Runs each instruction twice. The second state differs in each general register that the effects do not mention.
fn agree(isa: &dyn Isa, compiler: &str) {
    let mut random = Rng::with_seed(isa.arch().word_size().into());
    let memory: Vec<u8> = (0..WINDOW).map(|_| random.u8(..)).collect();
    let (mut cases, mut runs, mut counts) = (Vec::new(), Vec::new(), BTreeMap::new());
    for _ in 0..DRAWS {
        let (code, mut effects) = (cases::code(&mut random, isa.arch() == Arch::X86_64), Vec::new());
        let Some(instruction) = isa.lifter(&code, Address(CODE)).lift(CodeAddress::usual(Address(CODE)), &mut effects)
        else {
            continue;
        };
        let text = isa.disassemble(&code, CodeAddress::usual(Address(CODE)), &|_, _| None).unwrap();
        let mnemonic = text.split(' ').next().unwrap().to_owned();
        let count = counts.entry((mnemonic.clone(), text.contains('['))).or_insert(0);
        let most = if text.contains("mm") { MOST_CASES } else { MOST_INTEGER_CASES };
        // Intel and AMD differ on a transfer with a 16-bit operand.
        let is_narrow_transfer = code[0] == 0x66 && instruction.flow != Flow::Next;
        if *count >= most
            || is_narrow_transfer
            || is_left_out(&text)
            || matches!(instruction.flow, Flow::Trap | Flow::Leave)
        {
            continue;
        }
        *count += 1;
        let mut mentioned: RegisterSet =
            effects.iter().flat_map(|effect| effect.read().chain(effect.written())).collect();
        mentioned.insert(RSP);
        if let Flow::JumpTo(target) | Flow::CallTo { target, .. } = instruction.flow {
            mentioned.insert(target);
        }
        let state = cases::state(&mut random, isa);
        let mut other = state.clone();
        for register in (isa.roles().all - mentioned).iter().filter(|register| register.is_general()) {
            other.registers[register.index()] = cases::value(&mut random, isa, register);
        }
        runs.extend([(code, state), (code, other)]);
        cases.push(Case { mnemonic, text, instruction, effects });
    }

    let results = machine::run(compiler, &memory, &runs);
    let read = |address: u64| memory.get(address.wrapping_sub(DATA) as usize).copied().unwrap_or(0);
    let (mut ran, mut faults) = (Vec::new(), BTreeMap::new());
    for (case, (runs, results)) in cases.iter().zip(runs.chunks(2).zip(results.chunks(2))) {
        // Only the window's bytes are known, and not those of the runner's own image.
        let is_outside = ["[rip", "[eip", "[0x"].iter().any(|address| case.text.contains(address));
        if results[0].pc == CODE || is_outside {
            continue;
        }
        ran.push(&case.mnemonic);
        if let Some(fault) =
            wrong_result(isa, case, &runs[0].1, &results[0], &read).or_else(|| undeclared_read(case, results))
        {
            let code = &runs[0].0[..case.instruction.length.into()];
            faults.insert(&case.mnemonic, format!("{code:02x?} {}: {fault}", case.text));
        }
    }
    assert!(faults.is_empty(), "{}", faults.into_values().collect::<Vec<_>>().join("\n"));
    let count = ran.len();
    ran.sort_unstable();
    ran.dedup();
    println!("{}: {count} instructions ran, with {} mnemonics", isa.arch(), ran.len());
    assert!(ran.len() > 500);
}

fn wrong_result(isa: &dyn Isa, case: &Case, before: &State, after: &State, read: &dyn Fn(u64) -> u8) -> Option<String> {
    let (word, Instruction { length, flow, sets_flags, .. }) = (isa.arch().word_size(), case.instruction);
    let next = CODE + u64::from(length);
    let mut effects = case.effects.clone();
    let target = |register: Register| {
        Model::run(&case.effects, &before.registers, read, &after.registers).registers[register.index()]
    };
    let goes_there = match flow {
        Flow::Jump(to) | Flow::Call { target: to, .. } => after.pc == to.0,
        Flow::Branch { target, condition } => holds(condition, before.flags)
            .filter(|_| effects.is_empty())
            .map_or(after.pc == next || after.pc == target.0, |taken| after.pc == if taken { target.0 } else { next }),
        Flow::JumpTo(to) | Flow::CallTo { target: to, .. } | Flow::Return(to) => target(to) == Some(after.pc.into()),
        _ => after.pc == next,
    };
    if !goes_there {
        return Some(format!("control went to {:#x}", after.pc));
    }
    if let Flow::Call { .. } | Flow::CallTo { .. } = flow {
        let (value, extent) = (Operand::Constant(next as i64), Extent::Bytes(word.into()));
        effects.extend([
            Effect::add(RSP, RSP, -i64::from(word), word),
            Effect::Store { to: Addressing::at(RSP, 0), value, extent },
        ]);
    }

    let mut model = Model::run(&effects, &before.registers, read, &after.registers);
    for value in model.registers[..16].iter_mut().flatten() {
        *value &= (1 << (8 * word)) - 1;
    }
    // MXCSR's low bits are status, and a load of the x87 control word fixes its reserved bits.
    for (register, free) in [(Register::control(0), 0x3f), (Register::control(1), 0xe0c0)] {
        let real = after.registers[register.index()];
        model.registers[register.index()] = model.registers[register.index()].map(|value| value & !free | real & free);
    }
    let registers = isa.roles().all.iter().filter(|register| !matches!(register.bank(), Bank::X87(_)));
    let wrong_comparison = || {
        use Condition::{Above, Below, Equal, Greater, Less, Negative};
        let differs = |&one: &Condition| model.meets(one).is_some_and(|met| Some(met) != holds(one, after.flags));
        [Equal, Below, Above, Less, Greater, Negative].into_iter().find(differs).filter(|_| sets_flags)
    };
    let wrong = model.wrong_register(registers).or_else(|| model.wrong_byte(&after.changed));
    wrong
        .or_else(|| wrong_comparison().map(|one| format!("{one:?} is misjudged")))
        .or_else(|| wrong_mode(case, before, after))
}

fn wrong_mode(case: &Case, before: &State, after: &State) -> Option<String> {
    let (mut pushed, mut direction) = (Some(0), 0);
    for effect in &case.effects {
        match effect {
            Effect::Change(StateChange::X87(count)) => pushed = Some(*count),
            Effect::Change(StateChange::X87Unknown) => pushed = None,
            Effect::Change(StateChange::Direction(true)) => direction = DIRECTION,
            _ => {}
        }
    }
    let checks = [
        ("the x87 stack", pushed.is_none_or(|pushed| (after.x87_status >> 11) & 7 == (-pushed & 7) as u64)),
        ("the direction flag", after.flags & DIRECTION == direction),
        ("a condition flag", case.instruction.sets_flags || (before.flags ^ after.flags) & CONDITIONS == 0),
    ];
    checks.into_iter().find(|check| !check.1).map(|(what, _)| format!("{what} is not as declared"))
}

fn undeclared_read(case: &Case, results: &[State]) -> Option<String> {
    let mut written = case.effects.iter().filter_map(Effect::written);
    let differs =
        written.any(|register| results[0].registers[register.index()] != results[1].registers[register.index()]);
    // The x87 registers are not seeded.
    let stores_differ = results[0].changed != results[1].changed && !case.text.starts_with('f');
    (differs || stores_differ).then(|| "the result depends on an undeclared register".into())
}

fn holds(condition: Condition, flags: u64) -> Option<bool> {
    let [carry, zero, sign, overflow] = [0, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
    Some(match condition {
        Condition::Equal => zero,
        Condition::Below => carry,
        Condition::Above => !carry && !zero,
        Condition::Less => sign != overflow,
        Condition::Greater => sign == overflow && !zero,
        Condition::Negative => sign,
        Condition::Other => return None,
        _ => !holds(condition.negated(), flags)?,
    })
}
