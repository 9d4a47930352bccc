//! The steps of `berth release` and `berth evacuate` against the API server. Only a command takes them, with its user's rights.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::Cluster;
use super::api::Api;
use super::evictions::evict;
use super::objects::{
    LeaseManifest, NODE_GONE_ANNOTATION, NodeManifest, PodManifest, RELEASED_ANNOTATION, VolumeManifest,
};
use super::store::path_of;
use crate::placement::model::{
    Key, Kind, NODE_LEASE_NAMESPACE, NODE_NAME, Name, NodeSelector, Pod, ReleaseNote, Time, Uid, kinds,
};
use crate::text::in_url;

pub(super) const DEADLINE: Duration = Duration::from_secs(15);

/// One step of a release. Each can be taken again, so a run that was killed is finished by another.
#[derive(Debug)]
pub enum ReleaseStep {
    Check(Precondition),
    Cordon(Name),
    /// Gives a PV the reclaim policy `Retain`, and the note.
    RetainVolume {
        volume: Name,
        note: ReleaseNote,
    },
    /// Changes the note of a PV that has been kept, unless the PV has gone since.
    RewriteNote {
        volume: Name,
        note: ReleaseNote,
    },
    DeleteClaim {
        claim: Key,
        uid: Uid,
    },
    /// With `force`, the pod gets no grace period.
    DeletePod {
        pod: Key,
        uid: Uid,
        force: bool,
    },
    EvictPod {
        pod: Key,
        uid: Uid,
    },
    /// Writes on a pod since when its node is gone, or takes that off.
    NoteNodeGone {
        pod: Key,
        uid: Uid,
        since: Option<Time>,
    },
}

/// What must still be so for a claim to be deleted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Precondition {
    /// No Node has this name, or could use a volume with this affinity.
    NodeIsGone {
        name: Name,
        node_selector: Option<NodeSelector>,
    },
    /// The node is still unreachable, or its Node has been deleted since.
    NodeIsUnreachable(Name),
    LeaseHasExpired(Name),
    /// The pod has not mounted its volumes.
    PodHasNotStarted(Key),
    /// The pod that has a copy of the data is still Ready.
    PeerIsReady(Key, Uid),
    /// Neither a disruption budget nor a webhook is against it.
    PodMayBeEvicted(Key, Uid),
}

impl Cluster {
    /// Returns why the run cannot go on, if a precondition no longer holds or an eviction is refused.
    pub async fn take_release_step(&self, step: &ReleaseStep) -> Result<Option<String>> {
        let api = self.api()?;
        match step {
            ReleaseStep::Check(precondition) => {
                return breach_of(api, precondition, self.now()).await.context("cannot check the cluster again");
            }
            ReleaseStep::Cordon(node) => {
                let patch = json!({"spec": {"unschedulable": true}});
                let cordoned = api.call(Method::PATCH, &node_path(node), Some(&patch), DEADLINE).await;
                cordoned.with_context(|| format!("cannot cordon node {node}"))?;
            }
            ReleaseStep::RetainVolume { volume, note } => {
                retain(api, volume, note).await.with_context(|| format!("cannot keep volume {volume}"))?
            }
            ReleaseStep::RewriteNote { volume, note } => {
                annotate(api, &volume_path(volume), None, RELEASED_ANNOTATION, Some(note.to_json())).await?
            }
            ReleaseStep::DeleteClaim { claim, uid } => delete(api, kinds::CLAIMS, claim, *uid, false).await?,
            ReleaseStep::DeletePod { pod, uid, force } => delete(api, kinds::PODS, pod, *uid, *force).await?,
            ReleaseStep::EvictPod { pod, uid } => return refusal_to_evict(api, pod, *uid, false).await,
            ReleaseStep::NoteNodeGone { pod, uid, since } => {
                let time = since.map(|time| time.to_string());
                annotate(api, &path_of(kinds::PODS, pod), Some(*uid), NODE_GONE_ANNOTATION, time).await?
            }
        }
        Ok(None)
    }
}

/// Says what has happened, if the precondition no longer holds. It asks the API server, rather than Berth's copy.
async fn breach_of(api: &Api, precondition: &Precondition, now: Time) -> Result<Option<String>> {
    Ok(match precondition {
        Precondition::NodeIsGone { name, node_selector } => {
            has_node(api, name, node_selector.as_ref()).await?.then(|| format!("node {name} has come back"))
        }
        Precondition::NodeIsUnreachable(name) => {
            let node: Option<NodeManifest> = find(api, &node_path(name)).await?;
            node.is_some_and(|node| !node.is_unreachable()).then(|| format!("node {name} has come back"))
        }
        Precondition::LeaseHasExpired(name) => {
            let lease: Option<LeaseManifest> =
                find(api, &lease_path(&Key::new(NODE_LEASE_NAMESPACE, name.clone()))).await?;
            let is_fresh = lease.is_some_and(|lease| lease.sign_of_life().holds_at(now));
            is_fresh.then(|| format!("the kubelet of node {name} has renewed its Lease"))
        }
        Precondition::PodHasNotStarted(key) => {
            find_pod(api, key).await?.is_some_and(|pod| pod.started).then(|| format!("pod {key} has started"))
        }
        Precondition::PeerIsReady(key, uid) => {
            let is_down = find_pod(api, key).await?.is_none_or(|pod| pod.uid != *uid || !pod.is_healthy());
            is_down.then(|| format!("pod {key}, which has the copy, is no longer Ready"))
        }
        Precondition::PodMayBeEvicted(key, uid) => refusal_to_evict(api, key, *uid, true).await?,
    })
}

