//! Depths for people: the worst path, the gaps, and the lines that would close them.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use callframe_core::analysis::Program;
use callframe_core::base::ByteSize;
use callframe_core::debuginfo::DebugInfo;
use callframe_core::depth::{DepthGap, GapKind, PathStep, Root, Share};

use crate::output::{self, BOLD, DIM, WARNING, plain};

const GAPS_OF_A_KIND: usize = 4;
/// A longer path loses its middle.
const MOST_STEPS: usize = 80;
const MOST_CYCLE_NAMES: usize = 8;
/// A cycle whose names are longer than this together gets a line for each.
const WIDEST_CYCLE: usize = 80;
const RUST_PANICS: &str = "core::panicking::";
const STATED_DEPTH: &str = "depth = ?  # the most bytes that it uses, with its callees";

pub struct DepthText<'a> {
    pub programs: &'a [Program<'a>],
    pub debug: &'a [&'a DebugInfo],
    pub all_gaps: bool,
}

pub fn kind_in_words(kind: GapKind) -> &'static str {
    match kind {
        GapKind::Recursion => "recursion",
        GapKind::IndirectCall => "indirect call",
        GapKind::ExternalCall => "external call",
        GapKind::DynamicFrame => "dynamic frame",
        _ => "undecided code",
    }
}

impl DepthText<'_> {
    pub fn print_roots(&self, roots: &[Root]) -> io::Result<()> {
        let mut out = output::stdout();
        for (index, root) in roots.iter().enumerate() {
            write!(out, "{}", if index == 0 { "" } else { "\n" })?;
            self.write_root(&mut out, root)?;
        }
        out.flush()
    }

    /// A line for each root, and then the deepest in full.
    pub fn print_survey(&self, roots: &[Root], total: usize) -> io::Result<()> {
        let mut out = output::stdout();
        let width = roots.first().map_or(0, |root| root.depth.to_string().len()).max(5);
        writeln!(out, "{BOLD}{:>width$}   root{BOLD:#}", "depth")?;
        for root in roots {
            write!(out, "{:>width$}{}  {}", root.depth, if root.bounded { ' ' } else { '+' }, plain(root.name))?;
            let kinds: Vec<&str> = by_kind(root).into_keys().map(kind_in_words).collect();
            if !kinds.is_empty() {
                write!(out, "  {WARNING}[no bound: {}]{WARNING:#}", kinds.join(", "))?;
            }
            writeln!(out)?;
        }
        let shown = if roots.len() < total { format!("{} of ", roots.len()) } else { String::new() };
        writeln!(out, "{shown}{total} roots")?;
        if let Some(deepest) = roots.first() {
            writeln!(out)?;
            self.write_root(&mut out, deepest)?;
        }
        out.flush()
    }

    fn write_root(&self, out: &mut impl Write, root: &Root) -> io::Result<()> {
        write!(out, "{BOLD}{}{BOLD:#}: ", plain(root.name))?;
        let count = root.gaps.len();
        match (root.bounded, root.abridged) {
            (true, _) => writeln!(out, "at most {} bytes", root.depth)?,
            (_, true) => writeln!(out, "{WARNING}no bound{WARNING:#}; {} bytes without its gaps", root.depth)?,
            _ => {
                let gaps = if count == 1 { "its gap".into() } else { format!("its {count} gaps") };
                writeln!(out, "{WARNING}no bound{WARNING:#}; {} bytes without {gaps}", root.depth)?;
            }
        }
        write_path(out, root)?;
        let mut slots = root.path.iter().flat_map(|step| &step.variables);
        if slots.clone().next().is_some() && slots.all(|slot| slot.name.is_none()) {
            writeln!(
                out,
                "  {DIM}Debug information would name the variables: -g, or `debug = true` for Cargo.{DIM:#}"
            )?;
        }
        if root.path.iter().rev().skip(1).any(|step| step.name.starts_with(RUST_PANICS)) {
            writeln!(
                out,
                "\n{BOLD}This path is a panic's.{BOLD:#} To leave panics out, add to callframe.toml:\n  \
                 [[opaque]]\n  function = \"{RUST_PANICS}*\"\n  depth = 0"
            )?;
        }
        if !root.assumptions.is_empty() {
            writeln!(out, "\n{BOLD}This assumes that{BOLD:#}")?;
            root.assumptions.iter().try_for_each(|assumption| writeln!(out, "  {}", plain(assumption)))?;
        }
        if !root.bounded {
            self.write_gaps(out, root)?;
        }
        if root.abridged {
            writeln!(out, "\n{DIM}This is cut short. Name the root to see its whole path and all its gaps.{DIM:#}")?;
        }
        Ok(())
    }

    fn write_gaps(&self, out: &mut impl Write, root: &Root) -> io::Result<()> {
        writeln!(out, "\n{BOLD}Gaps{BOLD:#}")?;
        let (mut shown, kinds) = (Vec::new(), by_kind(root));
        for (&kind, gaps) in &kinds {
            let most = if self.all_gaps { usize::MAX } else { GAPS_OF_A_KIND };
            let mut closed = HashSet::new();
            let first: Vec<&DepthGap> =
                gaps.iter().copied().filter(|gap| self.all_gaps || closed.insert(subject(gap))).take(most).collect();
            for gap in &first {
                let titles = std::iter::once(kind_in_words(kind)).chain(std::iter::repeat(""));
                for (title, line) in titles.zip(self.describe(gap)) {
                    writeln!(out, "  {WARNING}{title:14}{WARNING:#}  {}", plain(&line))?;
                }
            }
            if gaps.len() > first.len() {
                let more = gaps.len() - first.len();
                let subjects: HashSet<&str> = gaps.iter().map(|gap| subject(gap)).collect();
                let entries = match subjects.len() - first.len() {
                    0 => "the same entries close".into(),
                    1 => "one more entry closes".into(),
                    count => format!("{count} more entries close"),
                };
                writeln!(out, "  {:14}  {DIM}and {more} more, which {entries}; --all-gaps lists them{DIM:#}", "")?;
            }
            shown.extend(first);
        }
        if shown.iter().any(|gap| subject(gap) == callframe_core::depth::LAZY_BINDER) {
            writeln!(
                out,
                "  {DIM}The loader binds a call to a library when it is first made. Link with `-z now`, and it does not.{DIM:#}"
            )?;
        }
        let with = if kinds.contains_key(&GapKind::ExternalCall) { "give the libraries with --with, or " } else { "" };
        writeln!(out, "\n{BOLD}To close them,{BOLD:#} {with}fill in the ? and add to callframe.toml:")?;
        let mut closed = HashSet::new();
        for gap in shown.into_iter().filter(|gap| closed.insert((gap.kind, subject(gap)))) {
            let (table, line) = match gap.kind {
                GapKind::Recursion => ("recursion", "limit = ?  # the most calls of it that are nested"),
                GapKind::IndirectCall => {
                    ("indirect-call", "targets = [?]  # the functions that it may call, in quotes")
                }
                GapKind::DynamicFrame => ("dynamic-frame", "limit = ?  # the most bytes that it allocates at run time"),
                GapKind::ExternalCall => ("external", STATED_DEPTH),
                _ => ("opaque", STATED_DEPTH),
            };
            let name = serde_json::Value::from(subject(gap)).to_string();
            writeln!(out, "  [[{table}]]\n  function = {}\n  {line}", plain(&name))?;
        }
        Ok(())
    }

    /// One line, or for a cycle of long names, several.
    fn describe(&self, gap: &DepthGap) -> Vec<String> {
        let line = self.debug[gap.site.file].line_at(gap.site.address).map(|line| format!(", {line}"));
        let member = self.programs[gap.site.file].image().member().map(|member| format!("{member}, "));
        let place = format!("({}{}{})", member.unwrap_or_default(), gap.address, line.unwrap_or_default());
        let function = &gap.function;
        match (&gap.callee, gap.bytes_per_turn, &gap.reason) {
            (Some(callee), ..) => vec![format!("{callee}, from {function} {place}")],
            (_, Some(bytes), _) => {
                let mut names: Vec<&str> = gap.cycle.iter().take(MOST_CYCLE_NAMES).map(String::as_str).collect();
                names.extend((gap.cycle.len() > names.len()).then_some("..."));
                let cycle = names.join(" -> ");
                if cycle.len() + function.len() <= WIDEST_CYCLE {
                    return vec![format!("{cycle} -> {function}, {bytes} bytes a turn {place}")];
                }
                let calls = names.into_iter().skip(1).chain([function.as_ref()]).map(|name| format!("  -> {name}"));
                std::iter::once(format!("{function}, {bytes} bytes a turn {place}")).chain(calls).collect()
            }
            (.., Some(reason)) => vec![format!("in {function} {place}: {reason}")],
            _ => vec![format!("in {function} {place}")],
        }
    }
}

