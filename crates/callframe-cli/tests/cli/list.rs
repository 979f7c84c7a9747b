//! `list`, and the control flow that the analysis has to follow for it.

use std::path::Path;

use serde_json::Value;

use crate::support::{Compiler, Run, Scratch, callframe, command, fixture, items, json};

fn functions(file: &Path) -> Vec<Value> {
    items(&json("list", &[&file])["files"][0]["functions"]).to_vec()
}

fn named<'a>(functions: &'a [Value], name: &str) -> &'a Value {
    functions.iter().find(|function| function["name"] == name).unwrap_or_else(|| panic!("no {name} in {functions:?}"))
}

fn assert_flow_is_followed(compiler: Compiler) {
    for flags in ["-O0", "-O2 -fPIC", "-Os -fno-pie", "-O2 -fstack-clash-protection"] {
        let scratch = Scratch::new();
        let object = scratch.object(compiler, &fixture("list/flow.c"), &format!("-w {flags}"));
        let all = functions(&object);
        assert!(all.iter().all(|function| function["complete"] == true), "{compiler:?} {flags}: {all:#?}");
        let probed = named(&all, "probed");
        assert!((300_000..300_100).contains(&probed["frame_size"].as_u64().unwrap()), "{compiler:?} {flags}: {probed}");
        assert_eq!(probed["dynamic"], false, "{compiler:?} {flags}");
        for name in ["probed_at_run_time", "allocates_in_a_loop"] {
            assert_eq!(named(&all, name)["dynamic"], true, "{compiler:?} {flags} {name}");
        }
        let report = json("check", &[&object]);
        assert_eq!(report["summary"]["violated"], 0, "{compiler:?} {flags}: {report:#}");
    }
}

#[test]
fn probes_allocas_and_tables_are_followed() {
    assert_flow_is_followed(Compiler::Host);
}

#[test]
#[ignore = "needs cross compilers and clang"]
fn probes_allocas_and_tables_are_followed_for_every_compiler() {
    Compiler::all_linux().for_each(assert_flow_is_followed);
}

#[test]
#[ignore = "needs an x86-64 assembler"]
fn an_unresolved_jump_marks_one_function_and_spares_the_rest() {
    let scratch = Scratch::new();
    let source =
        scratch.write("a.s", ".globl lost, fine\nlost: push %rbx\njmp *%rdi\nfine: push %rbx\npop %rbx\nret\n");
    let all = functions(&source);
    assert_eq!(named(&all, "lost")["gaps"][0]["address"], "0x1");
    assert_eq!((&named(&all, "lost")["complete"], &named(&all, "fine")["complete"]), (&false.into(), &true.into()));
    callframe(&[&"list", &source]).expect_stdout("incomplete at 0x1: the targets of an indirect jump are unknown");
}

#[test]
#[ignore = "needs an x86-64 assembler"]
fn a_branch_to_an_empty_cold_part_does_not_enter_the_next_function() {
    let scratch = Scratch::new();
    let function = |name, body| {
        format!(".type {name}, @function\n{name}: .cfi_startproc\n{body}\n.cfi_endproc\n.size {name}, .-{name}\n")
    };
    let rare = function("rare", "sub $200, %rsp\nadd $200, %rsp\nret");
    let usual = function("usual", "push %rbx\ntest %edi, %edi\njz .Lempty\npop %rbx\nret");
    let source = scratch.write("a.s", format!(".section .text.unlikely\n.Lempty:\n{rare}.text\n{usual}"));
    assert_eq!(named(&functions(&source), "usual")["frame_size"], 16);
}

#[test]
#[ignore = "needs an x86-64 assembler"]
fn a_case_that_reuses_the_register_of_its_table_does_not_end_the_table() {
    let scratch = Scratch::new();
    let source = scratch.write(
        "a.s",
        ".globl f\nf: lea .Ltable(%rip), %rcx\nmovslq (%rcx,%rdi,4), %rax\nadd %rcx, %rax\njmp *%rax
        .Lnext: lea 4(%rcx), %rax\nret
        .Lfirst: mov %rsi, %rcx\njmp .Lnext
        .Lsecond: sub $200, %rsp\nadd $200, %rsp\nret
        .section .rodata\n.Ltable: .long .Lfirst - .Ltable, .Lsecond - .Ltable\n",
    );
    assert_eq!(json("show", &[&source, &"f"])["frames"][0]["frame_size"], 208);
}

