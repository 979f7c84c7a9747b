//! Core files and libraries that are not what they should be.

use super::*;

#[test]
fn what_is_not_a_core_file_is_refused() {
    let scratch = Scratch::new();
    let refuses = |core: &Path, why| callframe(&[&"backtrace", &"--core", &core]).expect_status(2).expect_stderr(why);
    refuses(&scratch.write("empty", ""), "ulimit -c");
    refuses(&scratch.write("text", "some text"), "not an ELF core file");
    refuses(Path::new(env!("CARGO_BIN_EXE_callframe")), "goes after --exe");
    refuses(scratch.folder(), "not a regular file");
}

#[test]
#[ignore = "needs core files"]
fn a_truncated_core_gives_what_it_holds() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-O2");
    let core = crasher.crash("roomy");
    crasher.scratch.shell("truncate -s 40000 dump");
    let run = callframe(&[&"backtrace", &"--core", &core]).expect_status(0).expect_stderr("truncated");
    run.expect_stdout("leaf").expect_stdout("cannot be read");
    assert!(items(&crasher.thread(&core, &[])["damage"]).is_empty());
}

#[test]
#[ignore = "needs core files"]
fn a_library_that_was_rebuilt_is_not_trusted() {
    let scratch = Scratch::new();
    scratch.write(
        "part.c",
        "int NAME(volatile int *p) { return *p + 1; }\nint call(int (*f)(int *)) { return f(0) + 1; }",
    );
    scratch.write("main.c", "int call(), first();\nint main(void) { return call(first) + 1; }");
    let library =
        |name| scratch.shell(&format!("cc -O1 -shared -fPIC -Wl,--build-id -DNAME={name} part.c -o libpart.so"));
    library("first");
    scratch.shell("cc -std=c11 main.c ./libpart.so -o program; ulimit -c unlimited; ./program || mv core* dump");
    let backtrace = || callframe(&[&"backtrace", &"--core", &scratch.path("dump")]).expect_status(0);
    backtrace().expect_stdout("first");

    scratch.shell("mkdir kept; cp libpart.so kept");
    library("other");
    let run = backtrace().expect_stderr("libpart.so").expect_stderr("build ID").expect_stdout("main");
    assert!(!run.stdout.contains("other"), "{}", run.stdout);
    callframe(&[&"backtrace", &"--core", &scratch.path("dump"), &"--sysroot", &scratch.path("kept")])
        .expect_stdout("first");
}

#[test]
#[ignore = "needs core files"]
fn a_damaged_core_never_brings_a_panic() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-static -O2");
    let whole = std::fs::read(crasher.crash("nested")).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..40 {
        let mut bytes = whole.clone();
        // The headers and notes are at the start, and the stack is near the end.
        let part = if random.bool() { 0..2048 } else { bytes.len() - 24_000..bytes.len() };
        for _ in 0..part.len() / 100 {
            bytes[random.usize(part.clone())] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        let core = crasher.scratch.write("damaged", bytes);
        let run = callframe(&[&"backtrace", &"--core", &core, &"--exe", &crasher.program, &"--slots"]);
        assert!(matches!(run.status, Some(0 | 2)), "{run:?}");
    }
}
