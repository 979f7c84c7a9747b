//! `argument-mismatch`: the caller did not put an argument where the callee looks for it, or they disagree on who pops.

use super::formats::conversions;
use super::staleness::{Freshness, Staleness, at_worst};
use crate::abi::Convention;
use crate::abi::convention::Cleanup;
use crate::abi::convention::system_v::SYSTEM_V;
use crate::analysis::{CalleeSource, Value};
use crate::base::register::x86::RAX;
use crate::base::register::{Register, RegisterSet};
use crate::base::units::Address;
use crate::check::link::{Definition, Inputs};
use crate::check::paths::Story;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::{Site, Subject};
use crate::image::Producer;

const AGREE: &str = "give the declaration that the caller sees the same convention and parameters as the definition";

/// What a caller has made ready for one call.
struct Prepared {
    freshness: Freshness,
    /// The general registers that the call's own block sets and does not read.
    registers: RegisterSet,
    /// All that the call's own block sets.
    written: RegisterSet,
    /// The offsets from sp that the call's own block stores to and nothing loads, and the instructions that do.
    stack: Vec<(i64, Address)>,
}

impl Prepared {
    fn of(subject: &Subject, site: Site, mut freshness: Freshness) -> Self {
        let (mut own, mut stack) = (Freshness::default(), Vec::new());
        // A format that is popped after the call was pushed for it all the same.
        let pops_count = subject.formatter(site.call).is_none() || subject.convention.integer_arguments.is_empty();
        let is_loaded = |at: Value| {
            subject.accesses.iter().any(|access| !access.is_store && access.at == at && (pops_count || access.sp != at))
        };
        for moment in subject.moments(site.block) {
            moment
                .effects
                .iter()
                .for_each(|effect| [&mut freshness, &mut own].into_iter().for_each(|f| f.apply(effect)));
            let stores = moment
                .accesses
                .iter()
                .filter(|access| access.is_store && access.at.has_base_of(site.call.sp) && !is_loaded(access.at));
            stack.extend(stores.map(|access| (access.at.offset() - site.call.sp.offset(), moment.decoded.address)));
        }
        let registers = own.unread.iter().filter(|register| {
            register.is_general() && site.call.callee.clobbers.contains(*register)
                || subject.is_argument_register(*register)
        });
        Self { freshness, registers: registers.collect(), written: own.written, stack }
    }
}

pub fn rule(subject: &Subject, staleness: &Staleness) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for &(block, freshness) in &staleness.0 {
        let Some(site) = subject.site(block).filter(|site| site.call.callee.helper.is_none()) else { continue };
        let definition =
            subject.link.definition(subject.unit, &site.call.callee).filter(|&at| subject.link.is_global(at));
        let finding = if subject.formatter(site.call).is_some() {
            misplaced_format(subject, site, &Prepared::of(subject, site, freshness))
        } else {
            definition.filter(|&at| is_worth_a_look(subject, site, freshness, at)).and_then(|at| {
                missing_argument(subject, site, &Prepared::of(subject, site, freshness), &subject.link.inputs(at))
            })
        };
        findings.extend(finding.filter(|new| findings.iter().all(|known| known.message != new.message)));
    }
    findings
}

impl Subject<'_> {
    /// Whether some convention of this instruction set passes an integer in the register.
    pub fn is_argument_register(&self, register: Register) -> bool {
        self.conventions().any(|convention| convention.integer_arguments.contains(&register))
    }

    fn conventions(&self) -> impl Iterator<Item = &'static Convention> {
        Convention::available_on(self.program.image().target()).iter().copied()
    }

    /// The first convention whose leading argument registers are exactly the general ones in `registers`.
    fn convention_passing(&self, registers: RegisterSet, pops: Option<bool>) -> Option<&'static Convention> {
        let used: RegisterSet = registers.iter().filter(|&register| self.is_argument_register(register)).collect();
        let count = used.iter().count();
        let fits = |convention: &&Convention| {
            let leading = convention.integer_arguments.get(..count).map(RegisterSet::of);
            leading == Some(used)
                && (count > 0 || convention.integer_arguments.is_empty())
                && pops.is_none_or(|pops| pops == (convention.cleanup == Cleanup::Callee))
        };
        self.conventions().filter(fits).min_by_key(|convention| convention.integer_arguments.len())
    }

    /// `; the caller follows cdecl, and the callee fastcall`, where the evidence fits two conventions.
    fn two_conventions(&self, caller: Option<&Convention>, callee: Option<&Convention>) -> String {
        match (caller, callee) {
            (Some(caller), Some(callee)) if caller.id != callee.id => {
                format!(": the call is made as {}, and the callee is {}", caller.name, callee.name)
            }
            _ => String::new(),
        }
    }
}

