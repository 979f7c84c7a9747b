//! Keeps the terminal transcripts in the README and in docs/ true.
//!
//! A `console` block that follows the line `<!-- checked -->` is run, and its output is compared with the page's. Each
//! `$ ` line is a shell command. A page's blocks share one empty folder, which holds a copy of `examples/`. Standard
//! error is part of the output. Run with `CALLFRAME_REWRITE=1` to rewrite the blocks that are out of date.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Compiler, Run, Scratch, tool};

const OPENING: &str = "<!-- checked -->\n```console\n";
const CLOSING: &str = "```\n";
const REWRITE: &str = "CALLFRAME_REWRITE";

#[test]
#[ignore = "needs the cross compilers and qemu"]
fn pages_show_what_the_commands_print() {
    let mut stale = Vec::new();
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap();
        let (current, differences) = refresh(&page);
        if differences.is_empty() {
            continue;
        }
        if std::env::var_os(REWRITE).is_some() {
            fs::write(&path, current).unwrap();
        } else {
            stale.push(format!("{}:\n{}", path.display(), differences.join("\n")));
        }
    }
    assert!(stale.is_empty(), "{}\nSet {REWRITE}=1 to rewrite these.", stale.join("\n"));
}

#[test]
fn only_what_differs_between_runs_is_ignored() {
    let block = |output: &str| format!("{OPENING}$ echo at 0x7ffc1234abcd 0x401000\n{output}\n{CLOSING}");
    assert_eq!(refresh(&block("at   0x7ffe00000010 0x401000")).1.len(), 0);
    let (rewritten, differences) = refresh(&block("at 0x7ffc1234abcd 0x401004"));
    assert_eq!((rewritten, differences.len()), (block("at 0x7ffc1234abcd 0x401000"), 1));
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for page in pages().iter().filter(|page| page.parent().unwrap().ends_with("docs")) {
        let link = format!("](docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "the README has no `{link}`");
    }
}

#[test]
fn every_transcript_is_checked() {
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap();
        let transcripts = ["console", "text", "sh"].into_iter().flat_map(|language| blocks(&page, language));
        let count = transcripts.filter(|block| block.starts_with("$ ")).count();
        assert_eq!(count, page.matches(OPENING).count(), "{}", path.display());
    }
}

#[test]
fn every_toml_block_is_a_configuration() {
    let scratch = Scratch::new();
    scratch.object(Compiler::Host, &scratch.write("f.c", "void f(void) {}"), "");
    for page in pages().iter().map(|path| fs::read_to_string(path).unwrap()) {
        for block in blocks(&page, "toml") {
            scratch.write("callframe.toml", block);
            scratch.callframe("list f.o").expect_status(0);
        }
    }
}

#[test]
fn the_advice_on_the_entry_point_works() {
    let (scratch, page) = (Scratch::new(), fs::read_to_string(root().join("docs/adopting.md")).unwrap());
    scratch.build(Compiler::Host, &[&root().join("examples/add.c")], "", "add");
    scratch.callframe("check --deny undecided add").expect_status(1);
    scratch.write("callframe.toml", blocks(&page, "toml")[0]);
    scratch.callframe("check --deny undecided add").expect_status(0);
}

#[test]
fn every_rust_block_is_part_of_something_compiled() {
    let examples = fs::read_dir(root().join("crates/callframe/examples")).unwrap().map(|entry| entry.unwrap().path());
    let compiled = examples.chain([root().join("crates/callframe-ip/README.md")]);
    let compiled: Vec<String> = compiled.map(|path| fs::read_to_string(path).unwrap()).collect();
    for page in pages().iter().map(|path| fs::read_to_string(path).unwrap()) {
        for block in blocks(&page, "rust") {
            assert!(compiled.iter().any(|source| source.contains(block)), "{block}");
        }
    }
}

/// The contents of a page's fenced blocks in one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let opening = format!("```{language}\n");
    page.split(&opening).skip(1).map(|rest| rest.split_once(CLOSING).expect("a block is closed").0).collect()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<PathBuf> {
    let folders = [root(), root().join("docs")];
    let files = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The page with its checked blocks brought up to date, and how each of those was wrong.
fn refresh(page: &str) -> (String, Vec<String>) {
    let scratch = Scratch::new();
    tool("cp", &[&"-R", &root().join("examples"), &scratch.folder()]);
    let mut parts = page.split(OPENING);
    let (mut current, mut differences) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
    for part in parts {
        let (shown, rest) = part.split_once(CLOSING).expect("a checked block is closed");
        let commands = shown.lines().filter_map(|line| line.strip_prefix("$ "));
        let real: String = commands.map(|command| format!("$ {command}\n{}", output(command, &scratch))).collect();
        let is_true = essence(shown) == essence(&real);
        if !is_true {
            differences.push(format!("--- the page shows\n{shown}--- but the commands print\n{real}"));
        }
        current.extend([OPENING, if is_true { shown } else { &real }, CLOSING, rest]);
    }
    (current, differences)
}

fn output(command: &str, scratch: &Scratch) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_callframe")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1 </dev/null; ulimit -S -c 0; {command}")]).current_dir(scratch.folder());
    shell.env_clear().env("LC_ALL", "C.UTF-8");
    shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    let printed = Run::of(&mut shell).stdout.replace(&format!("{}/", scratch.folder().display()), "");
    printed.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

/// The words of each line, without what differs between runs: stack and library addresses, and temporary folders.
fn essence(text: &str) -> Vec<Vec<String>> {
    let is_random = |piece: &str| {
        let piece = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        piece.strip_prefix("0x").is_some_and(|digits| digits.len() >= 8 && u64::from_str_radix(digits, 16).is_ok())
    };
    let word = |word: &str| match word.strip_prefix("/tmp/callframe-") {
        Some(path) => path.split_once('/').map_or("", |(_, file)| file).to_owned(),
        None => word.split_inclusive(|c: char| !c.is_ascii_alphanumeric()).filter(|piece| !is_random(piece)).collect(),
    };
    text.lines().map(|line| line.split_whitespace().map(word).collect()).collect()
}
