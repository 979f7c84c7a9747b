//! `misaligned-base`: a misaligned sp is the base of a load or store, on an instruction set that faults on that.

use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::Subject;
use crate::isa::effect::Effect;

pub fn rule(subject: &Subject) -> Option<Finding> {
    let (alignment, sp) = (u64::from(subject.roles.base_alignment), subject.roles.stack_pointer);
    let uses_sp = |effect: &Effect| matches!(effect, Effect::Load { from: memory, .. } | Effect::Store { to: memory, .. } if memory.base == Some(sp));
    let mut moments =
        (alignment > 1).then(|| subject.all_moments())?.filter(|moment| moment.effects.iter().any(uses_sp));
    let (moment, off) = moments.find_map(|moment| {
        Some((moment, subject.misalignment(moment.sp_before, alignment).filter(|&off| off != 0)?))
    })?;
    let message = format!("{} accesses memory through a misaligned sp", subject.name());
    let finding = Finding::new(Rule::MisalignedBase, moment.decoded.address, message, format!("sp is {off} bytes past a multiple of {alignment} here"))
        .after(subject.last_move_before(moment.decoded.address, moment.sp_before), "sp last moves here")
        .advise(
            format!("{} requires sp to be a multiple of {alignment} whenever it is the base of an access; the processor faults otherwise", subject.convention.name),
            format!("move sp only by multiples of {alignment}: push registers in pairs, and round the frame's size up"),
        );
    Some(finding)
}