#[test]
#[ignore = "needs an x86-64 assembler"]
fn the_index_of_a_first_pass_is_no_use_of_the_red_zone() {
    let scratch = Scratch::new();
    let source = scratch.write(
        "a.s",
        ".globl f\nf: sub $40, %rsp\nxor %eax, %eax
        1: test %esi, %esi\njz 2f\nlea -2(%rax), %rcx\nmovb $1, (%rsp,%rcx)\n2: inc %rax\ncmp %rdi, %rax\njb 1b
        call g\nadd $40, %rsp\nret\n",
    );
    assert_eq!(json("show", &[&source, &"f"])["frames"][0]["red_zone"], 0);
}

#[test]
fn top_and_min_size_filter_across_files() {
    let scratch = Scratch::new();
    let source = |name: &str, size| {
        scratch.write(
            &format!("{name}.c"),
            format!("void use(void *);\nvoid {name}(void) {{ char b[{size}]; use(b); }}\n"),
        )
    };
    let (small, large) = (source("small", 100), source("large", 5000));
    for filter in [["--top", "1"], ["--min-size", "1000"]] {
        let listing = json("list", &[&filter[0], &filter[1], &small, &large]);
        let counts: Vec<usize> = items(&listing["files"]).iter().map(|file| items(&file["functions"]).len()).collect();
        assert_eq!(counts, [0, 1]);
    }
}

#[test]
fn output_is_the_same_for_any_number_of_threads() {
    let scratch = Scratch::new();
    let stubs =
        scratch.write("stubs.c", "void use(void *p) {}\nint next(void) { return 0; }\nint main(void) { return 0; }\n");
    let program = scratch.program(Compiler::Host, &[&fixture("list/flow.c"), &stubs], "-O2 -w");
    for subcommand in ["list", "check", "unwind", "depth"] {
        let with = |threads| {
            Run::of(command(&[&subcommand, &"--format", &"json", &program]).env("RAYON_NUM_THREADS", threads)).stdout
        };
        assert!(with("1").starts_with("{\"schema\":1"), "{subcommand}");
        assert_eq!(with("1"), with("7"), "{subcommand}");
    }
}

#[test]
fn a_reason_is_given_once() {
    let scratch = Scratch::new();
    let source = scratch.write("f.s", ".globl f; f: mov %rdi, %rsp; ret");
    let listing = json("list", &[&scratch.object(Compiler::Host, &source, "")]);
    assert_eq!(items(&listing["files"][0]["functions"][0]["gaps"]).len(), 1, "{listing}");
}

#[test]
fn an_empty_function_does_not_take_over_the_part_that_follows_it() {
    let scratch = Scratch::new();
    let source = "
        .type empty, @function; empty: .size empty, 0
        .type f.cold, @function; f.cold: push %rax; pop %rax; jmp 1f; .size f.cold, . - f.cold
        .globl f; .type f, @function; f: push %rbx; test %edi, %edi; jz f.cold; 1: pop %rbx; ret; .size f, . - f";
    let listing = json("list", &[&scratch.object(Compiler::Host, &scratch.write("f.s", source), "")]);
    let [function] = items(&listing["files"][0]["functions"]) else { panic!("{listing}") };
    assert_eq!((&function["name"], &function["frame_size"]), (&"f".into(), &24.into()));
}

#[test]
fn an_empty_function_does_not_give_its_name_to_the_one_that_follows_it() {
    let scratch = Scratch::new();
    let source = "
        .globl e; .type e, @function; e: .size e, 0
        .type owner, @function; owner: ret; .size owner, . - owner";
    let listing = json("list", &[&scratch.object(Compiler::Host, &scratch.write("f.s", source), "")]);
    let [function] = items(&listing["files"][0]["functions"]) else { panic!("{listing}") };
    assert_eq!(function["name"], "owner");
}