/// The function that an entry must name to close the gap.
fn subject(gap: &DepthGap) -> &str {
    gap.callee.as_deref().unwrap_or(&gap.function)
}

fn by_kind<'a>(root: &Root<'a>) -> BTreeMap<GapKind, Vec<&'a DepthGap>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    root.gaps.iter().for_each(|&gap| kinds.entry(gap.kind).or_default().push(gap));
    kinds.values_mut().for_each(|gaps| gaps.sort_by_key(|gap| std::cmp::Reverse(gap.bytes_per_turn)));
    kinds
}

fn write_path(out: &mut impl Write, root: &Root) -> io::Result<()> {
    let width = root.depth.to_string().len().max(5);
    writeln!(out, "\n  {DIM}{:>width$}  {:>width$}  worst path{DIM:#}", "bytes", "total")?;
    let hidden = MOST_STEPS / 2..root.path.len().saturating_sub(MOST_STEPS / 2);
    let mut total = ByteSize(0);
    for (index, step) in root.path.iter().enumerate() {
        total = total + step.bytes;
        if !hidden.contains(&index) {
            let (name, remark) = (plain(step.name), remark(step));
            writeln!(out, "  {:>width$}  {total:>width$}  {name}{DIM}{remark}{DIM:#}", step.bytes)?;
            for slot in &step.variables {
                let type_name = slot.type_name.as_ref().map(|name| format!(": {name}")).unwrap_or_default();
                let inlined =
                    slot.inlined_from.as_ref().map(|name| format!(", inlined from {name}")).unwrap_or_default();
                let text = format!("{} {}{type_name}{inlined}", slot.size, slot.label());
                writeln!(out, "  {:width$}  {:width$}    {DIM}{}{DIM:#}", "", "", plain(&text))?;
            }
        } else if index + 1 == hidden.end {
            writeln!(out, "  {:width$}  {total:>width$}  {DIM}{} more calls{DIM:#}", "", hidden.len())?;
        }
    }
    Ok(())
}

fn remark(step: &PathStep) -> String {
    match (step.share, step.turns) {
        (_, Some(turns)) => format!("  [{turns} turns of recursion]"),
        (Share::TailCall, _) => "  [tail call]".into(),
        (Share::HandlerEntry, _) => "  [entering the handler]".into(),
        _ if step.address.is_none() => "  [external]".into(),
        _ => String::new(),
    }
}
