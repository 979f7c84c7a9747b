//! Source files and folders as input.

use crate::support::{Compiler, Run, Scratch, callframe, command, fixture, items, json};

#[test]
fn the_compiler_command_is_printed_and_takes_flags() {
    let scratch = Scratch::new();
    let source = scratch.write("my file.c", "void use(void *);\nvoid f(void) { char NAME[40]; use(NAME); }\n");
    let run = callframe(&[&"show", &"--cflags", &"-O1 -g '-DNAME=chosen'", &source]).expect_status(0);
    run.expect_stderr("running cc -O1 -g -DNAME=chosen -c '").expect_stdout("chosen").expect_stdout("my file.c:2");
}

#[test]
fn failures_to_build_are_passed_on() {
    let scratch = Scratch::new();
    let source = scratch.write("bad.c", "int f(void) { return undeclared_name; }\n");
    callframe(&[&"show", &source])
        .expect_status(2)
        .expect_stderr("undeclared_name")
        .expect_stderr("could not build it");
    let without_compiler = Run::of(command(&[&"show", &source]).env("CC", "no-such-compiler -m64"));
    without_compiler.expect_status(2).expect_stderr("`no-such-compiler` is needed").expect_stderr("$CC");
    let missing = |name: &str| scratch.callframe(&format!("show {name}")).expect_status(2).stderr.replace(name, "");
    assert_eq!(missing("absent.c"), missing("absent.o"));
}

#[test]
#[ignore = "needs cross compilers, g++, clang and nasm"]
fn each_language_is_built_for_its_target() {
    let scratch = Scratch::new();
    let arch = |arguments: crate::support::Arguments| json("show", arguments)["frames"][0]["arch"].clone();
    let nasm = scratch.write("f.asm", "global f\nf: ret\n");
    assert_eq!(arch(&[&nasm]), "x86_64");
    assert_eq!(arch(&[&nasm, &"--target=i686-linux-gnu"]), "i386");
    assert_eq!(arch(&[&fixture("frames/buffer.c"), &"--target=aarch64-unknown-linux-gnu"]), "aarch64");
    let class = scratch.write("f.cpp", "struct Box { int get(int &by); };\nint Box::get(int &by) { return by; }\n");
    callframe(&[&"show", &class, &"get"]).expect_stdout("Box::get(int &by)").expect_stdout("Box *const");

    let for_apple = Run::of(command(&[&"show", &"--target=arm64-apple-macos", &class]).env("PATH", scratch.folder()));
    for_apple.expect_status(2).expect_stderr("`clang++` is needed").expect_stderr("install it, or name another");
    scratch.shell("ln -s $(command -v clang-19) clang-19; ln -s /bin/false clang-9");
    for (target, convention) in [("x86_64-windows-msvc", "Microsoft"), ("arm64-apple-macos", "Apple")] {
        let run = Run::of(
            command(&[&"show", &"--target", &target, &fixture("frames/buffer.c")]).env("PATH", scratch.folder()),
        );
        run.expect_status(0).expect_stdout(convention).expect_stdout("unsigned char[120]");
    }
    let host_compiler =
        Run::of(command(&[&"show", &"--target=aarch64-linux-gnu", &fixture("frames/buffer.c")]).env("CC", "cc"));
    host_compiler.expect_status(2).expect_stderr("the compiler made x86-64 code");
}

#[test]
fn one_bad_file_does_not_stop_the_rest_and_folders_skip_other_files() {
    let scratch = Scratch::new();
    let object = scratch.object(Compiler::Host, &fixture("frames/buffer.c"), "");
    let notes = scratch.write("notes.txt", "not a binary");
    let run = callframe(&[&"list", &"--format=json", &notes, &object]).expect_status(2).expect_stderr("notes.txt");
    assert_eq!(items(&run.json()["files"]).len(), 1);
    callframe(&[&"list", &scratch.folder()]).expect_status(0).expect_stdout("subject").expect_stderr("skipped 1 file");
}

#[test]
fn an_unknown_convention_lists_the_known_ones() {
    let run = callframe(&[&"show", &"--convention=pascal", &fixture("frames/buffer.c")]);
    run.expect_status(2).expect_stderr("has no convention `pascal`; choose one of");
}

#[test]
fn every_command_reads_a_target_alike() {
    let scratch = Scratch::new();
    scratch.write("f.c", "int f(void) { return 1; }");
    scratch.shell("cc -c f.c");
    for command in ["list f.o", "abi f.c"] {
        for refused in ["x86_64-linux-gnux32", "i686-linux-android", "x86_64-nowin"] {
            let run = scratch.callframe(&format!("{command} --target {refused}"));
            run.expect_status(2).expect_stderr("x86_64-windows-msvc, i686-linux-gnu");
        }
        for spelling in ["x86-64", "AMD64-Linux", "i586-pc-linux-musl", "aarch64-apple-darwin"] {
            scratch.callframe(&format!("{command} --target {spelling}")).expect_status(0);
        }
    }
    let other = if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };
    scratch.callframe(&format!("list f.o --target {other}")).expect_stderr("warning: --target is for");
    assert_eq!(scratch.callframe(&format!("list f.o --target {}", std::env::consts::ARCH)).stderr, "");
}
