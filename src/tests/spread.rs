//! Topology spread, counting each pod where its volume is.

use super::*;

fn member(name: &str, fields: Value) -> Json {
    pod(name).label("app", "db").spreading(merged(term(HOSTNAME, "db"), fields))
}

/// Three nodes, and an unbound member with its claim on each of `nodes`.
fn members_on(nodes: &[&str]) -> Cluster {
    let mut cluster = Cluster::topolvm(&[100; 3]);
    for (index, node) in nodes.iter().enumerate() {
        cluster.place(member(&format!("db-{index}"), json!({})), "fast", 1, node);
    }
    cluster.put(claim("next-data", "fast", 1));
    cluster
}

#[test]
fn the_skew_counts_unbound_and_absent_pods() {
    let mut cluster = members_on(&["a", "a", "b"]);
    cluster.delete(PODS, "db-0");
    assert_eq!(cluster.verdict(&member("next", json!({}))), "spread spread ok");
    assert_eq!(cluster.verdict(&member("next", json!({"maxSkew": 2}))), "spread ok ok");
    assert_eq!(cluster.verdict(&member("next", json!({})).label("app", "other")), "spread ok ok");
}

#[test]
fn a_nominated_pod_makes_no_room_in_other_domains() {
    let mut cluster = members_on(&["a", "b"]);
    cluster.submit(member("urgent", json!({})).nominated_to("c"), "fast", 1);
    assert_eq!(cluster.verdict(&member("next", json!({}))), "spread spread spread");
}

#[test]
fn it_is_the_schedulers_business_while_every_pod_is_bound() {
    let mut cluster = members_on(&["a"]);
    cluster.edit(PODS, "db-0", |it| it.bound_to("a"));
    assert_eq!(cluster.verdict(&member("next", json!({}))), "ok ok ok");
}

#[test]
fn bound_pods_count_also_without_claims() {
    let mut cluster = members_on(&["a"]);
    cluster.put(pod("plain").using(&[]).label("app", "db").bound_to("b"));
    cluster.put(pod("shop/foreign").using(&[]).label("app", "db").bound_to("c"));
    cluster.put(pod("leaving").using(&[]).label("app", "db").bound_to("c").terminating());
    assert_eq!(cluster.verdict(&member("next", json!({}))), "spread spread ok");
}

#[test]
fn a_pod_with_two_claims_counts_once() {
    let mut cluster = members_on(&["a"]);
    cluster.put(claim("log", "fast", 1).pinned_to("a"));
    cluster.edit(PODS, "db-0", |it| it.using(&["db-0-data", "log"]));
    assert_eq!(cluster.verdict(&member("next", json!({"maxSkew": 2}))), "ok ok ok");
}

#[test]
fn too_few_domains_make_the_minimum_zero() {
    let mut cluster = members_on(&["a", "b", "c"]);
    assert_eq!(cluster.verdict(&member("next", json!({"minDomains": 3}))), "ok ok ok");
    assert_eq!(cluster.verdict(&member("next", json!({"minDomains": 4}))), "spread spread spread");
}

#[test]
fn node_affinity_is_honoured_unless_ignored() {
    let mut cluster = members_on(&["a", "b"]);
    let not_c = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["c"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_c]}}});
    let next = |fields| member("next", fields).spec(json!({"affinity": affinity}));
    assert_eq!(cluster.verdict(&next(json!({}))), "ok ok ok");
    assert_eq!(cluster.verdict(&next(json!({"nodeAffinityPolicy": "Ignore"}))), "spread spread ok");
}

