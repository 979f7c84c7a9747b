//! `stale-register`: a register that a call may have changed, and that holds no result, is used after it.

use rustc_hash::FxHashSet;

use super::staleness::{Staleness, at_worst, depends_on};
use crate::analysis::{BlockId, Call};
use crate::check::dataflow::is_proven;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::{Moment, Site, Subject};
use crate::isa::effect::{Effect, Operand, Operation};
use crate::register::{Bank, Part, Register, RegisterSet};
use crate::target::{Arch, Platform, Target};
use crate::units::Address;

pub type Spoiled<'a> = &'a dyn Fn(&Call) -> RegisterSet;

/// A read of a register that is stale on some path.
struct Use {
    block: BlockId,
    address: Address,
    register: Register,
    /// Whether it is stale on every path, or was set for no other purpose than this.
    is_plain: bool,
    is_store: bool,
}

pub fn rule(subject: &Subject, staleness: &Staleness) -> Vec<Finding> {
    // Callees in sight are looked into only when the worst that they could do would matter.
    let worst = |call: &Call| at_worst(subject, call);
    let suspects = uses(subject, staleness, &worst).into_iter().flat_map(|used| culprits(subject, &used, &worst));
    let suspects: FxHashSet<Option<Address>> = suspects.map(|site| site.call.callee.address).collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    let spoiled = |call: &Call| match suspects.contains(&call.callee.address) {
        true => subject.link.spoiled(subject.unit, &call.callee),
        false => RegisterSet::EMPTY,
    };
    let (mut findings, mut blamed) = (Vec::new(), FxHashSet::default());
    let mut reported = RegisterSet::EMPTY;
    for used in uses(subject, &Staleness::with(subject, &spoiled), &spoiled) {
        let site = culprits(subject, &used, &spoiled).into_iter().next();
        if let Some(site) = site.filter(|site| !reported.contains(used.register.whole()) && blamed.insert(site.address))
        {
            reported.insert(used.register.whole());
            findings.push(report(subject, used.address, used.register, site));
        }
    }
    findings
}

fn uses(subject: &Subject, staleness: &Staleness, spoiled: Spoiled) -> Vec<Use> {
    const MOST_USES: usize = 64;
    let is_32_bit_windows =
        subject.program.image().target() == Target { arch: Arch::I386, platform: Platform::Windows };
    let sees_all_paths = || {
        let mut edges = subject.blocks.iter().flat_map(|&block| subject.analysis.graph.outgoing(block));
        !subject.is_mostly_compiled() || edges.all(|edge| is_proven(&edge))
    };
    let sees_all_paths = std::cell::LazyCell::new(sees_all_paths);
    let mut found = Vec::new();
    for &(block, mut freshness) in staleness.0.iter().filter(|(_, freshness)| !freshness.maybe_stale.is_empty()) {
        subject.run_freshness(block, &mut freshness, spoiled, |moment, effect, freshness| {
            for register in effect.read().filter(|&register| freshness.maybe_stale.contains(register)) {
                let is_upper = matches!(register.bank(), Bank::Vector(_, Part::High | Part::Rest));
                let only_moves = matches!(effect, Effect::Set { to, operation: Operation::Copy | Operation::Select, .. } if matches!(to.bank(), Bank::Vector(..)))
                    || !moment.accesses.is_empty();
                let is_sure = freshness.surely_stale.contains(register) && *sees_all_paths;
                // MSVC pads with ecx, which a thiscall before it has read unseen.
                let may_be_padding = moment.sp_after != moment.sp_before && (!is_sure || is_32_bit_windows);
                let was_meant = freshness.orphaned.contains(register) && !(is_upper && only_moves) && !may_be_padding;
                // A compiler moves undefined values about, and so only a value that is stale on every path accuses it.
                let carries = match *effect {
                    Effect::Set { operation, .. } => !matches!(operation, Operation::Add | Operation::Subtract | Operation::Multiply),
                    Effect::Store { to, .. } => to.registers().all(|used| used != register),
                    _ => false,
                };
                // `fxsave` stores every register, whatever it holds.
                let saves_all = moment.effects.len() > usize::from(subject.roles.general_count) && matches!(effect, Effect::Store { .. });
                // Compilers mask to overwrite a register: gcc a field at a time, and MSVC with an `or` of all ones.
                let overwrites = matches!(*effect, Effect::Set { to, operation: Operation::And | Operation::Or, .. } if to == register)
                    && !subject.may_be_assembly(moment.decoded.address);
                let is_excused = saves_all || overwrites || (!is_sure && subject.is_mostly_compiled())
                    || (carries && !(is_sure && moment.accesses.is_empty()) && !subject.may_be_assembly(moment.decoded.address));
                if (was_meant || depends_on(effect, moment, register)) && !is_excused && found.len() < MOST_USES {
                    let (address, is_store) = (moment.decoded.address, matches!(effect, Effect::Store { .. }));
                    found.push(Use { block, address, register, is_plain: is_sure || was_meant, is_store });
                }
            }
        });
    }
    found.retain(|used| !(used.is_store && dumps_registers(subject, used.block)));
    found
}

