//! Cuts failing cases down while they fail in the same way.

use super::code::{Case, Entry, Step};
use super::{Bench, Failure};

/// Below this many steps, every two are also dropped together, as a push and its pop must be.
const FEW_STEPS: usize = 16;

/// All the failures take each round together, since a batch costs little more than one case.
pub fn shrink(bench: &Bench, mut pending: Vec<Failure>) -> Vec<Failure> {
    let mut finished = Vec::new();
    while !pending.is_empty() {
        let candidates: Vec<Vec<Case>> = pending.iter().map(|failure| smaller(&failure.case)).collect();
        let mut trials = bench.judge(&candidates.concat()).into_iter();
        for (failure, candidates) in std::mem::take(&mut pending).into_iter().zip(candidates) {
            let failures = candidates.iter().zip(&mut trials).filter_map(|(case, trial)| trial.failure(case));
            match failures.filter(|other| other.kind == failure.kind).min_by_key(|other| other.case.size()) {
                Some(other) => pending.push(other),
                None => finished.push(failure),
            }
        }
    }
    finished
}

fn smaller(case: &Case) -> Vec<Case> {
    let mut found = Vec::new();
    for (routine, steps) in case.routines().enumerate() {
        let mut propose = |steps: Vec<Step>| {
            let mut candidate = case.clone();
            *candidate.routine_mut(routine) = steps;
            found.extend(candidate.pruned().filter(|candidate| candidate.size() < case.size()));
        };
        let without = |is_dropped: &dyn Fn(usize) -> bool| {
            let kept = steps.iter().enumerate().filter(|(at, step)| step.is_label() || !is_dropped(*at));
            kept.map(|(_, step)| step.clone()).collect()
        };
        for (at, step) in steps.iter().enumerate().filter(|(_, step)| !step.is_label()) {
            for length in [1, 3, 8].into_iter().filter(|length| at % (length / 2).max(1) == 0) {
                propose(without(&|other| (at..at + length).contains(&other)));
            }
            for second in (at + 1..steps.len()).filter(|_| steps.len() < FEW_STEPS) {
                propose(without(&|other| other == at || other == second));
            }
            for simpler in simpler(step) {
                let mut steps = steps.clone();
                steps[at] = simpler;
                propose(steps);
            }
        }
    }
    found
}

fn simpler(step: &Step) -> Vec<Step> {
    match step {
        Step::Branch(label) => vec![Step::Jump(*label)],
        Step::Switch(table) => {
            let shorter = (1..table.entries.len()).filter(|_| table.entries.len() > 2).filter_map(|at| {
                let mut table = table.clone();
                table.entries.remove(at);
                table.before = table.before.min(table.entries.len() - 1);
                (table.entries[1..] != [Entry::Hole]).then_some(Step::Switch(table))
            });
            step.targets().into_iter().map(Step::Jump).chain(shorter).collect()
        }
        _ => Vec::new(),
    }
}
