//! A file for each rule.

mod argument_mismatch;
mod below_stack_pointer;
mod clobbered_register;
mod control_register;
mod direction_flag;
mod exposure;
mod formats;
mod fpu_state;
mod misaligned_base;
mod misaligned_call;
mod missing_probe;
mod missing_unwind;
mod reserved_register;
mod return_address;
mod shadow_space;
mod stale_register;
mod staleness;
mod unbalanced_stack;
mod unwind_mismatch;
mod variadic_count;

use super::Settings;
use super::paths::{self, Fault, Story};
use super::report::{Doubt, Finding, Judgement};
use super::rule::Rule;
use super::subject::Subject;
use crate::analysis::GapReason;

/// A rule's answer about one path.
type Ruling = Result<Finding, Doubt>;

/// Judges a function as if any caller might call it.
pub fn judge(subject: &Subject, settings: Settings) -> Judgement {
    let (analysis, address) = (subject.analysis, subject.analysis.function.address);
    let mut judgement =
        Judgement { address, name: subject.program.name_at(address).into(), findings: Vec::new(), doubts: Vec::new() };
    let Judgement { findings, doubts, .. } = &mut judgement;
    if subject.is_process_entry() {
        doubts.push(Doubt { address, reason: "it is the entry point, which no function calls".into() });
        return judgement;
    }

    let outcome = paths::search(subject);
    let drifts = outcome.witnesses.iter().any(|witness| matches!(witness.fault, Fault::Drift { .. }));
    for witness in
        outcome.witnesses.iter().filter(|witness| !(drifts && matches!(witness.fault, Fault::Unbalanced { .. })))
    {
        let Some(story) = Story::of(subject, witness) else { continue };
        let ruling = match witness.fault {
            Fault::Unbalanced { .. } | Fault::Drift { .. } | Fault::Clobbered(_) | Fault::ReturnAddress
                if story.rests_on_a_guess() =>
            {
                Err(Doubt {
                    address: story.last().address,
                    reason: "what its callees pop, or whether they return, is not certain".into(),
                })
            }
            Fault::ReturnAddress | Fault::Clobbered(_) if let Some(address) = story.compiled_overrun() => {
                Err(Doubt { address, reason: "this store overruns a local variable, if it is ever reached".into() })
            }
            Fault::Unbalanced { by } => {
                Ok(argument_mismatch::pops(&story, by).unwrap_or_else(|| unbalanced_stack::at_exit(&story, by)))
            }
            Fault::Drift { by } => unbalanced_stack::in_loop(&story, by),
            Fault::ReturnAddress => return_address::rule(&story),
            Fault::Clobbered(registers) => clobbered_register::rule(&story, registers),
            Fault::Direction => Ok(direction_flag::rule(&story)),
            Fault::Control(registers) => {
                findings.extend(control_register::rule(&story, registers));
                continue;
            }
            Fault::Unknown(_) => continue,
        };
        ruling.map_or_else(|doubt| doubts.push(doubt), |finding| findings.push(finding));
    }
    doubts.extend(outcome.doubts);
    doubts.extend(subject.doubtful_dead_ends().chain(subject.doubtful_pops()));
    let gaps = analysis.gaps.iter().filter(|gap| !(outcome.is_exhaustive && gap.reason == GapReason::LostCfa));
    doubts.extend(gaps.map(|gap| Doubt { address: gap.address, reason: gap.reason.to_string() }));

    let stale = staleness::Staleness::of(subject);
    let exposures = exposure::find(subject);
    findings.extend(unbalanced_stack::uneven_pops(subject));
    findings.extend(return_address::still_signed(subject));
    findings.extend(argument_mismatch::rule(subject, &stale));
    findings.extend(stale_register::rule(subject, &stale));
    findings.extend(misaligned_call::rule(subject));
    findings.extend(misaligned_base::rule(subject));
    findings.extend(shadow_space::rule(subject, &exposures));
    findings.extend(below_stack_pointer::rule(subject, &exposures));
    findings.extend(variadic_count::rule(subject));
    findings.extend(unwind_mismatch::rule(subject));
    findings.extend(fpu_state::rule(subject));
    findings.extend(reserved_register::rule(subject));
    findings.extend(missing_probe::rule(subject));
    findings.extend(missing_unwind::rule(subject).filter(|_| settings.require_unwind));
    drop_consequences(findings);
    if let Some((start, thread)) = subject.new_thread() {
        let block = |finding: &Finding| analysis.graph.instruction_at(finding.address).map(|decoded| decoded.block());
        findings.retain(|finding| block(finding).is_none_or(|block| !thread.contains(&block)));
        doubts.push(Doubt { address: start, reason: "a new thread starts here, on a stack of its own".into() });
    }
    if let Some(address) = findings.first().and_then(|_| subject.disputed_pop()) {
        findings.clear();
        doubts
            .push(Doubt { address, reason: "the code and the unwind table disagree on what this callee pops".into() });
    }
    let is_outside = |finding: &Finding| !analysis.function.extent().contains(&finding.address);
    if let Some(address) = findings.iter().any(is_outside).then(|| unwind_mismatch::stray_branch(subject)).flatten() {
        findings.retain(|finding| !is_outside(finding));
        doubts.push(Doubt {
            address,
            reason: "this branch leads into another function's frame, if it is ever taken".into(),
        });
    }
    if !findings.is_empty() && subject.is_entered_with_a_frame() {
        findings.clear();
        doubts.push(Doubt { address, reason: "its unwind record says that it is not entered by a call".into() });
    }
    if !findings.is_empty() && subject.is_special_kernel_code() {
        findings.clear();
        let reason = "it departs from the convention, and the kernel does not mark it as a function".into();
        doubts.push(Doubt { address, reason });
    }
    findings.sort_by_key(|finding| finding.address - address);
    judgement
}

/// One fault gives one finding: where the first rule of a pair is broken, the second follows from it.
fn drop_consequences(findings: &mut Vec<Finding>) {
    use Rule::*;
    const FOLLOWS: [(Rule, Rule); 7] = [
        (ArgumentMismatch, UnbalancedStack),
        (ArgumentMismatch, StaleRegister),
        (ArgumentMismatch, VariadicCount),
        (UnbalancedStack, UnwindMismatch),
        (BelowStackPointer, ClobberedRegister),
        (BelowStackPointer, ReturnAddress),
        (ShadowSpace, BelowStackPointer),
    ];
    // Two rules share a cause only if their stories share an instruction, or one upsets sp for all that follows.
    let all = findings.clone();
    findings.retain(|finding| {
        !all.iter().any(|cause| {
            let shares_a_step =
                || cause.labels.iter().any(|label| finding.labels.iter().any(|own| own.address == label.address));
            FOLLOWS.contains(&(cause.rule, finding.rule)) && (finding.rule == UnbalancedStack || shares_a_step())
        })
    });
}
