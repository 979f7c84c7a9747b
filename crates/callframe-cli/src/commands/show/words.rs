//! The words around a drawing, which text and SVG share.

use std::ops::Range;

use callframe_core::abi::placement::{Home, PlacedValue};
use callframe_core::debuginfo::Language;
use callframe_core::frame::{Frame, FrameStep, SlotBase, Steps};

use crate::drawing::Picture;

/// `measure(int a, int b)`
pub fn title(frame: &Frame) -> String {
    let Some(source) = &frame.source else { return frame.name.clone() };
    // An assembler records no parameters, and an ifunc has those of its resolver.
    if frame.resolver || (source.language == Language::Other && source.parameters().next().is_none()) {
        return frame.name.clone();
    }
    // A demangled C++ name has its parameters already, but with every template spelt out, and no names.
    let (before, after) = match last_parentheses(&frame.name).filter(|_| source.language != Language::Rust) {
        Some(list) => (&frame.name[..list.start], &frame.name[list.end..]),
        None => (frame.name.as_str(), ""),
    };
    format!("{before}({}){after}", source.parameter_list())
}

fn last_parentheses(name: &str) -> Option<Range<usize>> {
    let (end, mut depth) = (name.rfind(')')? + 1, 0);
    let start = name[..end].rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    })?;
    Some(start..end)
}

/// `hello.c:12  AArch64, AAPCS64, 80 bytes`
pub fn subtitle(frame: &Frame) -> String {
    let place = match (&frame.file, frame.line, &frame.section) {
        (Some(file), Some(line), _) => format!("{}:{line}", file.rsplit(['/', '\\']).next().unwrap_or(file)),
        (.., Some(section)) => format!("{section}+{}", frame.address),
        _ => frame.address.to_string(),
    };
    let mut size = format!("{}{} bytes", if frame.complete { "" } else { "at least " }, frame.frame_size);
    if frame.dynamic {
        size += " and more at run time";
    }
    if frame.red_zone.0 > 0 {
        size += &format!(" and {} in the red zone", frame.red_zone);
    }
    format!("{place}  {}, {}, {size}", frame.arch, frame.convention_name)
}

/// `32 variables, 24 saved registers, 8 return address`
pub fn totals(frame: &Frame) -> String {
    let totals: Vec<String> =
        frame.totals().iter().map(|(kind, bytes)| format!("{bytes} {}", kind.in_words().1)).collect();
    if totals.is_empty() { "It uses no stack of its own.".into() } else { totals.join(", ") }
}

/// What a reader must know so as not to trust the drawing too far.
pub fn caveats(frame: &Frame) -> Vec<String> {
    let has = |base| frame.slots.iter().any(|slot| slot.base == base);
    let assumption = match (has(SlotBase::Aligned), has(SlotBase::Dynamic)) {
        (true, true) => Some("the widest alignment gap, and that the run-time part is empty"),
        (true, false) => Some("the widest alignment gap"),
        (false, true) => Some("that the run-time part is empty"),
        (false, false) => None,
    };
    let gaps = frame.gaps.iter().map(|gap| format!("Incomplete at {}: {}.", gap.address, gap.reason));
    let resolver =
        frame.resolver.then(|| "This is an ifunc's resolver: it picks the function that callers get.".into());
    assumption.map(|what| format!("An offset with ~ assumes {what}.")).into_iter().chain(resolver).chain(gaps).collect()
}

/// Each step's heading, sentence and picture.
pub fn steps<'a>(frame: &'a Frame, steps: &'a Steps) -> impl Iterator<Item = (String, &'a str, Picture)> {
    steps.steps.iter().enumerate().map(move |(at, step)| {
        let sp_before = at.checked_sub(1).and_then(|before| steps.steps[before].sp);
        (heading(at, step), step.sentence.as_str(), Picture::at_step(frame, step, sp_before).folded())
    })
}

fn heading(at: usize, step: &FrameStep) -> String {
    let what = match (step.address, &step.instruction) {
        (Some(address), instruction) => format!("{address}  {}", instruction.as_deref().unwrap_or_default()),
        _ if at == 0 => "Before the call".into(),
        _ => "The call".into(),
    };
    let remarks = [step.line.map(|line| format!("line {line}")), step.starts_path.then(|| "on another path".into())];
    match remarks.into_iter().flatten().collect::<Vec<_>>().join(", ") {
        remarks if remarks.is_empty() => format!("{}. {what}", at + 1),
        remarks => format!("{}. {what}  ({remarks})", at + 1),
    }
}

pub fn steps_left_out(steps: &Steps) -> Option<String> {
    let (count, most) = (steps.steps_left_out, callframe_core::frame::MOST_STEPS);
    (count > 0).then(|| format!("{count} more steps are left out: the limit is {most}."))
}

/// `on entry: a in rdi, p in xmm0 and xmm1, big at CFA+0`
pub fn arrivals(parameters: &[PlacedValue], result: &PlacedValue) -> Option<String> {
    let arrival = |(parameter, name): (&PlacedValue, String)| {
        let pieces = &parameter.location.pieces;
        let place = match pieces.first()?.home {
            Home::Stack(offset) => format!("at CFA+{offset}"),
            Home::Register(_) => {
                format!("in {}", pieces.iter().map(|it| it.home.to_string()).collect::<Vec<_>>().join(" and "))
            }
        };
        Some(format!("{}{name} {place}", if parameter.location.by_reference { "the address of " } else { "" }))
    };
    let named = parameters.iter().zip(1..).map(|(it, number)| (it, it.name.clone().unwrap_or(format!("#{number}"))));
    let hidden = result.location.by_reference.then(|| (result, "the result".into()));
    let arrivals: Vec<String> = named.chain(hidden).filter_map(arrival).collect();
    (!arrivals.is_empty()).then(|| format!("on entry: {}", arrivals.join(", ")))
}
