//! The ways to name a file and a function, which the commands share.

use crate::support::{Scratch, callframe, items, json};

/// `build/` holds `one.o`, and `two.o` one level down. `both.a` holds the two.
fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("one.c", "int first(int a) { return a; }");
    scratch.write("two.c", "int second(int b) { return b; } int main(void) { return 0; }");
    scratch.shell(
        "mkdir -p build/deep; cc -g -c one.c -o build/one.o; cc -g -c two.c -o build/deep/two.o
        ar rc both.a build/one.o build/deep/two.o",
    );
    scratch
}

#[test]
fn a_folder_means_the_binaries_under_it() {
    let scratch = built();
    let (folder, two) = (scratch.path("build"), scratch.path("build/deep/two.o").display().to_string());
    for command in ["show", "unwind"] {
        callframe(&[&command, &folder, &"second"]).expect_status(0).expect_stdout(&two);
    }
    assert_eq!(json("show", &[&folder, &"second"])["frames"][0]["path"], two);
    assert_eq!(items(&json("unwind", &[&folder, &"first", &"second"])["functions"]).len(), 2);
    callframe(&[&"abi", &folder, &"second"]).expect_status(0).expect_stdout("int second(int b)");
    callframe(&[&"list", &scratch.path("build/deep")]).expect_stdout(&two);
    callframe(&[&"where", &folder, &"0x0"]).expect_status(2).expect_stderr("it is a folder");
}

#[test]
fn a_miss_is_explained_by_the_member_that_knows_best() {
    let scratch = built();
    for command in ["show", "unwind", "abi"] {
        callframe(&[&command, &scratch.path("both.a"), &"secnod"]).expect_status(2).expect_stderr("mean `second`");
    }
}

#[test]
fn one_archive_is_not_named_on_every_row() {
    let scratch = built();
    let listed = callframe(&[&"list", &scratch.path("both.a")]).expect_stdout("first  one.o");
    assert!(!listed.stdout.contains("both.a"), "{listed:?}");
}

#[test]
fn a_stripped_program_and_rust_source_get_a_remedy() {
    let scratch = built();
    scratch.shell("cc -s two.c -o stripped; cc two.c -o whole");
    callframe(&[&"show", &scratch.path("stripped"), &"main"]).expect_status(2).expect_stderr("the file is stripped");
    assert!(!callframe(&[&"show", &scratch.path("whole"), &"absent"]).expect_status(2).stderr.contains("stripped"));
    callframe(&[&"show", &scratch.write("a.rs", "fn main() {}")]).expect_status(2).expect_stderr("--emit obj");
}
