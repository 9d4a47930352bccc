//! The annotation on a claim: when it is written, what is read back, and how little a forged one can do.

use super::*;

const UID: &str = "6f1c1a52-7d0e-4c57-9f0b-0d5b6f3f2a11";
const BARRED: &str = "anti-affinity ok";

/// Claims in running clusters carry this. Every release must go on reading it.
const VERSION_1: &str = r#"{"version":1,"claimUid":"6f1c1a52-7d0e-4c57-9f0b-0d5b6f3f2a11","node":"a",
"bytes":10737418240,"pool":"ssd","poolBytes":107374182400,"pod":{"name":"one",
"uid":"0b0e5c0e-3f5d-4d0a-8a55-5d1c0c9f7e22","labels":{"app":"db"},"priority":5,"antiAffinity":[
{"topologyKey":"kubernetes.io/hostname","selector":[{"key":"app","operator":"In","values":["db"]}]}]},
"absentSince":"2029-12-31T23:59:50Z","time":"2029-12-31T23:59:51Z","reason":"PodAbsent"}"#;

fn version_1_with(patch: Value) -> String {
    merged(serde_json::from_str(VERSION_1).unwrap(), patch).to_string()
}

/// A new process finds a 10Gi claim with this record pinned to node `a`, which reports 90Gi free.
fn started_with(claim_name: &str, record: &str) -> Cluster {
    let mut cluster = Cluster::topolvm(&[90, 100]);
    cluster.put(namespace("rogue"));
    cluster
        .put_unseen(claim(claim_name, "fast", 10).meta(json!({"uid": UID})).pinned_to("a").annotation(RECORD, record));
    cluster.restart();
    cluster
}

fn verdict_for(cluster: &mut Cluster, pod: Json) -> String {
    let pod = cluster.submit(pod, "fast", 1);
    cluster.verdict(&pod)
}

#[test]
fn a_version_1_record_gives_the_size_the_labels_the_priority_and_the_rules() {
    for record in [VERSION_1.into(), version_1_with(json!({"reason": "Novel", "novel": [1]}))] {
        let mut cluster = started_with("one-data", &record);
        assert_eq!(cluster.room("fast", "a"), 90);
        assert_eq!(verdict_for(&mut cluster, pod("two").avoiding(term(HOSTNAME, "db"))), BARRED);
        assert_eq!(verdict_for(&mut cluster, pod("two").label("app", "db").priority(5)), BARRED);
        assert_eq!(verdict_for(&mut cluster, replica("two").priority(6)), "ok ok");
    }
}

#[test]
fn four_fields_make_a_record() {
    let text = json!({"version": 1, "claimUid": UID, "node": "a", "bytes": 7}).to_string();
    assert_eq!(crate::placement::model::Record::parse(&text, UID.into()).unwrap().bytes, 7);
}

#[test]
fn a_record_is_written_only_once_the_claim_has_a_node() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.put(replica("one"));
    cluster.put(claim("one-data", "fast", 10).meta(json!({"uid": UID})));
    cluster.filter(&replica("one"));
    cluster.wait(10);
    assert_eq!(cluster.record("one-data"), Value::Null);
    cluster.pin("one-data", "a");
    cluster.wait(1);
    let record = cluster.record("one-data");
    let fields = json!(["version", "claimUid", "node", "bytes", "poolBytes", "reason"].map(|field| &record[field]));
    assert_eq!(fields, json!([1, UID, "a", 10 * GI, 100 * GI, "Placed"]));
    cluster.provision("one-data");
    cluster.wait(60);
    assert_eq!(cluster.writes, ["record one-data"]);
}

#[test]
fn every_part_of_a_rule_survives_a_restart() {
    let expressions =
        json!([{"key": "role", "operator": "Exists"}, {"key": "app", "operator": "NotIn", "values": ["web"]}]);
    let term =
        json!({"topologyKey": HOSTNAME, "labelSelector": {"matchExpressions": expressions}, "namespaceSelector": {}});
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.run(pod("one").avoiding(term), "fast", 10, "a");
    cluster.wait(5);
    cluster.delete_unseen(PODS, "one");
    cluster.restart();
    assert_eq!(verdict_for(&mut cluster, pod("two").label("role", "any")), BARRED);
    assert_eq!(verdict_for(&mut cluster, pod("two").label("role", "any").label("app", "web")), "ok ok");
}

