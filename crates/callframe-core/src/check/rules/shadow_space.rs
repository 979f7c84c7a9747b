//! `shadow-space`: a call has no home area, or the caller keeps live data in it.

use crate::analysis::Value;
use crate::check::facts::exposure::{Exposure, Hazard, Loan, find_loan};
use crate::check::{Finding, Rule, Site, Subject};

pub fn rule(subject: &Subject, exposures: &[Exposure]) -> Option<Finding> {
    let (size, sp) = (subject.convention.home_area.0 as i64, subject.sp_name());
    let requirement =
        || format!("{} gives the callee the {size} bytes from {sp} up, to use as it likes", subject.convention.name);
    let machine = std::cell::LazyCell::new(|| subject.program.machine(subject.analysis));
    let victim = |site: &Site| {
        let is_only_copy = |value| site.state.slots().filter(|slot| slot.value == value).count() == 1;
        let is_save = |value| value == Value::RETURN_ADDRESS || subject.is_callers(value) && is_only_copy(value);
        let within = |at: Value| {
            let is_near = at.has_base_of(site.call.sp);
            if is_near {
                (0..size).contains(&(at.offset() - site.call.sp.offset()))
            } else {
                machine.may_overlap((site.call.sp, size), (at, subject.word))
            }
        };
        let is_needed = |at: Value| subject.accesses.iter().any(|access| !access.is_store && access.at == at);
        let saves = site.state.slots().filter(|slot| within(slot.at) && is_save(slot.value) && is_needed(slot.at));
        let lowest = saves.min_by_key(|slot| slot.at.offset())?;
        let above = if lowest.at.has_base_of(site.call.sp) { lowest.at.offset() - site.call.sp.offset() } else { 0 };
        (above < subject.home_area_for(site.call)).then_some((lowest, above))
    };
    let mut calls = (size > 0).then(|| subject.sites())?.filter(|site| !site.is_tail && site.call.callee.returns);
    if let Some((site, (slot, above))) = calls.find_map(|site| Some((site, victim(&site)?))) {
        let register = slot.value.as_entry().map(|register| subject.register_name(register));
        let held = register.map_or("the return address".into(), |name| format!("the saved {name}"));
        let missing = size - above;
        let message = format!("{} calls {} with no home area", subject.name(), subject.callee_name(site.call));
        let finding =
            Finding::new(Rule::ShadowSpace, site.address, message, format!("the callee may overwrite {held}"))
                .after(subject.last_move_before(site.address, site.call.sp), format!("{sp} last moves here"))
                .advise(
                    requirement(),
                    format!("lower {sp} by at least {missing} more bytes before the call, and keep it aligned"),
                );
        return Some(finding);
    }
    let help = format!("keep locals at {sp}+{size} and above");
    let Some(exposure) = exposures.iter().find(|exposure| exposure.hazard == Hazard::HomeArea) else {
        let Loan { site, register, made, offset } =
            find_loan(subject, 0..size, |call| subject.home_area_for(call) > 0)?;
        let callee = subject.callee_name(site.call);
        let message = format!("{} gives {callee} a pointer into the home area of that call", subject.name());
        let finding = Finding::new(Rule::ShadowSpace, site.address, message, "the callee may use those bytes itself")
            .after(Some(made), format!("{} points at {sp}+{offset}", subject.register_name(register)));
        return Some(finding.advise(requirement(), help));
    };
    let message = format!("{} keeps data in the home area of a call", subject.name());
    let finding = Finding::new(Rule::ShadowSpace, exposure.loaded, message, "loaded here, when it may be gone")
        .after(Some(exposure.stored), "stored here")
        .after(Some(exposure.exposed), format!("the callee may overwrite it, at {sp}+{}", -exposure.depth))
        .advise(requirement(), help);
    Some(finding)
}