#[test]
fn taints_are_ignored_unless_honoured() {
    let mut cluster = members_on(&["a", "b"]);
    cluster.edit(NODES, "c", |it| it.spec(json!({"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]})));
    let honouring = member("next", json!({"nodeTaintsPolicy": "Honor"}));
    assert_eq!(cluster.verdict(&member("next", json!({}))), "spread spread ok");
    assert_eq!(cluster.verdict(&honouring), "ok ok ok");
    let tolerant = honouring.spec(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}));
    assert_eq!(cluster.verdict(&tolerant), "spread spread ok");
}

#[test]
fn match_label_keys_leave_other_revisions_out() {
    let mut cluster = members_on(&["a", "b"]);
    cluster.edit(PODS, "db-1", |it| it.label("revision", "2"));
    let next = member("next", json!({"matchLabelKeys": ["revision"]})).label("revision", "2");
    assert_eq!(cluster.verdict(&next), "ok spread ok");
}

#[test]
fn schedule_anyway_only_lowers_the_score() {
    let mut cluster = members_on(&["a", "a", "b"]);
    let next = member("next", json!({"whenUnsatisfiable": "ScheduleAnyway"}));
    assert_eq!(cluster.verdict(&next), "ok ok ok");
    assert!(cluster.scores(&next).is_sorted_by(|a, b| a < b), "{:?}", cluster.scores(&next));
}

#[test]
fn it_never_keeps_a_pod_from_its_own_volume() {
    let mut cluster = members_on(&["a", "a"]);
    assert_eq!(cluster.verdict(&member("db-1", json!({}))), "ok volume-elsewhere volume-elsewhere");
}

#[test]
fn an_evicted_pod_no_longer_counts() {
    let mut cluster = members_on(&["a"]);
    cluster.edit(PODS, "db-0", |it| it.priority(10));
    cluster.put(pod("lesser").using(&[]).label("app", "db").bound_to("b"));
    let next = member("next", json!({})).priority(10);
    assert!(cluster.preempt(&next, &[("b", &["unrelated"])]).is_empty());
    assert_eq!(cluster.preempt(&next, &[("a", &["unrelated"]), ("b", &["lesser"])]), ["b"]);
    assert_eq!(cluster.preempt(&next, &[("b", &["lesser", "lesser", "lesser"])]), ["b"]);
}

#[test]
fn a_pin_that_the_watch_is_slow_to_show_is_read_and_counted() {
    let mut cluster = members_on(&["a"]);
    cluster.delete(PODS, "db-0");
    cluster.wait(1);
    let first = cluster.submit(member("first", json!({})), "fast", 1);
    assert_eq!(cluster.filter(&first), "spread ok ok");
    cluster.put_unseen(cluster.get(CLAIMS, "first-data").pinned_to("b"));
    assert_eq!(cluster.filter(&member("next", json!({}))), "spread spread ok");
}

#[test]
fn a_terminating_pod_counts_only_if_its_volume_stays() {
    for (ephemeral, verdict) in [(false, "spread ok ok"), (true, "ok ok ok")] {
        let mut cluster = members_on(&[]);
        let old = if ephemeral { pod_with("old", &[claim("template", "fast", 1)]) } else { pod("old") };
        cluster.run(old.label("app", "db"), "fast", 1, "a");
        cluster.edit(PODS, "old", Json::terminating);
        assert_eq!(cluster.verdict(&member("next", json!({}))), verdict);
    }
}

#[test]
fn a_claim_whose_hold_has_ended_does_not_hide_its_pods_present_one() {
    let mut cluster = members_on(&["b"]);
    cluster.delete(PODS, "db-0");
    cluster.wait(16 * 60);
    cluster.put(claim("renamed", "fast", 1).pinned_to("a"));
    cluster.put(member("db-0", json!({})).using(&["renamed"]));
    assert_eq!(cluster.verdict(&member("next", json!({}))), "spread ok ok");
}

#[test]
fn two_pods_that_are_nominated_to_one_domain_do_not_wait_for_each_other() {
    let mut cluster = members_on(&[]);
    for (node, zone) in [("a", "east"), ("b", "east"), ("c", "west")] {
        cluster.edit(NODES, node, |it| it.label(ZONE, zone));
    }
    let nominees = [("first", "a"), ("second", "b")]
        .map(|(name, node)| cluster.submit(member(name, json!({"topologyKey": ZONE})).nominated_to(node), "fast", 1));
    assert_eq!(nominees.map(|it| cluster.verdict(&it)), ["ok ok ok", "spread spread ok"]);
}
