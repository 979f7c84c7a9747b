//! `unbalanced-stack`: sp is not where the caller expects it at an exit, or drifts round a loop.

use crate::analysis::{Exit, Value};
use crate::check::paths::{WitnessPath, WitnessStep};
use crate::check::{Finding, Rule, Subject};
use crate::image::Producer;

fn requirement(subject: &Subject) -> String {
    format!("{} requires a function to leave {} where it found it", subject.convention.name, subject.sp_name())
}

/// How far an instruction moves sp, if by a fixed amount.
fn movement(subject: &Subject, step: &WitnessStep) -> Option<i64> {
    let (before, after) = (step.before.get(subject.roles.stack_pointer), step.after.get(subject.roles.stack_pointer));
    before.has_base_of(after).then(|| after.offset() - before.offset())
}

pub fn at_exit(path: &WitnessPath, by: Option<i64>) -> Finding {
    let (subject, sp) = (path.subject, path.subject.sp_name());
    let body = &path.steps[..path.steps.len() - 1];
    // What is still allocated: each allocation that no later instruction released whole.
    let (mut open, mut last_release) = (Vec::<(usize, i64)>::new(), None);
    for (index, step) in body.iter().enumerate() {
        match movement(subject, step) {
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
    let label = format!("{sp} is not back at its entry value here");
    let mut finding = path.finding(Rule::UnbalancedStack, &format!("with {state}"), since, label);
    for &(index, _) in open.iter().rev().take(2).rev().filter(|_| is_short) {
        let text = movement(subject, &body[index])
            .map_or(format!("moves {sp} by an amount that is not fixed"), |by| format!("takes {} bytes", -by));
        finding = finding.after(Some(body[index].address), text);
    }
    if let Some((index, amount)) = last_release {
        let only = if is_short { "only " } else { "" };
        finding = finding.after(Some(body[index].address), format!("releases {only}{amount} bytes"));
    }
    finding.about([subject.roles.stack_pointer]).advise(requirement(subject), help)
}

pub fn in_loop(path: &WitnessPath, by: i64) -> Finding {
    let subject = path.subject;
    let first = path.edges.last().map(|edge| subject.graph.block(edge.to).start);
    let head = path.steps.iter().rposition(|step| Some(step.address) == first).unwrap_or(0);
    let start = path.steps[..head].iter().rposition(|step| step.address == path.steps[head].address).unwrap_or(0);
    let turn = &path.steps[start..head];
    let mover = turn.iter().find(|step| movement(subject, step).is_some_and(|moved| moved.signum() == by.signum()));
    let ((verb, side), sp) = (if by < 0 { ("leaves", "on") } else { ("takes", "off") }, subject.sp_name());
    let message = format!("{} {verb} {} bytes {side} the stack on each turn of a loop", subject.name(), by.abs());
    let back = turn.last().unwrap_or(path.last());
    let skip = turn.iter().rev().skip(1).find(|step| step.is_taken == Some(true));
    Finding::new(Rule::UnbalancedStack, back.address, message, format!("the loop starts again with another {sp}"))
        .after(mover.map(|step| step.address), format!("moves {sp}, and nothing on this path moves it back"))
        .after(skip.map(|step| step.address), "this branch is taken")
        .advise(
            requirement(subject),
            format!("make every path round the loop leave {sp} as it was, or restore it from a frame pointer"),
        )
        .about([subject.roles.stack_pointer])
}

/// Returns that pop different amounts cannot all suit the caller.
pub fn uneven_pops(subject: &Subject) -> Option<Finding> {
    let graph = subject.graph;
    // With a wrong guess at what a callee pops, a return seems to go on at a pushed address.
    let is_own =
        |block| subject.producer != Producer::Compiler || subject.function.extent().contains(&graph.block(block).start);
    subject.program.callees_may_pop().then_some(())?;
    let mut pops = subject.blocks.iter().filter(|&&it| is_own(it)).filter_map(|&it| match graph.block(it).exit {
        Exit::Return { to: Value::RETURN_ADDRESS, sp } => Some((graph.last(it)?.address, sp.as_cfa_offset()?.0)),
        _ => None,
    });
    let first = pops.next()?;
    let symbol = subject.program.symbol_at(subject.function.address);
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
