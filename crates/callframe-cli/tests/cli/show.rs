//! What `show` prints.

use crate::frames::number;
use crate::support::{Compiler, Scratch, X86_64, callframe, fixture, items, json};

const CDECL: &str =
    ".text\n.globl add\nadd: push %ebp; mov %esp, %ebp; sub $8, %esp; mov 8(%ebp), %eax; add 12(%ebp), %eax
    mov %eax, -4(%ebp); mov -4(%ebp), %eax; leave; ret\n";

#[test]
#[ignore = "needs cross compilers"]
fn a_frame_is_drawn_with_its_offsets() {
    let scratch = Scratch::new();
    let run =
        callframe(&[&"show", &"--ascii", &"--target=i686-linux-gnu", &"--cflags=", &scratch.write("add.s", CDECL)]);
    let expected = "\
add  .text+0x0  i386, cdecl, 16 bytes

   CFA   ebp   esp  size  +------------------------------+
    +4   +12   +20     4  | incoming argument            |
    +0    +8   +16     4  | incoming argument            |
                          +- CFA ------------------------+
    -4    +4   +12     4  | return address               |
    -8    +0    +8     4  | saved ebp                    | <- ebp
   -12    -4    +4     4  | spill                        |
   -16    -8    +0     4  | padding                      | <- esp
                          +------------------------------+
4 return address, 4 saved registers, 4 spills, 4 padding
";
    assert_eq!(run.expect_status(0).stdout, expected);
}

#[test]
#[ignore = "needs cross compilers"]
fn steps_follow_sp_from_the_call_to_the_return() {
    let scratch = Scratch::new();
    let shown = json("show", &[&"--steps", &"--target=i686-linux-gnu", &scratch.write("add.s", CDECL)]);
    let steps = items(&shown["frames"][0]["steps"]);
    assert_eq!(steps.iter().map(|step| number(&step["sp"])).collect::<Vec<_>>(), [0, -4, -8, -8, -16, -16, -4, 0]);
    let words = [
        "on the stack",
        "call pushes",
        "Saves the caller's ebp",
        "frame pointer",
        "8 bytes",
        "Stores eax",
        "restores the caller's ebp",
        "Pops",
    ];
    for (step, words) in steps.iter().zip(words) {
        assert!(step["sentence"].as_str().unwrap().contains(words), "{step}");
    }
    assert!(
        steps[2]["frame_pointer"].is_null() && steps[3]["frame_pointer"] == -8 && steps[6]["frame_pointer"].is_null()
    );
}

