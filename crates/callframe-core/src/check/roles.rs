//! Decides who answers for a finding. A private helper need not keep the convention: its callers must.

use rustc_hash::FxHashSet;

use super::habits::Conduct;
use super::report::{Doubt, Judgement, Verdict};
use super::rule::Rule;
use super::subject::Subject;
use crate::analysis::{Function, Program, Surveyed, Value};
use crate::base::register::Register;
use crate::base::target::Platform;
use crate::base::units::Address;
use crate::image::{Binding, Image};

/// The rules that a helper's callers are judged by in its place.
const ANSWERED_BY_CALLERS: [Rule; 4] =
    [Rule::ClobberedRegister, Rule::DirectionFlag, Rule::FpuState, Rule::ControlRegister];

/// A function's judgement as if it were public, and how it treats its callees.
pub struct Hearing {
    judgement: Judgement,
    /// The functions of its image that it calls or tail-calls.
    pub callees: Vec<Address>,
    /// The functions that it tail-calls.
    tails: Vec<Address>,
    /// The functions whose code it continues in with its own frame.
    shares: Vec<Address>,
    /// The functions that it calls with sp misaligned.
    misaligns: Vec<Address>,
    /// Whether it takes a preserved register as an argument, which only a private convention does.
    has_private_arguments: bool,
    calls_through_pointer: bool,
    pub conduct: Conduct,
}

impl Hearing {
    pub fn is_verified(&self) -> bool {
        self.judgement.verdict() == Verdict::Verified
    }

    /// Whether it may leave a preserved register changed.
    pub fn changes_preserved(&self) -> bool {
        !self.judgement.doubts.is_empty()
            || self.judgement.findings.iter().any(|finding| finding.rule == Rule::ClobberedRegister)
    }

    pub fn of(subject: &Subject, judgement: Judgement) -> Self {
        let alignment = subject.convention.stack_alignment.0;
        let in_image = || subject.sites().filter(|site| site.call.callee.source.is_in_image());
        let tails = in_image().filter(|site| site.is_tail).filter_map(|site| site.call.callee.address);
        let misaligned =
            in_image().filter(|site| !site.is_tail && subject.misalignment(site.call.sp, alignment) != Some(0));
        let is_clobbering = judgement.findings.iter().any(|finding| finding.rule == Rule::ClobberedRegister);
        let convention = subject.convention;
        let is_no_argument = |register: Register| {
            convention.preserved.contains(register)
                || (register.is_general()
                    && !subject.is_argument_register(register)
                    && convention.hidden_arguments.first() != Some(&register))
        };
        Self {
            callees: in_image().filter_map(|site| site.call.callee.address).collect(),
            tails: tails.collect(),
            calls_through_pointer: subject.sites().any(|site| !site.is_tail && site.call.callee.address.is_none()),
            shares: subject.analysis.parts.iter().map(|part| part.start).collect(),
            misaligns: misaligned.filter_map(|site| site.call.callee.address).collect(),
            has_private_arguments: is_clobbering && subject.inputs().possible.iter().any(is_no_argument),
            conduct: Conduct::of(subject),
            judgement,
        }
    }
}

/// What the rest of its image makes a function.
enum Role {
    /// Any caller may rely on the convention.
    Public,
    /// Its effects are run in each caller, or its code in each function that jumps into it.
    Fragment,
    /// Only this image calls it, and its summary carries what it changes to those callers.
    Private,
    /// It may keep a private convention with callers that are out of sight.
    Unclear,
}

