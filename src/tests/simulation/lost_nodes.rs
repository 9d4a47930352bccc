//! Which nodes count as lost, and what `release` would delete.

use super::*;
use crate::answers::release::{ReleaseOptions, release_of};
use crate::cluster::ReleaseStep;
use crate::placement::model::ReleaseNote;

/// Replicas `db-0` and `db-1` of a StatefulSet have 60Gi each on `a` and `b`, since a day ago.
fn with_replicas(free: &[u64]) -> Cluster {
    let mut cluster = cluster(free);
    cluster.rejects = |_| true;
    cluster.run_set("db", bare_pod("db").avoiding(term(HOSTNAME, "db")), 60, &["a", "b"]);
    cluster.wait(200);
    cluster
}

/// Node `a` comes back under its name with this much free, and `db-0` with it.
fn register_again(cluster: &mut Cluster, free: u64, phase: &str) {
    let node = cluster.get(NODES, "a").meta(json!({"creationTimestamp": null}));
    cluster.delete(NODES, "a");
    cluster.put(node.reporting("ssd", free));
    cluster.edit(PODS, "db-0", |pod| pod.phase(phase));
    cluster.set_unready("db-0");
}

/// `words` are the node and the flags.
fn options(words: &str) -> ReleaseOptions {
    ReleaseOptions {
        node: words.split(' ').next().unwrap().into(),
        yes: words.contains("--yes"),
        allow_data_loss: words.contains("--allow-data-loss"),
        dead: words.contains("--dead"),
        reimaged: words.contains("--reimaged"),
    }
}

fn release(cluster: &Cluster, words: &str) -> Value {
    let answer = release_of(&crate::cluster::Cluster::of(cluster.state.copy(), cluster.now), &options(words));
    answer.map_or_else(|error| json!({"error": error.to_string()}), |answer| json!(answer))
}

fn steps(cluster: &Cluster, words: &str) -> Vec<ReleaseStep> {
    release_of(&crate::cluster::Cluster::of(cluster.state.copy(), cluster.now), &options(words)).unwrap().steps
}

fn writes(cluster: &Cluster, words: &str) -> Vec<String> {
    let describe = |step| match step {
        ReleaseStep::RetainVolume { volume, .. } => Some(format!("retain {volume}")),
        ReleaseStep::DeleteClaim { claim, .. } => Some(format!("delete {}", claim.name)),
        ReleaseStep::DeletePod { pod, force, .. } => {
            Some(format!("{} {}", if force { "kill" } else { "stop" }, pod.name))
        }
        _ => None,
    };
    steps(cluster, words).into_iter().filter_map(describe).collect()
}

/// Takes the steps, and plays the PV controller.
fn carry_out(cluster: &mut Cluster, words: &str) {
    let mut notes = Vec::<(String, ReleaseNote)>::new();
    for step in steps(cluster, words) {
        match step {
            ReleaseStep::Check(_) => {}
            ReleaseStep::RetainVolume { volume, note } => notes.push((volume.to_string(), note)),
            ReleaseStep::DeleteClaim { claim, .. } => cluster.delete(CLAIMS, &claim.name),
            ReleaseStep::DeletePod { pod, .. } => cluster.delete(PODS, &pod.name),
            other => panic!("a release has no step {other:?}"),
        }
    }
    for (name, note) in notes {
        let kept =
            cluster.get(VOLUMES, &name).spec(json!({"persistentVolumeReclaimPolicy": "Retain"})).phase("Released");
        cluster.delete(VOLUMES, &name);
        cluster.put(
            kept.annotation("berth.scheduler/released", note.to_json()).meta(json!({"name": format!("old-{name}")})),
        );
    }
}

/// The node's fate, and each claim that would go with the node that would rebuild it.
fn outcome(cluster: &Cluster, words: &str) -> String {
    let answer = release(cluster, words);
    let replicas = answer["replicas"].as_array().unwrap().iter();
    let replicas = replicas.map(|it| format!("{} on {}", it["claims"][0], it["rebuildOn"]).replace('"', ""));
    let refused = (answer["refused"] == true).then(|| "refused".into());
    [answer["fate"].as_str().unwrap().to_owned()].into_iter().chain(refused).chain(replicas).join(", ")
}

#[test]
fn a_node_that_is_gone_is_lost_and_no_other() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    assert_eq!(outcome(&cluster, "a"), "present, refused");
    cluster.delete(NODES, "a");
    assert_eq!(outcome(&cluster, "a"), "gone, default/data-db-0 on c");
    assert_eq!(outcome(&cluster, "b"), "present, refused");
    assert_eq!(release(&cluster, "a")["replicas"][0]["pods"], json!(["default/db-0"]));
}