#[test]
#[ignore = "needs cross compilers and clang"]
fn every_function_is_drawn_at_every_step() {
    let scratch = Scratch::new();
    for compiler in Compiler::all_linux() {
        let object = scratch.object(compiler, &fixture("frames/shapes.c"), "-O1 -g");
        for frame in items(&json("show", &[&"--steps", &object])["frames"]) {
            let steps = items(&frame["steps"]);
            let deepest = steps
                .iter()
                .filter(|step| step["pushes_return_address"] == false)
                .map(|step| number(&step["sp"]))
                .min();
            assert_eq!(deepest, Some(-number(&frame["frame_size"])), "{compiler:?} {frame}");
            assert_eq!(steps.last().unwrap()["sp"], 0, "{compiler:?} {frame}");
        }
        // sp is marked in each picture.
        let text = callframe(&[&"show", &"--steps", &object]).expect_status(0).stdout;
        let marks = text.lines().filter_map(|line| line.split_once('←')).filter(|(_, marks)| marks.contains("sp"));
        assert_eq!(marks.count(), text.matches('┌').count(), "{text}");
    }
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn names_stay_text() {
    let scratch = Scratch::new();
    let source = scratch.write("f.s", ".text\n.globl f\nf: push %rbx; call f; pop %rbx; ret\n");
    let object = scratch.object(Compiler::Gcc(X86_64), &source, "");
    crate::support::tool("objcopy", &[&"--redefine-sym", &"f=<script>&\x1b[2J", &object]);
    for steps in ["--steps", "--ascii"] {
        let svg = callframe(&[&"show", &"--format=svg", &steps, &object]).expect_status(0).stdout;
        assert!(svg.starts_with("<svg ") && svg.ends_with("</svg>\n") && svg.contains("saved rbx"), "{svg}");
        assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script") && !svg.contains('\x1b'), "{svg}");
        callframe(&[&"show", &steps, &object]).expect_stdout("<script>&\\u{1b}[2J");
    }
}

#[test]
fn a_missing_function_does_not_stop_the_others() {
    let run = callframe(&[&"show", &fixture("frames/shapes.c"), &"mesure", &"leaf"]).expect_status(2);
    run.expect_stderr("shapes.c: no function is called `mesure`; did you mean `measure`?")
        .expect_stdout("leaf(int index)");
}

#[test]
fn a_large_file_is_drawn_whole_only_on_request() {
    let scratch = Scratch::new();
    let source = scratch.write("many.c", (0..60).map(|n| format!("void f{n}(void) {{}}\n")).collect::<String>());
    callframe(&[&"show", &source]).expect_status(2).expect_stderr("60 functions").expect_stderr("--all");
    callframe(&[&"show", &"--all", &source]).expect_status(0).expect_stdout("f59()");
}

#[test]
#[ignore = "needs cross compilers"]
fn the_prototype_explains_arguments_that_no_variable_lives_in() {
    let scratch = Scratch::new();
    let text = "struct big { int a[3]; }; struct big f(char c) { return (struct big){{c}}; }";
    callframe(&[&"show", &"--target=i686-linux-gnu", &scratch.write("f.c", text)])
        .expect_stdout("c, as passed")
        .expect_stdout("incoming argument  address of the result")
        .expect_stdout("on entry: c at CFA+4, the address of the result at CFA+0");
}

#[test]
#[ignore = "needs clang"]
fn parameters_passed_on_to_a_variadic_function_are_outgoing_on_apple() {
    let scratch = Scratch::new();
    for (callee, flags, outgoing) in [("printf", "-O2", 16), ("note", "-O2 -g", 16), ("note", "-O0 -g", 16)] {
        let text =
            format!("int {callee}(const char *, ...); void f(long a, long b) {{ {callee}(\"%ld %ld\", a, b); }}");
        let object = scratch.object(Compiler::Clang("arm64-apple-macos11"), &scratch.write("f.c", text), flags);
        callframe(&[&"show", &object]).expect_stdout(&format!("{outgoing} outgoing arguments"));
    }
    let unused = scratch.write("g.c", "void h(void); void g(long a, long b) { h(); }");
    for flags in ["-O0", "-O0 -g"] {
        let object = scratch.object(Compiler::Clang("arm64-apple-macos11"), &unused, flags);
        assert!(!callframe(&[&"show", &object]).expect_status(0).stdout.contains("outgoing"), "{flags}");
    }
}

#[test]
#[ignore = "needs cross compilers"]
fn a_spilled_vector_is_named_at_its_width() {
    let scratch = Scratch::new();
    let text = ".text\n.globl f\nf: sub $40, %rsp; vmovdqu %ymm1, (%rsp); vmovdqu (%rsp), %ymm0; add $40, %rsp; ret\n";
    callframe(&[&"show", &"--target", &X86_64, &scratch.write("f.s", text)]).expect_stdout("spill of ymm1");
}

#[test]
#[ignore = "needs clang"]
fn a_class_of_unknown_size_is_pointed_out_and_a_funclet_has_no_parameters() {
    let scratch = Scratch::new();
    let text = "struct G { G(); ~G(); char b[24]; }; void t();
        int h(int a) { G g; try { t(); } catch (int e) { return e; } return a; }";
    let object = scratch.object(Compiler::Clang("x86_64-pc-windows-msvc"), &scratch.write("h.cpp", text), "-gdwarf");
    let shown = callframe(&[&"show", &object]).expect_stdout("g starts here; no size is recorded for G");
    assert_eq!(shown.expect_stdout("catch$").stdout.matches("on entry").count(), 1);
}