#[test]
fn a_volume_older_than_berth_gets_a_record_and_so_does_a_wiped_one() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.rejects = |_| true;
    cluster.run(replica("one"), "fast", 10, "a");
    cluster.wait(60);
    assert!(cluster.writes.len() < 12, "failed writes must back off: {:?}", cluster.writes);
    cluster.rejects = |_| false;
    cluster.restart();
    cluster.wait(2);
    assert_eq!(cluster.record("one-data")["reason"], "Adopted");
    cluster.delete(PODS, "one");
    cluster.wait(2);
    cluster.edit(CLAIMS, "one-data", |it| it.annotation(RECORD, Value::Null));
    cluster.wait(2);
    cluster.restart();
    assert_eq!(verdict_for(&mut cluster, replica("two")), BARRED);
}

#[test]
fn a_replica_that_restarts_again_and_again_is_recorded_as_promptly_each_time() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.run(replica("one"), "fast", 10, "a");
    cluster.wait(2);
    let pod = cluster.get(PODS, "one");
    for _ in 0..10 {
        cluster.wait(2);
        cluster.delete(PODS, "one");
        cluster.wait(2);
        assert_eq!(cluster.record("one-data")["reason"], "PodAbsent");
        cluster.put(pod.clone());
    }
}

#[test]
fn the_record_follows_a_claim_from_a_set_up_job_to_the_real_pod() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.run(pod("setup").label("app", "job"), "fast", 10, "a");
    cluster.wait(5);
    cluster.edit(PODS, "setup", |it| it.phase("Succeeded"));
    cluster.put(replica("one").using(&["setup-data"]).bound_to("a"));
    cluster.wait(5);
    assert_eq!(cluster.record("setup-data")["pod"]["name"], "one");
    cluster.delete_unseen(PODS, "one");
    cluster.restart();
    assert_eq!(verdict_for(&mut cluster, replica("two")), BARRED);
    assert_eq!(verdict_for(&mut cluster, pod("three").avoiding(term(HOSTNAME, "job"))), "ok ok");
}

#[test]
fn a_pod_too_large_for_a_record_is_written_once() {
    let mut cluster = Cluster::topolvm(&[100]);
    let wordy = (0..400).fold(replica("one"), |pod, index| pod.label(&format!("label-{index}"), &"x".repeat(63)));
    cluster.run(wordy, "fast", 10, "a");
    cluster.wait(60);
    assert_eq!(cluster.writes, ["record one-data"]);
    assert!(cluster.record("one-data").to_string().len() <= 16 << 10);
}

#[test]
fn an_unusable_record_is_ignored_and_replaced() {
    let many_terms = vec![json!({"topologyKey": HOSTNAME, "selector": []}); 33];
    let patches = [
        json!({"version": 2}),
        json!({"claimUid": "another"}),
        json!({"bytes": -1}),
        json!({"time": "2030-01-01T01:00:00Z"}),
        json!({"absentSince": "9999-01-01T00:00:00Z"}),
        json!({"padding": "x".repeat(16 << 10)}),
        json!({"pod": {"antiAffinity": many_terms}}),
    ];
    for record in patches.map(version_1_with).into_iter().chain(["".into(), "{".into(), "[".repeat(10_000)]) {
        let mut cluster = started_with("one-data", &record);
        assert_eq!(verdict_for(&mut cluster, replica("two")), "ok ok", "{record}");
        assert_eq!(cluster.room("fast", "a"), 80, "{record}");
        cluster.wait(5);
        assert_eq!(cluster.record("one-data")["reason"], "Adopted", "{record}");
    }
}

#[test]
fn a_record_from_an_earlier_pin_to_another_node_is_ignored() {
    let mut cluster = started_with("one-data", &version_1_with(json!({"node": "b"})));
    assert_eq!(verdict_for(&mut cluster, replica("two")), "ok ok");
    assert_eq!(cluster.room("fast", "a"), 80);
}

