//! `unbalanced-stack`: sp is not where the caller expects it at an exit, or drifts round a loop.

use super::Ruling;
use crate::analysis::{AnchorKind, Exit, Value};
use crate::check::paths::{Beat, Story};
use crate::check::report::{Doubt, Finding};
use crate::check::rule::Rule;
use crate::check::subject::Subject;
use crate::image::Producer;

fn requirement(subject: &Subject) -> String {
    format!("{} requires a function to leave {} where it found it", subject.convention.name, subject.sp_name())
}

/// How far an instruction moves sp, if by a fixed amount.
fn movement(subject: &Subject, beat: &Beat) -> Option<i64> {
    let (before, after) = (beat.before.get(subject.roles.stack_pointer), beat.after.get(subject.roles.stack_pointer));
    before.has_base_of(after).then(|| after.offset() - before.offset())
}

pub fn at_exit(story: &Story, by: Option<i64>) -> Finding {
    let (subject, sp) = (story.subject, story.subject.sp_name());
    let body = &story.beats[..story.beats.len() - 1];
    // What is still allocated: each allocation that no later instruction released whole.
    let (mut open, mut last_release) = (Vec::<(usize, i64)>::new(), None);
    for (index, beat) in body.iter().enumerate() {
        match movement(subject, beat) {
            Some(0) => {}
            Some(mut amount @ 1..) => {
                last_release = Some((index, amount));
                while let Some(top) = open.last_mut().filter(|_| amount > 0) {
                    let taken = amount.min(top.1);
                    (top.1, amount) = (top.1 - taken, amount - taken);
                    open.pop_if(|top| top.1 == 0);
                }
            }
            moved => open.push((index, moved.map_or(i64::MAX, |amount| -amount))),
        }
    }
    let (state, help) = match by {
        Some(by @ ..0) => {
            (format!("{} bytes still on the stack", -by), format!("release {} more bytes before this exit", -by))
        }
        Some(by) => {
            (format!("{sp} {by} bytes too high"), format!("release {by} fewer bytes, or allocate as many more"))
        }
        None => {
            (format!("{sp} not restored"), format!("keep the old {sp} in a frame pointer, and restore it from there"))
        }
    };
    let is_short = by.is_none_or(|by| by < 0);
    let since = open.last().filter(|_| is_short).or(last_release.as_ref()).map_or(0, |step| step.0);
    let message = format!("{} {} with {state}", subject.name(), story.verb());
    let label = story.arrival(since, format!("{sp} is not back at its entry value here"));
    let mut finding = Finding::new(Rule::UnbalancedStack, story.last().address, message, label);
    for &(index, _) in open.iter().rev().take(2).rev().filter(|_| is_short) {
        let text = movement(subject, &body[index])
            .map_or(format!("moves {sp} by an amount that is not fixed"), |by| format!("takes {} bytes", -by));
        finding = finding.after(Some(body[index].address), text);
    }
    if let Some((index, amount)) = last_release {
        finding = finding.after(
            Some(body[index].address),
            format!("releases {}{amount} bytes", if is_short { "only " } else { "" }),
        );
    }
    finding.advise(requirement(subject), help)
}

pub fn in_loop(story: &Story, by: i64) -> Ruling {
    let subject = story.subject;
    // Codecs allocate a row for each turn, and use sp itself to walk through the rows.
    let is_allocated = |beat: &Beat| {
        let sp = beat.after.get(subject.roles.stack_pointer);
        let kind = sp.anchor().map(|anchor| subject.analysis.terms.anchor(anchor));
        kind.is_some_and(|anchor| anchor.site == beat.address && matches!(anchor.kind, AnchorKind::Dynamic { .. }))
    };
    if by > 0 && story.beats.iter().any(is_allocated) {
        let reason = "a loop releases an allocation of run-time size, and its turns are not counted".into();
        return Err(Doubt { address: story.last().address, reason });
    }
    let head = story
        .beats
        .iter()
        .rposition(|beat| subject.analysis.graph.block(subject.block_of(story.last().address)).start == beat.address)
        .unwrap_or(0);
    let start = story.beats[..head].iter().rposition(|beat| beat.address == story.beats[head].address).unwrap_or(0);
    let turn = &story.beats[start..head];
    let mover = turn.iter().find(|beat| movement(subject, beat).is_some_and(|moved| moved.signum() == by.signum()));
    let (verb, sp) = (if by < 0 { "leaves" } else { "takes" }, subject.sp_name());
    let message = format!(
        "{} {verb} {} bytes {} the stack on each turn of a loop",
        subject.name(),
        by.abs(),
        if by < 0 { "on" } else { "off" }
    );
    let back = turn.last().unwrap_or(story.last());
    let skip = turn.iter().rev().skip(1).find(|beat| beat.is_taken == Some(true));
    Ok(Finding::new(Rule::UnbalancedStack, back.address, message, format!("the loop starts again with another {sp}"))
        .after(mover.map(|beat| beat.address), format!("moves {sp}, and nothing on this path moves it back"))
        .after(skip.map(|beat| beat.address), "this branch is taken")
        .advise(
            requirement(subject),
            format!("make every path round the loop leave {sp} as it was, or restore it from a frame pointer"),
        ))
}

/// Returns that pop different amounts cannot all suit the caller.
pub fn uneven_pops(subject: &Subject) -> Option<Finding> {
    let graph = &subject.analysis.graph;
    // With a wrong guess at what a callee pops, a return seems to go on at a pushed address.
    let is_own = |block| {
        subject.origin != Producer::Compiler || subject.analysis.function.extent().contains(&graph.block(block).start)
    };
    let mut pops = subject
        .blocks
        .iter()
        .filter(|&&block| subject.program.callees_may_pop() && is_own(block))
        .filter_map(|&block| match graph.block(block).exit {
            Exit::Return { to: Value::RETURN_ADDRESS, sp } => Some((graph.last(block)?.address, sp.as_cfa_offset()?.0)),
            _ => None,
        });
    let first = pops.next()?;
    let symbol = subject.program.symbol_at(subject.analysis.function.address);
    let promised = symbol
        .filter(|symbol| symbol.starts_with('_') && symbol.contains('@'))
        .and_then(|symbol| crate::analysis::known::pops(symbol, ""));
    if let Some(promised) = promised.map(i64::from).filter(|&promised| promised != first.1) {
        let message =
            format!("{} pops {} bytes of arguments, and its name promises {promised}", subject.name(), first.1);
        let finding = Finding::new(Rule::UnbalancedStack, first.0, message, format!("pops {} bytes", first.1));
        return Some(finding.advise(
            "a stdcall function pops the number of bytes that ends its symbol",
            format!("return with `ret {promised}`"),
        ));
    }
    let other = pops.find(|other| other.1 != first.1)?;
    let message =
        format!("{} pops {} bytes of arguments at one return and {} at another", subject.name(), first.1, other.1);
    let finding = Finding::new(Rule::UnbalancedStack, other.0, message, format!("pops {} bytes", other.1));
    Some(finding.after(Some(first.0), format!("pops {} bytes", first.1)).advise(
        "a caller expects one amount to be popped, whichever way the function returns",
        "give every `ret` the same operand",
    ))
}

impl Subject<'_> {
    fn block_of(&self, address: crate::base::units::Address) -> crate::analysis::BlockId {
        self.analysis.graph.instruction_at(address).map_or(crate::analysis::BlockId::ENTRY, |decoded| decoded.block())
    }
}
