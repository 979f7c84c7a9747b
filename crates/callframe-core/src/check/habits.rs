//! What many functions of one image do alike is how they were built, and no fault of each.

use super::report::{Doubt, Judgement};
use super::rule::Rule;
use super::subject::Subject;
use crate::analysis::{Exit, Function, Program, Value};
use crate::base::target::Arch;
use crate::base::units::{Address, ByteSize};
use crate::image::Producer;
use crate::image::{Binding, ImageKind};

/// So many functions that pop their own arguments, within this distance of a function, show generated code.
const LEAST_POPPERS: usize = 8;
const NEAR: ByteSize = ByteSize(1 << 19);

/// What one function adds to its image's habits.
#[derive(Clone, Copy)]
pub struct Conduct {
    /// Whether a compiler made it, by its origin and its unwind record, and it makes a call.
    is_compiled_caller: bool,
    /// Whether it pops its own arguments, which no convention of its instruction set does.
    is_popper: bool,
}

impl Conduct {
    pub fn of(subject: &Subject) -> Self {
        let pops = |exit: &Exit| match exit {
            Exit::Return { to: Value::RETURN_ADDRESS, sp } => sp.as_cfa_offset().is_some_and(|sp| sp.0 > 0),
            _ => false,
        };
        Self {
            is_compiled_caller: subject.origin == Producer::Compiler
                && subject.has_record(subject.analysis.function.address)
                && subject.sites().any(|site| !site.is_tail),
            is_popper: !subject.program.callees_may_pop()
                && subject.analysis.graph.reached().any(|(_, block)| pops(&block.exit)),
        }
    }
}

/// Both lists are of the image's functions, in address order.
pub fn take_into_account(program: &Program, conduct: &[(Function, Conduct)], judgements: &mut [Judgement]) {
    excuse_generated_code(program, conduct, judgements);
    if program.image().target().arch == Arch::I386 {
        report_smaller_alignment_once(program.image().kind(), conduct, judgements);
    }
}

/// A language's runtime, such as a JavaScript engine, links in code from its own generator, with its own convention.
fn excuse_generated_code(program: &Program, conduct: &[(Function, Conduct)], judgements: &mut [Judgement]) {
    let image = program.image();
    let is_inner = |function: &Function| {
        image.kind() != ImageKind::Object
            && function.binding != Some(Binding::Exported)
            && image.unwind_range_at(function.address).is_none()
    };
    let poppers = conduct.iter().filter(|(function, conduct)| conduct.is_popper && is_inner(function));
    let poppers: Vec<Address> = poppers.map(|(function, _)| function.address).collect();
    let count_near = |address: Address| {
        let before = |limit: u64| poppers.partition_point(|popper| popper.0 < limit);
        before(address.0.saturating_add(NEAR.0)) - before(address.0.saturating_sub(NEAR.0))
    };
    for ((function, conduct), judgement) in conduct.iter().zip(judgements) {
        // With no symbols, few such functions are found, since nothing calls them directly.
        let is_generated =
            || count_near(function.address) >= LEAST_POPPERS || (conduct.is_popper && function.binding.is_none());
        if !judgement.findings.is_empty() && is_inner(function) && is_generated() {
            judgement.findings.clear();
            let reason = "it seems to be generated code, with a convention of its own".into();
            judgement.doubts.push(Doubt { address: function.address, reason });
        }
    }
}

/// Compilers for i386 can keep its older alignment of 4 bytes. That breaks the convention, but has just one remedy.
fn report_smaller_alignment_once(kind: ImageKind, conduct: &[(Function, Conduct)], judgements: &mut [Judgement]) {
    let compiled = || conduct.iter().map(|(_, conduct)| conduct.is_compiled_caller);
    let position = |judgement: &Judgement| judgement.findings.iter().position(|it| it.rule == Rule::MisalignedCall);
    let mut misaligned: Vec<(usize, &mut Judgement)> = compiled()
        .zip(judgements)
        .filter_map(|(is_compiled, judgement)| Some((position(judgement).filter(|_| is_compiled)?, judgement)))
        .collect();
    let count = misaligned.len();
    // An object is compiled with one set of options. A linked file is not, so it takes a quarter of its callers.
    let is_throughout = kind == ImageKind::Object || 4 * count >= compiled().filter(|&is_compiled| is_compiled).count();
    if count < 2 || !is_throughout {
        return;
    }
    for (index, judgement) in misaligned.drain(1..) {
        let address = judgement.findings.remove(index).address;
        let reason = "the whole file keeps a smaller stack alignment, which is reported once".into();
        judgement.doubts.push(Doubt { address, reason });
    }
    let (index, first) = &mut misaligned[0];
    first.findings[*index].help = format!(
        "{count} functions here do so, and the file looks built with `-mpreferred-stack-boundary=2`; build it \
         without that, or allow the rule if all its callees are built so"
    );
}
