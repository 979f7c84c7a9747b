//! The `callframe` command: arguments, configuration and renderers over the library.

mod budget;
mod commands;
mod config;
mod drawing;
mod input;
mod output;
mod progress;

use std::process::ExitCode;

use clap::Parser;

use commands::{Command, Outcome};

/// Reads machine code and tells the truth about function calls.
#[derive(Parser)]
#[command(name = "callframe", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let outcome = Cli::parse().command.run().unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return Outcome::Done;
        }
        output::report_error(&error);
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}
