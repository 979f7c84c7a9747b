//! `misaligned-call`: sp is misaligned at a call to a function that may depend on alignment.

use crate::analysis::{Call, known};
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::{Site, Subject};

pub fn rule(subject: &Subject) -> Option<Finding> {
    let alignment = subject.convention.stack_alignment.0;
    let is_wrong = |site: &Site| {
        let off = subject
            .misalignment(site.call.sp, alignment)
            .filter(|_| !site.is_tail && alignment > subject.word as u64)?;
        let is_content = off == 0
            || subject.is_exempt_from_alignment(site.call)
            || subject.may_follow_result_pop(site, off)
            || subject.link.tolerates(subject.unit, &site.call.callee, off);
        (!is_content).then_some(off)
    };
    let mut wrong = subject.sites().filter_map(|site| Some((site, is_wrong(&site)?)));
    let (site, off) = wrong.next()?;
    let (sp, more) = (subject.sp_name(), wrong.count());
    let message = format!("{} calls {} with {sp} misaligned", subject.name(), subject.callee_name(site.call));
    let others = match more {
        0 => String::new(),
        1 => ", and at one more call".into(),
        _ => format!(", and at {more} more calls"),
    };
    let mover = subject.last_move_before(site.address, site.call.sp);
    let entry = if subject.roles.link == crate::isa::Link::Stack {
        format!("; the call that entered this function pushed {} bytes", subject.word)
    } else {
        String::new()
    };
    let finding = Finding::new(
        Rule::MisalignedCall,
        site.address,
        message,
        format!("{sp} is {off} bytes past a multiple of {alignment} here{others}"),
    )
    .after(mover, format!("{sp} last moves here"))
    .advise(
        format!("{} requires {sp} to be a multiple of {alignment} at a call{entry}", subject.convention.name),
        format!("lower {sp} by {off} more bytes before the call, and raise it by as many afterwards"),
    );
    Some(finding)
}

impl Subject<'_> {
    /// Whether an unseen callee may have popped a result pointer, with no return to show it by its balance.
    fn may_follow_result_pop(&self, site: &Site, misalignment: i64) -> bool {
        let alignment = self.convention.stack_alignment.0;
        let may_pop = |other: Site| {
            other.address != site.address
                && other.call.callee.pops.is_none()
                && other.call.popped == 0
                && other.state.read(other.call.sp).as_constant().is_none()
                && self.misalignment(other.call.sp, alignment) == Some(0)
        };
        misalignment + self.word == alignment as i64 && self.sets_sp_from_a_register() && self.sites().any(may_pop)
    }

    /// Whether the callee is one that compilers call without regard to alignment.
    pub fn is_exempt_from_alignment(&self, call: &Call) -> bool {
        self.callee_symbol(call).is_some_and(known::needs_no_alignment)
    }

    /// The nearest instruction before `address` that gives sp the value `sp`.
    pub fn last_move_before(
        &self,
        address: crate::base::units::Address,
        sp: crate::analysis::Value,
    ) -> Option<crate::base::units::Address> {
        let before = self.all_moments().take_while(|moment| moment.decoded.address != address);
        before
            .filter(|moment| moment.sp_after == sp && moment.sp_before != sp)
            .last()
            .map(|moment| moment.decoded.address)
    }
}
