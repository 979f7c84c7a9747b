//! `return-address`: the return goes somewhere other than the caller.

use super::Ruling;
use crate::analysis::{State, Value};
use crate::check::paths::Story;
use crate::check::report::{Doubt, Finding};
use crate::check::rule::Rule;
use crate::isa::Link;
use crate::isa::effect::Effect;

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
