//! Entry points for the targets in `fuzz/`. Each takes any bytes, and panics only on a fault in Berth.

#![allow(clippy::expect_used, reason = "a panic is how a finding is reported")]

use bytes::Bytes;
use futures_util::FutureExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::answers::{self, Question, doctor, drain, explain, fit, plan, pools};
use crate::cluster::Cluster;
use crate::placement::model::{Key, Policies, Record};
use crate::placement::verbs::{Request, scores};
use crate::server::wire::{self, NodesRequest, PreemptRequest};
use crate::{config, input, quantity};

const EXAMPLE: &str = include_str!("../examples/cluster.yaml");
/// Of the pods, nodes and classes in a dump, so that a large one stays quick.
const MAX_ASKED: usize = 4;

thread_local! {
    /// The example as JSON, which is read much faster than YAML.
    static SNAPSHOT: String = snapshot_of(&Cluster::from_text(EXAMPLE, Policies::default()).expect("the example opens"));
}

/// A body for any of the four verbs. What parses is decided against the example, twice, so that it meets its own offer.
pub fn request(data: &[u8]) {
    // A reply is made of slices of the request's own buffer.
    let buffer = Bytes::copy_from_slice(data);
    let Ok(body) = str::from_utf8(&buffer) else { return };
    let _refusal_is_fine = wire::parse_binding(body);
    if let Ok(asked) = NodesRequest::parse(body) {
        let cluster = example(Policies::default());
        let (mut state, now) = cluster.lock();
        for dry_run in [false, true] {
            let request = Request { pod: &asked.pod, arrived: Default::default(), dry_run };
            let filtered = state.filter(request, &asked.names, now).expect("an old request waits no longer");
            assert!(filtered.refusals.is_empty() || filtered.refusals.len() == asked.names.len());
            assert_is_json(&wire::filter_reply(&asked, &filtered, &buffer));
        }
        let nodes: Vec<_> = asked.names.iter().map(|name| state.index().nodes().id(&name.0)).collect();
        let scores = scores(state.facts(now), &asked.pod, &nodes).unwrap_or_default();
        assert!(scores.iter().all(|score| *score <= 10));
        assert_is_json(&wire::prioritize_reply(&asked, &scores));
    }
    if let Ok(asked) = PreemptRequest::parse(body) {
        let candidates = asked.candidates();
        let request = Request { pod: &asked.pod, arrived: Default::default(), dry_run: false };
        let useful = example(Policies::default()).with(|state, now| state.preempt(request, &candidates, now));
        let useful = useful.expect("an old request waits no longer");
        let kept = || asked.nodes.iter().zip(&useful).filter_map(|(victims, useful)| useful.then_some(victims));
        assert!(kept().all(|victims| !victims.uids.is_empty()), "an empty victim list fails the whole preemption");
        assert_is_json(&wire::preempt_reply(kept()));
    }
}

/// What parses must print exactly, and read back as the same number.
pub fn quantity(data: &[u8]) {
    let Ok(bytes) = quantity::parse(&String::from_utf8_lossy(data)) else { return };
    assert_eq!(quantity::parse(&quantity::exact(bytes)), Ok(bytes));
    assert!(quantity::parse(&quantity::human(bytes.into())).is_ok());
}

/// The annotation on the example's claim `data-db-0`, whose pod is gone so that the record speaks for it.
pub fn record(data: &[u8]) {
    const UID: &str = "00000000-0000-0000-0000-000000000001";
    let Ok(text) = str::from_utf8(data) else { return };
    let Some(record) = Record::parse(text, UID.into()) else { return };
    assert!(serde_json::from_str::<Record>(&record.to_json()).is_ok_and(|again| again == record));
    let claim = json!({
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data-db-0", "uid": UID, "annotations": {"berth.scheduler/placement": text}},
        "spec": {"storageClassName": "local-ssd", "volumeName": "pv-db-0", "resources": {"requests": {"storage": "100Gi"}}},
    });
    // A later object replaces an earlier one of its name, and this pod has no claim.
    let pod = json!({"kind": "Pod", "metadata": {"name": "db-0"}});
    let dump = SNAPSHOT.with(|example| format!("{example}{claim}\n{pod}\n"));
    exercise(&Cluster::from_text(&dump, Policies::default()).expect("no record makes a dump unreadable"));
}

/// A file for `--from`. What opens is asked every question, and its snapshot must open too.
pub fn dump(data: &[u8]) {
    let Some(text) = text_of(data) else { return };
    let Ok(cluster) = Cluster::from_text(&text, Policies::default()) else { return };
    exercise(&cluster);
    Cluster::from_text(&snapshot_of(&cluster), Policies::default()).expect("a snapshot opens");
}

/// Manifests for `plan`, on the example.
pub fn plan(data: &[u8]) {
    let Some(text) = text_of(data) else { return };
    let mut plan: plan::Plan = serde_json::from_value(json!({})).expect("the question is well formed");
    plan.manifests.push(("input".into(), text));
    let _refusal_is_fine = plan.answer(&example(Policies::default()));
}

/// A file for `--config`. What parses is applied to the example.
pub fn config(data: &[u8]) {
    let Some(Ok(policies)) = text_of(data).map(|text| config::parse(&text)) else {
        return;
    };
    exercise(&example(policies));
}

fn example(policies: Policies) -> Cluster {
    SNAPSHOT.with(|text| Cluster::from_text(text, policies)).expect("the example's snapshot opens")
}

fn snapshot_of(cluster: &Cluster) -> String {
    let snapshot = cluster.snapshot(|_| {}).now_or_never().and_then(Result::ok).expect("a dump is in memory");
    snapshot.into_text().expect("a snapshot is text")
}

fn assert_is_json(reply: &[Bytes]) {
    serde_json::from_slice::<IgnoredAny>(&reply.concat()).expect("a reply is JSON");
}

/// Asks every question, filters pods as the scheduler would, and looks for effects.
fn exercise(cluster: &Cluster) {
    let (pods, nodes, classes): (Vec<_>, Vec<_>, Vec<_>) = cluster.with(|state, _| {
        (
            state.index().pods().values().take(MAX_ASKED).cloned().collect(),
            state.index().nodes().values().take(MAX_ASKED).map(|entry| entry.node.name.to_string()).collect(),
            state.index().classes().keys().take(MAX_ASKED).cloned().collect(),
        )
    });
    ask::<pools::Pools>(cluster, json!({"claims": true}));
    ask::<doctor::Doctor>(cluster, json!({}));
    ask::<answers::config::Config>(cluster, json!({}));
    for node in &nodes {
        ask::<drain::DrainCheck>(cluster, json!({"node": node}));
        ask::<plan::Plan>(
            cluster,
            json!({"lose": [node], "allow-degraded": true, "add": [format!("1:{node}")], "grow": "50"}),
        );
    }
    for class in classes {
        ask::<fit::Fit>(cluster, json!({"class": class, "size": "1Ki", "replicas": 2}));
    }
    for pod in &pods {
        let Key { namespace, name } = &pod.key;
        ask::<explain::Explain>(cluster, json!({"namespace": namespace, "pod": name}));
        let request = Request { pod, arrived: Default::default(), dry_run: false };
        cluster.with(|state, now| state.filter(request, &nodes, now));
    }
    cluster.with(|state, now| state.effects(now));
}

fn ask<Q: Question + DeserializeOwned>(cluster: &Cluster, question: Value) {
    let _refusal_is_fine = serde_json::from_value::<Q>(question).expect("the question is well formed").answer(cluster);
}

fn text_of(data: &[u8]) -> Option<String> {
    input::tidy(input::decode(data).ok()?).ok()
}
