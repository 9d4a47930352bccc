//! The PodDisruptionBudgets that stop a drain.

use super::*;

fn with_budget(nodes: &[&str], spec: Value) -> Cluster {
    let mut cluster = cluster(&[100, 100, 100, 100]);
    cluster.run_set("db", bare_pod("db"), 10, nodes);
    cluster.put(budget("db", spec));
    cluster
}

fn is_blocked(cluster: &Cluster) -> bool {
    let answer = cluster.drain_check("a", json!({"allow-data-loss": true}));
    assert_eq!(answer["fits"], answer["budgets"] == json!([]), "{answer}");
    answer["fits"] == false
}

#[test]
fn a_budget_without_a_status_is_counted_as_its_controller_would() {
    for (spec, is_blocked_when_whole, is_blocked_with_one_down) in [
        (json!({"maxUnavailable": 1}), false, true),
        (json!({"maxUnavailable": 0}), true, true),
        (json!({"maxUnavailable": "34%"}), false, false),
        (json!({"minAvailable": 2}), false, true),
        (json!({"minAvailable": "67%"}), true, true),
        (json!({"maxUnavailable": 0, "selector": null}), false, false),
        (json!({"maxUnavailable": 0, "selector": {"matchLabels": null}}), true, true),
    ] {
        let mut cluster = with_budget(&["a", "b", "c"], spec.clone());
        assert_eq!(is_blocked(&cluster), is_blocked_when_whole, "{spec}");
        cluster.delete(PODS, "db-1");
        assert_eq!(is_blocked(&cluster), is_blocked_with_one_down, "{spec}");
    }
}

#[test]
fn the_status_decides_where_there_is_one() {
    let mut cluster = with_budget(&["a", "b", "c"], json!({"maxUnavailable": 1}));
    cluster.edit(DISRUPTION_BUDGETS, "db", |budget| budget.with(json!({"status": {"disruptionsAllowed": 0}})));
    assert!(is_blocked(&cluster));
}

#[test]
fn a_tied_pod_uses_its_budget_up_and_one_that_moves_gives_it_back() {
    assert!(is_blocked(&with_budget(&["a", "a", "b"], json!({"maxUnavailable": 1}))));

    let mut cluster = cluster(&[100, 100]);
    for name in ["web-1", "web-2"] {
        cluster.put(bare_pod(name).label("app", "web").controlled_by("ReplicaSet", "web").bound_to("a").ready());
    }
    cluster.put(budget("web", json!({"maxUnavailable": 1})));
    assert!(!is_blocked(&cluster));
    cluster.put(budget("web", json!({"minAvailable": 2})));
    assert!(is_blocked(&cluster));
}

#[test]
fn a_pod_that_is_not_ready_goes_if_the_others_suffice_or_the_budget_says_so() {
    let mut cluster = with_budget(&["a", "b", "c"], json!({"maxUnavailable": 1}));
    cluster.set_unready("db-0");
    assert!(!is_blocked(&cluster));
    cluster.set_unready("db-1");
    assert!(is_blocked(&cluster));
    cluster.edit(DISRUPTION_BUDGETS, "db", |budget| budget.spec(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"})));
    assert!(!is_blocked(&cluster));
}

#[test]
fn a_pod_with_two_budgets_is_never_evicted() {
    let mut cluster = with_budget(&["a", "b", "c"], json!({"maxUnavailable": 1}));
    cluster.put(budget("db", json!({"maxUnavailable": 2})).meta(json!({"namespace": "other"})));
    assert!(!is_blocked(&cluster));
    cluster.put(budget("db", json!({"maxUnavailable": 2})).meta(json!({"name": "second"})));
    assert!(is_blocked(&cluster));
}

#[test]
fn budgets_that_cannot_be_read_leave_the_answer_unknown() {
    let mut cluster = with_budget(&["a", "b", "c"], json!({"maxUnavailable": 1}));
    cluster.set_view(DISRUPTION_BUDGETS, crate::placement::index::View::Absent);
    let answer = cluster.drain_check("a", json!({}));
    assert_eq!((&answer["verdict"], &answer["fits"]), (&json!("unknown"), &json!(false)));
}

#[test]
fn a_status_that_is_older_than_the_spec_is_counted_again() {
    let mut cluster = with_budget(&["a", "b", "c"], json!({"maxUnavailable": 0}));
    let outdated = json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1, "disruptionsAllowed": 1}});
    cluster.edit(DISRUPTION_BUDGETS, "db", |budget| budget.with(outdated));
    assert!(is_blocked(&cluster));
}

#[test]
fn a_pod_that_no_other_node_suits_does_not_give_its_budget_room_again() {
    for (selector, expected) in [(json!({}), false), (json!({HOSTNAME: "a"}), true)] {
        let mut cluster = cluster(&[100, 100]);
        for name in ["web-1", "web-2"] {
            let web = bare_pod(name).label("app", "web").controlled_by("ReplicaSet", "web");
            cluster.put(web.spec(json!({"nodeSelector": selector})).bound_to("a").ready());
        }
        cluster.put(budget("web", json!({"maxUnavailable": 1})));
        assert_eq!(is_blocked(&cluster), expected);
    }
}