/// Whether a glance at the callee's first instructions leaves room for a mismatch. Most calls end here.
fn is_worth_a_look(subject: &Subject, site: Site, mut freshness: Freshness, callee: Definition) -> bool {
    if site.call.callee.source == CalleeSource::Linked || subject.origin == Producer::Assembly {
        return true;
    }
    let opening = subject.link.opening(callee);
    subject.moments(site.block).flat_map(|moment| moment.effects).for_each(|effect| freshness.apply(effect));
    !(opening.reads & freshness.surely_stale).is_empty()
        || (opening.reads_stack && !subject.may_have_stored(site, subject.convention.home_area.0 as i64))
}

fn missing_argument(subject: &Subject, site: Site, prepared: &Prepared, inputs: &Inputs) -> Option<Finding> {
    let Freshness { surely_stale, written, .. } = prepared.freshness;
    let callee_pops = site
        .call
        .callee
        .pops
        .filter(|_| subject.program.callees_may_pop())
        .map(|pops| pops > 0)
        .filter(|&pops| pops || !inputs.stack.is_empty());
    let wanted: RegisterSet = inputs
        .certain
        .iter()
        .filter(|&register| {
            subject.is_argument_register(register) || subject.convention.vector_arguments.contains(&register)
        })
        .collect();
    let ignored_stack = prepared.stack.iter().find(|(offset, _)| {
        *offset == 0
            && callee_pops != Some(true)
            && !inputs.may_read_stack
            && !site.is_tail
            && subject.convention.integer_arguments.is_empty()
    });
    let ignored: RegisterSet = (prepared.registers - inputs.possible - inputs.passed_on)
        .iter()
        .filter(|&register| subject.is_argument_register(register))
        .collect();
    // One preserved register that is set before a call is more likely kept for afterwards.
    let is_kept = ignored.iter().count() == 1 && (ignored - subject.convention.preserved).is_empty();
    let ignored = if is_kept { RegisterSet::EMPTY } else { ignored };
    // What the caller neither set nor was given. With its arguments seen to go elsewhere, what it did not just set.
    let unset = RegisterSet::ALL
        - written
        - RegisterSet::of(subject.convention.integer_arguments)
        - RegisterSet::of(subject.convention.vector_arguments);
    let is_elsewhere = (site.call.callee.source == CalleeSource::Linked || subject.origin == Producer::Assembly)
        && (ignored_stack.is_some()
            || ignored.iter().any(|register| {
                !subject.convention.integer_arguments.contains(&register)
                    || subject
                        .convention_passing(inputs.possible, None)
                        .is_some_and(|other| !other.integer_arguments.contains(&register))
            }));
    let stale = (surely_stale & wanted)
        .iter()
        .filter(|&register| site.state.get(register).is_unknown() && subject.is_really_stale(site, register))
        .collect::<RegisterSet>();
    let absent = if is_elsewhere {
        RegisterSet::ALL
            - prepared.freshness.unread
            - prepared.written
            - (RegisterSet::of(subject.convention.integer_arguments) - written)
    } else {
        RegisterSet::EMPTY
    };
    let missing = if inputs.is_variadic {
        RegisterSet::EMPTY
    } else {
        wanted & (stale | absent | (unset & subject.unless_private(site)))
    };

    let first_slot = subject.convention.home_area.0 as i64;
    // A later slot may be a structure's padding, so it counts only if an argument is seen to go elsewhere.
    let is_evident =
        site.call.callee.source == CalleeSource::Linked || subject.origin != Producer::Compiler || !ignored.is_empty();
    let counts = |slot: i64| (slot == first_slot && is_evident) || (is_elsewhere && !ignored.is_empty());
    // A count of vector arguments marks a variadic call, whose callee may read more than it is given.
    let is_variadic_call = subject.convention.id == SYSTEM_V.id && prepared.registers.contains(RAX);
    let lacks_stack = !site.is_tail
        && !is_variadic_call
        && !inputs.is_variadic
        && inputs.stack.iter().any(|&slot| counts(slot) && !subject.may_have_stored(site, slot));
    let place = match (missing.is_empty(), lacks_stack) {
        (false, _) => format!("in {}", subject.register_list(missing)),
        (true, true) => "on the stack".into(),
        (true, false) => return None,
    };
    let caller = subject.convention_passing(prepared.registers, None);
    let names = subject.two_conventions(caller, subject.convention_passing(inputs.possible, callee_pops));
    let callee = subject.callee_name(site.call);
    let message = format!("{} gives {callee} no argument {place}, where it looks for one{names}", subject.name());
    let stray = ignored.iter().next().and_then(|register| {
        let moment = subject
            .moments(site.block)
            .rfind(|moment| moment.effects.iter().any(|effect| effect.written() == Some(register)))?;
        Some((moment.decoded.address, format!("the callee never reads {}", subject.register_name(register))))
    });
    let (at, text) =
        ignored_stack.map(|&(_, at)| (at, "the callee never reads this from the stack".into())).or(stray).unzip();
    let finding =
        Finding::new(Rule::ArgumentMismatch, site.address, message, format!("{callee} reads an argument {place}"))
            .after(at, text.unwrap_or_default())
            .advise("a caller must put each argument where its callee looks for it", AGREE);
    Some(finding)
}

