//! What follows from the judgements of a whole image.

use super::{DoubtReason, FunctionTraits, Judgement, Rule, Verdict};
use crate::analysis::{Program, Surveyed};
use crate::base::Address;
use crate::image::ImageKind;
use rustc_hash::FxHashMap;

/// A helper is judged through its callers, so they are no better decided than it is.
pub fn doubt_callers_of_undecided_helpers(
    program: &Program,
    survey: &[Surveyed<FunctionTraits>],
    all: &mut [Judgement],
) {
    let mut callers: FxHashMap<Address, Vec<usize>> = FxHashMap::default();
    for (index, entry) in survey.iter().enumerate().filter(|(_, entry)| entry.result.calls_helpers) {
        let helpers = entry.result.callees.iter().filter(|&&callee| program.is_private_assembly(callee));
        helpers.for_each(|&helper| callers.entry(helper).or_default().push(index));
    }
    let mut pending: Vec<usize> = (0..all.len()).filter(|&index| all[index].verdict() == Verdict::Undecided).collect();
    while let Some(helper) = pending.pop() {
        let reason = DoubtReason::UndecidedHelper(format!("`{}`", all[helper].name));
        for &caller in callers.get(&all[helper].address).into_iter().flatten() {
            if all[caller].verdict() == Verdict::Verified {
                let doubt = reason.clone().at(all[caller].address);
                all[caller].doubts.push(doubt);
                pending.push(caller);
            }
        }
    }
}

/// Compilers for i386 can keep its older alignment of 4 bytes. That breaks the convention, but has just one remedy.
pub fn report_smaller_alignment_once(program: &Program, survey: &[Surveyed<FunctionTraits>], all: &mut [Judgement]) {
    let compiled = || survey.iter().map(|entry| entry.result.is_compiled_caller && program.callees_may_pop());
    let position = |judgement: &Judgement| judgement.findings.iter().position(|it| it.rule == Rule::MisalignedCall);
    let callers = compiled().zip(all).filter_map(|(is_compiled, judgement)| is_compiled.then_some(judgement));
    let mut misaligned: Vec<(usize, &mut Judgement)> = callers.filter_map(|it| Some((position(it)?, it))).collect();
    let count = misaligned.len();
    // An object is compiled with one set of options. A linked file is not, so it takes a quarter of its callers.
    if count < 2 || program.image().kind() != ImageKind::Object && 4 * count < compiled().filter(|&it| it).count() {
        return;
    }
    for (index, judgement) in misaligned.drain(1..) {
        judgement.doubts.push(DoubtReason::SmallerAlignment.at(judgement.findings.remove(index).address));
    }
    let (index, first) = &mut misaligned[0];
    first.findings[*index].help = format!(
        "{count} functions here do so, and the file looks built with `-mpreferred-stack-boundary=2`; build it \
         without that, or allow the rule if all its callees are built so"
    );
}
