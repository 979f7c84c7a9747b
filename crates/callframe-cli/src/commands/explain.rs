//! `callframe explain`: why a rule of `check` exists.

use std::io::{self, Write};

use anyhow::Context;
use callframe_core::check::{Example, Explanation, Rule};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;

use super::Outcome;
use crate::drawing::wrapped;
use crate::output::{self, BOLD, DIM, Format};
use crate::{rules, values};

const TEXT_WIDTH: usize = 80;

/// Explain a rule of `check`, or list the rules
#[derive(Args)]
#[command(after_help = "Example:\n  callframe explain misaligned-call")]
pub struct Explain {
    /// A rule's name, as `check` prints it
    #[arg(value_parser = values::rule())]
    rule: Option<String>,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// The output of `explain`.
#[derive(Serialize, JsonSchema)]
pub struct Explanations {
    pub rules: Vec<Explanation>,
}

impl Explain {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let rules = match &self.rule {
            Some(name) => vec![find(name)?.explanation()],
            None => Rule::ALL.iter().map(|rule| rule.explanation()).collect(),
        };
        let mut out = output::stdout();
        match (self.format, &rules[..]) {
            (Format::Json, _) => output::print_json(Explanations { rules })?,
            (Format::Text, [rule]) => write_explanation(&mut out, rule)?,
            (Format::Text, _) => write_list(&mut out, &rules)?,
        }
        out.flush()?;
        Ok(Outcome::Done)
    }
}

fn find(name: &str) -> anyhow::Result<Rule> {
    let wanted = name.to_lowercase().replace('_', "-");
    Rule::named(&wanted).with_context(|| rules::unknown(&wanted, rules::names()))
}

fn write_list(out: &mut impl Write, rules: &[Explanation]) -> io::Result<()> {
    let width = rules.iter().map(|it| it.rule.name().len()).max().unwrap_or(0);
    for Explanation { rule, summary, .. } in rules {
        writeln!(out, "{BOLD}{rule:width$}{BOLD:#}  {summary}")?;
    }
    writeln!(out, "\n`callframe explain RULE` gives the reason, examples and the specification.")
}

fn write_explanation(out: &mut impl Write, explanation: &Explanation) -> io::Result<()> {
    writeln!(out, "{BOLD}{}{BOLD:#}", explanation.rule)?;
    for paragraph in [&explanation.summary].into_iter().chain(&explanation.reason) {
        writeln!(out, "\n{}", wrapped(paragraph, TEXT_WIDTH).join("\n"))?;
    }
    for (title, Example { target, source, .. }) in [("Faulty", explanation.faulty), ("Mended", explanation.mended)] {
        writeln!(out, "\n{BOLD}{title}{BOLD:#} {DIM}({target}){DIM:#}\n")?;
        source.lines().try_for_each(|line| writeln!(out, "{}", format!("    {line}").trim_end()))?;
    }
    writeln!(out, "\n{BOLD}Specification{BOLD:#}\n")?;
    explanation.specification.iter().try_for_each(|section| writeln!(out, "    {section}"))
}
