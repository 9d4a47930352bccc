//! Claims that a pod owns without using them, as a Spark driver owns those of its executors.

use super::*;

fn owner() -> Json {
    pod("driver").using(&[]).bound_to("a")
}

/// Node `a` holds 100Gi, of which a claim with these owners has 80Gi. The pod that used it has gone.
fn owned_by(owners: Value) -> Cluster {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(owner());
    cluster.run(pod("worker"), "fast", 80, "a");
    cluster.edit(CLAIMS, "worker-data", |it| it.meta(json!({"ownerReferences": owners})));
    cluster.report("a", 20);
    cluster.delete(PODS, "worker");
    cluster
}

fn driver() -> Value {
    json!({"kind": "Pod", "name": "driver"})
}

#[test]
fn a_claim_is_being_freed_only_once_its_owner_goes() {
    let steps: [(Step, &str); 5] = [
        (|_| {}, "no-space"),
        (|it| it.put(owner().phase("Succeeded")), "no-space"),
        (|it| it.put(owner().terminating()), "being-freed"),
        (|it| it.delete(PODS, "driver"), "being-freed"),
        (|it| it.put(owner().meta(json!({"uid": "successor"}))), "being-freed"),
    ];
    for (step, expected) in steps {
        let mut cluster = owned_by(json!([driver()]));
        step(&mut cluster);
        assert_eq!(cluster.verdict(&asking(&[("fast", 50)])), expected);
    }
}

#[test]
fn a_claim_with_a_second_owner_outlives_its_pod() {
    let mut cluster = owned_by(json!([driver(), {"kind": "StatefulSet", "name": "db"}]));
    cluster.delete(PODS, "driver");
    assert_eq!(cluster.verdict(&asking(&[("fast", 50)])), "no-space");
}

#[test]
fn evicting_the_owner_frees_the_claim() {
    let mut cluster = owned_by(json!([driver()]));
    let urgent = cluster.submit(pod("urgent").priority(10), "fast", 50);
    assert!(cluster.preempt(&urgent, &[("a", &["another"])]).is_empty());
    assert_eq!(cluster.preempt(&urgent, &[("a", &["driver"])]), ["a"]);
}