#[test]
fn a_replica_is_not_rebuilt_beside_its_sibling() {
    let mut cluster = with_replicas(&[100, 200]);
    cluster.delete(NODES, "a");
    assert_eq!(outcome(&cluster, "a"), "gone, default/data-db-0 on null");
}

#[test]
fn the_last_copy_is_named() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    for (node, is_last) in [("a", false), ("b", true)] {
        cluster.delete(NODES, node);
        assert_eq!(release(&cluster, node)["replicas"][0]["lastCopy"], is_last);
    }
}

#[test]
fn a_node_that_does_not_answer_is_refused() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.set_unreachable("a");
    assert_eq!(outcome(&cluster, "a"), "unreachable, refused");
    assert_eq!(cluster.problems(), ["NodeUnreachable data-db-0"]);
}

#[test]
fn reports_and_a_pod_that_fails_make_a_re_image_a_suspicion() {
    for (free, phase, expected) in [
        (100, "Pending", "re-imaged, refused"),
        (100, "Running", "registered-again, refused"),
        (40, "Pending", "registered-again, refused"),
        (70, "Pending", "registered-again, refused"),
    ] {
        let mut cluster = with_replicas(&[100, 100]);
        register_again(&mut cluster, free, phase);
        assert_eq!(outcome(&cluster, "a"), "registered-again, refused", "the report may be late");
        cluster.wait(160);
        assert_eq!(outcome(&cluster, "a"), expected, "{free}Gi free, {phase}");
        assert_eq!(cluster.problems() == ["NodeReimaged data-db-0"], expected.starts_with("re-imaged"));
        assert_eq!(cluster.pools().contains(&"ssd 160 fast".into()), phase == "Running", "a lost volume adds no size");
    }
}

#[test]
fn a_pod_that_has_mounted_its_volume_outweighs_the_reports() {
    let waiting = |reason: &str| json!([{"name": "main", "state": {"waiting": {"reason": reason}}}]);
    let initialising =
        json!({"containerStatuses": waiting("PodInitializing"), "initContainerStatuses": [{"state": {"running": {}}}]});
    for (phase, status, is_lost) in [
        ("Running", json!({"containerStatuses": waiting("ContainerCreating")}), true),
        ("Pending", json!({"containerStatuses": waiting("ImagePullBackOff")}), false),
        ("Pending", initialising, false),
        ("Succeeded", json!({}), false),
    ] {
        let mut cluster = with_replicas(&[100, 100]);
        register_again(&mut cluster, 100, phase);
        cluster.edit(PODS, "db-0", |pod| pod.with(json!({"status": status})));
        cluster.wait(160);
        assert_eq!(outcome(&cluster, "a").starts_with("re-imaged"), is_lost, "{phase} {status}");
    }
}

#[test]
fn a_node_that_has_gained_a_domain_is_not_gone() {
    let mut cluster = with_replicas(&[100, 100]);
    cluster.delete(NODES, "a");
    cluster.put(node("a.example.com").reporting("ssd", 40));
    assert_eq!(outcome(&cluster, "a"), "gone, refused");
    cluster.delete(NODES, "a.example.com");
    assert_eq!(cluster.problems(), ["NodeGone data-db-0"]);
}

#[test]
fn a_volume_that_a_pod_has_mounted_on_a_live_node_is_not_lost() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.delete(NODES, "a");
    cluster.edit(PODS, "db-0", |pod| pod.bound_to("c"));
    assert_eq!(outcome(&cluster, "a"), "gone, refused");
}

#[test]
fn a_copy_on_a_node_that_does_not_answer_is_none() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.delete(NODES, "a");
    cluster.set_unreachable("b");
    assert_eq!(release(&cluster, "a")["replicas"][0]["lastCopy"], true);
}

#[test]
fn a_network_volume_of_the_same_pod_stays() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.put(class("network", "ebs.csi.aws.com", json!({})));
    cluster.put(claim("logs", "network", 10).pinned_to("a"));
    cluster.provision("logs");
    cluster.edit(PODS, "db-0", |pod| pod.using(&["data-db-0", "logs"]));
    cluster.delete(NODES, "a");
    let answer = release(&cluster, "a");
    assert_eq!(answer["replicas"][0]["claims"], json!(["default/data-db-0"]));
    assert_eq!(answer["kept"], json!(["default/logs"]));
}

