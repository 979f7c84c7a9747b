//! `clobbered-register`: a preserved register has lost its entry value at a return or tail call.

use super::Ruling;
use crate::analysis::{Exit, Value};
use crate::base::register::{Register, RegisterSet};
use crate::check::paths::{Beat, Story};
use crate::check::report::{Doubt, Finding, Label};
use crate::check::rule::Rule;
use crate::isa::effect::{Effect, Operand, Operation};

pub fn rule(story: &Story, registers: RegisterSet) -> Ruling {
    let (subject, exit) = (story.subject, story.last());
    let lost: RegisterSet = registers.iter().filter(|&register| !may_come_back(story, register)).collect();
    let Some(register) = lost.iter().next() else {
        let names = subject.register_list(registers);
        return Err(Doubt {
            address: exit.address,
            reason: format!("{names} may be restored in a way that is not followed"),
        });
    };
    let (entry, name, names) = (Value::entry(register), subject.register_name(register), subject.register_list(lost));
    let damage = story.last_end_of(|state| state.get(register) == entry);
    if let Some(call) = story.culprit(register).filter(|call| !subject.link.really_clobbers(subject.unit, &call.callee))
    {
        let reason = format!("whether {} preserves {names} is not certain", subject.callee_name(call));
        return Err(Doubt { address: exit.address, reason });
    }
    let message = format!("{} {} with {names} changed", subject.name(), story.verb());
    let plain = match story.exit {
        Exit::TailCall(_) if damage.is_none() => format!("the callee changes {name}"),
        _ => format!("{name} is not restored before this"),
    };
    let mut finding =
        Finding::new(Rule::ClobberedRegister, exit.address, message, story.arrival(damage.unwrap_or(0), plain));

    let mut help = format!("save {name} in the prologue and restore it at every exit, or use a scratch register");
    if let Some(at) = damage {
        let (beat, later) = (&story.beats[at], &story.beats[at + 1..]);
        let is_kept = |state: &crate::analysis::State| {
            state.slot_holding(entry).is_some() || state.register_holding(entry).is_some()
        };
        let how =
            beat.call.map_or("overwritten here".into(), |call| format!("changed by {}", subject.callee_name(call)));
        let save = story.beats[..=at]
            .iter()
            .rfind(|beat| beat.before.slot_holding(entry).is_none() && beat.after.slot_holding(entry).is_some());
        let wrecked = later
            .iter()
            .find(|beat| is_kept(&beat.before) && !is_kept(&beat.after) && beat.before.slot_holding(entry).is_some());
        let reload = story.beats[at..]
            .iter()
            .rfind(|beat| writes(beat, register) && beat.accesses.iter().any(|access| !access.is_store));
        if !is_kept(&beat.after) {
            finding = finding.after(Some(beat.address), format!("{how}, and not saved before"));
        } else {
            finding = finding.after(save.map(|save| save.address), format!("{name} is saved here"));
            finding =
                finding.after(Some(beat.address).filter(|&at| reload.is_none_or(|reload| reload.address != at)), how);
            help = format!("restore {name} on this path too");
            if let Some(wrecked) = wrecked {
                finding = finding.after(Some(wrecked.address), format!("this overwrites the saved {name}"));
                help =
                    format!("keep the slot that holds {name} apart from other data, and above {}", subject.sp_name());
            } else if let Some(reload) = reload {
                let held = reload
                    .after
                    .get(register)
                    .as_entry()
                    .map(|other| format!("the slot of {}", subject.register_name(other)));
                finding = finding
                    .after(Some(reload.address), format!("loaded from {}", held.as_deref().unwrap_or("another slot")));
                help = format!(
                    "restore {name} from the slot that it was saved in; pops go in the reverse order of pushes"
                );
            }
        }
    }
    const MOST_OTHERS: usize = 3;
    let others = lost.iter().filter(|other| other.whole() != register.whole());
    for other in others.filter(|other| *other == other.whole()).take(MOST_OTHERS) {
        let damage = story.last_end_of(|state| state.get(other) == Value::entry(other));
        finding = finding.after(
            damage.map(|at| story.beats[at].address),
            format!("{} is changed here", subject.register_name(other)),
        );
    }
    let (order, last) =
        (|label: &Label| story.beats.iter().rposition(|beat| beat.address == label.address), finding.labels.len() - 1);
    finding.labels[..last].sort_by_key(order);
    let convention = subject.convention;
    Ok(finding
        .advise(format!("{} requires a function to preserve {}", convention.name, convention.preserved_in_words), help))
}

