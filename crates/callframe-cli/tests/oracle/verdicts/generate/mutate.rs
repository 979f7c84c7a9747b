//! Drops, moves or alters a line, with no regard to what it is for.

use fastrand::Rng;

use crate::verdicts::code::{Case, Step};
use crate::verdicts::machines::{Facts, Register};

/// The case with one change, or as it is if it has nothing to change.
pub fn mutant(facts: &Facts, case: &Case, random: &mut Rng) -> Case {
    (0..20).find_map(|_| attempt(facts, case.clone(), random)).unwrap_or_else(|| case.clone())
}

fn attempt(facts: &Facts, mut case: Case, random: &mut Rng) -> Option<Case> {
    let routine = if random.u32(..4) == 0 { random.usize(..=case.helpers.len()) } else { 0 };
    let steps = case.routine_mut(routine);
    let at = random.usize(..steps.len());
    let step = &steps[at];
    (step.falls_through() && !step.is_label() && step.targets().is_empty()).then_some(())?;
    match random.u32(..3) {
        0 => drop(steps.remove(at)),
        1 => {
            let other = if random.bool() { at + 1 } else { at.checked_sub(1)? };
            steps.swap(at, other);
        }
        _ => alter(facts, &mut steps[at], random)?,
    }
    case.pruned()
}

fn alter(facts: &Facts, step: &mut Step, random: &mut Rng) -> Option<()> {
    let change = facts.word * [-2, -1, 1, 2][random.usize(..4)];
    let (by_place, pick) = (random.bool(), random.usize(..));
    // A pair may not name one register twice.
    let replace = |register: &mut Register, beside: Option<Register>| {
        let fits = |other: &Register| other.vector == register.vector && other != register && Some(*other) != beside;
        let others: Vec<_> = facts.general().filter(fits).collect();
        *register = others[pick % others.len()];
    };
    match step {
        Step::Add(_, amount) => *amount += change,
        Step::Store(_, place) | Step::Load(_, place) if by_place => place.offset += change,
        Step::Point(_, place) | Step::KeepAt(place, _) | Step::UseAt(place, _) | Step::Idiom(_, place) => {
            place.offset += change;
        }
        Step::Push(one, Some(other)) | Step::Pop(one, Some(other)) if by_place => std::mem::swap(one, other),
        Step::Push(register, beside) | Step::Pop(register, beside) => replace(register, *beside),
        Step::Copy(register, beside) | Step::Exchange(register, beside) => replace(register, Some(*beside)),
        Step::Store(register, _) | Step::Load(register, _) | Step::Write(register, _) | Step::Keep(register, _) => {
            replace(register, None);
        }
        _ => return None,
    }
    Some(())
}
