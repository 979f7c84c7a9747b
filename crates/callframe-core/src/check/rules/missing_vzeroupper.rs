//! `missing-vzeroupper`: the upper halves of the ymm registers are left in use for code that may be SSE.

use crate::analysis::{CalleeSource, Exit};
use crate::base::{Address, Bank, Part, Register};
use crate::check::facts::dataflow::Fact;
use crate::check::{Finding, Rule, Subject};

/// An instruction that has filled an upper half on some path, with none since that clears them.
#[derive(Clone, Copy, PartialEq)]
struct Filled(Option<Address>);

impl Fact for Filled {
    fn join(&mut self, other: &Self) {
        self.0 = self.0.or(other.0);
    }
}

fn is_upper(register: Register) -> bool {
    matches!(register.bank(), Bank::Vector(_, Part::Rest))
}

pub fn rule(subject: &Subject) -> Option<Finding> {
    subject.is_global_assembly().then_some(())?;
    let run = |block, Filled(filled): &mut Filled| {
        for facts in
            subject.facts_in(block).filter(|facts| facts.effects.iter().filter_map(|it| it.written()).any(is_upper))
        {
            match subject.details(facts.decoded.address).fills_upper_halves {
                Some(true) => *filled = filled.or(Some(facts.decoded.address)),
                Some(false) => *filled = None,
                None => {}
            }
        }
    };
    let through = |block, filled: &mut Filled| {
        run(block, filled);
        // A helper may clear them, and any other callee has been reported.
        filled.0 = filled.0.filter(|_| subject.site(block).is_none());
    };
    let (block, filled) = subject.solve(Filled(None), through).into_iter().find_map(|(block, mut filled)| {
        let is_foreign = match &subject.graph.block(block).exit {
            Exit::Return { .. } => true,
            Exit::Call(call) | Exit::TailCall(call) => {
                call.callee.source == CalleeSource::Unseen
                    && call.callee.returns
                    && subject.callee_symbol(call).is_some_and(crate::analysis::known::is_ordinary)
            }
            _ => false,
        };
        is_foreign.then(|| run(block, &mut filled))?;
        Some((block, filled.0?))
    })?;
    // A function that takes or gives whole vectors is called from AVX code.
    let gives_vector = subject
        .files
        .prototype(subject.definition())
        .is_some_and(|it| matches!(it.signature.result.kind, crate::abi::types::Kind::Vector { .. }));
    (!gives_vector
        && !subject
            .inputs()
            .passed_on
            .iter()
            .any(|it| is_upper(it) && subject.convention.vector_arguments.contains(&it.whole())))
    .then_some(())?;
    let verb = subject.site(block).map_or("returns".into(), |site| format!("calls {}", subject.callee_name(site.call)));
    let message = format!("{} {verb} with the upper halves of the ymm registers in use", subject.name());
    let finding = Finding::new(
        Rule::MissingVzeroupper,
        subject.graph.last(block)?.address,
        message,
        "no `vzeroupper` comes before this",
    );
    let requirement = "while they are in use, SSE code runs many times slower on many processors";
    Some(
        finding
            .after(Some(filled), "this fills an upper half")
            .advise(requirement, "put `vzeroupper` before this, on every path")
            .into_warning(),
    )
}
