//! `callframe unwind`: how to find the caller from each instruction.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use callframe_core::analysis::{Analysis, Program};
use callframe_core::listing::gaps_of;
use callframe_core::unwind::{self, Named, Row, UnwoundFunction, cfi};
use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::Serialize;

use super::Outcome;
use crate::config::{Config, ConfigArgs};
use crate::failures::Failures;
use crate::input::{Holder, Input, InputArgs, find};
use crate::output::{self, BOLD, DIM, WARNING, plain};
use crate::progress::Bar;

/// Work out from the code how to find the caller from each instruction
#[derive(Args)]
#[command(after_help = "Example:\n  callframe unwind --format cfi blend.o blend")]
pub struct Unwind {
    /// An object, archive, library, executable, source file or folder
    file: PathBuf,

    /// Symbols, demangled names or addresses [default: every function]
    #[arg(value_name = "FUNCTION")]
    functions: Vec<String>,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: UnwindFormat,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum UnwindFormat {
    #[default]
    Text,
    Json,
    /// Assembler directives, each after the instruction that it follows
    Cfi,
}

/// The output of `unwind`.
#[derive(Serialize, JsonSchema)]
pub struct Unwinding {
    functions: Vec<MemberFunction>,
}

#[derive(Serialize, JsonSchema)]
struct MemberFunction {
    #[serde(flatten)]
    holder: Holder,
    #[serde(flatten)]
    function: UnwoundFunction,
}

impl Unwind {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let mut failures = Failures::default();
        let (config, inputs) = (self.input.configure(&self.config)?, self.input.load(&self.file, &mut failures)?);
        let unwound = |input: &Input, program: &Program, analysis: &Analysis| MemberFunction {
            holder: Holder::of(input),
            function: UnwoundFunction::of(program, analysis),
        };
        let mut out = output::stdout();
        match self.format {
            UnwindFormat::Json => {
                output::print_partial_json(Unwinding { functions: self.read(&inputs, &config, unwound)? }, &failures)?
            }
            UnwindFormat::Text => {
                for (index, function) in self.read(&inputs, &config, unwound)?.iter().enumerate() {
                    write!(out, "{}", if index == 0 { "" } else { "\n" })?;
                    print_table(&mut out, function, &self.file)?;
                }
            }
            UnwindFormat::Cfi => {
                let functions = self.read(&inputs, &config, |_, program, analysis| directives(program, analysis))?;
                writeln!(out, "/* Each .skip stands for the code up to and including the instruction beside it. */")?;
                functions.iter().try_for_each(|text| write!(out, "{text}"))?;
            }
        }
        out.flush()?;
        Ok(failures.outcome())
    }

    /// What `read` makes of each function that was asked for.
    fn read<T: Send>(
        &self,
        inputs: &[Input],
        config: &Config,
        read: impl Fn(&Input, &Program, &Analysis) -> T + Sync,
    ) -> anyhow::Result<Vec<T>> {
        let (bar, mut results) = (Bar::new(), Vec::new());
        if self.functions.is_empty() {
            for input in inputs {
                let program = input.program(config);
                results
                    .extend(program.survey(&bar, |one| read(input, &program, one)).into_iter().map(|one| one.result));
            }
            return Ok(results);
        }
        let programs: Vec<Program> = inputs.iter().map(|input| input.program(config)).collect();
        for query in &self.functions {
            for (at, function) in find(&programs, query).with_context(|| self.file.display().to_string())? {
                results.push(read(&inputs[at], &programs[at], &programs[at].analyse(function)));
            }
        }
        Ok(results)
    }
}

