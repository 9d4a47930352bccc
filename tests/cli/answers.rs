//! What each command prints. After a deliberate change, run with `INSTA_UPDATE=always` and read the difference.

use insta::assert_snapshot;
use serde_json::json;

use crate::run::{EXAMPLE, TROUBLED, assert_has, from_dump, read, transcript};

const ON_THE_EXAMPLE: [&str; 6] = [
    "explain db-1",
    "pools --claims",
    "pools --node node-b --config examples/config.yaml",
    "fit --class local-ssd --size 100Gi --replicas 2 --apart kubernetes.io/hostname",
    "drain-check node-a",
    "doctor",
];

#[test]
fn example_as_tables() {
    assert_snapshot!(transcript(EXAMPLE, &ON_THE_EXAMPLE));
}

#[test]
fn example_as_json() {
    let lines = ON_THE_EXAMPLE.map(|line| format!("{line} -o json"));
    assert_snapshot!(transcript(EXAMPLE, &lines.each_ref().map(String::as_str)));
}

#[test]
fn explain_lack_of_space() {
    assert_snapshot!(transcript(TROUBLED, &["explain large", "explain typo"]));
}

#[test]
fn explain_rules() {
    assert_snapshot!(transcript(TROUBLED, &["explain db-2", "explain queue-1", "explain twin-1"]));
}

#[test]
fn explain_pods_that_have_their_volumes() {
    assert_snapshot!(transcript(TROUBLED, &["explain db-0", "explain db-1", "explain queue-0", "explain stranded"]));
}

#[test]
fn explain_other_causes() {
    assert_snapshot!(transcript(TROUBLED, &["explain web", "explain hungry", "explain outsider", "explain claimless"]));
}

#[test]
fn pools() {
    assert_snapshot!(transcript(TROUBLED, &["pools --claims", "pools --node c1"]));
}

#[test]
fn fit() {
    let lines = [
        "fit --class ssd --size 100Gi --replicas 3",
        "fit --class ssd --size 150Gi --replicas 2 --apart zone",
        "fit --class ssd --size 1Gi --replicas 3 --apart zone",
        "fit --class lvm --size 1500Mi",
        "fit --class hasty --size 1Gi",
        "fit --class network --size 1Gi",
    ];
    assert_snapshot!(transcript(TROUBLED, &lines));
}

#[test]
fn drain_check() {
    assert_snapshot!(transcript(TROUBLED, &["drain-check a1", "drain-check b1", "drain-check c1"]));
}

#[test]
fn doctor() {
    assert_snapshot!(transcript(TROUBLED, &["doctor"]));
}

#[test]
fn the_size_that_explain_advises_fits_after_a_multiplier() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.yaml");
    std::fs::write(&config, "{multiplier: 3, headroom: 1Mi}").unwrap();
    let explain = |size| {
        let dump = read(TROUBLED).replace("storage: 250Gi", &format!("storage: {size}"));
        from_dump(&format!("explain large --config {}", config.display()), dump)
    };
    assert_has(&explain("250Gi").exits(1), "ask for at most 66Gi.");
    explain("66Gi").exits(0);
    explain("67Gi").exits(1);
}

#[test]
fn control_characters_in_names_stay_text() {
    let dump = read(EXAMPLE).replace("name: archive", r#"name: "ar\e[2J\u009b\nchive""#);
    for line in ["pools --claims", "explain db-1", "pools --claims -o json", "snapshot"] {
        let printed = from_dump(line, &dump).exits(0);
        assert_has(&printed, "[2J");
        assert!(!printed.contains(['\x1b', '\u{9b}']) && !printed.contains("\nchive"), "{printed:?}");
    }
}

#[test]
fn no_node_is_said_to_fit_a_pod_with_a_claim_that_can_get_no_volume() {
    let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
    let pod = json!({"kind": "Pod", "metadata": {"name": "db-1"}, "spec": {"volumes": [volume("data-db-1"), volume("logs")]}});
    let class =
        json!({"kind": "StorageClass", "metadata": {"name": "static"}, "provisioner": "kubernetes.io/no-provisioner"});
    let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "logs"}, "spec": {
        "storageClassName": "static", "resources": {"requests": {"storage": "1Gi"}},
    }});
    let text = from_dump("explain db-1", format!("{}---\n{pod}\n{class}\n{claim}\n", read(EXAMPLE))).stdout;
    assert_has(&text, "node-c   excluded");
    assert_has(&text, "the scheduler excludes it: claim logs matches no Available volume");
}

#[test]
fn gt_and_lt_tolerate_a_taint_by_its_number() {
    for (operator, bound, taint, tolerated) in [
        ("Gt", "950", "1000", true),
        ("Gt", "1000", "1000", false),
        ("Lt", "20", "-3", true),
        ("Lt", "3", "20", false),
        ("Gt", "1", "007", false),
        ("Gt", "1", "high", false),
    ] {
        let node = json!({"kind": "Node", "metadata": {"name": "a"}, "spec": {"taints": [{"key": "sla", "value": taint, "effect": "NoSchedule"}]}});
        let pod = json!({"kind": "Pod", "metadata": {"name": "db-1"}, "spec": {
            "tolerations": [{"key": "sla", "operator": operator, "value": bound}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-1"}}],
        }});
        let answer = from_dump("explain db-1 -o json", format!("{}---\n{node}\n{pod}\n", read(EXAMPLE))).json();
        assert_eq!(answer["nodes"][0]["excludedByScheduler"].is_null(), tolerated, "{operator} {bound} {taint}");
    }
}

#[test]
fn network_volumes() {
    let lines = ["doctor", "explain marooned", "explain queue-1", "explain free", "explain mixed"];
    assert_snapshot!(transcript("tests/cli/fixtures/network.yaml", &lines));
}
