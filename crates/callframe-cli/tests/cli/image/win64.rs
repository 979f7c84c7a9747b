//! What compilers and assembly do in linked x64 Windows code.

use std::path::PathBuf;

use super::formats::{expect_sound, functions};
use crate::support::{Scratch, items, json};

/// A DLL that exports `f`. It has no other names unless `link_flags` ask for them.
fn library(scratch: &Scratch, name: &str, source: &str, link_flags: &str) -> PathBuf {
    scratch.write(name, source);
    scratch.shell(&format!(
        "clang-19 --target=x86_64-pc-windows-msvc -Qunused-arguments -O2 -g -gcodeview -c {name} -o f.obj
         lld-link-19 /dll /noentry /export:f {link_flags} f.obj /out:f.dll"
    ));
    scratch.path("f.dll")
}

const HANDLERS: &str = r#"
    extern "C" int __CxxFrameHandler3() { return 0; }
    extern "C" int __C_specific_handler() { return 0; }
    __declspec(noinline) int deep() { char buffer[3000]; asm volatile("" :: "r"(buffer) : "memory"); return *buffer; }
    extern "C" int f(void (*work)()) { BODY return 0; }
"#;
const CATCHES: &str = "try { work(); } catch (...) { deep(); }";

#[test]
#[ignore = "needs clang"]
fn funclets_count_towards_a_depth_and_leave_it_open() {
    for body in [CATCHES, "__try { work(); } __except (deep()) {}"] {
        let scratch = Scratch::new();
        let report = json("depth", &[&library(&scratch, "f.cpp", &HANDLERS.replace("BODY", body), ""), &"f"]);
        let root = &report["roots"][0];
        assert!(root["depth"].as_u64() > Some(3000), "{report}");
        assert!(items(&root["gaps"]).iter().any(|gap| gap["kind"] == "undecided"), "{report}");
    }
}

#[test]
#[ignore = "needs clang"]
fn a_funclet_is_a_function_though_a_pdb_counts_it_in_its_parent() {
    let sizes = ["", "/debug"].map(|flags| {
        let scratch = Scratch::new();
        let library = library(&scratch, "f.cpp", &HANDLERS.replace("BODY", CATCHES), flags);
        expect_sound(&library);
        let sizes = functions(&library).into_iter().map(|function| function["frame_size"].as_u64().unwrap());
        sizes.filter(|&size| size > 8).collect::<Vec<_>>()
    });
    assert_eq!((sizes[0].len(), &sizes[0]), (3, &sizes[1]));
}

#[test]
#[ignore = "needs clang"]
fn assembly_may_start_before_its_record_and_unwind_in_its_handler() {
    let source = "
        .globl f; f: lea inner(%rip), %rax; ret
        .p2align 4; .seh_proc other; other: push %rbx; .seh_pushreg %rbx; .seh_endprologue; pop %rbx; ret; .seh_endproc
        inner: mov %rdi, 8(%rsp); mov %rsi, 16(%rsp); mov %rsp, %rax
        .seh_proc body; body: .seh_handler f, @except; .seh_endprologue
        mov %rcx, %rdi; mov %rdx, %rsi; sub $40, %rsp; call *%rdi; add $40, %rsp
        mov 8(%rsp), %rdi; mov 16(%rsp), %rsi; ret; .seh_endproc";
    expect_sound(&library(&Scratch::new(), "f.s", source, ""));
}

#[test]
#[ignore = "needs clang"]
fn a_nameless_helper_takes_only_the_home_slots_that_it_saves_in() {
    let rules = |helper: &str| {
        let source = format!(
            ".globl f; f: sub $40, %rsp; mov %rdx, 16(%rsp); call helper; mov 16(%rsp), %rax; add $40, %rsp; ret
             helper: {helper}; test %ecx, %ecx; jz 1f; nop; 1: ret"
        );
        let report = json("check", &[&library(&Scratch::new(), "f.s", &source, "")]);
        items(&report["findings"]).iter().map(|finding| finding["rule"].to_string()).collect::<String>()
    };
    assert_eq!(rules("mov %rcx, 8(%rsp)"), "");
    assert_eq!(rules("addps %xmm1, %xmm0; movups %xmm0, 24(%rsp)"), "");
    assert_eq!(rules("mov %r8, 24(%rsp)"), "\"shadow-space\"");
}

#[test]
#[ignore = "needs clang"]
fn a_fence_does_not_write_to_the_top_of_the_stack() {
    expect_sound(&library(&Scratch::new(), "f.s", ".globl f; f: xor %r9d, %r9d; lock or %r9d, (%rsp); ret", ""));
}

#[test]
#[ignore = "needs clang"]
fn a_jump_to_an_empty_cold_part_accuses_no_one() {
    let source = "
        .globl f; .seh_proc f; f: push %rbx; .seh_pushreg %rbx; .seh_endprologue
        test %ecx, %ecx; jz 1f; pop %rbx; ret; 1: inc %ecx; jmp other; .seh_endproc
        .p2align 6; .seh_proc other; other: push %rsi; .seh_pushreg %rsi; .seh_endprologue; pop %rsi; ret; .seh_endproc";
    let report = json("check", &[&library(&Scratch::new(), "f.s", source, "")]);
    assert_eq!([&report["summary"]["violated"], &report["summary"]["undecided"]], [0, 1], "{report}");
}