#[test]
fn a_name_that_nothing_has_is_an_error() {
    assert!(release(&with_replicas(&[100, 100]), "typo")["error"].as_str().unwrap().contains("was not found"));
}

#[test]
fn every_volume_is_kept_before_the_first_delete() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.run_set("log", bare_pod("log"), 10, &["a", "b"]);
    cluster.delete(NODES, "a");
    let expected = [
        "retain pv-data-db-0",
        "retain pv-data-log-0",
        "delete data-db-0",
        "kill db-0",
        "delete data-log-0",
        "kill log-0",
    ];
    assert_eq!(writes(&cluster, "a --yes"), expected);
}

#[test]
fn a_last_copy_stays_without_the_flag_and_the_others_still_go() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.run_set("single", bare_pod("single"), 10, &["a"]);
    cluster.delete(NODES, "a");
    assert_eq!(writes(&cluster, "a --yes"), ["retain pv-data-db-0", "delete data-db-0", "kill db-0"]);
    assert!(writes(&cluster, "a --yes --allow-data-loss").contains(&"delete data-single-0".into()));
    let refused = ["a", "a --yes", "a --yes --allow-data-loss"].map(|words| release(&cluster, words)["refused"].take());
    assert_eq!(refused, [false, true, false]);
}

#[test]
fn a_peer_that_started_empty_after_a_last_copy_was_released_is_no_copy() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    let pod = cluster.get(PODS, "db-0");
    ["a", "b"].into_iter().for_each(|node| cluster.delete(NODES, node));
    carry_out(&mut cluster, "a --yes --allow-data-loss");
    cluster.put(claim("data-db-0", "fast", 60).meta(json!({"uid": "second"})).pinned_to("c"));
    cluster.provision("data-db-0");
    cluster.put(pod.bound_to("c"));
    assert_eq!(release(&cluster, "b")["replicas"][0]["lastCopy"], true);
    cluster.delete(VOLUMES, "old-pv-data-db-0");
    assert_eq!(release(&cluster, "b")["replicas"][0]["lastCopy"], false, "only the note shows it");
}

#[test]
fn a_node_with_a_fresh_lease_is_not_gone() {
    for name in ["a", "a.example.com"] {
        let mut cluster = with_replicas(&[100, 100, 100]);
        cluster.delete(NODES, "a");
        cluster.put(node_lease(name, json!(cluster.now)));
        assert_eq!(outcome(&cluster, "a --dead"), "unregistered, refused");
        assert_eq!(cluster.problems(), ["VolumeUnreachable data-db-0"]);
        cluster.put(node_lease(name, "2029-01-01T00:00:00.000000Z"));
        assert_eq!(outcome(&cluster, "a"), "gone, default/data-db-0 on c");
    }
}

#[test]
fn dead_vouches_only_for_a_node_that_does_not_answer() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    assert_eq!(outcome(&cluster, "a --dead"), "present, refused");
    cluster.set_unreachable("a");
    assert_eq!(outcome(&cluster, "a --reimaged"), "unreachable, refused");
    assert_eq!(outcome(&cluster, "a --dead"), "unreachable, default/data-db-0 on c");
    assert!(release(&cluster, "a")["warnings"][0].as_str().unwrap().contains("TopoLVM's finalizer"));
    cluster.put(node_lease("a", json!(cluster.now)));
    assert_eq!(outcome(&cluster, "a --dead"), "unreachable, refused");
}

#[test]
fn reimaged_vouches_for_any_volume_that_no_pod_shows_to_be_intact() {
    let mut cluster = with_replicas(&[100, 100]);
    assert_eq!(outcome(&cluster, "a --reimaged"), "present, refused");
    cluster.edit(PODS, "db-0", |pod| pod.phase("Pending"));
    assert_eq!(writes(&cluster, "a --reimaged"), ["retain pv-data-db-0", "delete data-db-0", "stop db-0"]);

    cluster.settle(pod("later"), 10, "a");
    assert_eq!(release(&cluster, "a --reimaged")["kept"], json!(["default/later-data"]));
    cluster.edit(PODS, "db-0", |pod| pod.phase("Running"));
    cluster.delete(PODS, "later");
    assert_eq!(outcome(&cluster, "a --reimaged"), "present, refused", "an older volume is mounted");
}

