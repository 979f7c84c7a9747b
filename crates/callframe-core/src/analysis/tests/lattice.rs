//! The join is that of a lattice, on values and on states, and slots never overlap.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::IMAGE;
use crate::analysis::domain::Snapshots;
use crate::analysis::{KnownSlot, Machine, Options, Program, State, Table, Term, Value};
use crate::base::{CfaOffset, Part, Register};

/// One of few values, so that two often agree.
fn value(random: &mut Rng, machine: &mut Machine, program: &Program) -> Value {
    let (code, small) = (program.functions().all()[0].address, random.i64(0..3));
    let table = Table { address: code, entry_size: [4, 8][random.usize(..2)], signed: false, scale: 1 };
    let value = match random.u8(..9) {
        0 => Value::UNKNOWN,
        1 => Value::constant(small),
        2 | 3 => Value::constant(code.0 as i64 + small),
        4 => Value::entry(Register::general(small as u8)),
        5 => Value::entry(Register::vector(1, Part::ALL[small as usize])),
        6 => Value::at_cfa(CfaOffset(-8 * small)),
        7 => machine.terms.intern(Term::Table(table), small),
        _ => [Value::CANARY, Value::RETURN_ADDRESS][random.usize(..2)],
    };
    value.presumed_if(random.u8(..4) == 0)
}

fn state(random: &mut Rng, machine: &mut Machine, program: &Program) -> State {
    let mut state = machine.entry_state();
    for _ in 0..random.u8(..12) {
        let value = value(random, machine, program);
        match random.u8(..3) {
            0 => state.set(Register::general(random.u8(..3)), value),
            1 => state.set(Register::vector(random.u8(..2), Part::Low), value),
            _ => {
                let at = Value::at_cfa(CfaOffset(-4 * random.i64(1..8)));
                state.erase(at, state.size_of(value).into());
                if !value.is_unknown() {
                    state.add(KnownSlot { at, value });
                }
            }
        }
    }
    state
}

/// All that a state says, in an order that does not depend on how it came about.
fn claims(state: &State, machine: &Machine) -> BTreeSet<(Value, Value)> {
    let registers = machine.roles.all.iter().map(|register| (Value::entry(register), state.get(register)));
    registers.chain(state.slots().map(|slot| (slot.at, slot.value))).collect()
}

fn join(machine: &mut Machine, left: &State, right: &State) -> State {
    let (mut snapshots, mut joined) = (Snapshots::new(machine.roles.general_count, 1), left.clone());
    let id = snapshots.add(left);
    let has_changed = snapshots.join(id, right, machine);
    snapshots.load(id, &mut joined);
    assert_eq!(has_changed, claims(&joined, machine) != claims(left, machine));
    joined
}

#[test]
fn values_form_a_lattice() {
    let (program, mut random) = (Program::new(&IMAGE, Options::default()), Rng::with_seed(1));
    let (mut machine, mut choices) = (program.new_machine(program.convention()), 0);
    for _ in 0..20_000 {
        let [a, b, c] = [(); 3].map(|()| value(&mut random, &mut machine, &program));
        let (ab, bc) = (machine.join(a, b), machine.join(b, c));
        assert_eq!(machine.join(a, a), a);
        assert_eq!(machine.join(b, a), ab);
        assert_eq!(machine.join(ab, c), machine.join(a, bc), "{a:?} {b:?} {c:?}");
        assert_eq!(machine.join(ab, a), ab);
        choices += usize::from(machine.terms.alternatives(ab).len() > 1);
    }
    assert!(choices > 500);
}

#[test]
fn states_form_a_lattice() {
    let (program, mut random) = (Program::new(&IMAGE, Options::default()), Rng::with_seed(2));
    let machine = &mut program.new_machine(program.convention());
    for _ in 0..500 {
        let [a, b, c] = [(); 3].map(|()| state(&mut random, machine, &program));
        let (ab, bc) = (join(machine, &a, &b), join(machine, &b, &c));
        let equal = [
            (join(machine, &a, &a), a.clone()),
            (join(machine, &b, &a), ab.clone()),
            (join(machine, &ab, &c), join(machine, &a, &bc)),
            (join(machine, &ab, &b), ab.clone()),
        ];
        for (left, right) in equal {
            assert_eq!(claims(&left, machine), claims(&right, machine), "{a:?}\n{b:?}\n{c:?}");
        }
    }
}

#[test]
fn erasing_removes_just_the_slots_that_overlap() {
    let (program, mut random) = (Program::new(&IMAGE, Options::default()), Rng::with_seed(3));
    let machine = &mut program.new_machine(program.convention());
    for _ in 0..2_000 {
        let before = state(&mut random, machine, &program);
        let bytes = |slot: KnownSlot| slot.at.offset()..slot.at.offset() + i64::from(before.size_of(slot.value));
        let mut seen = BTreeSet::new();
        assert!(before.slots().flat_map(bytes).all(|byte| seen.insert(byte)), "{before:?}");

        let (start, size, mut after) = (random.i64(-40..0), random.i64(1..20), before.clone());
        after.erase(Value::at_cfa(CfaOffset(start)), size);
        let spared = before.slots().filter(|&slot| bytes(slot).all(|byte| !(start..start + size).contains(&byte)));
        assert!(after.slots().eq(spared));
    }
}
