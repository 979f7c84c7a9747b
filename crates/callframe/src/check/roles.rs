//! Decides who answers for a finding. A private helper need not keep the convention: its callers must.

use rustc_hash::FxHashSet;

use super::report::{Doubt, Judgement};
use super::rule::Rule;
use super::subject::Subject;
use crate::analysis::{Program, Surveyed};
use crate::image::Binding;
use crate::units::Address;

/// The rules that a helper's callers are judged by in its place.
const ANSWERED_BY_CALLERS: [Rule; 5] =
    [Rule::ClobberedRegister, Rule::DirectionFlag, Rule::FpuState, Rule::ControlRegister, Rule::MissingUnwind];

/// A function's judgement as if it were public, and how it treats its callees.
pub struct Hearing {
    judgement: Judgement,
    /// The functions that it jumps to, or whose code it continues in.
    enters: Vec<Address>,
    /// The functions that it calls with sp misaligned.
    misaligns: Vec<Address>,
    /// Whether it takes a preserved register as an argument, which only a private convention does.
    has_private_arguments: bool,
}

impl Hearing {
    pub fn of(subject: &Subject, judgement: Judgement) -> Self {
        let alignment = subject.convention.stack_alignment.0;
        let in_image = || subject.sites().filter(|site| site.call.callee.sight.is_in_image());
        let tails = in_image().filter(|site| site.is_tail).filter_map(|site| site.call.callee.address);
        let misaligned =
            in_image().filter(|site| !site.is_tail && subject.misalignment(site.call.sp, alignment) != Some(0));
        let is_clobbering = judgement.findings.iter().any(|finding| finding.rule == Rule::ClobberedRegister);
        Self {
            enters: tails.chain(subject.analysis.parts.iter().map(|part| part.start)).collect(),
            misaligns: misaligned.filter_map(|site| site.call.callee.address).collect(),
            has_private_arguments: is_clobbering
                && !(subject.inputs().possible & subject.convention.preserved).is_empty(),
            judgement,
        }
    }
}

/// The final judgement of each function.
pub fn settle(program: &Program, survey: Vec<Surveyed<Hearing>>) -> Vec<Judgement> {
    let entered: FxHashSet<Address> = survey.iter().flat_map(|entry| &entry.result.enters).copied().collect();
    let misaligned: FxHashSet<Address> = survey.iter().flat_map(|entry| &entry.result.misaligns).copied().collect();
    let settle = |Surveyed { function, is_called, result }: Surveyed<Hearing>| {
        let Hearing { mut judgement, has_private_arguments, .. } = result;
        if judgement.findings.is_empty() && judgement.doubts.is_empty() {
            return judgement;
        }
        let address = function.address;
        let is_local = matches!(function.binding, None | Some(Binding::Local));
        let is_used = is_called || entered.contains(&address);
        let is_inlined = program.callee(address).helper.is_some()
            && (is_called || !is_local || function.binding.is_some() && !function.is_sized);
        let is_described = function.is_sized || !is_local;
        let doubt = |reason: &str| Doubt { address, reason: reason.into() };
        if is_inlined
            && (is_local || !has_only(&judgement, Rule::ClobberedRegister) || takes_own_address(program, address))
        {
            judgement.findings.retain(|finding| finding.rule == Rule::UnwindMismatch);
            judgement.doubts.clear();
        } else if is_local && is_used {
            judgement.findings.retain(|finding| {
                !ANSWERED_BY_CALLERS.contains(&finding.rule)
                    && !(misaligned.contains(&address)
                        && matches!(finding.rule, Rule::MisalignedCall | Rule::MisalignedBase))
            });
            // Code that is only jumped to may be the shared end of functions whose frames it takes down.
            if !is_called {
                judgement.findings.retain(|finding| {
                    finding.rule == Rule::UnwindMismatch && judgement.doubts.is_empty() && function.binding.is_none()
                });
            }
        } else if (!is_described && function.binding.is_none()) || (has_private_arguments && (is_used || is_local)) {
            let count = judgement.findings.len();
            judgement.findings.retain(|finding| is_described && finding.rule != Rule::ClobberedRegister);
            if judgement.findings.len() < count {
                judgement
                    .doubts
                    .push(doubt("it seems to keep a private convention, and not all its callers are known"));
            }
        }
        judgement
    };
    survey.into_iter().map(settle).collect()
}

fn has_only(judgement: &Judgement, rule: Rule) -> bool {
    judgement.findings.iter().all(|finding| finding.rule == rule)
}

/// Whether the function returns its own return address in a register, which is how i386 code finds itself.
fn takes_own_address(program: &Program, address: Address) -> bool {
    let Some(function) = program.functions().entered_at(program.image(), address) else { return false };
    let (analysis, mut found) = (program.analyse(function), false);
    program.replay(&analysis, |step| {
        found |= step
            .after
            .register_holding(crate::analysis::Value::RETURN_ADDRESS)
            .is_some_and(|register| analysis.convention.preserved.contains(register));
    });
    found
}
