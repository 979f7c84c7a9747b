//! `explain`, and the truth of its examples.

use super::{object, outcomes};
use crate::support::{Scratch, callframe, items, json};

#[test]
fn lists_and_explains_the_rules() {
    callframe(&[&"explain"]).expect_status(0).expect_stdout("stale-register").expect_stdout("missing-unwind");
    let run = callframe(&[&"explain", &"direction-flag"]).expect_status(0);
    run.expect_stdout("Faulty").expect_stdout("cld").expect_stdout("System V AMD64 psABI");
}

#[test]
fn suggests_a_near_rule() {
    callframe(&[&"explain", &"clobered-register"]).expect_status(2).expect_stderr("did you mean `clobbered-register`?");
    callframe(&[&"explain", &"gravity"]).expect_status(2).expect_stderr("`callframe explain` lists the rules");
}

#[test]
#[ignore = "needs cross compilers and clang"]
fn each_faulty_example_breaks_just_its_rule_and_each_mended_one_none() {
    let (scratch, explanations) = (Scratch::new(), json("explain", &[]));
    for explanation in items(&explanations["rules"]) {
        let rule = explanation["rule"].as_str().unwrap();
        let check = |which: &str| {
            let source = scratch.write("example.s", explanation[which]["source"].as_str().unwrap());
            let built = object(&scratch, explanation[which]["target"].as_str().unwrap(), &source, "", "example.o");
            let report = match rule {
                "missing-unwind" => json("check", &[&built, &"--require-unwind"]),
                "prototype-mismatch" => {
                    let prototype = explanation[which]["source"]
                        .as_str()
                        .unwrap()
                        .lines()
                        .find_map(|line| line.trim().strip_prefix("# "));
                    json("check", &[&built, &"--header", &scratch.write("example.h", prototype.unwrap())])
                }
                _ => json("check", &[&built]),
            };
            assert_eq!(report["summary"]["functions"], 1, "{rule}");
            outcomes(&report)
        };
        let faulty = check("faulty");
        assert!(matches!(&faulty[..], [only] if only.ends_with(rule)), "{rule}: {faulty:?}");
        assert_eq!(check("mended"), [""; 0], "{rule}");
    }
}
