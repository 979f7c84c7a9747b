//! Conventions other than a platform's own: a project's, and those that compilers offer.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use super::outcomes;
use crate::support::{Scratch, items, json};

const JIT: &str = r#"version = 1
[[convention]]
name = "jit"
base = "sysv"
preserved = ["rbp", "r8-r9"]
arguments = ["rbx"]
results = ["rcx"]
stack-alignment = 8
red-zone = 0
[[function]]
name = "jit_*"
convention = "jit"
"#;

#[test]
fn functions_and_their_callers_are_held_to_a_convention_of_the_projects() {
    let scratch = Scratch::new();
    let functions = [
        ("jit_right", "lea rcx, [rbx + 1]; xor r12d, r12d; call jit_other; ret"),
        ("jit_loses_r9", "mov r9, rbx; ret"),
        ("jit_uses_red_zone", "mov [rsp - 8], rbx; mov rcx, [rsp - 8]; ret"),
        ("jit_calls_c", "call puts; ret"),
        ("forgets_rbx", "call jit_other; ret"),
    ];
    let text: String = functions.iter().map(|(name, body)| format!(".globl {name}\n{name}: {body}\n")).collect();
    scratch.write("a.s", format!(".intel_syntax noprefix\n{text}"));
    scratch.write("callframe.toml", format!("\u{feff}{}", JIT.replace('\n', "\r\n")));
    let expected = [
        "forgets_rbx: clobbered-register",
        "jit_calls_c: clobbered-register",
        "jit_calls_c: misaligned-call",
        "jit_loses_r9: clobbered-register",
        "jit_uses_red_zone: below-stack-pointer",
    ];
    assert_eq!(outcomes(&scratch.callframe("check --format json a.s").json()), expected);
    assert_eq!(outcomes(&scratch.callframe("check --format json --convention jit a.s").json()), expected[3..]);
}

#[test]
fn a_caller_owes_the_alignment_that_its_callee_is_promised() {
    let scratch = Scratch::new();
    let callee = ".globl jit_wide\njit_wide: vmovaps %ymm0, -56(%rsp); vzeroupper; ret\n";
    scratch.write("a.s", format!("{callee}.globl caller\ncaller: push %rax; call jit_wide; pop %rcx; ret\n"));
    let wide = "[[convention]]\nname = 'wide'\nbase = 'sysv'\nstack-alignment = 32\n";
    scratch.write("callframe.toml", format!("version = 1\n{wide}[[function]]\nname = 'jit_*'\nconvention = 'wide'\n"));
    assert_eq!(outcomes(&scratch.callframe("check --format json a.s").json()), ["caller: misaligned-call"]);
}

#[test]
fn a_mistake_in_a_convention_is_given_its_line() {
    let scratch = Scratch::new();
    scratch.write("a.s", "ret\n");
    for (right, wrong, message) in [
        ("name = \"jit\"", "name = \"sysv\"", "toml:3: `sysv` cannot name"),
        ("\"sysv\"", "\"svr4\"", "toml:4: there is no convention `svr4`"),
        ("r8-r9", "x19", "toml:5: x86-64 has no register `x19`"),
        ("rbx", "rsp", "toml:6: `rsp` has the same job"),
        ("rcx", "rbp", "toml:7: rbp cannot both"),
        ("r8-r9", "rbp", "toml:5: `rbp` is in this list twice"),
        ("= 8", "= 12", "toml:8: the alignment must be"),
    ] {
        scratch.write("callframe.toml", JIT.replace(right, wrong));
        scratch.callframe("check a.s").expect_status(2).expect_stderr(message);
    }
}

const SPECIAL: &str = r#"
#define USES(name, ...) __VA_ARGS__ long name##_other(long); \
    __VA_ARGS__ long name(long a, long b, long c, long d, long e, long f, long g, long h) { return name##_other(a * b) * c * d * e * f * g * h; } \
    long calls_##name(long a, long b, long c) { return name##_other(a) * b + c; }
USES(most, __attribute__((preserve_most)))
USES(all, __attribute__((preserve_all)))
USES(none, __attribute__((preserve_none)))
USES(swift, __attribute__((swiftcall)))
#ifdef __x86_64__
USES(registers, __attribute__((regcall)))
USES(microsoft, __attribute__((ms_abi)))
USES(unix_style, __attribute__((sysv_abi)))
typedef struct { float __attribute__((vector_size(16))) rows[4]; } matrix;
matrix __vectorcall turn(matrix);
void turn_in_place(matrix *m) { *m = turn(*m); }
#else
USES(vectors, __attribute__((aarch64_vector_pcs)))
#endif
int checked(int *p) { return *p + p[9]; }
"#;

#[test]
#[ignore = "needs clang"]
fn a_compilers_special_conventions_and_routines_accuse_no_one() {
    let scratch = Scratch::new();
    scratch.write("a.c", SPECIAL);
    scratch.write("b.c", "long g(long); long f(long a, long b) { return g(a) + g(b) + a; }");
    scratch.write("ms.c", "long g(long); __attribute__((ms_abi)) long f(long a, long b) { return g(a) + g(b) + a; }");
    for command in [
        "clang-19 -O2 -g a.c",
        "clang-19 -O2 -gdwarf --target=x86_64-w64-mingw32 a.c",
        "clang-19 -O2 -g --target=aarch64-linux-gnu a.c",
        "clang-19 -O2 -g --target=aarch64-linux-gnu -fsanitize=hwaddress a.c",
        "clang-19 -O2 -g -fsanitize=address -fsanitize-address-outline-instrumentation -mllvm -asan-optimize-callbacks a.c",
        "clang-19 -Oz --target=aarch64-linux-gnu -fno-asynchronous-unwind-tables -fno-unwind-tables -mllvm -homogeneous-prolog-epilog b.c",
        "clang-19 -O2 --target=arm64-apple-macos -fomit-frame-pointer b.c",
        "gcc -O2 -mcall-ms2sysv-xlogues ms.c",
        "gcc -O2 -fcf-protection=none -mindirect-branch=thunk-inline -mfunction-return=thunk-inline b.c",
    ] {
        scratch.shell(&format!("{command} -w -c -o out.o"));
        let report = json("check", &[&scratch.path("out.o")]);
        assert!(items(&report["findings"]).is_empty(), "{command}: {:?}", outcomes(&report));
    }
}

#[test]
fn only_the_code_of_a_managed_language_is_left_undecided() {
    let scratch = Scratch::new();
    let marks = ".globl camlA__code_begin, camlA__code_end, camlA__f, after\n";
    let code = "camlA__code_begin: camlA__f: mov %rax, %rbx; ret; camlA__code_end: nop; after: mov %rax, %rbx; ret\n";
    scratch.write("ocaml.s", format!("{marks}.type camlA__f, @function\n{code}"));
    let found = outcomes(&scratch.callframe("check --format json ocaml.s").json());
    assert!(
        found.contains(&"camlA__f: undecided".into()) && found.contains(&"after: clobbered-register".into()),
        "{found:?}"
    );

    let go = ".globl in_go, in_c; in_go: mov %rax, %rbx; ret; in_c: .cfi_startproc; ret; .cfi_endproc; .section .go.buildinfo, \"a\"; .byte 0\n";
    scratch.write("go.s", go);
    assert_eq!(outcomes(&scratch.callframe("check --format json go.s").json()), ["in_go: undecided"]);
}
