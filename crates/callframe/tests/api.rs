//! The public API and its examples, used as a dependent crate would.

use std::path::{Path, PathBuf};
use std::process::Command;

use callframe::{Binary, ErrorKind, LoadedFile, Registers, Walker};
use tempfile::TempDir;

const NESTED: &str = "#include <unistd.h>
__attribute__((noinline)) int inner(void) { volatile char buffer[200]; buffer[0] = pause(); return buffer[0]; }
__attribute__((noinline)) int outer(void) { return inner() + 1; }
int main(void) { return outer() + 1; }
";

/// Compiles `text` as the file `name`, and gives the path of the result.
fn build(folder: &TempDir, name: &str, text: &str, flags: &str) -> PathBuf {
    let source = folder.path().join(name);
    let output = source.with_extension("out");
    std::fs::write(&source, text).unwrap();
    assert!(Command::new("cc").args(flags.split(' ')).arg(&source).arg("-o").arg(&output).status().unwrap().success());
    output
}

/// The exit status and the output of an example.
fn example(name: &str, argument: &Path) -> (Option<i32>, String) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let output = cargo.args(["run", "--quiet", "--example", name, "--"]).arg(argument).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_frames_example_ranks_frames_and_names_variables() {
    let folder = TempDir::new().unwrap();
    let (status, output) = example("frames", &build(&folder, "nested.c", NESTED, "-c -g -O1"));
    assert!(status == Some(0) && output.starts_with("inner: ") && output.contains("200  Variable buffer"), "{output}");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_check_example_tells_a_fault_from_its_twin() {
    let folder = TempDir::new().unwrap();
    let text = ".globl good, bad\ngood: push %rbx\n mov %rdi, %rbx\n pop %rbx\n ret\nbad: mov %rdi, %rbx\n ret\n";
    let (status, output) = example("check", &build(&folder, "twins.s", text, "-c"));
    assert_eq!(status, Some(1), "{output}");
    assert!(output.starts_with("good: Verified\nbad: Violated\n  .text+0x9 [clobbered-register]"), "{output}");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_walk_example_needs_no_frame_pointers_or_tables() {
    let folder = TempDir::new().unwrap();
    for flags in ["-O1 -fomit-frame-pointer", "-O1 -fomit-frame-pointer -fno-asynchronous-unwind-tables -no-pie"] {
        let (status, output) = example("walk", &build(&folder, "nested.c", NESTED, flags));
        let names: Vec<&str> = output.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
        assert!(status == Some(0) && names.windows(3).any(|run| run == ["inner", "outer", "main"]), "{output}");
        assert_eq!(names.last(), Some(&"_start"), "{output}");
    }
}

#[test]
fn errors_have_a_kind_and_name_the_file() {
    let folder = TempDir::new().unwrap();
    let object = build(&folder, "nested.c", NESTED, "-c");
    let missed = Binary::open(&object).unwrap().frame("innr").unwrap_err();
    assert!(std::collections::HashSet::from([ErrorKind::NotFound]).contains(&missed.kind()));
    assert!(missed.to_string().contains("nested.out: no function is called `innr`; did you mean `inner`"), "{missed}");
    assert_eq!(Binary::open(folder.path().join("absent")).unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(Binary::open(folder.path().join("nested.c")).unwrap_err().kind(), ErrorKind::Unsupported);

    let archive = folder.path().join("two.a");
    assert!(Command::new("ar").arg("qc").args([&archive, &object, &object]).status().unwrap().success());
    assert!(Binary::open(&archive).unwrap_err().to_string().contains("open_all"));
    assert_eq!(Binary::open_all(&archive).unwrap().into_iter().flatten().count(), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn a_walk_with_nothing_to_read_says_why_it_stopped() {
    let folder = TempDir::new().unwrap();
    let program = build(&folder, "nested.c", NESTED, "-O1 -fPIE -pie");
    let (start, outer) = (0x10_0000, Binary::open(&program).unwrap().frame("outer").unwrap().function.place.address);
    let walker = Walker::new(LoadedFile::new(&program, start), []).unwrap();
    let registers = Registers::new(start + outer, 0x7000);

    let stack = walker.walk(&registers, |_, _| false).unwrap();
    assert_eq!(walker.function_name(&stack.frames[0]).as_deref(), Some("outer"));
    assert!(stack.frames.len() == 1 && !stack.complete && stack.stopped_because.is_some(), "{stack:?}");
    assert_eq!(walker.walk(&registers.with("r99", 0), |_, _| false).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn threads_may_share_a_binary() {
    let folder = TempDir::new().unwrap();
    let binary = Binary::open(build(&folder, "nested.c", NESTED, "-c")).unwrap();
    let shared = std::thread::scope(|scope| scope.spawn(|| binary.functions()).join().unwrap());
    assert_eq!(shared, std::thread::spawn(move || binary.functions()).join().unwrap());
}
