//! Loads and stores in the caller's frame that the prototype does not explain.

use std::ops::Range;

use super::name_of;
use crate::abi::placement::{Home, PlacedCall};
use crate::analysis::{Access, Value};
use crate::check::{Finding, InstructionFacts, Rule, Subject};
use crate::isa::{Extent, Flow};

/// The bytes that an access touches, counted from the CFA.
fn bytes_of(access: &Access) -> Option<Range<i64>> {
    let (Extent::Bytes(size), false) = (access.extent, access.indexed || access.at.is_presumed()) else { return None };
    access.at.as_cfa_offset().map(|at| at.0..at.0 + i64::from(size))
}

/// Each argument on the stack, with its bytes.
fn arguments(call: &PlacedCall) -> impl Iterator<Item = (Option<usize>, Range<i64>)> {
    let values =
        call.parameters.iter().enumerate().map(|(index, value)| (Some(index), value)).chain([(None, &call.result)]);
    values.flat_map(|(index, value)| {
        value.location.pieces.iter().filter_map(move |piece| match piece.home {
            Home::Stack(at) => Some((index, at.0 as i64..(at.0 + piece.size.0) as i64)),
            Home::Register(_) => None,
        })
    })
}

pub fn wrong_read(subject: &Subject, call: &PlacedCall) -> Option<Finding> {
    let loads = || subject.accesses.iter().filter(|access| !access.is_store).filter_map(bytes_of);
    let unread =
        arguments(call).find(|(_, bytes)| !loads().any(|load| load.start < bytes.end && bytes.start < load.end));
    let mistake = |facts: &InstructionFacts, access: &Access| {
        let at = bytes_of(access).filter(|_| !access.is_store && facts.call.is_none())?.start;
        // An offset that forgets a push lands on a save, or on the return address.
        let is_restore = facts.sp_after != facts.sp_before
            || matches!(facts.decoded.instruction.flow, Flow::Return(_))
            || access.register.is_some_and(|to| {
                access.value == Value::entry(to) || subject.roles.link == crate::isa::Link::Register(to)
            });
        if subject.is_callers(access.value) {
            return (unread.is_some() && !is_restore).then_some(if access.value == Value::RETURN_ADDRESS {
                "its return address"
            } else {
                "a saved register"
            });
        }
        let is_argument =
            arguments(call).any(|(_, bytes)| bytes.contains(&at)) || call.variadic && at >= call.stack_size.0 as i64;
        let place = if at < call.home_area.0 as i64 {
            "the home area"
        } else if at < call.stack_size.0 as i64 {
            "padding"
        } else {
            "its caller's own data"
        };
        // A wide load may take in several arguments, and goes on past them in parts.
        (at >= 0
            && !is_argument
            && facts.accesses.len() == 1
            && !subject.accesses.iter().filter(|it| it.is_store).filter_map(bytes_of).any(|it| it.contains(&at)))
        .then_some(place)
    };
    let (address, place) = subject
        .all_facts()
        .find_map(|facts| Some((facts.decoded.address, facts.accesses.iter().find_map(|it| mistake(&facts, it))?)))?;
    let message = format!("{} reads {place} as if it were an argument", subject.name());
    let sp = subject.all_facts().find(|facts| facts.decoded.address == address)?.sp_before.as_cfa_offset();
    let help = match (unread, sp) {
        (Some((Some(index), bytes)), Some(sp)) => format!(
            "{} is never read, and is at {}+{} here",
            name_of(call, index),
            subject.sp_name(),
            bytes.start - sp.0
        ),
        _ => "check the offset; `callframe abi` shows where each argument is".into(),
    };
    let requirement = match call.stack_size.0 - call.home_area.0 {
        0 => "no argument is on the stack".into(),
        size => format!("its arguments take {size} bytes of the stack"),
    };
    Some(Finding::new(Rule::PrototypeMismatch, address, message, "no argument is here").advise(requirement, help))
}

pub fn wrong_store(subject: &Subject, call: &PlacedCall) -> Option<Finding> {
    let own = call.stack_size.0 as i64;
    let overrun =
        |access: &Access| bytes_of(access).filter(|bytes| access.is_store && bytes.end > own && !call.variadic);
    let (address, bytes) = subject
        .all_facts()
        .find_map(|facts| Some((facts.decoded.address, facts.accesses.iter().find_map(overrun)?)))?;
    let message = format!("{} stores into its caller's frame", subject.name());
    let finding = Finding::new(
        Rule::PrototypeMismatch,
        address,
        message,
        format!("this writes up to {} bytes past what is the function's", bytes.end - own),
    );
    Some(finding.advise(
        format!("only {own} bytes of its caller's stack are given to it"),
        "make room for the value in the function's own frame",
    ))
}