impl Subject<'_> {
    /// Whether the call before this one, looked into, does spoil the register.
    fn is_really_stale(&self, site: Site, register: Register) -> bool {
        let worst = |call: &crate::analysis::Call| at_worst(self, call);
        let before = super::stale_register::spoilers(self, site.block, register, &worst);
        !before.is_empty()
            && before.iter().all(|earlier| self.link.spoiled(self.unit, &earlier.call.callee).contains(register))
    }

    /// Every register, if this function is public and so is given nothing outside its convention's registers.
    fn unless_private(&self, site: Site) -> RegisterSet {
        let is_public = self.link.is_global(Definition { unit: self.unit, address: self.analysis.function.address });
        // A method or a fastcall function is given registers that the file's usual convention does not pass.
        let own = self.program.symbol_at(self.analysis.function.address).unwrap_or_default();
        let may_be_given = self.program.callees_may_pop() && (own.starts_with(['?', '@']) || own.contains("_ZN"));
        if is_public && !may_be_given && !site.is_tail && site.call.callee.source == CalleeSource::Linked {
            RegisterSet::ALL
        } else {
            RegisterSet::EMPTY
        }
    }

    /// Whether anything may have put an argument at `offset` from sp at the call.
    fn may_have_stored(&self, site: Site, offset: i64) -> bool {
        let at = site.call.sp.plus(offset);
        let held = site.state.read(at);
        // A later copy of the same value is an argument.
        let is_save = (held == Value::RETURN_ADDRESS
            || held.as_entry().is_some_and(|register| self.convention.preserved.contains(register)))
            && site.state.slot_holding(held) == Some(at);
        let covers = |access: &crate::analysis::Access| {
            access.is_store
                && (!access.at.has_base_of(at)
                    || access.indexed
                    || (-64..self.word).contains(&(access.at.offset() - at.offset()))
                        && access.at.offset() + extent_bytes(access) > at.offset())
        };
        !is_save && (site.state.has_escaped() || at.as_cfa_offset().is_none() || self.accesses.iter().any(covers))
    }
}

fn extent_bytes(access: &crate::analysis::Access) -> i64 {
    if let crate::isa::effect::Extent::Bytes(size) = access.extent { size.into() } else { 64 }
}

