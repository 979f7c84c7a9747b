//! What holds for the command as a whole.

use crate::support::callframe;

#[test]
fn an_unknown_command_exits_2() {
    callframe(&[&"frobnicate"]).expect_status(2).expect_stderr("frobnicate");
}

#[test]
fn every_command_ends_its_help_with_an_example() {
    let help = callframe(&[&"--help"]).expect_status(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for command in commands.filter(|name| !["", "help"].contains(name)) {
        let help = callframe(&[&command, &"--help"]).expect_status(0).stdout;
        assert!(help.contains("Example") && help.contains(&format!("  callframe {command}")), "{help}");
    }
}
