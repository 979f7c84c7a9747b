//! `unset-read`: a function computes with a scratch register, a flag or a stack slot that nothing has set.

use crate::analysis::{CalleeSource, ReplayStep, Value};
use crate::base::{Bank, Part, Register, RegisterSet};
use crate::check::facts::dataflow::Fact;
use crate::check::{Finding, InstructionFacts, Rule, Subject};
use crate::isa::{Effect, FlagSet, Operand, Operation};

/// More unset registers than this are the inputs of a helper.
const MOST_REGISTERS: usize = 2;

pub fn rule(subject: &Subject) -> Option<Finding> {
    subject.is_global_assembly().then_some(())?;
    let (mut unset, mut register, mut slot) = (RegisterSet::EMPTY, None, None);
    let calls_helpers = subject
        .analysis
        .calls()
        .any(|(_, call)| call.callee.source != CalleeSource::Unseen || call.callee.helper.is_some());
    subject.program.replay(subject.analysis, |step| {
        let here = unset_registers(subject, step);
        unset |= here;
        register = register.or(here.iter().next().map(|it| (step.decoded.address, it)));
        slot = slot.or_else(|| (!calls_helpers && reads_unset_slot(subject, step)).then_some(step.decoded.address));
    });
    (unset.iter().count() <= MOST_REGISTERS).then_some(())?;
    let finding = |address, what: &str| {
        Finding::new(
            Rule::UnsetRead,
            address,
            format!("{} reads {what}, which nothing has set", subject.name()),
            "read here",
        )
        .into_warning()
    };
    let convention = subject.convention.name;
    Some(if let Some((address, register)) = register {
        let name = subject.register_name(register);
        finding(address, name).about([register]).advise(
            format!("{convention} passes nothing in {name}, so it holds whatever the caller left"),
            format!("set {name} first, or take the argument from where it is passed"),
        )
    } else if let Some(address) = slot {
        finding(address, "a slot of its frame").advise(
            "a new frame holds whatever earlier calls left there",
            "check the offset, or store to the slot first",
        )
    } else {
        finding(unset_flag(subject)?, "a condition flag").advise(
            format!("{convention} passes nothing in the flags, and lets a callee change them"),
            "compare or test first, with an instruction that sets this flag",
        )
    })
}

/// The registers that carry no argument, and whose entry values the instruction computes with.
fn unset_registers(subject: &Subject, step: &ReplayStep) -> RegisterSet {
    let (mut used, mut written) = (RegisterSet::EMPTY, RegisterSet::EMPTY);
    for effect in step.effects {
        // A system call may ignore a register, and a field is set by masking the old one.
        let is_idle = matches!(
            effect,
            Effect::Set { operation: Operation::Select | Operation::And | Operation::Or, .. } | Effect::Change(_)
        );
        // A probe compares memory with any register.
        let is_operand = |it: Register| matches!((it.bank(), effect), (Bank::Temporary(_), Effect::Set { .. }));
        if !is_idle && effect.read().all(|it| !written.contains(it) || is_operand(it)) {
            used |= step.before.entries_used_by(effect);
        }
        written |= effect.written().into_iter().collect();
    }
    // Shuffles and inserts read lanes that do not matter.
    let matters = |register: &Register| match register.bank() {
        Bank::Vector(number, _) => {
            let high = Register::vector(number, Part::High);
            step.before.get(high) == Value::entry(high) && subject.details(step.decoded.address).is_lane_arithmetic
        }
        _ => {
            !subject.convention.preserved.contains(*register)
                || step.before.slot_holding(Value::entry(*register)).is_some()
        }
    };
    let given = subject.convention.passing() | RegisterSet::of(&[subject.roles.frame_pointer]);
    // i386 has conventions with registers that no symbol shows.
    let is_given = |register: Register| {
        given.contains(register)
            || subject.program.callees_may_pop()
                && !subject.program.has_declared_convention(subject.function.address)
                && subject.files.prototype(subject.definition()).is_none()
                && subject.is_argument_register(register)
    };
    // What the result's register brings to a variadic function is no first term of a sum.
    let is_summed_into = |register: Register| {
        let sums = |effect: &Effect| matches!(*effect, Effect::Set { to, operation: Operation::Add, right: Operand::Register(_), .. } if to == register);
        register == subject.convention.integer_result
            && !subject.is_argument_register(register)
            && step.effects.iter().any(sums)
    };
    used.iter().filter(|&it| !is_given(it) || is_summed_into(it)).filter(matters).collect()
}

/// A pop may only drop a slot, and a load that keeps nothing may only probe it.
fn reads_unset_slot(subject: &Subject, step: &ReplayStep) -> bool {
    let sp = subject.roles.stack_pointer;
    let is_own = |at: Value| {
        at.as_cfa_offset().is_none_or(|at| at.0 < -i64::from(subject.roles.pushed_by_call()))
            && subject.analysis.position(at).is_some()
    };
    let is_kept = step.effects.iter().filter_map(Effect::written).any(|to| !matches!(to.bank(), Bank::Temporary(_)));
    let is_small = subject.analysis.frame_size.0 < 4096;
    !step.accesses.is_empty()
        && step.before.get(sp) == step.after.get(sp)
        && !step.before.has_escaped()
        && step.accesses.iter().all(|it| {
            !it.is_store && is_own(it.at) && (is_small || it.at != it.sp && is_kept) && subject.is_never_stored(it)
        })
}

/// The flags that some path has set.
#[derive(Clone, Copy, PartialEq)]
struct SetFlags(FlagSet);

impl Fact for SetFlags {
    fn join(&mut self, other: &Self) {
        self.0.0 |= other.0.0;
    }
}

/// The first instruction that reads a flag which no path has set.
fn unset_flag(subject: &Subject) -> Option<crate::base::Address> {
    let step = |facts: InstructionFacts, SetFlags(set): &mut SetFlags| {
        let details = if *set == FlagSet::ALL { Default::default() } else { subject.details(facts.decoded.address) };
        let is_unset = details.flags_read.0 & !set.0 != 0;
        if facts.decoded.instruction.sets_flags {
            set.0 |= !details.flags_kept.0;
        }
        if let Some(call) = facts.call {
            let is_known = subject.callee_symbol(call).is_some_and(crate::analysis::known::is_ordinary);
            *set = if is_known { FlagSet::NONE } else { FlagSet::ALL };
        }
        is_unset.then_some(facts.decoded.address)
    };
    let run =
        |block, flags: &mut SetFlags| subject.facts_in(block).fold(None, |first, facts| first.or(step(facts, flags)));
    let facts = subject.solve(SetFlags(FlagSet::NONE), |block, flags| _ = run(block, flags));
    facts.into_iter().find_map(|(block, mut flags)| run(block, &mut flags))
}