#[test]
fn a_record_on_a_claim_without_a_node_is_ignored() {
    let mut cluster = started_with("one-data", VERSION_1);
    cluster.edit(CLAIMS, "one-data", |it| it.annotation(SELECTED_NODE, Value::Null));
    assert_eq!(verdict_for(&mut cluster, replica("two")), "ok ok");
}

#[test]
fn a_record_loses_to_the_claims_own_pod_and_size() {
    let mut cluster = started_with("one-data", &version_1_with(json!({"bytes": 1, "poolBytes": null})));
    cluster.put(pod("one"));
    assert_eq!(verdict_for(&mut cluster, replica("two")), "ok ok");
    assert_eq!(cluster.room("fast", "a"), 80);
}

#[test]
fn a_forged_size_stays_inside_the_clamp_and_counts_only_at_the_start() {
    for (forged, room) in [(u64::MAX, 90), (0, 80)] {
        let mut cluster = started_with("one-data", &version_1_with(json!({"poolBytes": forged})));
        assert_eq!(cluster.room("fast", "a"), room);
        cluster.edit(CLAIMS, "one-data", |it| it.annotation(RECORD, version_1_with(json!({"poolBytes": !forged}))));
        cluster.place(pod("next"), "fast", 30, "a");
        assert_eq!(cluster.room("fast", "a"), room - 30);
    }
}

#[test]
fn forged_rules_reach_no_other_namespace() {
    let everybody =
        json!({"topologyKey": HOSTNAME, "selector": [], "namespaces": ["default"], "namespaceSelector": []});
    let mut cluster = started_with("rogue/data", &version_1_with(json!({"pod": {"antiAffinity": [everybody]}})));
    assert_eq!(verdict_for(&mut cluster, pod("rogue/own")), BARRED);
    assert_eq!(verdict_for(&mut cluster, replica("two")), "ok ok");
}

#[test]
fn a_forged_priority_does_not_outrank_another_namespaces_pod() {
    let mut cluster = started_with("rogue/data", &version_1_with(json!({"pod": {"priority": i32::MAX}})));
    let wary = pod("system").avoiding(merged(term(HOSTNAME, "db"), json!({"namespaceSelector": {}})));
    assert_eq!(verdict_for(&mut cluster, wary.priority(2_000_000_000)), "ok ok");
}

#[test]
fn a_recorded_size_is_void_once_a_retained_volume_in_it_has_gone() {
    for (deleted, room) in [(false, 40), (true, 10)] {
        let mut cluster = Cluster::topolvm(&[100]);
        cluster.place(pod("old"), "fast", 30, "a");
        cluster.provision_as("old-data", |it| it.spec(json!({"persistentVolumeReclaimPolicy": "Retain"})));
        cluster.report("a", 70);
        cluster.delete(PODS, "old");
        cluster.delete(CLAIMS, "old-data");
        cluster.wait(60);
        cluster.run(pod("reported"), "fast", 30, "a");
        cluster.report("a", 40);
        cluster.wait(3);
        if deleted {
            cluster.delete_unseen(VOLUMES, "pv-old-data");
        }
        cluster.restart();
        assert_eq!(cluster.room("fast", "a"), room);
    }
}

/// Pins a claim that the driver leaves pending, and goes on letting another pod through for some seconds.
fn pinned_in_a_burst(seconds: u64) -> Cluster {
    let mut cluster = Cluster::topolvm(&[1000]);
    let [first, other] = ["first", "other"].map(|name| cluster.submit(replica(name).label("app", name), "fast", 1));
    cluster.filter(&first);
    cluster.pin("first-data", "a");
    for _ in 0..seconds * 10 {
        cluster.filter(&other);
        cluster.tick();
    }
    cluster
}

#[test]
fn a_pending_claims_record_waits_for_the_end_of_a_burst_but_not_for_long() {
    let mut cluster = pinned_in_a_burst(5);
    assert!(cluster.writes.is_empty(), "{:?}", cluster.writes);
    cluster.wait(1);
    assert_eq!(cluster.writes, ["record first-data"]);
    assert_eq!(pinned_in_a_burst(31).writes, ["record first-data"]);
}