/// A format string that is placed as another convention would place it.
fn misplaced_format(subject: &Subject, site: Site, prepared: &Prepared) -> Option<Finding> {
    let position = subject.formatter(site.call)?.position;
    let top =
        site.call.sp.plus(if site.is_tail && subject.roles.link == crate::isa::Link::Stack { subject.word } else { 0 });
    let slot = |index: usize| top.plus(index as i64 * subject.word);
    let convention =
        site.call.callee.address.map_or(subject.convention, |address| subject.program.convention_at(address));
    let proper = convention.integer_arguments.get(position).copied();
    let held = proper.map_or_else(|| site.state.read(slot(position)), |register| site.state.get(register));
    if subject.string_at(held).is_some()
        || held.as_address().is_some_and(|address| subject.program.image().section_at(address).is_some())
        || held.is_stack()
    {
        return None;
    }
    let is_empty = match proper {
        Some(register) => held.as_constant().is_some() || prepared.freshness.surely_stale.contains(register),
        None => {
            held.as_constant().is_some()
                || held.as_entry().is_some()
                || (!site.is_tail && !subject.may_have_stored(site, slot(position).offset() - top.offset()))
        }
    };
    let is_format =
        |value: Value| subject.string_at(value).is_some_and(|text| is_empty || !conversions(text).is_empty());
    let is_set = proper.is_some_and(|register| prepared.registers.contains(register)) && !is_empty;
    // With registers for arguments, the stack or a later register can rightly hold a string only if the earlier ones are in use.
    let are_all_set = |registers: &[Register]| {
        registers.iter().skip(position + 1).all(|&register| prepared.freshness.unread.contains(register))
    };
    let on_stack = prepared.stack.iter().find(|&&(offset, _)| {
        let is_place = [0, convention.home_area.0 as i64].contains(&(offset - position as i64 * subject.word));
        let value = site.state.read(top.plus(offset));
        let sets_none =
            || convention.integer_arguments.iter().all(|&register| !prepared.freshness.written.contains(register));
        match proper {
            Some(_) => {
                is_place
                    && !is_set
                    && (is_empty || !are_all_set(convention.integer_arguments))
                    && (is_format(value) || (sets_none() && subject.string_at(value).is_some()))
            }
            None => {
                held.as_constant().is_some()
                    && subject.string_at(value).is_some_and(|text| !conversions(text).is_empty())
            }
        }
    });
    // Code that is ported back to i386 keeps the registers of x86-64.
    let ported = proper.is_none().then_some(&SYSTEM_V);
    let in_register = Convention::all_for(subject.program.image().target()).chain(ported).find_map(|other| {
        let register = other.integer_arguments.get(position).copied().filter(|&register| Some(register) != proper)?;
        let own = convention.integer_arguments.iter().position(|&own| own == register);
        let is_rightly_there = !is_empty
            && (proper.is_none()
                || is_set
                || own.is_some_and(|own| own < position || are_all_set(&convention.integer_arguments[..own])));
        ((prepared.registers.contains(register) || proper.is_none() && prepared.freshness.unread.contains(register))
            && !is_rightly_there
            && is_format(site.state.get(register)))
        .then_some((register, other))
    });
    let (at, found, style) = match (on_stack, in_register) {
        (Some(&(_, at)), _) if proper.is_none() => (Some(at), "above the other arguments".into(), "Pascal's order"),
        (Some(&(_, at)), _) => (Some(at), "on the stack".into(), "cdecl on i386"),
        (_, Some((register, other))) => {
            let set = subject
                .moments(site.block)
                .rfind(|moment| moment.effects.iter().any(|effect| effect.written() == Some(register)));
            (set.map(|moment| moment.decoded.address), format!("in {}", subject.register_name(register)), other.name)
        }
        _ => return None,
    };
    let (callee, place) = (
        subject.callee_name(site.call),
        proper.map_or("on the stack".into(), |register| format!("in {}", subject.register_name(register))),
    );
    let order: Vec<&str> =
        convention.integer_arguments.iter().map(|&register| subject.register_name(register)).collect();
    let help = if order.is_empty() {
        "push the arguments, the last first, and pop them after the call".into()
    } else {
        format!("pass the arguments in {}, in that order", order.join(", "))
    };
    let message = format!(
        "{} passes its format to {callee} {found}, as {style} would, and {} looks {place}",
        subject.name(),
        convention.name
    );
    let finding =
        Finding::new(Rule::ArgumentMismatch, site.address, message, format!("{callee} looks for its format {place}"))
            .after(at, format!("the format is put {found}"))
            .advise(format!("{} passes this argument {place}", convention.name), help);
    Some(finding)
}

/// An imbalance of `by` bytes that a callee in another file explains, by popping what the caller did not expect.
pub fn pops(story: &Story, by: Option<i64>) -> Option<Finding> {
    let (subject, by) = (story.subject, by?);
    story.beats.iter().filter(|_| subject.program.callees_may_pop()).find_map(|beat| {
        let call = beat.call.filter(|call| call.callee.source == CalleeSource::Linked)?;
        let site = subject.site(subject.analysis.graph.instruction_at(beat.address)?.block())?;
        let (prepared, inputs) = (Prepared::of(subject, site, Freshness::default()), subject.link.inputs(subject.link.definition(subject.unit, &call.callee)?));
        let (real, pushed) = (i64::from(call.popped), prepared.stack.iter().map(|slot| slot.0 + subject.word).max().unwrap_or(0));
        let expected = real - by;
        if expected != 0 && expected != pushed {
            return None;
        }
        let caller = subject.convention_passing(prepared.registers, Some(expected > 0)).or_else(|| subject.convention_passing(RegisterSet::EMPTY, Some(expected > 0)));
        let names = subject.two_conventions(caller, subject.convention_passing(inputs.possible, Some(real > 0)));
        let callee = subject.callee_name(call);
        let message = format!("{} expects {callee} to pop {expected} bytes of arguments, and it pops {real}{names}", subject.name());
        let finding = Finding::new(Rule::ArgumentMismatch, story.last().address, message, format!("so {} is {} bytes too {} here", subject.sp_name(), by.abs(), if by > 0 { "high" } else { "low" }))
            .after(Some(beat.address), format!("{callee} pops {real} bytes"))
            .advise("the arguments on the stack must be popped once: by the caller in cdecl, and by the callee in stdcall, fastcall and thiscall", AGREE);
        Some(finding)
    })
}
