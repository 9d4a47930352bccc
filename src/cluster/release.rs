//! The steps of `berth release` against the API server. Only a command takes them, with its user's rights.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::api::Api;
use super::objects::{LeaseManifest, NodeManifest, PodManifest, RELEASED_ANNOTATION, VolumeManifest};
use super::store::path_of;
use super::{Cluster, Store};
use crate::placement::model::{
    Key, Kind, NODE_LEASE_NAMESPACE, NODE_NAME, Name, NodeSelector, Pod, ReleaseNote, Time, Uid, kinds,
};
use crate::text::in_url;

const DEADLINE: Duration = Duration::from_secs(15);

/// One step of a release. Each can be taken again, so a run that was killed is finished by another.
#[derive(Debug)]
pub enum ReleaseStep {
    Check(Precondition),
    /// Gives a PV the reclaim policy `Retain`, and the note.
    RetainVolume {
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
}

impl Precondition {
    /// Says what has happened, for when the precondition no longer holds.
    pub fn breach(&self) -> String {
        match self {
            Self::NodeIsGone { name, .. } | Self::NodeIsUnreachable(name) => format!("node {name} has come back"),
            Self::LeaseHasExpired(name) => format!("the kubelet of node {name} has renewed its Lease"),
            Self::PodHasNotStarted(pod) => format!("pod {pod} has started"),
            Self::PeerIsReady(pod, _) => format!("pod {pod}, which has the copy, is no longer Ready"),
        }
    }
}

impl Cluster {
    /// Returns the precondition that no longer holds, if the step checks one.
    pub async fn take_release_step<'s>(&self, step: &'s ReleaseStep) -> Result<Option<&'s Precondition>> {
        let Store::Api(api) = &self.store else { bail!("nothing can be deleted from a dump") };
        match step {
            ReleaseStep::Check(precondition) => {
                let holds = holds(api, precondition, self.now()).await;
                if !holds.with_context(|| format!("cannot rule out that {}", precondition.breach()))? {
                    return Ok(Some(precondition));
                }
            }
            ReleaseStep::RetainVolume { volume, note } => {
                retain(api, volume, note).await.with_context(|| format!("cannot keep volume {volume}"))?
            }
            ReleaseStep::DeleteClaim { claim, uid } => delete(api, kinds::CLAIMS, claim, *uid, false).await?,
            ReleaseStep::DeletePod { pod, uid, force } => delete(api, kinds::PODS, pod, *uid, *force).await?,
        }
        Ok(None)
    }
}

/// Checks a precondition against the API server, rather than against Berth's copy.
async fn holds(api: &Api, precondition: &Precondition, now: Time) -> Result<bool> {
    Ok(match precondition {
        Precondition::NodeIsGone { name, node_selector } => !has_node(api, name, node_selector.as_ref()).await?,
        Precondition::NodeIsUnreachable(name) => {
            let node: Option<NodeManifest> = find(api, &format!("/api/v1/nodes/{}", in_url(name))).await?;
            node.is_none_or(|node| node.is_unreachable())
        }
        Precondition::LeaseHasExpired(name) => {
            let path =
                format!("/apis/coordination.k8s.io/v1/namespaces/{NODE_LEASE_NAMESPACE}/leases/{}", in_url(name));
            let lease: Option<LeaseManifest> = find(api, &path).await?;
            lease.is_none_or(|lease| !lease.sign_of_life().holds_at(now))
        }
        Precondition::PodHasNotStarted(key) => find_pod(api, key).await?.is_none_or(|pod| !pod.started),
        Precondition::PeerIsReady(key, uid) => {
            find_pod(api, key).await?.is_some_and(|pod| pod.uid == *uid && pod.is_healthy())
        }
    })
}

/// Reads one object. `None` if it does not exist.
async fn find<T: DeserializeOwned>(api: &Api, path: &str) -> Result<Option<T>> {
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
    let path = format!("/api/v1/persistentvolumes/{}", in_url(name));
    let reply = api.call(Method::PATCH, &path, Some(&patch), DEADLINE).await?;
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
