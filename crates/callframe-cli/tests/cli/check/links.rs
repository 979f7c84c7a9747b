//! Callers and callees that were compiled apart, each for its own idea of the convention.

use super::{object, outcomes};
use crate::support::{AARCH64, I686, Scratch, X86_64, fixture, json};

/// Callees and callers whose mismatch shows only in sp, which `leave` puts right.
const HIDDEN_BY_A_FRAME_POINTER: [(&str, &str); 2] = [("cdecl", "stdcall"), ("fastcall", "thiscall")];

fn judge_every_pair(target: &str, conventions: &[&str]) {
    let (scratch, mut wrong) = (Scratch::new(), Vec::new());
    for level in ["-O0", "-O2"] {
        let side = |side: &str, convention: &str| {
            let flags = format!("{level} -D{side} -DCONVENTION=__attribute__(({convention}))");
            object(&scratch, target, &fixture("check/link.c"), &flags, &format!("{side}-{convention}.o"))
        };
        let sides: Vec<_> = conventions.iter().map(|&it| (it, side("CALLER", it), side("CALLEE", it))).collect();
        for (assumed, caller, _) in &sides {
            for (real, _, callee) in &sides {
                let found = outcomes(&json("check", &[caller, callee]));
                let accuses_caller = found.iter().any(|it| it.starts_with("percent:") && !it.ends_with("undecided"));
                let is_unseen = level == "-O0" && HIDDEN_BY_A_FRAME_POINTER.contains(&(real, assumed));
                let is_right = if assumed == real { found.is_empty() } else { accuses_caller || is_unseen };
                if !is_right {
                    wrong.push(format!("{level}, {real} called as {assumed}: {found:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), ignore = "needs gcc for x86-64 Linux")]
fn system_v_and_microsoft_x64() {
    judge_every_pair(X86_64, &["sysv_abi", "ms_abi"]);
}

#[test]
#[ignore = "needs gcc for i386"]
fn i386() {
    judge_every_pair(I686, &["cdecl", "stdcall", "fastcall", "thiscall", "regparm(3)"]);
}

#[test]
#[ignore = "needs gcc for AArch64"]
fn a_stale_prototype_passes_too_few_arguments() {
    let scratch = Scratch::new();
    let callee = object(&scratch, AARCH64, &fixture("check/link.c"), "-O2 -DCALLEE -DCONVENTION=", "callee.o");
    let source = "long scale(long, long), sample(void);\nlong percent(void) { return scale(sample(), 100) + 1; }\n";
    let caller = object(&scratch, AARCH64, &scratch.write("caller.c", source), "-O2", "caller.o");
    assert_eq!(outcomes(&json("check", &[&caller])), [""; 0]);
    assert_eq!(outcomes(&json("check", &[&caller, &callee])), ["percent: argument-mismatch"]);
}

#[test]
#[cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), ignore = "needs gcc for x86-64 Linux")]
fn a_callee_that_walks_a_list_or_saves_every_register_accuses_no_caller() {
    let scratch = Scratch::new();
    let registers = ["rax", "rbx", "rcx", "rdx", "rsi", "rbp", "r8", "r9", "r10", "r11"];
    let saves: String =
        registers.iter().zip(0..).map(|(name, nth)| format!("mov %{name}, {}(%rdi)\n", 8 * nth)).collect();
    let walk = "mov %rdi, %r8\n1: mov (%rcx), %eax\nmov (%r8), %r8\ntest %r8, %r8\njnz 1b\nret";
    scratch.write("callee.s", format!(".globl walk, save\nwalk: {walk}\nsave: {saves}ret\n"));
    let walks = "mov (%rbx), %rcx\ncmpl $0, (%rcx)\njz 1f\nmov %rbx, %rdi\ncall walk\n1: mov %rbx, %rdi\ncall save";
    scratch.write("caller.s", format!(".globl f\nf: push %rbx\nmov %rdi, %rbx\ncall work\n{walks}\npop %rbx\nret\n"));
    scratch.shell("gcc -c callee.s caller.s");
    assert_eq!(outcomes(&json("check", &[&scratch.path("caller.o"), &scratch.path("callee.o")])), [""; 0]);
}
