//! What Microsoft's compiler and runtime do in 32-bit code.

use std::path::PathBuf;

use super::formats::{expect_sound, functions};
use crate::support::{Compiler, Scratch, callframe, items, json};

fn object(scratch: &Scratch, name: &str, source: &str, flags: &str) -> PathBuf {
    scratch.object(Compiler::Clang("i686-pc-windows-msvc"), &scratch.write(name, source), flags)
}

fn incomplete(object: &std::path::Path) -> Vec<String> {
    let functions = functions(object).into_iter().filter(|function| function["complete"] == false);
    let mut names: Vec<String> = functions.map(|function| function["name"].as_str().unwrap().into()).collect();
    names.sort();
    names
}

#[test]
#[ignore = "needs clang"]
fn a_function_with_a_catch_block_is_not_called_complete() {
    let source = r#"
        void work(int);
        struct Guard { ~Guard(); };
        extern "C" int catches(int v) { try { work(v); } catch (int) { return 7; } return v; }
        extern "C" int finishes(int v) { __try { work(v); } __finally { work(0); } return v; }
        extern "C" int cleans_up(int v) { Guard guard; work(v); return v; }
    "#;
    let excepts = r#"void work(int);
        extern "C" int excepts(int v) { __try { work(v); } __except (1) { work(1); } return v; }"#;
    let scratch = Scratch::new();
    // The cookie selects the newer form of the scope table.
    for flags in ["-O0", "-O2", "-O2 -fstack-protector-all"] {
        assert_eq!(incomplete(&object(&scratch, "catches.cpp", source, flags)), ["catches"], "{flags}");
        let object = object(&scratch, "excepts.cpp", excepts, flags);
        assert_eq!(incomplete(&object), ["excepts"], "{flags}");
        callframe(&[&"check", &"--undecided", &object]).expect_status(0).expect_stdout("blocks of 32-bit Windows");
    }
}

#[test]
#[ignore = "needs clang"]
fn the_runtime_pops_the_operands_of_wide_arithmetic() {
    let scratch = Scratch::new();
    let source =
        "long long f(long long a, long long b, unsigned long long c) { return a / b + a % 7 + c / a + c % b; }";
    expect_sound(&object(&scratch, "wide.c", source, "-O2"));
    let both = ".globl _f; _f: push %ebx; push $0; push $7; push $1; push $2; call __alldvrm
                add %ecx, %eax; add %ebx, %edx; pop %ebx; ret";
    expect_sound(&object(&scratch, "both.s", both, ""));
}

#[test]
#[ignore = "needs clang"]
fn a_frame_that_the_runtime_builds_is_unknown_in_an_object() {
    let scratch = Scratch::new();
    let source = ".globl _f; _f: push $8; call __EH_prolog3; mov 8(%ebp), %esi; call __EH_epilog3; ret";
    let object = object(&scratch, "f.s", source, "");
    assert_eq!(incomplete(&object), ["f"]);
    assert!(items(&json("check", &[&object])["findings"]).is_empty());
}

#[test]
#[ignore = "needs clang"]
fn a_method_may_pass_this_on_untouched() {
    let scratch = Scratch::new();
    let class = "struct Base { int n; void set(int); }; struct Derived : Base { int reset(int); };";
    let callee = object(&scratch, "base.cpp", &format!("{class} void Base::set(int) {{ n = 0; }}"), "-O2");
    let caller = format!("{class} int Derived::reset(int v) {{ set(v + 1); return 1; }}");
    let report = json("check", &[&callee, &object(&scratch, "derived.cpp", &caller, "-O2")]);
    assert_eq!(report["summary"]["verified"], 2, "{report}");
}

#[test]
#[ignore = "needs clang"]
fn pushes_that_build_a_frame_are_not_arguments() {
    let scratch = Scratch::new();
    let source = ".globl _f; _f: push %ebp; mov %esp, %ebp; push %ecx; push %ecx; lea -8(%ebp), %eax; push %eax
                  call *_pointer; mov -8(%ebp), %eax; mov -4(%ebp), %edx; leave; ret";
    expect_sound(&object(&scratch, "f.s", source, ""));
    let registers_a_handler = "
        .globl _f; _f: push %ebp; mov %esp, %ebp; push $-1; push $_handler; push %fs:0; push %esi; push ___security_cookie
        lea -12(%ebp), %eax; mov %eax, %fs:0; push (%ecx); mov 4(%ecx), %esi; call *%esi; pop %ecx
        mov -12(%ebp), %ecx; mov %ecx, %fs:0; pop %ecx; pop %esi; leave; ret";
    expect_sound(&object(&scratch, "g.s", registers_a_handler, ""));
}

#[test]
#[ignore = "needs clang"]
fn types_that_an_object_keeps_elsewhere_are_missed_aloud() {
    let scratch = Scratch::new();
    let object = object(&scratch, "f.c", "int f(int count) { return count; }", "-g -gcodeview");
    assert_eq!(callframe(&[&"show", &object]).expect_stdout("f(int count)").stderr, "");
    callframe(&[&"abi", &object, &"f"]).expect_status(2).expect_stderr("not read from a PDB or CodeView");

    // What `cl /Zi` leaves: one record with the GUID, age and name of a PDB.
    scratch.write("types", [&b"\x04\0\0\0\x1e\0\x15\x15"[..], &[0; 20], b"vc1.pdb\0"].concat());
    scratch.shell(&format!("llvm-objcopy-19 --update-section '.debug$T=types' {}", object.display()));
    callframe(&[&"show", &object]).expect_stdout("f.c:1").expect_stdout("count").expect_stderr("compile with /Z7");
}

#[test]
#[ignore = "needs clang"]
fn data_that_reads_as_a_call_to_nowhere_accuses_no_one() {
    let scratch = Scratch::new();
    let source = ".globl _f; _f: mov $1, %ecx; .byte 0xe8; .long 0x70000000; add %ecx, %eax; ret";
    let object = object(&scratch, "f.s", source, "");
    assert_eq!(incomplete(&object), ["f"]);
    assert!(items(&json("check", &[&object])["findings"]).is_empty());
}

#[test]
#[ignore = "needs clang"]
fn a_jump_table_after_a_last_call_is_not_code() {
    let scratch = Scratch::new();
    let source = ".globl _f; _f: mov 4(%esp), %eax; cmp $1, %eax; ja 3f; jmp *4f(,%eax,4)
                  1: ret; 2: inc %eax; ret; 3: call _fatal; .p2align 2; 4: .long 1b, 2b; .addrsig";
    expect_sound(&object(&scratch, "f.s", source, ""));
}

#[test]
#[ignore = "needs clang"]
fn a_frame_names_the_convention_that_its_symbol_or_its_returns_show() {
    let scratch = Scratch::new();
    let source = r#"
        extern "C" { int plain(int a) { return a; } int __stdcall standard(int a) { return a; } }
        extern "C" int __fastcall fast(int a) { return a; }
        struct T { int method(); }; int T::method() { return 1; }
        int __stdcall bare(int a) asm("_bare"); int __stdcall bare(int a) { return a; }"#;
    let object = object(&scratch, "f.cpp", source, "");
    let names = ["plain", "standard", "fast", "method", "bare"]
        .map(|function| json("show", &[&object, &function])["frames"][0]["convention_name"].clone());
    assert_eq!(names, ["cdecl", "stdcall", "fastcall", "thiscall", "stdcall, fastcall or thiscall"]);
}
