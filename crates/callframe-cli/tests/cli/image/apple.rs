//! What Apple's compiler and linker do.

use std::path::PathBuf;

use super::formats::{expect_sound, functions};
use crate::support::{Scratch, callframe, items, json};

fn library(scratch: &Scratch, arch: &str, name: &str, source: &str, flags: &str) -> PathBuf {
    scratch.write(name, source);
    scratch.shell(&format!(
        "clang-19 --target={arch}-apple-macos11 {flags} -c {name} -o f.o
         ld64.lld-19 -dylib -arch {arch} -platform_version macos 11 11 -undefined dynamic_lookup f.o -o f.dylib"
    ));
    scratch.path("f.dylib")
}

#[test]
#[ignore = "needs clang"]
fn a_jump_table_after_a_last_call_is_not_code() {
    // The first entry is 0xffffffc2, which reads as `ret 0xffff`.
    let source = "
        .globl _f; _f: push %rbp; mov %rsp, %rbp; 1: call _choose; dec %eax; jnz 1b; pop %rbp; ret
        .p2align 2; _choose: push %rbp; mov %rsp, %rbp; cmp $3, %edi; ja Lnever
        mov %edi, %edi; lea Ltable(%rip), %rax; movslq (%rax,%rdi,4), %rcx; add %rax, %rcx; jmp *%rcx
        .p2align 2; nop; nop; Lcase: pop %rbp; ret
        .fill 55, 1, 0x90; Lnever: call _fatal
        Ltable: .rept 4; .long Lcase - Ltable; .endr";
    let scratch = Scratch::new();
    let library = library(&scratch, "x86_64", "f.s", source, "");
    assert!(std::fs::read(&library).unwrap().windows(4).any(|bytes| bytes == [0xc2, 0xff, 0xff, 0xff]));
    expect_sound(&library);
    assert!(functions(&library).iter().all(|function| function["frame_size"] == 16));
}

#[test]
#[ignore = "needs clang"]
fn compact_unwind_need_not_hold_at_a_call_to_a_local_leaf() {
    let errors = |outlined: &str| {
        let source = format!(
            ".globl _f; .p2align 2; _f: .cfi_startproc
             mov x9, x30 \n bl _outlined \n mov x30, x9
             stp x29, x30, [sp, -16]! \n mov x29, sp
             .cfi_def_cfa w29, 16 \n .cfi_offset w30, -8 \n .cfi_offset w29, -16
             bl _work \n ldp x29, x30, [sp], 16 \n ret \n .cfi_endproc
             _outlined: {outlined}"
        );
        let report = json("check", &[&library(&Scratch::new(), "arm64", "f.s", &source.replace("; ", "\n"), "")]);
        items(&report["findings"]).iter().filter(|finding| finding["rule"] == "unwind-mismatch").count()
    };
    assert_eq!([errors("ldr x0, [x0] \n ret"), errors("b _work")], [0, 1]);
}

#[test]
#[ignore = "needs clang"]
fn labels_that_the_linker_lists_as_functions_are_not_accused() {
    let scratch = Scratch::new();
    let source = "
        .globl _f; _f: .cfi_startproc; push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16
        mov %rsp, %rbp; .cfi_def_cfa_register %rbp; pop %rbp; ret; .cfi_endproc
        _kernel: push %rbx; jmp *%rdi
        _case: test %esi, %esi; jnz _label; ret
        _label: add $16, %rsp; dec %esi; jg _label; ret";
    let library = library(&scratch, "x86_64", "f.s", source, "");
    scratch.shell("llvm-strip-19 -x f.dylib");
    assert_eq!(functions(&library).len(), 4);
    callframe(&[&"check", &library]).expect_status(0);
}

#[test]
#[ignore = "needs clang"]
fn packed_arguments_keep_their_own_slots_and_a_bundle_may_be_renamed() {
    let scratch = Scratch::new();
    let source = "int f(int a, int b, int c, int d, int e, int f, int g, int h, char i, short j, char k) {
        return i + j + k; }";
    library(&scratch, "arm64", "f.c", source, "-g");
    scratch.shell("dsymutil-19 f.dylib; rm f.o; mv f.dylib g.dylib; mv f.dylib.dSYM g.dylib.dSYM");
    let report = json("show", &[&scratch.path("g.dylib"), &"f"]);
    let slots = items(&report["frames"][0]["slots"]);
    let incoming = slots.iter().filter(|slot| slot["kind"] == "incoming_argument");
    let places: Vec<_> = incoming.map(|slot| ["offset", "size"].map(|field| slot[field].as_i64().unwrap())).collect();
    assert_eq!(places, [[4, 1], [2, 2], [0, 1]]);
    assert!(slots.iter().any(|slot| slot["name"] == "h"), "{report}");
}

#[test]
#[ignore = "needs clang"]
fn a_local_label_of_nasm_is_no_function() {
    let scratch = Scratch::new();
    let source = ".globl _f; _f: push %rbx; _f.loop: dec %edi; jnz _f.loop; _f.done: pop %rbx; ret";
    for file in [library(&scratch, "x86_64", "f.s", source, ""), scratch.path("f.o")] {
        assert_eq!(functions(&file).len(), 1);
        expect_sound(&file);
    }
}

#[test]
#[ignore = "needs clang"]
fn a_return_address_may_wait_in_a_register_across_helpers_that_call_through_a_pointer() {
    let source =
        ".globl _f; .p2align 2; _f:; mov x15, x30; bl _helper; ret x15; _helper:; mov x14, x30; blr x4; ret x14";
    let scratch = Scratch::new();
    let library = library(&scratch, "arm64", "f.s", &source.replace("; ", "\n"), "");
    let report = json("check", &[&library]);
    assert!(items(&report["findings"]).iter().all(|finding| finding["function"] != "f"), "{report}");
    assert!(items(&report["undecided"]).iter().any(|function| function["function"] == "f"), "{report}");
}
