//! A module for each subcommand: its arguments, and how its result is printed.

mod abi;
mod backtrace;
mod check;
mod completions;
mod depth;
mod diff;
mod explain;
mod list;
mod locate;
mod man;
mod schema;
mod show;
mod trace;
mod unwind;

use clap::Subcommand;

use crate::drawing::DrawingArgs;

/// How a command ended, which is also its exit status. The worst of several is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done = 0,
    /// There are findings, or a budget was exceeded.
    Findings = 1,
    /// The job could not be done, or not all of it.
    Failed = 2,
}

#[derive(Subcommand)]
pub enum Command {
    List(list::List),
    Show(show::Show),
    Check(check::Check),
    Explain(explain::Explain),
    Unwind(unwind::Unwind),
    Depth(depth::Depth),
    Diff(diff::Diff),
    Abi(abi::Abi),
    Where(locate::Where),
    Backtrace(backtrace::Args),
    Trace(trace::Trace),
    Schema(schema::PrintSchema),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    pub fn run(self, drawing: DrawingArgs) -> anyhow::Result<Outcome> {
        match self {
            Self::List(command) => command.run(),
            Self::Show(command) => command.run(drawing),
            Self::Check(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Unwind(command) => command.run(),
            Self::Depth(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Abi(command) => command.run(drawing),
            Self::Where(command) => command.run(),
            Self::Backtrace(command) => command.run(drawing),
            Self::Trace(command) => command.run(drawing),
            Self::Schema(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}
