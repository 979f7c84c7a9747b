//! `return-address`: the return goes somewhere other than the caller.

use super::Ruling;
use crate::analysis::{Exit, State, Value};
use crate::base::units::Address;
use crate::check::dataflow::Fact;
use crate::check::paths::{Beat, Story};
use crate::check::report::{Doubt, Finding};
use crate::check::rule::Rule;
use crate::check::subject::Subject;
use crate::image::Producer;
use crate::isa::Link;
use crate::isa::effect::{Effect, StateChange};

const ADDRESS: Value = Value::RETURN_ADDRESS;

pub fn rule(story: &Story) -> Ruling {
    let (subject, exit) = (story.subject, story.last());
    let doubt = |reason: &str| Err(Doubt { address: exit.address, reason: reason.into() });
    if story.loses_track_of(ADDRESS) {
        return doubt("the return address is kept outside the frame, as in a switch of context");
    }
    // Text after a call is skipped by returning past it.
    if story.beats.iter().any(|beat| {
        beat.effects.iter().any(|effect| {
            matches!(effect, Effect::Set { .. })
                && effect.written().is_some_and(|to| {
                    beat.after.get(to).has_base_of(ADDRESS)
                        && beat.after.get(to) != ADDRESS
                        && beat.after.slots().any(|slot| slot.value == beat.after.get(to))
                })
        })
    }) {
        return doubt("the function adjusts its return address");
    }
    let is_saved = |state: &State| state.slot_holding(ADDRESS).is_some();
    // Assembly keeps it in a scratch register across helpers, which may call others of their kind through a pointer.
    let loses_a_copy = |beat: &Beat| {
        beat.call.is_some_and(|call| call.callee.source.is_in_image() && call.callee.helper.is_none())
            && subject.roles.general().any(|register| {
                subject.roles.link != Link::Register(register)
                    && beat.before.get(register) == ADDRESS
                    && beat.after.get(register) != ADDRESS
            })
    };
    if subject.origin == Producer::Compiler && story.beats.iter().any(loses_a_copy) {
        return doubt("whether a callee keeps the register that holds the return address is not certain");
    }
    let overwritten =
        story.last_end_of(is_saved).filter(|&at| story.beats[at].accesses.iter().any(|access| access.is_store));
    let finding = |since: usize, cause: &str| {
        let message = format!("{} {} {cause}", subject.name(), story.verb());
        Finding::new(
            Rule::ReturnAddress,
            exit.address,
            message,
            story.arrival(since, "this does not lead back to the caller"),
        )
    };
    let requirement = "a function must return to the address that its caller gave it";
    match (overwritten, subject.roles.link) {
        (Some(at), _) => Ok(finding(at, "after overwriting its return address")
            .after(Some(story.beats[at].address), "this store hits the return address")
            .advise(
                requirement,
                format!("check the offset against how far {} has moved, and the size of the frame", subject.sp_name()),
            )),
        (None, Link::Register(link)) => {
            let name = subject.register_name(link);
            let Some(at) = story.last_end_of(|state| state.get(link) == ADDRESS) else {
                return doubt("the function returns through a register that its caller sets");
            };
            let beat = &story.beats[at];
            let is_kept = is_saved(&beat.after) || beat.after.register_holding(ADDRESS).is_some();
            let how = if beat.call.is_some() { "this call overwrites" } else { "this overwrites" };
            let help = if is_kept {
                format!("reload {name} from where it was saved, on this path too")
            } else {
                format!("save {name} before this, and reload it before the return")
            };
            Ok(finding(at, &format!("with the return address in {name} lost"))
                .after(Some(beat.address), format!("{how} {name}{}", if is_kept { "" } else { ", which is not saved" }))
                .advise(requirement, help))
        }
        (None, Link::Stack) => doubt("the return address is lost in a way that is not followed"),
    }
}

/// The instruction that signed the return address, if it is signed on every path.
#[derive(Clone, Copy, PartialEq)]
struct Signed(Option<Address>);

impl Fact for Signed {
    fn join(&mut self, other: &Self) {
        self.0 = other.0.and(self.0);
    }
}

/// A return that is made with the pointer authentication code still in the address.
pub fn still_signed(subject: &Subject) -> Option<Finding> {
    let Link::Register(link) = subject.roles.link else { return None };
    subject.effects().find(|(_, effect)| **effect == Effect::Change(StateChange::SignReturn(true)))?;
    let run = |block, Signed(signed): &mut Signed| {
        for moment in subject.moments(block) {
            for effect in moment.effects {
                if let Effect::Change(StateChange::SignReturn(signs)) = *effect {
                    *signed = signs.then_some(moment.decoded.address);
                }
            }
        }
    };
    subject.solve(Signed(None), run).into_iter().find_map(|(block, mut signed)| {
        let graph = &subject.analysis.graph;
        let exit = graph.last(block).filter(|_| matches!(graph.block(block).exit, Exit::Return { to: ADDRESS, .. }))?;
        run(block, &mut signed);
        let (at, name) = (signed.0?, subject.register_name(link));
        let message = format!("{} returns with {name} still signed", subject.name());
        let finding = Finding::new(Rule::ReturnAddress, exit.address, message, "this jumps to an invalid address")
            .after(Some(at), "signed here")
            .advise(
                "where the processor has pointer authentication, a signed address is valid only once authenticated",
                "put `autiasp` or `autibsp`, whichever matches, before every return",
            );
        Some(finding)
    })
}
