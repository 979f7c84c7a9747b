//! What the JSON documents of all commands have in common.

use serde_json::{Value, json};

use crate::support::{Scratch, items};

fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("top.c", "void _Z4leafv(void); void top(void) { _Z4leafv(); }");
    scratch.write("leaf.c", "void outside(void); void _Z4leafv(void) { outside(); }");
    scratch.shell("cc -c -ffunction-sections leaf.c; ar rc lib.a leaf.o");
    scratch
}

fn document(scratch: &Scratch, command: &str) -> Value {
    scratch.callframe(&format!("{command} --format json")).json()
}

#[test]
fn empty_fields_are_present() {
    let scratch = built();
    let listing = document(&scratch, "list leaf.o");
    for empty in [&listing["errors"], &listing["breaches"], &listing["files"][0]["functions"][0]["gaps"]] {
        assert_eq!(empty, &json!([]));
    }
    for (command, list) in [("show leaf.o", "frames"), ("unwind leaf.o", "functions")] {
        let function = &document(&scratch, command)[list][0];
        assert_eq!((&function["path"], &function["gaps"]), (&json!("leaf.o"), &json!([])));
        assert_eq!(function.get("member"), Some(&Value::Null));
    }
    assert_eq!(document(&scratch, "diff leaf.o top.c")["functions"][0]["new"].get("member"), Some(&Value::Null));
}

#[test]
fn a_listing_without_its_empty_fields_still_opens() {
    let scratch = built();
    let mut listing = scratch.callframe("list --format json leaf.o").stdout;
    for field in [r#","gaps":[]"#, r#","breaches":[]"#, r#","errors":[]"#, r#","member":null"#] {
        assert!(listing.contains(field));
        listing = listing.replace(field, "");
    }
    scratch.write("saved.json", listing);
    scratch.callframe("diff saved.json leaf.o").expect_status(0).expect_stdout("no frame changed");
}

#[test]
fn status_2_has_a_document_only_if_part_of_the_job_was_done() {
    let scratch = built();
    let partial = [
        ("list leaf.o absent.o", "absent.o"),
        ("check leaf.o absent.c", "absent.c"),
        ("depth leaf.o --with absent.o", "absent.o"),
        ("show leaf.o leaf absent", "leaf.o"),
        ("where leaf.o _Z4leafv absent", "leaf.o"),
    ];
    for (command, path) in partial {
        let run = scratch.callframe(&format!("{command} --format json")).expect_status(2);
        let document = run.json();
        let [error] = items(&document["errors"]) else { panic!("{document}") };
        assert_eq!(error["path"], path);
        run.expect_stderr(&format!("error: {}\n", error["message"].as_str().unwrap()));
    }
    for command in ["list absent.o", "check absent.o", "depth absent.o", "show leaf.o absent", "where leaf.o absent"] {
        assert_eq!(scratch.callframe(&format!("{command} --format json")).expect_status(2).stdout, "");
    }
}

#[test]
fn where_spells_a_function_as_list_does() {
    let scratch = built();
    let (listing, places) = (document(&scratch, "list leaf.o"), document(&scratch, "where leaf.o _Z4leafv"));
    for function in [&listing["files"][0]["functions"][0], &places["places"][0]] {
        assert_eq!((&function["name"], &function["symbol"]), (&json!("leaf()"), &json!("_Z4leafv")));
    }
}

#[test]
fn depth_says_where_each_step_and_gap_is() {
    let root = &document(&built(), "depth top.c top --with lib.a")["roots"][0];
    let place = |item: &Value| json!([item["path"], item["member"], item["section"]]);
    assert_eq!(place(&root["path"][0]), json!(["top.c", null, ".text"]));
    for item in [&root["path"][1], &root["gaps"][0]] {
        assert_eq!(place(item), json!(["lib.a", "leaf.o", ".text._Z4leafv"]));
    }
}
