//! What the Linux kernel does differently, in modules and in vmlinux.

use super::formats::{expect_sound, functions};
use crate::support::{Compiler, Scratch, callframe, json};

const MODULE: &str = ".section .modinfo, \"a\"; .asciz \"license=GPL\"; .text\n";

/// The counts of violated and undecided functions in `source`, as a module and as a plain object.
fn verdicts(target: &'static str, source: &str) -> [[u64; 2]; 2] {
    let scratch = Scratch::new();
    [MODULE, ""].map(|header| {
        let object = scratch.object(Compiler::Clang(target), &scratch.write("f.s", [header, source].concat()), "");
        let report = json("check", &[&object]);
        ["violated", "undecided"].map(|verdict| report["summary"][verdict].as_u64().unwrap())
    })
}

#[test]
#[ignore = "needs clang"]
fn vector_registers_are_not_preserved_and_general_ones_are() {
    let verdicts = |body| verdicts("aarch64-linux-gnu", &format!(".globl f; .type f, %function; f: {body}; ret"));
    assert_eq!(verdicts("movi v8.16b, 0"), [[0, 0], [1, 0]]);
    assert_eq!(verdicts("mov x19, 0"), [[1, 0], [1, 0]]);
}

#[test]
#[ignore = "needs clang"]
fn code_that_is_not_marked_as_a_function_is_not_accused() {
    assert_eq!(verdicts("x86_64-linux-gnu", ".globl entry; entry: add $16, %rsp; ret"), [[0, 1], [1, 0]]);
}

#[test]
#[ignore = "needs clang"]
fn hypercalls_and_user_access_keep_conventions_of_their_own() {
    let caller = |callee: &str| {
        let body = format!("push %rbx; mov %rdi, %r9; call {callee}; mov (%r9), %rax; pop %rbx; ret");
        verdicts("x86_64-linux-gnu", &format!(".globl f; .type f, @function; f: {body}"))[0]
    };
    assert_eq!([caller("*%rsi"), caller("__SCT__hypercall"), caller("ordinary")], [[0, 0], [0, 0], [1, 0]]);
    let helper = ".globl __put_user_1; .type __put_user_1, @function; __put_user_1: mov %rcx, %rbx; ret";
    assert_eq!(verdicts("x86_64-linux-gnu", helper), [[0, 0], [1, 0]]);
}

#[test]
#[ignore = "needs gcc for AArch64"]
fn a_linked_kernel_has_constant_tables_and_named_variables() {
    let scratch = Scratch::new();
    let cases: String = (0..12).map(|n| format!("case {n}: use(buffer + {n}, {}); break;\n", n * n)).collect();
    let source = format!(
        "__attribute__((section(\".data..ro_after_init\"))) int set_at_boot = 1;
         __attribute__((section(\".modinfo\"))) char license[] = \"GPL\";
         __attribute__((noipa)) void use(char *p, int n) {{}}
         void choose(int kind) {{ char buffer[40]; switch (kind) {{ {cases} case 12: use(0, kind); }} }}"
    );
    scratch.write("k.c", source);
    scratch.write(
        "k.ld",
        "SECTIONS { . = 0x10000; .text : { *(.text*) } .rodata : { *(.rodata*) __start_ro_after_init = .; *(.data..*) } }",
    );
    scratch.shell(
        "aarch64-linux-gnu-gcc -O1 -g -fno-pie -fpatchable-function-entry=2 -c k.c
         aarch64-linux-gnu-objdump -d k.o | grep -qw br
         aarch64-linux-gnu-ld -T k.ld k.o -o vmlinux",
    );
    let kernel = scratch.path("vmlinux");
    assert!(functions(&kernel).iter().all(|function| function["complete"] == true));
    expect_sound(&kernel);
    let image = super::only_image(&kernel);
    assert_eq!(image.constant(super::address_of(&image, "set_at_boot"), 4), None);
    callframe(&[&"show", &kernel, &"choose"]).expect_stdout("choose(int kind)").expect_stdout("char[40]");
    callframe(&[&"abi", &kernel, &"choose"]).expect_status(0).expect_stdout("x0");
}

#[test]
#[ignore = "needs gcc for AArch64"]
fn neither_a_call_to_the_next_instruction_nor_a_prefixed_mapping_symbol_makes_a_function() {
    let scratch = Scratch::new();
    scratch.write(
        "f.s",
        "nop; .globl f; .type f, %function; f: mov x0, x30; bl .+4; bl .+4; mov x30, x0; ret; .size f, .-f\n",
    );
    scratch.shell("aarch64-linux-gnu-as f.s -o f.o; aarch64-linux-gnu-objcopy --prefix-symbols=stub_ f.o");
    let names: Vec<_> = functions(&scratch.path("f.o")).iter().map(|function| function["name"].clone()).collect();
    assert_eq!(names, ["stub_f"]);
    expect_sound(&scratch.path("f.o"));
}

#[test]
#[ignore = "needs clang"]
fn a_thunk_is_known_under_any_of_its_names() {
    let scratch = Scratch::new();
    let source = "
        .globl f; .type f, @function; f: call __x86_indirect_thunk_rax; push %rax; pop %rax; ret; .size f, . - f
        .globl __lock_text_end, first, __x86_indirect_thunk_rax
        __lock_text_end: first: __x86_indirect_thunk_rax: int3";
    let object =
        scratch.object(Compiler::Clang("x86_64-linux-gnu"), &scratch.write("f.s", [MODULE, source].concat()), "");
    let listed = functions(&object);
    assert_eq!((&listed[0]["name"], &listed[0]["frame_size"]), (&"f".into(), &16.into()));
    assert_eq!(listed[1]["aliases"], serde_json::json!(["__x86_indirect_thunk_rax"]));
}