/// The final judgement of each function.
pub fn settle(program: &Program, survey: Vec<Surveyed<Hearing>>) -> Vec<Judgement> {
    let all = |list: fn(&Hearing) -> &Vec<Address>| -> FxHashSet<Address> {
        survey.iter().flat_map(|entry| list(&entry.result)).copied().collect()
    };
    let (tails, shared, misaligned) = (all(|h| &h.tails), all(|h| &h.shares), all(|h| &h.misaligns));
    let settle = |Surveyed { function, is_called, result }: Surveyed<Hearing>| {
        let Hearing { mut judgement, has_private_arguments, calls_through_pointer, .. } = result;
        let (Judgement { findings, doubts, .. }, address) = (&mut judgement, function.address);
        if findings.is_empty() && doubts.is_empty() {
            return judgement;
        }
        let is_used = is_called || tails.contains(&address);
        let is_helper = program.callee(address).helper.is_some();
        let has_no_record = program.image().unwind_range_at(address).is_none();
        let has = |rule| findings.iter().any(|finding| finding.rule == rule);
        let has_own_findings = findings.iter().any(|finding| !ANSWERED_BY_CALLERS.contains(&finding.rule));
        let role = match function.binding {
            _ if is_helper && takes_own_address(program, function) => Role::Fragment,
            // The kernel exports its helpers to modules, which call them from inline assembly.
            _ if is_helper && program.image().target().platform == Platform::LinuxKernel => Role::Fragment,
            None | Some(Binding::Local) if is_helper && is_called => Role::Fragment,
            // Assembly hands its helpers pointers to other helpers, whose convention nothing shows.
            None if calls_through_pointer && is_outside_table(program.image(), address) => Role::Unclear,
            None if calls_through_pointer && has_no_record && has(Rule::StaleRegister) => Role::Unclear,
            // Apple's linker lists assembly's labels as functions, so a jump to one looks like a tail call.
            None if is_used && !is_called && is_outside_table(program.image(), address) && has_own_findings => {
                Role::Unclear
            }
            None | Some(Binding::Local) if is_used => Role::Private,
            None | Some(Binding::Local) if shared.contains(&address) => Role::Fragment,
            None if has_no_record => Role::Unclear,
            Some(Binding::Hidden) if is_called => Role::Unclear,
            Some(Binding::Exported | Binding::Hidden) if !is_used => Role::Public,
            _ if has_private_arguments => Role::Unclear,
            _ => Role::Public,
        };
        let is_about_alignment = |rule| matches!(rule, Rule::MisalignedCall | Rule::MisalignedBase);
        let mut doubt = |reason: &str| doubts.push(Doubt { address, reason: reason.into() });
        match role {
            Role::Public => {}
            Role::Fragment => {
                findings.retain(|finding| finding.rule == Rule::ReservedRegister);
                doubts.clear();
            }
            Role::Private => {
                if findings.iter().any(|finding| finding.rule == Rule::DirectionFlag) {
                    doubt("it leaves the direction flag set for its callers to clear");
                }
                findings.retain(|finding| {
                    let is_entered_so = is_about_alignment(finding.rule) && misaligned.contains(&address);
                    !(ANSWERED_BY_CALLERS.contains(&finding.rule) || is_entered_so)
                });
            }
            Role::Unclear => {
                let count = findings.len();
                findings.retain(|finding| function.binding.is_some() && finding.rule != Rule::ClobberedRegister);
                if findings.len() < count {
                    doubt("it seems to keep a private convention, and not all its callers are known");
                }
            }
        }
        judgement
    };
    survey.into_iter().map(settle).collect()
}

/// Whether the file has an unwind table that leaves this code out, which a compiler would not.
fn is_outside_table(image: &Image, address: Address) -> bool {
    !image.unwind_ranges().is_empty() && image.unwind_range_at(address).is_none()
}

/// Whether the function returns its own return address in a register, which is how i386 code finds itself.
fn takes_own_address(program: &Program, function: Function) -> bool {
    let (analysis, mut found) = (program.analyse(function), false);
    program.replay(&analysis, |step| {
        let holder = step.after.register_holding(Value::RETURN_ADDRESS);
        found |= holder.is_some_and(|register| analysis.convention.preserved.contains(register));
    });
    found
}
