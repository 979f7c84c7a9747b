//! `callframe man`: manual pages, made from the same text as `--help`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};
use clap_mangen::roff::{Roff, bold, roman};

use super::Outcome;
use crate::{Cli, EXIT_STATUS, output};

const ENVIRONMENT: [(&str, &str); 6] = [
    ("CC, CXX", "The commands that build C and assembly, and C++, when a file is source."),
    (
        "CALLFRAME_DEBUG_PATH",
        "Folders with separate debug files, separated as in PATH. They come before /usr/lib/debug.",
    ),
    ("QEMU_LD_PREFIX", "Where trace finds an AArch64 program's loader and libraries, unless --sysroot says."),
    ("NO_COLOR, CLICOLOR_FORCE", "Turn colour off, or on even where the output is no terminal."),
    ("RAYON_NUM_THREADS", "The number of threads, which does not change a result. The default is one for each core."),
    ("TMPDIR", "Where source files are built."),
];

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
    // The generator would put all that ends the help into one section, as running text.
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (examples, remarks): (Vec<&str>, Vec<&str>) =
        after_help.split("\n\n").partition(|it| it.starts_with("Example"));
    let bare = command.clone().after_help(None).version(None);
    let page = clap_mangen::Man::new(bare).source(concat!("callframe ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;

    let mut rest = Roff::new();
    table(&mut rest, "EXIT STATUS", &EXIT_STATUS);
    if command.has_subcommands() {
        table(&mut rest, "ENVIRONMENT", &ENVIRONMENT);
    } else {
        for remark in remarks {
            rest.control("PP", []).text([roman(remark)]);
        }
    }
    rest.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.iter().flat_map(|block| block.lines().skip(1)) {
        rest.text([roman(line.trim())]);
    }
    rest.control("fi", []).to_writer(&mut text)?;
    Ok((page.get_filename(), text))
}

fn table(page: &mut Roff, heading: &str, rows: &[(&str, &str)]) {
    page.control("SH", [heading]);
    for &(term, meaning) in rows {
        page.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
}
