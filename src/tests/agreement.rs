//! The commands and the extender agree, over seeded worlds with several classes, static volumes, clones and absent pods.
//!
//! One side asks `plan` and `explain`, which run every filter on a snapshot. The other calls the verb filter.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;

use super::*;
use crate::placement::model::Pod;
use crate::simulation::{ClusterSnapshot, PodCheck};

const WORLDS: u64 = 300;
const CLASSES_WITH_POOLS: [&str; 2] = ["fast", "slow"];
const CLASS_NAMES: [&str; 4] = ["fast", "slow", "static", "path"];
const APPS: [&str; 2] = ["db", "queue"];

fn pick<T: Copy>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())]
}

fn with_some_rule(dice: &mut Rng, pod: Json) -> Json {
    let app = pick(dice, &APPS);
    let pod = pod.label("app", app).needing_cpus(dice.u32(1..=3));
    let spread = json!({
        "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}},
    });
    match dice.u8(..5) {
        0 => pod.avoiding(term(HOSTNAME, pick(dice, &APPS))),
        1 => pod.avoiding(term(ZONE, app)),
        2 => pod.spreading(spread),
        _ => pod,
    }
}

fn world(dice: &mut Rng) -> Cluster {
    let mut cluster = Cluster::topolvm(&[100; 4]);
    cluster.put(class("slow", "topolvm.io", json!({"topolvm.io/device-class": "hdd"})));
    cluster.put(class("static", "kubernetes.io/no-provisioner", json!({})));
    cluster.put(class("path", "rancher.io/local-path", json!({})));
    for name in NODE_NAMES {
        let node = cluster.get(NODES, name).with_cpus(dice.u32(4..=8)).label(ZONE, pick(dice, &["x", "y"]));
        cluster.put(if dice.bool() { node.reporting("hdd", 60) } else { node });
    }
    for number in 0..dice.u8(..5) {
        let class = pick(dice, &["static", "static", "fast", "slow"]);
        let free = volume(&format!("free-{number}"), class, dice.u64(1..=4) * 10, pick(dice, &NODE_NAMES));
        cluster.put(free.spec(json!({"local": {"path": "/mnt/disk"}})));
    }
    for number in 0..dice.u8(1..6) {
        let name = format!("old-{number}");
        let (pod, node) = (with_some_rule(dice, pod(&name)), pick(dice, &NODE_NAMES));
        match dice.u8(..4) {
            0 => cluster.place(pod, "fast", 20, node),
            state => {
                cluster.run(pod, pick(dice, &["fast", "path"]), 20, node);
                if state == 1 {
                    cluster.delete(PODS, &name);
                }
            }
        }
    }
    cluster.put(object("snapshot.storage.k8s.io/v1", "VolumeSnapshot", "nightly").spec(json!({
        "source": {"persistentVolumeClaimName": pick(dice, &["old-0-data", "deleted"])},
    })));
    cluster.wait(1);
    cluster
}

fn new_pod(dice: &mut Rng) -> Json {
    let claims = (0..dice.u8(1..=3)).map(|number| {
        let claim = claim(&format!("v{number}"), pick(dice, &CLASS_NAMES), dice.u64(1..=7) * 10);
        let source = match dice.u8(..12) {
            0 => json!({"kind": "PersistentVolumeClaim", "name": "old-0-data"}),
            1 => json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"}),
            _ => return claim,
        };
        claim.spec(json!({"dataSource": source, "storageClassName": pick(dice, &CLASSES_WITH_POOLS)}))
    });
    let pod = pod_with("new", &claims.collect_vec());
    with_some_rule(dice, pod)
}

/// The codes of all that the commands have against each node. `None` if they cannot say.
fn reasons_of_commands(cluster: &Cluster, pod: &Pod) -> Option<Vec<BTreeSet<&'static str>>> {
    let mut snapshot = ClusterSnapshot::new(cluster.state.copy(), cluster.now);
    snapshot.register_pod(pod);
    let check = PodCheck::new(&snapshot, pod);
    let codes = |(node, _)| check.reasons(node).into_iter().map(|reason| reason.code()).collect();
    check.unknowns().is_empty().then(|| snapshot.nodes().map(codes).collect())
}

#[test]
fn filter_passes_what_plan_places_and_both_give_the_same_reason() {
    let mut seen = BTreeSet::new();
    for seed in 0..WORLDS {
        let dice = &mut Rng::with_seed(seed);
        let mut cluster = world(dice);
        let pod = new_pod(dice);
        let verdict = cluster.verdict(&pod);
        let of_filter = verdict.split(' ').collect_vec();

        let plan = cluster.plan(std::slice::from_ref(&pod), json!({}));
        let placement = plan["placements"].as_array().unwrap().iter().find(|it| it["pod"] == "default/new");
        if let Some(placement) = placement.filter(|_| plan["verdict"] == "yes") {
            let position = NODE_NAMES.iter().position(|name| placement["node"] == *name).unwrap();
            assert_eq!(of_filter[position], "ok", "seed {seed}: {plan}");
            seen.insert("placed".to_owned());
        }

        let Some(of_commands) = reasons_of_commands(&cluster, &as_pod(&pod)) else {
            assert_ne!(plan["verdict"], "yes", "seed {seed}");
            seen.insert("unknown".to_owned());
            continue;
        };
        for (code, codes) in of_filter.into_iter().zip(of_commands) {
            // A claim that can never be bound is all that the commands say of it, and no scheduler would call filter.
            // Filter leaves a node that is too full to the scheduler, unless room is held there too.
            let has_earlier_cause = codes.contains("claim") || (code == "room-held" && codes.contains("resources"));
            assert!(
                code == "ok" || codes.contains(code) || has_earlier_cause,
                "seed {seed}: {code} is not in {codes:?}"
            );
            let is_of_extender =
                |code: &&str| code.starts_with("no-space") || ["no-figure", "room-held"].contains(code);
            assert!(code != "ok" || !codes.iter().any(is_of_extender), "seed {seed}: filter passes despite {codes:?}");
            seen.insert(code.to_owned());
        }
    }
    for case in
        ["placed", "unknown", "no-space", "no-figure", "volume-elsewhere", "anti-affinity", "spread", "room-held"]
    {
        assert!(seen.contains(case), "no world had the case {case}: {seen:?}");
    }
}