/// Evicts a pod, or says why that is refused for now. One that is gone already counts as evicted.
async fn refusal_to_evict(api: &Api, pod: &Key, uid: Uid, dry_run: bool) -> Result<Option<String>> {
    let result = evict(api, pod, uid, dry_run).await;
    if result.as_ref().is_err_and(|error| error.is_conflict()) {
        match find_pod(api, pod).await? {
            Some(same) if same.uid == uid => {}
            // The claims would be deleted under a pod that is not evicted afterwards.
            Some(_) if dry_run => return Ok(Some(format!("pod {pod} has just been replaced"))),
            _ => return Ok(None),
        }
    }
    match result {
        Ok(_) => Ok(None),
        // A budget answers 429, and Strimzi's Drain Cleaner 500.
        Err(error) if matches!(error.code(), Some(409 | 429 | 500)) => {
            Ok(Some(format!("pod {pod} may not be evicted: {}", error.to_string().trim_end_matches('.'))))
        }
        Err(error) => Err(error).with_context(|| format!("cannot evict pod {pod}")),
    }
}

pub(super) fn lease_path(Key { namespace, name }: &Key) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", in_url(namespace), in_url(name))
}

fn node_path(name: &Name) -> String {
    format!("/api/v1/nodes/{}", in_url(name))
}

fn volume_path(name: &Name) -> String {
    format!("/api/v1/persistentvolumes/{}", in_url(name))
}

/// Sets an annotation, or takes it off. An object that is gone, or has another UID than is given, is left alone.
async fn annotate(api: &Api, path: &str, uid: Option<Uid>, key: &str, value: Option<String>) -> Result<()> {
    let annotations = json!({key: value});
    let metadata =
        uid.map_or(json!({"annotations": annotations}), |uid| json!({"uid": uid, "annotations": annotations}));
    match api.call(Method::PATCH, path, Some(&json!({"metadata": metadata})), DEADLINE).await {
        Err(error) if !error.is_conflict() => Err(error).with_context(|| format!("cannot write {key} to {path}")),
        _ => Ok(()),
    }
}

/// Reads one object. `None` if it does not exist.
pub(super) async fn find<T: DeserializeOwned>(api: &Api, path: &str) -> Result<Option<T>> {
    match api.get(path, DEADLINE).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        result => Ok(Some(serde_json::from_str(&result?)?)),
    }
}

async fn find_pod(api: &Api, key: &Key) -> Result<Option<Pod>> {
    let manifest: Option<PodManifest> = find(api, &path_of(kinds::PODS, key)).await?;
    Ok(manifest.map(|manifest| manifest.pod(key)))
}

/// Whether any Node has this name, or the labels that a volume's node affinity `node_selector` asks for.
async fn has_node(api: &Api, name: &Name, node_selector: Option<&NodeSelector>) -> Result<bool> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<IgnoredAny>,
    }
    let mut queries = vec![format!("fieldSelector={}", in_url(&format!("metadata.name={name}")))];
    let labels = node_selector
        .into_iter()
        .flat_map(NodeSelector::requirements)
        .filter(|it| it.key != *NODE_NAME && !it.values.is_empty());
    let labels = labels.map(|it| format!("{} in ({})", it.key, it.values.iter().join(","))).join(",");
    if !labels.is_empty() {
        queries.push(format!("labelSelector={}", in_url(&labels)));
    }
    for query in queries {
        let json = api.get(&format!("/api/v1/nodes?{query}"), DEADLINE).await?;
        if !serde_json::from_str::<List>(&json)?.items.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A provisioner erases a PV only if it sees it both Released and with the policy `Delete`. Once this has succeeded
/// while the claim exists, no later version of the PV is both.
async fn retain(api: &Api, name: &Name, note: &ReleaseNote) -> Result<()> {
    let patch = json!({
        "metadata": {"annotations": {RELEASED_ANNOTATION: note.to_json()}},
        "spec": {"persistentVolumeReclaimPolicy": "Retain"},
    });
    let reply = api.call(Method::PATCH, &volume_path(name), Some(&patch), DEADLINE).await?;
    // The reply is what was stored, which a mutating webhook may have changed.
    let stored: VolumeManifest = serde_json::from_str(&reply)?;
    ensure!(stored.reclaim_policy() == Some("Retain"), "its reclaim policy did not stay Retain");
    let volume = stored.volume(&Key::global(name.clone()));
    ensure!(volume.release_note.is_some(), "it did not keep its note, or is now another claim's");
    Ok(())
}

/// Deletes a pod or a claim. One that is gone already, or whose name another object has taken, counts as deleted.
async fn delete(api: &Api, kind: Kind, key: &Key, uid: Uid, force: bool) -> Result<()> {
    let grace_period = if force { Some(0) } else { None };
    let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_period});
    match api.call(Method::DELETE, &path_of(kind, key), Some(&options), DEADLINE).await {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => {
            Err(error).with_context(|| format!("cannot delete {key} of the {kind}"))
        }
        _ => Ok(()),
    }
}
