//! `callframe completions`: a script that teaches a shell the commands and their options.

use std::io::Write;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Outcome;
use crate::Cli;

/// Print the completion script for a shell
#[derive(Args)]
#[command(after_help = "Examples:
  callframe completions bash > ~/.local/share/bash-completion/completions/callframe
  callframe completions fish > ~/.config/fish/completions/callframe.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<Outcome> {
        // The generator panics if its writer fails, as a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "callframe", &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(Outcome::Done)
    }
}