#[test]
fn a_record_that_a_burst_has_put_off_is_written_as_soon_as_it_is_needed() {
    let needs: [Step; 2] = [|it| it.delete(PODS, "first"), |it| it.state.hasten_records()];
    for need in needs {
        let mut cluster = pinned_in_a_burst(3);
        need(&mut cluster);
        cluster.tick();
        assert_eq!(cluster.writes, ["record first-data"]);
    }
}

#[test]
fn a_standby_leaves_the_records_of_a_burst_to_the_berth_that_places_it() {
    let mut cluster = Cluster::topolvm(&[1000]);
    for index in 0..10 {
        cluster.place(pod(&format!("db-{index}")), "fast", 1, "a");
        cluster.wait(1);
    }
    assert!(cluster.writes.is_empty(), "{:?}", cluster.writes);
    cluster.wait(3);
    assert_eq!(cluster.writes.len(), 10);
}

#[test]
fn nothing_is_written_to_a_claim_until_the_pv_controller_has_handed_it_over() {
    let mut cluster = Cluster::topolvm(&[100]);
    let db = cluster.submit(pod("db"), "fast", 40);
    cluster.filter(&db);
    cluster.edit(CLAIMS, "db-data", |it| it.annotation(SELECTED_NODE, "a"));
    cluster.wait(40);
    cluster.state.hasten_records();
    cluster.tick();
    assert!(cluster.writes.is_empty(), "{:?}", cluster.writes);
    cluster.pin("db-data", "a");
    cluster.tick();
    assert_eq!(cluster.writes, ["record db-data"]);
}

#[test]
fn the_first_releases_records_are_read_whole() {
    let snapshot: Value = serde_json::from_str(include_str!("../../tests/fixtures/0.1.0/snapshot.json")).unwrap();
    let claims = snapshot["items"].as_array().unwrap().iter().map(|item| &item["metadata"]);
    let records =
        Vec::from_iter(claims.filter_map(|it| Some((it["uid"].as_str()?, it["annotations"][RECORD].as_str()?))));
    assert_eq!(records.len(), 4);
    for (uid, text) in records {
        assert_eq!(crate::placement::model::Record::parse(text, uid.into()).unwrap().to_json(), text);
    }
}

#[test]
fn a_rise_in_the_size_is_recorded_only_once_it_cannot_be_taken_back() {
    for (wait, gib) in [(0, 100), (16, 140)] {
        let mut cluster = Cluster::topolvm(&[100]);
        cluster.report("a", 140);
        cluster.wait(wait);
        cluster.run(pod("db"), "fast", 10, "a");
        cluster.wait(5);
        assert_eq!(cluster.record("db-data")["poolBytes"], gib * GI);
    }
}

#[test]
fn a_namespace_that_refuses_records_is_tried_ever_more_slowly_and_holds_up_no_other() {
    let mut cluster = Cluster::topolvm(&[1000]);
    cluster.rejects = |claim| &*claim.namespace == "default";
    (0..200).for_each(|at| cluster.run(pod(&format!("db-{at}")), "fast", 1, "a"));
    cluster.wait(30);
    cluster.writes.clear();
    cluster.run(pod("other/db"), "fast", 1, "a");
    cluster.wait(60);
    assert!(cluster.writes.len() < 10 && !cluster.record("other/db-data").is_null(), "{:?}", cluster.writes);
    cluster.rejects = |_| false;
    cluster.wait(30);
    assert_eq!(cluster.state.records_due(), 0);
}

#[test]
fn the_zone_label_that_binding_adds_causes_no_second_write() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.place(pod("db"), "fast", 10, "a");
    cluster.provision("db-data");
    cluster.wait(60);
    assert_eq!(cluster.writes, ["record db-data"]);
    cluster.edit(PODS, "db", |pod| pod.label(ZONE, "zone-a").bound_to("a"));
    cluster.wait(60);
    assert_eq!(cluster.writes, ["record db-data"]);
}
