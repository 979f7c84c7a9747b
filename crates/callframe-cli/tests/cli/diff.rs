//! `diff`.

use std::path::PathBuf;

use crate::support::{Compiler, Scratch, callframe, fixture, items, json};

fn builds(scratch: &Scratch) -> [PathBuf; 2] {
    let source = fixture("diff/codec.c");
    [("old.o", ""), ("new.o", "-DNEW")]
        .map(|(name, define)| scratch.build(Compiler::Host, &[&source], &format!("-c -O2 -g {define}"), name))
}

#[test]
fn growth_is_ranked_and_explained() {
    let scratch = Scratch::new();
    let [old, new] = builds(&scratch);
    let answer = json("diff", &[&old, &new]);
    let functions = items(&answer["functions"]);
    let names: Vec<_> = functions.iter().map(|function| function["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["decode", "blend", "fresh", "retired", "resize"]);
    let rows = &functions[0]["slots"][0];
    assert_eq!((&rows["name"], &rows["old_size"], &rows["new_size"]), (&"rows".into(), &1000.into(), &4000.into()));
    assert_eq!(functions[1]["slots"][0]["inlined_from"], "filter");

    callframe(&[&"diff", &"--format", &"markdown", &old, &new])
        .expect_status(0)
        .expect_stdout("| `decode` | +3000 `rows");
    callframe(&[&"diff", &"--max-growth", &"0", &new, &new]).expect_status(0).expect_stdout("no frame changed");
    callframe(&[&"diff", &"--max-growth", &"1000", &old, &new]).expect_status(1).expect_stderr("2 frames");
    callframe(&[&"diff", &"--max-growth", &"9999", &old, &new]).expect_status(1).expect_stdout("now dynamic");
}

#[test]
fn a_saved_listing_stands_for_a_build() {
    let scratch = Scratch::new();
    let [old, new] = builds(&scratch);
    let saved = scratch.write("old.json", format!("\u{feff}\r\n{}", json("list", &[&old])));
    let growths = |answer: serde_json::Value| -> Vec<_> {
        items(&answer["functions"]).iter().map(|one| (one["name"].clone(), one["growth"].clone())).collect()
    };
    assert_eq!(growths(json("diff", &[&saved, &new])), growths(json("diff", &[&old, &new])));
    let other = scratch.write("other.json", r#"{"schema": 1, "roots": []}"#);
    callframe(&[&"diff", &other, &new]).expect_status(2).expect_stderr("not the output of `callframe list");
    callframe(&[&"diff", &old, &"missing.o"]).expect_status(2).expect_stderr("missing.o");
}

#[test]
fn hashes_and_clone_suffixes_do_not_hide_a_function() {
    let scratch = Scratch::new();
    let build = |name: &str, symbols: [&str; 2], size: u32| {
        let functions = symbols.iter().enumerate().map(|(at, symbol)| {
            format!("void f{at}(void) __asm__(\"{symbol}\"); void f{at}(void) {{ char b[{size}]; use(b); }}\n")
        });
        let source = scratch.write(name, format!("void use(void *);\n{}", functions.collect::<String>()));
        scratch.object(Compiler::Host, &source, "-O1")
    };
    let old = build("old.c", ["_ZN5codec4read17h0123456789abcdefE", "parse.isra.0"], 160);
    let new = build("new.c", ["_ZN5codec4read17hfedcba9876543210E.llvm.123", "parse.constprop.0"], 320);
    callframe(&[&"diff", &old, &new])
        .expect_stdout("2 grew, 0 shrank, 0 added, 0 removed")
        .expect_stdout("Debug information in both builds");
}

#[test]
fn one_byte_is_singular() {
    let scratch = Scratch::new();
    scratch.write("old.c", "void f(void) {}");
    scratch.write("new.c", "void g(char *); void f(void) { char big[99]; g(big); }");
    scratch
        .callframe("diff --max-growth 1 old.c new.c")
        .expect_status(1)
        .expect_stderr("1 frame grew by more than 1 byte,");
}
