//! `missing-landing-pad`: an indirect branch can arrive at an instruction that branch protection refuses.

use crate::analysis::{EdgeKind, Exit};
use crate::base::Address;
use crate::check::{Finding, Rule, Subject};
use crate::image::{Binding, ImageKind, Producer};
use crate::isa::Flow;

pub fn rule(subject: &Subject) -> Option<Finding> {
    let (image, isa, entry) = (subject.image, subject.program.isa(), subject.function.address);
    // A compiler leaves a pad out only where it is told to, or knows better.
    let is_compiled = subject.producer == Producer::Compiler && image.kind() == ImageKind::Object;
    (image.protects_branches() && !is_compiled).then_some(())?;
    let lands = |from: Option<Address>, to: Address| {
        image.bytes_at(to).is_none_or(|code| isa.may_land(from.and_then(|from| image.bytes_at(from)), code))
    };
    let [of_function, of_case] = isa.landing_pads()?;
    let is_exported = subject.function.binding == Some(Binding::Exported) && image.kind() != ImageKind::Executable;
    let is_exported = is_exported
        && !lands(None, entry)
        && (image.kind() != ImageKind::Object || !subject.files.is_only_called(subject.definition()));
    let finding = if !lands(None, entry) && (is_exported || subject.files.is_in_a_table(subject.definition())) {
        let why = if is_exported { "other files may call it through a pointer" } else { "a table points at it" };
        let message = format!("{} has no landing pad, and {why}", subject.name());
        Finding::new(Rule::MissingLandingPad, entry, message, format!("this is not `{of_function}`"))
            .advise("", format!("start the function with `{of_function}`"))
    } else {
        let (from, to, is_call) = indirect_branches(subject).find(|&(from, to, _)| !lands(Some(from), to))?;
        let (verb, pad) = if is_call { ("calls", of_function) } else { ("jumps", of_case) };
        let message = format!("{} {verb} through a register to code that has no landing pad", subject.name());
        let label = format!("this can go to {}", subject.shown(to));
        Finding::new(Rule::MissingLandingPad, from, message, label)
            .advise("", format!("put `{pad}` at each of its targets"))
    };
    let requirement = "the file's property note promises a pad wherever an indirect branch lands, and the processor may fault without one";
    Some(Finding { requirement: requirement.into(), ..finding }.into_warning())
}

/// Each branch through a register with a target in the image that is sure, and whether it is a call.
fn indirect_branches(subject: &Subject) -> impl Iterator<Item = (Address, Address, bool)> {
    let graph = subject.graph;
    let blocks = subject.blocks.iter().filter_map(|&block| Some((block, graph.last(block)?)));
    blocks.filter(|(_, last)| matches!(last.instruction.flow, Flow::JumpTo(_) | Flow::CallTo { .. })).flat_map(
        move |(block, last)| {
            let cases = graph
                .outgoing(block)
                .filter(|edge| matches!(edge.kind, EdgeKind::Table { checked: true } | EdgeKind::Taken));
            let mut targets: Vec<Address> = cases.map(|edge| graph.block(edge.to).start).collect();
            if let Exit::Call(call) | Exit::TailCall(call) = &graph.block(block).exit
                && call.callee.source.is_in_image()
            {
                targets.extend(call.callee.addresses());
            }
            targets.into_iter().map(move |to| (last.address, to, last.instruction.flow.link().is_some()))
        },
    )
}
