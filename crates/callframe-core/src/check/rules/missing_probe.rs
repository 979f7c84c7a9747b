//! `missing-probe`: a Windows frame skips a page with no probe.

use crate::base::target::Platform;
use crate::check::dataflow::Fact;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::Subject;

const PAGE: i64 = 4096;

/// The lowest offset from the CFA that every path has touched.
#[derive(Clone, Copy, PartialEq)]
struct Touched(i64);

impl Fact for Touched {
    fn join(&mut self, other: &Self) {
        self.0 = self.0.max(other.0);
    }
}

pub fn rule(subject: &Subject) -> Option<Finding> {
    let analysis = subject.analysis;
    // A loop or an index may probe in ways that are not followed.
    let has_own_probe = || analysis.terms.anchors().any(|(id, _)| analysis.terms.is_probe(id));
    if subject.program.image().target().platform != Platform::Windows
        || (analysis.frame_size.0 as i64) < PAGE
        || has_own_probe()
    {
        return None;
    }
    let run = |block, Touched(lowest): &mut Touched| {
        let mut skipped = None;
        for moment in subject.moments(block) {
            if moment.call.is_some_and(|call| call.callee.helper.is_some())
                || moment.accesses.iter().any(|access| access.indexed)
            {
                *lowest = i64::MIN / 2;
            }
            let pushed = moment.call.map(|call| call.sp.plus(-subject.word));
            for at in moment.accesses.iter().map(|access| access.at).chain(pushed).filter_map(|at| at.as_cfa_offset()) {
                if at.0 < *lowest - PAGE {
                    skipped = skipped.or(Some((moment.decoded.address, moment.sp_before, *lowest - at.0)));
                }
                *lowest = at.0.min(*lowest);
            }
        }
        skipped
    };
    let facts = subject.solve(Touched(-subject.word), |block, touched| _ = run(block, touched));
    let (address, sp, distance) = facts.into_iter().find_map(|(block, mut touched)| run(block, &mut touched))?;
    let finding = Finding::new(Rule::MissingProbe, address, format!("{} skips a page of its stack with no probe", subject.name()), format!("this touches the stack {distance} bytes below anything touched before"))
        .after(subject.last_move_before(address, sp), "the frame is allocated here")
        .advise(
            format!("Windows grows a stack only when its one guard page is touched, so no access may go more than {PAGE} bytes past the last"),
            "call `__chkstk` with the size in the accumulator first, or touch each page in order",
        );
    Some(finding)
}
