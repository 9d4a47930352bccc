//! What `berth doctor` makes of its flags and of the configuration.

use crate::run::{EXAMPLE, TROUBLED, assert_has, berth, berth_with_input, from_dump, read};

#[test]
fn doctor_takes_the_name_of_a_scheduler_that_uses_berth() {
    let found = berth(&format!("doctor --scheduler default-scheduler --from {TROUBLED}")).exits(1);
    assert!(!found.contains("BypassesBerth"), "{found}");
}

#[test]
fn doctor_leaves_out_the_findings_that_it_is_told_to_ignore() {
    let ids = |flags: &str| {
        let answer = berth(&format!("doctor -o json --from {TROUBLED} {flags}")).json();
        Vec::from_iter(answer["findings"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()))
    };
    let (all, one) = (ids(""), "PodCannotRun/pod/default/db-2");
    assert_eq!(ids(&format!("--ignore {one}")), Vec::from_iter(all.iter().filter(|id| *id != one).cloned()));
    assert_eq!(ids("--ignore PodCannotRun/pod/default/db --ignore Pod"), all, "only whole parts of an id count");
    assert!(!ids("--ignore NodeGone/claim").concat().contains("NodeGone"), "a node goes with the last of its claims");
    let printed = berth(&format!("doctor --from {TROUBLED} --ignore {}", all.join(","))).exits(0);
    assert_has(&printed, "No problems found.\n\nIgnored: 17.");
}

#[test]
fn doctor_finds_a_mistyped_class_in_the_configuration() {
    let found = berth_with_input(&format!("doctor --from {EXAMPLE} --config -"), "classes: {local-sdd: {}}").exits(1);
    assert_has(&found, "UnknownClass");
    assert_has(&found, r#"did you mean "local-ssd"?"#);
}

#[test]
fn doctor_finds_a_class_whose_driver_is_not_installed() {
    let without_source = read(TROUBLED).replace("kind: LVMNode", "kind: Other");
    assert_has(&from_dump("doctor", without_source).exits(1), "The cluster serves no lvmnodes");
}
