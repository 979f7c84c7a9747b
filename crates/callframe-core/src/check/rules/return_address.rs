//! `return-address`: the return goes somewhere other than the caller.

use crate::analysis::{Exit, State, Value};
use crate::base::Address;
use crate::check::facts::dataflow::Fact;
use crate::check::paths::WitnessPath;
use crate::check::{DoubtReason, Finding, Rule, Subject};
use crate::isa::{Effect, Link, StateChange};

const ADDRESS: Value = Value::RETURN_ADDRESS;

pub fn rule(path: &WitnessPath) -> Result<Finding, DoubtReason> {
    let (subject, is_saved) = (path.subject, |state: &State| state.slot_holding(ADDRESS).is_some());
    let overwritten =
        path.last_end_of(is_saved).filter(|&at| path.steps[at].accesses.iter().any(|access| access.is_store));
    let finding =
        |since, how: &str| path.finding(Rule::ReturnAddress, how, since, "this does not lead back to the caller");
    let requirement = "a function must return to the address that its caller gave it";
    match (overwritten, subject.roles.link) {
        (Some(at), _) => Ok(finding(at, "after overwriting its return address")
            .after(Some(path.steps[at].address), "this store hits the return address")
            .advise(
                requirement,
                format!("check the offset against how far {} has moved, and the size of the frame", subject.sp_name()),
            )),
        (None, Link::Register(link)) => {
            let name = subject.register_name(link);
            let at = path.last_end_of(|state| state.get(link) == ADDRESS).ok_or(DoubtReason::OtherLink)?;
            let step = &path.steps[at];
            let is_kept = is_saved(&step.after) || step.after.register_holding(ADDRESS).is_some();
            let how = if step.call.is_some() { "this call overwrites" } else { "this overwrites" };
            let help = if is_kept {
                format!("reload {name} from where it was saved, on this path too")
            } else {
                format!("save {name} before this, and reload it before the return")
            };
            Ok(finding(at, &format!("with the return address in {name} lost"))
                .after(Some(step.address), format!("{how} {name}{}", if is_kept { "" } else { ", which is not saved" }))
                .about([link])
                .advise(requirement, help))
        }
        (None, Link::Stack) => Err(DoubtReason::LostReturnAddress),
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
        for facts in subject.facts_in(block) {
            for effect in facts.effects {
                if let Effect::Change(StateChange::SignReturn(signs)) = *effect {
                    *signed = signs.then_some(facts.decoded.address);
                }
            }
        }
    };
    subject.solve(Signed(None), run).into_iter().find_map(|(block, mut signed)| {
        let graph = subject.graph;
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