/// Whether the block stores most general registers in globals, as a crash reporter does whatever they hold.
fn dumps_registers(subject: &Subject, block: BlockId) -> bool {
    let stored = subject.moments(block).flat_map(|moment| moment.effects.iter()).filter_map(|effect| match *effect {
        Effect::Store { to, value: Operand::Register(register), .. } if to.registers().next().is_none() => {
            Some(register)
        }
        _ => None,
    });
    2 * stored.collect::<RegisterSet>().general_bits().count_ones() > subject.roles.general_count.into()
}

/// The calls that are to blame for a use, nearest first.
///
/// A compiler reads a register that holds nothing where a value is undefined on one path, as an absent payload is.
/// So unless the case is plain, the value that the use gets past the call must be one that it gets without it too.
fn culprits<'a>(subject: &'a Subject, used: &Use, spoiled: Spoiled) -> Vec<Site<'a>> {
    let mut sites = spoilers(subject, used.block, used.register, spoiled);
    sites.retain(|&site| subject.surely_comes_back(site));
    if !used.is_plain && !sites.is_empty() {
        let direct = origins(subject, used.block, used.register);
        sites.retain(|site| {
            let own = subject.moments(site.block).any(|moment| writes(&moment, used.register));
            let held = if own {
                FxHashSet::from_iter([Some(site.block)])
            } else {
                origins(subject, site.block, used.register)
            };
            let is_given = |origin: &Option<BlockId>| {
                origin.is_some()
                    || subject.convention.integer_arguments.contains(&used.register)
                    || subject.convention.vector_arguments.contains(&used.register)
            };
            direct.intersection(&held).any(is_given) && (!used.is_store || direct.is_subset(&held))
        });
    }
    sites
}

fn writes(moment: &Moment, register: Register) -> bool {
    moment.effects.iter().any(|effect| effect.written() == Some(register))
}

/// The blocks whose write of `register` reaches the start of `block` past no call. `None` is the function's entry.
fn origins(subject: &Subject, block: BlockId, register: Register) -> FxHashSet<Option<BlockId>> {
    let (mut pending, mut seen, mut found) = (vec![block], FxHashSet::default(), FxHashSet::default());
    while let Some(block) = pending.pop() {
        found.extend((block == BlockId::ENTRY).then_some(None));
        for from in subject.analysis.graph.incoming(block).map(|edge| edge.from).filter(|&from| seen.insert(from)) {
            if subject.site(from).is_some_and(|site| !site.is_tail && site.call.callee.clobbers.contains(register)) {
            } else if subject.moments(from).any(|moment| writes(&moment, register)) {
                found.insert(Some(from));
            } else {
                pending.push(from);
            }
        }
    }
    found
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
