//! The meaning of each field of pod anti-affinity, against pods that are not bound.

use super::*;

/// Nodes `a` and `b` are in one zone, `c` in another, and `d` in none.
fn verdict(placed: Json, incoming: Json) -> String {
    let mut cluster = Cluster::topolvm(&[100; 4]);
    for (name, zone) in [("a", "east"), ("b", "east"), ("c", "west")] {
        cluster.edit(NODES, name, |it| it.label(ZONE, zone));
    }
    cluster.put(namespace("shop").label("tier", "gold"));
    cluster.place(placed, "fast", 1, "a");
    let incoming = cluster.submit(incoming, "fast", 1);
    cluster.verdict(&incoming)
}

/// Whether the term keeps its owner and the other pod apart. It must not matter which of them came first.
fn repels(owner: Json, fields: Value, other: Json) -> bool {
    let owner = owner.avoiding(merged(term(HOSTNAME, "db"), fields));
    let first = verdict(owner.clone(), other.clone());
    assert_eq!(first, verdict(other, owner));
    first == "anti-affinity ok ok ok"
}

#[test]
fn a_term_bars_its_whole_domain_and_no_node_without_the_key() {
    let zonal = |name| replica(name).avoiding(term(ZONE, "db"));
    assert_eq!(verdict(zonal("one"), zonal("two")), "anti-affinity anti-affinity ok ok");
    let racked = |name| replica(name).avoiding(term("rack", "db"));
    assert_eq!(verdict(racked("one"), racked("two")), "ok ok ok ok");
}

#[test]
fn an_absent_selector_matches_no_pod_and_an_empty_one_all() {
    assert!(!repels(pod("one"), json!({"labelSelector": null}), pod("two").label("app", "db")));
    assert!(repels(pod("one"), json!({"labelSelector": {"matchLabels": null}}), pod("two")));
}

#[test]
fn a_term_covers_its_own_namespace_unless_it_names_others() {
    let gold = json!({"matchLabels": {"tier": "gold"}});
    for (fields, expected) in [
        (json!({}), [true, false]),
        (json!({"namespaces": ["shop"]}), [false, true]),
        (json!({"namespaceSelector": {}}), [true, true]),
        (json!({"namespaceSelector": gold}), [false, true]),
        (json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}), [false, true]),
        (json!({"namespaces": ["default"], "namespaceSelector": gold}), [true, true]),
    ] {
        let repelled = ["two", "shop/two"].map(|name| repels(pod("one"), fields.clone(), pod(name).label("app", "db")));
        assert_eq!(repelled, expected, "{fields}");
    }
}

#[test]
fn label_keys_take_their_values_from_the_owner() {
    let of = |name, revision| pod(name).label("app", "db").label("revision", revision);
    for (field, expected) in [("matchLabelKeys", [true, false]), ("mismatchLabelKeys", [false, true])] {
        let fields = json!({field: ["revision", "missing"]});
        assert_eq!(["1", "2"].map(|it| repels(of("one", "1"), fields.clone(), of("two", it))), expected, "{field}");
    }
}

#[test]
fn a_value_that_the_api_server_has_merged_outlasts_a_relabelling() {
    let merged = json!({"matchLabelKeys": ["revision"], "labelSelector": {"matchLabels": {"revision": "1"}}});
    assert!(repels(pod("one").label("revision", "2"), merged, pod("two").label("app", "db").label("revision", "1")));
}

#[test]
fn a_preferred_term_only_lowers_the_score_and_leaves_bound_pods_to_the_scheduler() {
    let preferred = json!([{"weight": 10, "podAffinityTerm": term(HOSTNAME, "db")}]);
    let affinity = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
    let shy = |name| pod(name).label("app", "db").spec(json!({"affinity": affinity}));
    let mut cluster = Cluster::configured("strategy: spread", &[1000, 20]);
    cluster.place(shy("one"), "fast", 10, "a");
    let two = cluster.submit(shy("two"), "fast", 10);
    assert_eq!(cluster.verdict(&two), "ok ok");
    assert!(cluster.scores(&two)[0] < cluster.scores(&two)[1]);
    cluster.edit(PODS, "one", |it| it.bound_to("a"));
    assert_eq!(cluster.scores(&two), [10, 5]);
}
