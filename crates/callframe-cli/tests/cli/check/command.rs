//! What `check` prints, and how it exits.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use std::path::{Path, PathBuf};

use super::outcomes;
use crate::support::{Compiler, Run, Scratch, callframe, items, json, tool};

fn assemble(scratch: &Scratch, functions: &[(&str, &str)]) -> PathBuf {
    let text: String = functions.iter().map(|(name, body)| format!(".globl {name}\n{name}:\n{body}\n")).collect();
    scratch.object(Compiler::Host, &scratch.write("blend.s", format!(".intel_syntax noprefix\n{text}")), "-g")
}

const BLEND: (&str, &str) = ("blend", "mov r12, rdx\nret");

#[test]
fn text_shows_the_instructions_with_their_lines() {
    let scratch = Scratch::new();
    let run = callframe(&[&"check", &assemble(&scratch, &[BLEND, ("fine", "ret")])]).expect_status(1);
    run.expect_stdout("error[clobbered-register]: `blend` returns with r12 changed\n")
        .expect_stdout("blend.o: blend+0x3 (blend.s:5)\n")
        .expect_stdout("0x0 | mov r12, rdx   blend.s:4\n    |     --- ")
        .expect_stdout("0x3 | ret            blend.s:5\n    | ^^^")
        .expect_stdout("    = help: ")
        .expect_stdout("checked 2 functions: 1 verified, 1 violated, 0 undecided; 1 error\n");
}

#[test]
fn json_places_a_finding() {
    let scratch = Scratch::new();
    let report = json("check", &[&assemble(&scratch, &[BLEND])]);
    let [finding] = items(&report["findings"]) else { panic!("{report}") };
    for (field, value) in [("severity", "error"), ("function", "blend"), ("section", ".text"), ("address", "0x3")] {
        assert_eq!(finding[field], value);
    }
    assert!(finding["member"].is_null() && finding["file"].as_str().unwrap().ends_with("blend.o"));
    assert_eq!((&finding["source"]["line"], &finding["labels"][0]["source"]["line"]), (&5.into(), &4.into()));
    assert_eq!(report["summary"]["violated"], 1);
}

#[test]
fn warnings_are_counted_and_fail_only_when_denied() {
    let scratch = Scratch::new();
    let object = assemble(
        &scratch,
        &["mm0", "mm1", "mm2", "mm3", "mm4"]
            .map(|it| (&*format!("f_{it}").leak(), &*format!("movq {it}, rdi\nret").leak())),
    );
    let printed = |run: Run| run.stdout.matches("warning[fpu-state]").count();
    assert_eq!(printed(callframe(&[&"check", &object]).expect_status(0).expect_stdout("2 more fpu-state warnings")), 3);
    assert_eq!(printed(callframe(&[&"check", &"--all-warnings", &object])), 5);
    callframe(&[&"check", &"--deny", &"warnings", &object]).expect_status(1).expect_stdout("5 warnings (denied)");
}

#[test]
fn the_findings_of_one_macro_are_printed_once() {
    let scratch = Scratch::new();
    let object = assemble(&scratch, &[BLEND, ("mix", BLEND.1), ("other", "mov r12, rsi\nret"), ("fade", BLEND.1)]);
    let run = callframe(&[&"check", &object])
        .expect_stdout("the same in 2 more functions:\n")
        .expect_stdout("blend.o: `mix` `fade`\n");
    assert_eq!(run.expect_stdout("4 errors").stdout.matches("error[").count(), 2);
    assert_eq!(items(&json("check", &[&object])["findings"]).len(), 4);
}

#[test]
fn undecided_functions_are_listed_and_fail_only_when_denied() {
    let scratch = Scratch::new();
    let object = assemble(&scratch, &[("dispatch", "push rbx\njmp rdi")]);
    callframe(&[&"check", &"--deny", &"warnings", &object]).expect_status(0).expect_stdout("1 undecided");
    callframe(&[&"check", &"--undecided", &object]).expect_status(0).expect_stdout("0x1 | jmp rdi");
    callframe(&[&"check", &"--deny", &"undecided", &object]).expect_status(1).expect_stdout("error[undecided]");
    assert_eq!(json("check", &[&object])["undecided"][0]["reasons"][0]["address"], "0x1");
}

#[test]
fn an_unreadable_file_does_not_stop_the_rest() {
    let scratch = Scratch::new();
    let run = callframe(&[&"check", &scratch.path("absent.o"), &assemble(&scratch, &[BLEND])]).expect_status(2);
    run.expect_stderr("absent.o").expect_stdout("clobbered-register");
}

#[test]
#[ignore = "needs nasm"]
fn the_readme_example_links_crashes_and_is_caught() {
    let (scratch, source) = (Scratch::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/pi.asm"));
    let object = scratch.path("pi.o");
    tool("nasm", &[&"-felf64", &source, &"-o", &object]);
    assert_eq!(outcomes(&json("check", &[&object])), ["main: misaligned-call", "main: variadic-count"]);
    let program = scratch.build(Compiler::Host, &[&object], "", "pi");
    // It usually crashes. When the stray value in al happens to be 0, it prints rubbish instead.
    assert!(!Compiler::Host.run(&program).stdout.contains("3.14159"));
}
