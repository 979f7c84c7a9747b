//! The `callframe` command: arguments, configuration and renderers over the library.

mod budget;
mod commands;
mod config;
mod drawing;
mod failures;
mod input;
mod output;
mod progress;
mod rules;
mod values;

use std::process::ExitCode;

use clap::Parser;

use commands::{Command, Outcome};
use drawing::DrawingArgs;

const AFTER_HELP: &str = "Exit status:
  0  Done
  1  There are findings, or a budget was exceeded
  2  The job could not be done

Examples:
  callframe show example.c main
  callframe check main.o blend.o
  callframe help check";

/// Reads machine code and tells the truth about function calls.
#[derive(Parser)]
#[command(name = "callframe", version, max_term_width = 110, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    drawing: DrawingArgs,
}

fn main() -> ExitCode {
    let Cli { command, drawing } = Cli::parse();
    let outcome = command.run(drawing).unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return Outcome::Done;
        }
        output::report_error(&error);
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}
