//! `callframe man`: manual pages, made from the same text as `--help`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};

use super::Outcome;
use crate::{Cli, output};

/// Print a manual page, or write them all
#[derive(Args)]
#[command(after_help = "Examples:
  callframe man check | man -l -
  callframe man --output ~/.local/share/man/man1")]
pub struct Man {
    /// The command to describe [default: callframe itself]
    command: Option<String>,

    /// Write callframe.1 and a page for each command into this folder, which is made if need be
    #[arg(long, short, value_name = "FOLDER", conflicts_with = "command")]
    output: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut root = Cli::command().disable_help_subcommand(true);
        root.build();
        if let Some(folder) = &self.output {
            std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            for command in root.get_subcommands().chain([&root]) {
                let (name, text) = page(command)?;
                output::write_file(&folder.join(name), &text)?;
            }
        } else {
            let find = |name: &String| {
                let missing = || format!("there is no command `{name}`; `callframe --help` lists them");
                root.find_subcommand(name).with_context(missing)
            };
            std::io::stdout().write_all(&page(self.command.as_ref().map_or(Ok(&root), find)?)?.1)?;
        }
        Ok(Outcome::Done)
    }
}

/// The file name and the text of a command's page.
fn page(command: &clap::Command) -> std::io::Result<(String, Vec<u8>)> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("callframe ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    Ok((page.get_filename(), text))
}
