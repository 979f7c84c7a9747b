//! Says in plain words what an instruction does to the frame.

use super::filled::{SlotAccess, SlotSet, Writes};
use crate::analysis::{AnchorKind, BaseKind, Call, ComesBack, Exit, ReplayStep, State, Value};
use crate::base::register::Bank;
use crate::frame::Subject;
use crate::frame::model::{Frame, SlotKind};
use crate::isa::Link;
use crate::isa::effect::{Effect, StateChange};

#[derive(Clone, Copy)]
pub struct Narrator<'a> {
    pub subject: &'a Subject<'a>,
    pub frame: &'a Frame,
    pub writes: &'a Writes<'a>,
    pub frame_pointer: Option<Value>,
}

impl Narrator<'_> {
    fn sp_name(&self) -> &'static str {
        self.subject.name_of(self.subject.roles.stack_pointer)
    }

    pub fn before_call(&self) -> String {
        let convention = self.subject.analysis.convention;
        let incoming = self.frame.slots.iter().filter(|slot| slot.kind == SlotKind::IncomingArgument);
        let names: Option<Vec<String>> = incoming.clone().rev().map(|slot| slot.name.clone()).collect();
        let (count, mut deeds) = (incoming.count(), Vec::new());
        if let [first, .., last] = convention.integer_arguments {
            let [first, last] = [first, last].map(|&register| self.subject.name_of(register));
            let which = if count > 0 { "the first" } else { "any" };
            deeds.push(format!("put {which} arguments in registers ({first} to {last} for integers and pointers)"));
        }
        if count > 0 {
            let order = if count > 1 { ", the last at the highest address" } else { "" };
            deeds.push(format!("put {} on the stack{order}", names.map_or("arguments".into(), |names| joined(&names))));
        }
        if convention.home_area.0 > 0 {
            deeds.push(format!("left {} bytes of home area", convention.home_area));
        }
        let cfa = format!("Where {} points now is the CFA, which all offsets count from.", self.sp_name());
        if deeds.is_empty() { cfa } else { format!("The caller has {}. {cfa}", joined(&deeds)) }
    }

    pub fn entry(&self) -> String {
        match self.subject.roles.link {
            Link::Stack => "The caller's call pushes the address of the instruction after it, and jumps here.".into(),
            Link::Register(link) => {
                format!(
                    "The caller's call puts the return address in {} and jumps here. It pushes nothing.",
                    self.subject.name_of(link)
                )
            }
        }
    }

    /// The sentence and the slots that it is about, unless the instruction leaves the frame as it was.
    pub fn tell(&self, step: &ReplayStep, filled: &SlotSet) -> Option<(String, Vec<usize>)> {
        let (accesses, mut changed) = (self.writes.accesses(step.decoded.address), Vec::new());
        let clauses = match step.exit {
            Exit::Call(call) if call.callee.helper.is_none() => vec![self.call(step, call)],
            Exit::TailCall(call) => {
                vec![format!("jumps to {}, which will return straight to the caller", self.callee(call))]
            }
            Exit::Return { to, sp } => vec![self.exit(*to, *sp)],
            _ => {
                let deeds: Vec<_> =
                    accesses.iter().filter_map(|it| Some((it.slot, self.access(it, filled)?))).collect();
                changed = deeds.iter().map(|&(slot, _)| slot).collect();
                let is_push_or_pop = !deeds.is_empty() && accesses.iter().any(|access| access.touch.moves_sp);
                let mut clauses = merge_alike(deeds.into_iter().map(|(_, deed)| deed));
                match self.movement(step).filter(|_| !is_push_or_pop) {
                    Some(movement) if accesses.iter().any(|access| access.touch.is_store) => {
                        clauses.insert(0, movement)
                    }
                    movement => clauses.extend(movement),
                }
                // `leave` moves sp before it pops.
                let is_leave = matches!(accesses, [only] if !only.touch.is_store && !only.touch.moves_sp);
                if is_leave && self.subject.roles.link == Link::Stack && !changed.is_empty() && clauses.len() == 2 {
                    clauses.pop();
                    clauses.insert(0, format!("frees the frame by setting {} from the frame pointer", self.sp_name()));
                }
                clauses.extend(self.frame_pointer_set(step).into_iter().chain(signing(step)));
                clauses
            }
        };
        let text = clauses.join(", then ");
        let (first, rest) = text.split_at_checked(1)?;
        Some((format!("{}{rest}.", first.to_uppercase()), changed))
    }

    fn access(&self, access: &SlotAccess, filled: &SlotSet) -> Option<Deed> {
        let (touch, slot) = (access.touch, &self.frame.slots[access.slot]);
        let deed = |verb, object: String, close: &str| Some(Deed { verb, object, close: close.into() });
        let stores = if touch.moves_sp { "pushes" } else { "stores" };
        let register =
            touch.register.filter(|it| !matches!(it.bank(), Bank::Temporary(_))).map(|it| self.subject.name_of(it));
        let (saves, restores) = if touch.moves_sp { ("pushes", "pops") } else { ("saves", "restores") };
        match (slot.kind, touch.is_store) {
            (SlotKind::SavedRegister, true) => deed(
                saves,
                slot.register?.into(),
                if touch.moves_sp { " to keep the caller's value" } else { " for the caller" },
            ),
            (SlotKind::SavedRegister, false) if register == slot.register => {
                deed(restores, register?.into(), " for the caller")
            }
            (SlotKind::ReturnAddress, true) if touch.value != Value::RETURN_ADDRESS => {
                deed("overwrites", slot.label(), "")
            }
            (SlotKind::ReturnAddress, _) if slot.register.is_some() => {
                deed(if touch.is_store { saves } else { restores }, format!("the {}", slot.label()), " for the caller")
            }
            (SlotKind::ReturnAddress, true) => deed(stores, "a copy of the return address".into(), ""),
            (SlotKind::Canary, true) => deed(stores, "the canary".into(), ", a secret that an overrun would destroy"),
            (SlotKind::Canary, false) => deed("reads", "the canary".into(), " to check that it is intact"),
            (SlotKind::OutgoingArgument, true) => {
                deed(stores, register.unwrap_or("a value").into(), " as an argument for the coming call")
            }
            (SlotKind::RegisterSaveArea, true) => deed(stores, register?.into(), " where va_arg will look"),
            (_, false) if touch.moves_sp => deed("pops", register?.into(), ""),
            (_, false) => None,
            _ if filled.contains(access.slot) && !touch.moves_sp => None,
            _ => {
                let what = match (touch.value.as_entry().map(|it| self.subject.name_of(it)), register) {
                    (Some(entry), _) => format!("the value that came in {entry}"),
                    (None, Some(register)) => register.into(),
                    (None, None) => touch.value.as_constant().map_or("a value".into(), |number| number.to_string()),
                };
                let place = match &slot.name {
                    Some(name) if touch.size < slot.size.0 => format!(" in part of {name}"),
                    Some(name) => format!(" in {name}"),
                    None => format!(" at CFA{}", touch.position.offset),
                };
                let zone = if slot.end().0 <= -(self.frame.frame_size.0 as i64) { ", in the red zone" } else { "" };
                deed(stores, what, &format!("{place}{zone}"))
            }
        }
    }

    fn movement(&self, step: &ReplayStep) -> Option<String> {
        let (analysis, sp) = (self.subject.analysis, self.sp_name());
        let [before, after] = [step.before, step.after].map(|state| state.get(self.subject.roles.stack_pointer));
        let anchor = analysis.terms.anchor(after.anchor().filter(|_| before != after)?);
        let (bytes, lowers) = (after.offset().abs_diff(before.offset()), after.offset() < before.offset());
        let is_exact = analysis.position(after).is_some_and(|at| at.base_kind != BaseKind::Dynamic);
        Some(match anchor.kind {
            _ if after.has_base_of(before) && lowers => format!("lowers {sp} to make room for {bytes} bytes"),
            _ if after.has_base_of(before) => format!("raises {sp} to free {bytes} bytes"),
            AnchorKind::Scaled { .. } => format!("moves {sp} by a multiple of the vector length"),
            _ if anchor.site != step.decoded.address && is_exact => {
                format!("sets {sp} back to a known place in the frame")
            }
            AnchorKind::Aligned { alignment, .. } => format!("rounds {sp} down to a multiple of {alignment}"),
            AnchorKind::Foreign => format!("points {sp} at another stack"),
            _ => format!("moves {sp} by an amount that is known only at run time"),
        })
    }

    fn frame_pointer_set(&self, step: &ReplayStep) -> Option<String> {
        let register = self.subject.roles.frame_pointer;
        let at = self
            .frame_pointer
            .filter(|&at| step.before.get(register).trusted() != at && step.after.get(register).trusted() == at)?;
        let name = self.subject.name_of(register);
        let chain =
            if step.after.read(at) == Value::entry(register) { ": it points at its own saved value" } else { "" };
        Some(format!("makes {name} the frame pointer{chain}"))
    }

    fn callee(&self, call: &Call) -> String {
        let address = call.callee.address.or(call.target.as_address());
        address
            .map_or("a function that is chosen at run time".into(), |at| self.subject.program.name_at(at).into_owned())
    }

    fn call(&self, step: &ReplayStep, call: &Call) -> String {
        let back = self.subject.program.image().place(step.decoded.end()).address;
        let how = match self.subject.roles.link {
            Link::Stack => format!("pushing the return address {back}"),
            Link::Register(link) => format!("with the return address {back} in {}", self.subject.name_of(link)),
        };
        let after = match (call.comes_back, self.subject.roles.link, call.popped) {
            (ComesBack::Yes, Link::Stack, 0) => ". Its return pops that again".into(),
            (ComesBack::Yes, Link::Stack, bytes) => format!(". Its return pops that and {bytes} bytes of arguments"),
            (ComesBack::Yes, ..) => String::new(),
            _ => ". It never returns".into(),
        };
        format!("calls {}, {how}{after}", self.callee(call))
    }

    fn exit(&self, to: Value, sp: Value) -> String {
        let how = match self.subject.roles.link {
            _ if to != Value::RETURN_ADDRESS => "jumps to an address that is not known to be the caller's".into(),
            Link::Stack => "pops the return address and jumps to it".into(),
            Link::Register(link) => format!("jumps to the return address in {}", self.subject.name_of(link)),
        };
        let entry_sp = State::entry_sp(self.subject.roles);
        match sp.as_cfa_offset().map(|offset| offset.0) {
            Some(0) => format!("{how}. {} is back at the CFA, and the frame is gone", self.sp_name()),
            Some(bytes @ 1..) if entry_sp.offset() < 0 => {
                format!("{how}, and frees {bytes} bytes of the caller's arguments")
            }
            _ => format!("{how}, but {} is not back at the CFA", self.sp_name()),
        }
    }
}

fn signing(step: &ReplayStep) -> Option<String> {
    step.effects.iter().find_map(|effect| match effect {
        Effect::Change(StateChange::SignReturn(true)) => {
            Some("signs the return address, so that a forged one will fault".into())
        }
        Effect::Change(StateChange::SignReturn(false)) => Some("takes the signature off the return address".into()),
        _ => None,
    })
}

/// One clause: `saves`, `x19`, ` for the caller`.
struct Deed {
    verb: &'static str,
    object: String,
    close: String,
}

/// Joins the objects of deeds that differ in nothing else: `saves x19 and x20 for the caller`.
fn merge_alike(deeds: impl Iterator<Item = Deed>) -> Vec<String> {
    let deeds: Vec<Deed> = deeds.collect();
    let clause = |alike: &[Deed]| {
        let objects: Vec<String> = alike.iter().map(|deed| deed.object.clone()).collect();
        format!("{} {}{}", alike[0].verb, joined(&objects), alike[0].close)
    };
    deeds.chunk_by(|a, b| (a.verb, &a.close) == (b.verb, &b.close)).map(clause).collect()
}

fn joined(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}
