//! `variadic-count`: a System V AMD64 variadic function is called without a valid count in al.

use super::formats::conversions;
use crate::abi::convention::system_v::SYSTEM_V;
use crate::base::register::x86::RAX;
use crate::base::units::Address;
use crate::check::dataflow::Fact;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::{Site, Subject};
use crate::isa::effect::{Condition, Effect, Flow, Operand, Operation};

/// What al holds. The later ones are worse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Count {
    /// Computed, or compared and so perhaps known.
    Unknown,
    /// Set to this constant, by this instruction. A smaller one is worse.
    Fixed(std::cmp::Reverse<u8>, Address),
    /// Loaded or worked out for some other use, with no test for equality since.
    Data(Address),
    /// Set to something that is no count, such as an address.
    Other(Address),
    FromEntry,
    FromCall(Address),
}

impl Fact for Count {
    fn join(&mut self, other: &Self) {
        *self = (*self).max(*other);
    }
}

pub fn rule(subject: &Subject) -> Option<Finding> {
    let is_variadic = |site: &Site| {
        subject.formatter(site.call).is_some()
            || subject.callee_symbol(site.call).is_some_and(|name| {
                !site.call.callee.source.is_in_image()
                    && matches!(name, "execl" | "execlp" | "execle" | "warn" | "warnx" | "err" | "errx" | "error")
            })
    };
    if subject.convention.id != SYSTEM_V.id || !subject.sites().any(|site| is_variadic(&site)) {
        return None;
    }
    let run = |block, count: &mut Count| {
        // After such a branch a compiler may know that rax holds the count already.
        let last = subject.analysis.graph.last(block).map(|last| last.instruction.flow);
        let tests_equality =
            matches!(last, Some(Flow::Branch { condition: Condition::Equal | Condition::NotEqual, .. }));
        let mut data = None;
        for moment in subject.moments(block) {
            let address = moment.decoded.address;
            for effect in moment.effects {
                match *effect {
                    Effect::Set {
                        to: RAX,
                        operation: Operation::Copy | Operation::Insert { at: 0, .. },
                        right: Operand::Constant(value),
                        ..
                    } => {
                        let is_count = (0..=8).contains(&value);
                        *count = if is_count {
                            Count::Fixed(std::cmp::Reverse(value as u8), address)
                        } else {
                            Count::Other(address)
                        };
                    }
                    Effect::Compare { left: RAX, .. } if tests_equality => *count = Count::Unknown,
                    Effect::Load { to: Some(RAX), .. } if moment.sp_after == moment.sp_before => {
                        (*count, data) = (Count::Unknown, Some(address));
                    }
                    Effect::Set { to: RAX, operation, .. } if operation != Operation::Copy => {
                        (*count, data) = (Count::Unknown, Some(address));
                    }
                    _ if effect.written() == Some(RAX) => (*count, data) = (Count::Unknown, None),
                    _ if *count == Count::Unknown && effect.read().any(|register| register == RAX) => {
                        *count = data.map_or(Count::Unknown, Count::Data);
                    }
                    _ => {}
                }
            }
        }
        if tests_equality && matches!(count, Count::Data(_)) {
            *count = Count::Unknown;
        }
    };
    let through = |block, count: &mut Count| {
        run(block, count);
        if let Some(site) = subject.site(block).filter(|site| {
            !site.is_tail && site.call.callee.helper.is_none() && site.call.callee.clobbers.contains(RAX)
        }) {
            // A private function may return the count.
            let is_private = subject.is_private(site.call);
            *count = if is_private || !subject.surely_comes_back(site) {
                Count::Unknown
            } else {
                Count::FromCall(site.address)
            };
        }
    };
    subject.solve(Count::FromEntry, through).into_iter().find_map(|(block, mut count)| {
        let site = subject.site(block).filter(is_variadic)?;
        run(block, &mut count);
        report(subject, site, count)
    })
}

fn report(subject: &Subject, site: Site, count: Count) -> Option<Finding> {
    let formatter = subject.formatter(site.call).filter(|formatter| formatter.prints);
    let format = formatter
        .and_then(|formatter| subject.string_at(site.state.get(*SYSTEM_V.integer_arguments.get(formatter.position)?)));
    let floats = format.map(|format| {
        conversions(format).iter().filter(|(letter, is_long)| b"aefgAEFG".contains(letter) && !is_long).count().min(8)
    });
    let (problem, label, cause) = match count {
        Count::Unknown => return None,
        // A function that only passes its arguments on passes the count on too.
        Count::FromEntry if site.is_tail && format.is_none() => return None,
        Count::Fixed(count, _) if floats.is_none_or(|floats| usize::from(count.0) >= floats) => return None,
        Count::Fixed(count, at) => (
            "with too small a count in al",
            format!("the format takes {} from vector registers", floats?),
            Some((at, format!("al is set to {} here", count.0))),
        ),
        Count::Data(_) if site.state.get(RAX).as_constant().is_some_and(|count| (0..=8).contains(&count)) => {
            return None;
        }
        Count::Other(at) | Count::Data(at) => (
            "with no count in al",
            "al holds the low byte of something else".into(),
            Some((at, "rax is last set here".into())),
        ),
        Count::FromEntry => ("with al not set", "al holds whatever this function's caller left there".into(), None),
        Count::FromCall(at) => (
            "with al not set",
            "al holds what an earlier call left there".into(),
            Some((at, "this call changes rax".into())),
        ),
    };
    let help = match floats {
        Some(floats @ 1..) => format!("put `mov eax, {floats}` just before the call"),
        Some(_) => "put `xor eax, eax` just before the call".into(),
        None => "set eax to the number of floating-point arguments just before the call".into(),
    };
    let (at, text) = cause.unzip();
    let finding = Finding::new(
        Rule::VariadicCount,
        site.address,
        format!("{} calls {} {problem}", subject.name(), subject.callee_name(site.call)),
        label,
    )
    .after(at, text.unwrap_or_default())
    .advise(
        "System V AMD64 requires al to hold a bound, from 0 to 8, on the vector registers that a variadic call uses",
        help,
    );
    Some(finding)
}