fn writes(beat: &Beat, register: Register) -> bool {
    beat.effects.iter().any(|effect| effect.written() == Some(register))
}

/// Whether the register's entry value may be back in it by a way that the analysis does not follow.
fn may_come_back(story: &Story, register: Register) -> bool {
    let entry = Value::entry(register);
    let writers: Vec<&Beat> = story.beats.iter().filter(|beat| writes(beat, register)).collect();
    let Some(last) = writers.last() else { return false };
    let is_unknown = story.last().after.get(register).is_unknown();
    let loads = last.effects.iter().any(|effect| matches!(effect, Effect::Load { .. }));
    let reads_own = |beat: &Beat| beat.effects.iter().any(|effect| effect.read().any(|read| read == register));
    // Saved in a structure, or by a pointer that was lost, and loaded from somewhere as unknown.
    let is_unplaced = last
        .accesses
        .iter()
        .all(|access| access.indexed || access.at.is_presumed() || access.at.as_cfa_offset().is_none());
    let through_memory = loads
        && (story.loses_track_of(entry)
            || (is_unplaced
                && !last.accesses.is_empty()
                && last
                    .before
                    .slot_holding(entry)
                    .is_some_and(|slot| last.accesses.iter().all(|access| !access.at.has_base_of(slot)))));
    // Packed into another register by an instruction that is not modelled, and taken out by one.
    let is_packed = |beat: &Beat| {
        beat.before.get(register) == entry && !writes(beat, register) && beat.effects.contains(&Effect::Use(register))
    };
    let through_register = !loads
        && last.effects.contains(&Effect::Clobber(register))
        && !reads_own(last)
        && story.beats.iter().any(is_packed);
    // Changed in place, and then changed back.
    let operation = |beat: &Beat| {
        beat.effects.iter().find_map(|effect| match *effect {
            Effect::Set { to, operation, right, .. } if to == register => Some((operation, Some(right))),
            _ => None,
        })
    };
    let undoes = match (operation(writers[0]), operation(last)) {
        (Some((Operation::Add, a)), Some((Operation::Subtract, b)))
        | (Some((Operation::Subtract, a)), Some((Operation::Add, b))) => a == b,
        (Some((Operation::Xor, a)), Some((Operation::Xor, b))) => {
            a == b
                || story
                    .beats
                    .iter()
                    .any(|beat| beat.before.get(register) == entry && !writes(beat, register) && reads_own(beat))
        }
        (None, None) => register.is_general() && writers.len() == 2,
        _ => false,
    };
    is_unknown
        && (through_memory
            || through_register
            || is_swapped_twice(story, register)
            || (undoes && writers.len() >= 2 && writers.iter().all(|beat| reads_own(beat))))
}

/// Whether three xors swap the register away, and the last that write it are three that swap it back.
fn is_swapped_twice(story: &Story, register: Register) -> bool {
    let xor = |beat: &Beat| {
        beat.effects.iter().find_map(|effect| match *effect {
            Effect::Set { to, operation: Operation::Xor, right: Operand::Register(other), bytes, .. }
                if i64::from(bytes) == story.subject.word && (to == register) != (other == register) =>
            {
                Some((to, other))
            }
            _ => None,
        })
    };
    let steps: Vec<_> =
        story.beats.iter().filter(|beat| writes(beat, register) || xor(beat).is_some()).map(xor).collect();
    let is_swap = |three: &[_]| matches!(*three, [Some((a, b)), second, third] if second == Some((b, a)) && third == Some((a, b)));
    steps.len() >= 6 && is_swap(&steps[..3]) && is_swap(&steps[steps.len() - 3..])
}
