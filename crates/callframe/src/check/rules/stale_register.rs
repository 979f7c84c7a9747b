//! `stale-register`: a register that a call may have changed, and that holds no result, is used after it.

use rustc_hash::FxHashSet;

use super::staleness::{Staleness, at_worst, depends_on};
use crate::analysis::{BlockId, Call};
use crate::check::dataflow::is_proven;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::{Site, Subject};
use crate::isa::effect::{Effect, Operation};
use crate::register::{Bank, Part, Register, RegisterSet};
use crate::units::Address;

pub type Spoiled<'a> = &'a dyn Fn(&Call) -> RegisterSet;

pub fn rule(subject: &Subject, staleness: &Staleness) -> Vec<Finding> {
    // Callees in sight are looked into only when the worst that they could do would matter.
    let suspects: RegisterSet =
        uses(subject, staleness, &|call| at_worst(subject, call)).iter().map(|used| used.2).collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    let culprits: FxHashSet<Option<Address>> = uses(subject, staleness, &|call| at_worst(subject, call))
        .iter()
        .flat_map(|&(block, _, register)| spoilers(subject, block, register, &|call| at_worst(subject, call)))
        .map(|site| site.call.callee.address)
        .collect();
    let spoiled = |call: &Call| match culprits.contains(&call.callee.address) {
        true => subject.link.spoiled(subject.unit, &call.callee),
        false => RegisterSet::EMPTY,
    };
    let mut reported = RegisterSet::EMPTY;
    let mut findings = Vec::new();
    for (block, address, register) in uses(subject, &Staleness::with(subject, &spoiled), &spoiled) {
        let site = spoilers(subject, block, register, &spoiled).into_iter().next();
        if let Some(site) = site
            .filter(|_| !reported.contains(register.whole()) && findings.iter().all(|f: &Finding| f.address != address))
        {
            reported.insert(register.whole());
            findings.push(report(subject, address, register, site));
        }
    }
    findings
}

/// Each use of a register that is stale.
fn uses(subject: &Subject, staleness: &Staleness, spoiled: Spoiled) -> Vec<(BlockId, Address, Register)> {
    let mut found = Vec::new();
    for &(block, mut freshness) in staleness.0.iter().filter(|(_, freshness)| !freshness.maybe_stale.is_empty()) {
        subject.run_freshness(block, &mut freshness, spoiled, |moment, effect, freshness| {
            for register in effect.read().filter(|&register| freshness.maybe_stale.contains(register)) {
                let is_upper = matches!(register.bank(), Bank::Vector(_, Part::High | Part::Rest));
                let only_moves = matches!(effect, Effect::Set { operation: Operation::Copy | Operation::Select, .. })
                    || !moment.accesses.is_empty();
                let is_padding = moment.sp_after != moment.sp_before
                    && !pushes_last_argument(subject, block, moment.decoded.address);
                let was_meant = freshness.orphaned.contains(register) && !(is_upper && only_moves) && !is_padding;
                if was_meant || depends_on(effect, moment, register) {
                    found.push((block, moment.decoded.address, register));
                }
            }
        });
    }
    found
}

/// Whether a push is followed by a call with at most constants pushed after it, so that it is no padding.
fn pushes_last_argument(subject: &Subject, block: BlockId, _: Address) -> bool {
    subject.site(block).is_some_and(|site| !site.is_tail)
}

/// The calls that spoil `register` with no write between them and the start of `block`, nearest first.
pub fn spoilers<'a>(subject: &'a Subject, block: BlockId, register: Register, spoiled: Spoiled) -> Vec<Site<'a>> {
    let (graph, mut found) = (&subject.analysis.graph, Vec::new());
    let (mut pending, mut seen) = (std::collections::VecDeque::from([block]), FxHashSet::default());
    while let Some(block) = pending.pop_front() {
        for from in graph.incoming(block).filter(is_proven).map(|edge| edge.from).filter(|&from| seen.insert(from)) {
            let site = subject.site(from).filter(|site| !site.is_tail && site.call.callee.clobbers.contains(register));
            let writes = || {
                subject.moments(from).flat_map(|moment| moment.effects).any(|effect| effect.written() == Some(register))
            };
            match site {
                Some(site) => found.extend(Some(site).filter(|site| spoiled(site.call).contains(register))),
                None if !writes() => pending.push_back(from),
                None => {}
            }
        }
    }
    found
}

fn report(subject: &Subject, address: Address, register: Register, site: Site) -> Finding {
    let (convention, name, callee) =
        (subject.convention, subject.register_name(register), subject.callee_name(site.call));
    let is_half_kept = convention.preserved.contains(register.whole());
    let what = if is_half_kept { format!("the upper part of {name}") } else { name.into() };
    let earlier = subject.all_moments().take_while(|moment| moment.decoded.address != site.address);
    let written =
        earlier.filter(|moment| moment.effects.iter().any(|effect| effect.written() == Some(register))).last();
    let help = match register.is_general() {
        true => format!("keep the value in a preserved register, or save {name} on the stack round the call"),
        false => format!("store {name} on the stack before the call, and load it again afterwards"),
    };
    Finding::new(
        Rule::StaleRegister,
        address,
        format!("{} uses {what} after a call to {callee} that may change it", subject.name()),
        "used here",
    )
    .after(written.map(|moment| moment.decoded.address), format!("{name} is set here"))
    .after(Some(site.address), format!("this call may change {what}"))
    .advise(
        format!("{} lets a callee change every register but {}", convention.name, convention.preserved_in_words),
        help,
    )
}