fn print_table(out: &mut impl Write, member: &MemberFunction, named: &Path) -> std::io::Result<()> {
    let MemberFunction { holder, function } = member;
    let origin = holder.within(named).into_iter().chain(function.section.clone());
    let origin = origin.map(|text| format!("  {}", plain(&text)));
    writeln!(out, "{BOLD}{}{BOLD:#}{DIM}{}{DIM:#}", plain(&function.name), origin.collect::<String>())?;

    // A register gets a column once it is anywhere but in its own place.
    let mut columns = vec![Named::RETURN_ADDRESS];
    let entry = function.rows.first().map(|row| &row.rule.in_register.0[..]).unwrap_or_default();
    for rule in function.rows.iter().map(|row| &row.rule) {
        let moved = entry.iter().map(|held| held.0).filter(|&name| rule.in_register.get(name) != Some(name));
        for name in rule.saved.0.iter().map(|saved| saved.0).chain(moved) {
            if !columns.contains(&name) {
                columns.push(name);
            }
        }
    }
    let header = ["from", "to", "CFA"].into_iter().chain(columns.iter().map(|name| name.name)).map(String::from);
    let rows = function.rows.iter().map(|row| cells(row, function, &columns));
    let lines: Vec<Vec<String>> = [header.collect()].into_iter().chain(rows).collect();
    let widths: Vec<usize> =
        (0..lines[0].len()).map(|at| lines.iter().map(|line| line[at].len()).max().unwrap_or(0)).collect();
    for (index, line) in lines.iter().enumerate() {
        let text: String = line.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        let style = if index == 0 { DIM } else { anstyle::Style::new() };
        writeln!(out, "{style}{}{style:#}", text.trim_end())?;
    }
    for call in &function.assumed_not_to_return {
        writeln!(out, "  {WARNING}this takes the call at {call} never to return{WARNING:#}")?;
    }
    for gap in &function.gaps {
        writeln!(out, "  {WARNING}incomplete at {}: {}{WARNING:#}", gap.address, gap.reason)?;
    }
    Ok(())
}

fn cells(row: &Row, function: &UnwoundFunction, columns: &[Named]) -> Vec<String> {
    let rule = &row.rule;
    let start = match &row.section {
        Some(section) if row.section != function.section => format!("{}+{}", plain(section), row.start),
        _ => row.start.to_string(),
    };
    let bases = rule.cfa.0.iter().map(|(register, offset)| format!("{register}{offset:+}"));
    let ways: Vec<String> = bases.chain(rule.cfa_indirect.map(|indirect| indirect.to_string())).collect();
    let home = |&name: &Named| match (rule.saved.get(name), rule.saved_at.get(name), rule.in_register.get(name)) {
        (Some(offset), ..) => format!("[CFA{offset}]"),
        (_, Some(location), _) => format!("[{location}]"),
        (.., Some(holder)) => holder.to_string(),
        _ => "?".into(),
    };
    let cfa = if ways.is_empty() { "?".into() } else { ways.join(", ") };
    [start, row.end.to_string(), cfa].into_iter().chain(columns.iter().map(home)).collect()
}

/// A function's directives, as text that assembles.
fn directives(program: &Program, analysis: &Analysis) -> String {
    let comment = |text: &str| format!("/* {} */", plain(text).replace("*/", "* /"));
    let shown = |address| program.image().place(address).address;
    let name = program.name_at(analysis.function.address);
    let mut lines = Vec::new();
    for procedure in unwind::cfi::procedures(program, analysis) {
        let cfi::CfiProcedure { start, end, changes } = procedure;
        let part = if start == analysis.function.address { "" } else { "a part of " };
        lines.extend([
            String::new(),
            comment(&format!("{part}{name}, at {}", shown(start))),
            "\t.cfi_startproc".into(),
        ]);
        let mut position = start;
        for change in changes {
            if let Some(after) = change.after {
                let instruction = format!("{}: {}", shown(after), program.disassemble(after).unwrap_or_default());
                lines.push(format!(".skip {:<4} {}", change.at - position, comment(&instruction)));
                position = change.at;
            }
            lines.extend(change.directives.iter().map(|directive| match &directive.meaning {
                Some(meaning) => format!("\t{}  {}", directive.text, comment(meaning)),
                None => format!("\t{}", directive.text),
            }));
        }
        lines.extend([format!(".skip {:<4} {}", end - position, comment("the rest")), "\t.cfi_endproc".into()]);
    }
    let gaps = gaps_of(program, analysis);
    lines.extend(gaps.iter().map(|gap| comment(&format!("incomplete at {}: {}", gap.address, gap.reason))));
    lines.join("\n") + "\n"
}