#[test]
fn a_record_of_the_larger_size_speaks_against_a_re_image() {
    for (keeps_records, expected) in [(true, "registered-again, refused"), (false, "re-imaged, refused")] {
        let mut cluster = with_replicas(&[160, 100]);
        cluster.rejects = if keeps_records { |_| false } else { |_| true };
        cluster.wait(60);
        cluster.rejects = |_| true;
        register_again(&mut cluster, 100, "Pending");
        cluster.wait(160);
        assert_eq!(outcome(&cluster, "a"), expected);
    }
}

/// Node `a` registers again, with a volume of 60Gi that its pod has yet to mount. `b` has one of `peers_gib`.
fn registered_again(class: Json, reports: &[Json], peers_gib: u64) -> Cluster {
    let driver = csi_driver(class.0["provisioner"].as_str().unwrap(), false);
    let mut cluster = Cluster::new("", [node("a"), node("b"), class, driver].into_iter().chain(reports.to_vec()));
    cluster.rejects = |_| true;
    cluster.run(pod("db"), "fast", 60, "a");
    cluster.run(pod("peer"), "fast", peers_gib, "b");
    cluster.wait(200);
    cluster.delete(NODES, "a");
    cluster.put(node("a"));
    cluster.wait(200);
    cluster
}

#[test]
fn real_free_space_is_no_sign_of_a_re_image() {
    for (provisioner, peers_gib, is_suspected) in [
        ("disks.example.com", 50, true),
        ("disks.example.com", 1, false),
        ("org.democratic-csi.local-hostpath", 50, false),
        ("kubevirt.io.hostpath-provisioner", 50, false),
    ] {
        let reports =
            [("a", 1000), ("b", 1000 - peers_gib)].map(|(node, gib)| capacity(node, "fast", (HOSTNAME, node), gib));
        let cluster = registered_again(class("fast", provisioner, json!({})), &reports, peers_gib);
        assert_eq!(cluster.problems() == ["NodeReimaged db-data"], is_suspected, "{provisioner} {peers_gib}");
    }
}

fn lvm_registered_again(volumes_counted: u32) -> Cluster {
    let of_a = merged(group("vg", 100, 100), json!({"lvCount": volumes_counted}));
    let reports = [lvm_node("a", &[of_a]), lvm_node("b", &[group("vg", 100, 90)])];
    registered_again(class("fast", "local.csi.openebs.io", json!({"volgroup": "vg"})), &reports, 10)
}

#[test]
fn the_drivers_own_count_speaks_against_a_re_image_and_its_stated_size_is_shown() {
    assert_eq!(lvm_registered_again(1).problems(), [""; 0]);
    let cluster = lvm_registered_again(0);
    assert_eq!(cluster.problems(), ["NodeReimaged db-data"]);
    assert_eq!(cluster.pools(), ["vg 100 fast", "vg 100 fast"]);
}

#[test]
fn the_kept_volume_of_a_re_imaged_node_takes_no_space() {
    let mut cluster = lvm_registered_again(0);
    carry_out(&mut cluster, "a --yes --reimaged --allow-data-loss");
    cluster.wait(200);
    assert_eq!(cluster.room("fast", "a"), 100);
}

#[test]
fn doctor_lists_a_kept_volume_and_says_when_its_node_is_back() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    let node = cluster.get(NODES, "a");
    cluster.delete(NODES, "a");
    carry_out(&mut cluster, "a --yes");
    let story = |cluster: &Cluster| {
        let findings = cluster.answer(&from::<Doctor>(json!({})))["findings"].take();
        let finding = findings.as_array().unwrap().iter().find(|it| it["id"] == "VolumeRetained/node/a");
        finding.unwrap()["consequences"][0]["problem"].as_str().unwrap().to_owned()
    };
    assert!(story(&cluster).ends_with("claim default/data-db-0 (60Gi). Its node a is gone."), "{}", story(&cluster));
    cluster.put(node);
    assert!(story(&cluster).contains("Its node a is back"));
}

#[test]
fn a_last_copy_that_was_kept_is_still_lost_with_its_node() {
    let mut cluster = cluster(&[100, 100]);
    cluster.run_set("db", bare_pod("db"), 10, &["a"]);
    let node = cluster.get(NODES, "a");
    cluster.delete(NODES, "a");
    cluster.delete(PODS, "db-0");
    carry_out(&mut cluster, "a --allow-data-loss");
    cluster.put(node);
    let drain = cluster.drain_check("a", json!({}));
    assert_eq!(
        (column(&drain["lastCopies"], "claim"), &drain["fits"]),
        (vec!["default/data-db-0".into()], &json!(false))
    );
}
