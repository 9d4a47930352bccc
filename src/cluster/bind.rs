//! The bind verb's writes: the records on a pod's claims, and then its Binding.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::Cluster;
use super::objects::PodManifest;
use super::store::{READ_DEADLINE, Store, path_of};
use crate::placement::model::durations::MAX_WAIT_FOR_WATCH;
use crate::placement::model::{Claim, Key, Name, Object, Pod, Uid, kinds};

/// How long a bind waits for its records. With the deadlines of the Binding and of a read, it keeps a bind within the scheduler's 5 s.
const RECORDS_BEFORE_BIND: Duration = Duration::from_millis(900);
const BIND_DEADLINE: Duration = Duration::from_secs(3);

/// The scheduler's request to bind a pod to a node.
pub struct Binding {
    pub pod: Key,
    pub uid: String,
    pub node: String,
}

impl Cluster {
    /// Writes the records of a pod's claims, and binds the pod. Safe to repeat. A record that fails or is slow never
    /// fails the bind.
    pub async fn bind(self: Arc<Self>, binding: Binding) -> Result<(), String> {
        let claims = self.with(|state, now| state.bind(&binding.pod, binding.uid.as_str().into(), &binding.node, now));
        self.changed.notify_waiters();
        let Store::Api(api) = &self.store else { return self.bind_in_memory(&binding) };
        let began = tokio::time::Instant::now();
        let _slow = tokio::time::timeout(RECORDS_BEFORE_BIND, self.write_records_of(&claims)).await;
        self.check_room(&binding, began + RECORDS_BEFORE_BIND).await?;

        let Binding { pod, uid, node } = &binding;
        let body = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        });
        let path = path_of(kinds::PODS, pod);
        let result = api.call(Method::POST, &format!("{path}/binding"), Some(&body), BIND_DEADLINE).await;
        self.note_write("bind", "create", "pods/binding", pod, &result);
        match result {
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some(409) => {
                let json = api.get(&path, READ_DEADLINE).await.ok();
                let current =
                    json.and_then(|json| serde_json::from_str::<PodManifest>(&json).ok()).map(|it| it.pod(pod));
                let done = current.is_some_and(|it| it.uid == uid.as_str().into() && it.node.as_deref() == Some(node));
                if done { Ok(()) } else { Err(error.to_string()) }
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// Fails if the pod's requests no longer fit on the node.
    ///
    /// Another scheduler may have filled the node while the pod waited for its volumes. Or else Berth's own scheduler
    /// knows of a pod that has left, so the watch gets a moment to show that.
    async fn check_room(
        &self,
        Binding { pod, uid, node }: &Binding,
        latest: tokio::time::Instant,
    ) -> Result<(), String> {
        let deadline = latest.min(tokio::time::Instant::now() + MAX_WAIT_FOR_WATCH);
        loop {
            let changed = self.changed.notified();
            if !self.with(|state, now| state.has_lost_room(pod, uid.as_str().into(), node, now)) {
                return Ok(());
            }
            if tokio::time::timeout_at(deadline, changed).await.is_err() {
                return Err(format!("pod {pod} no longer fits on node {node}: other pods have been bound there"));
            }
        }
    }

    /// Writes the claims' due records. If there is none to start, it waits for those that are being written.
    async fn write_records_of(self: &Arc<Self>, claims: &[Key]) {
        loop {
            let changed = self.changed.notified();
            let (writes, busy) = self.with(|state, now| state.start_records_for_bind(claims, now));
            let started = !writes.is_empty();
            // Spawned, so that they finish even if the bind stops waiting.
            join_all(writes.into_iter().map(|write| tokio::spawn(self.clone().write_record(write)))).await;
            if started || !busy {
                return;
            }
            changed.await;
        }
    }

    /// Binds a pod of a dump. Also pins the pod's claims, as the scheduler and the PV controller would have done
    /// before.
    fn bind_in_memory(&self, Binding { pod: key, uid, node }: &Binding) -> Result<(), String> {
        let (mut state, now) = self.lock();
        let pod = state
            .index()
            .pods()
            .any(key)
            .map(std::borrow::Cow::into_owned)
            .ok_or_else(|| format!("pod {key} was not found"))?;
        if pod.uid != uid.as_str().into() && pod.uid != Uid::derived(key) {
            return Err(format!("pod {key} has another UID"));
        }
        if let Some(other) = pod.node.as_deref()
            && other != node
        {
            return Err(format!("pod {key} is already assigned to node {other}"));
        }
        let node = Some(Name::from(node.as_str()));
        let unplaced = |claim: &Claim| claim.selected.is_none() && claim.volume.is_none();
        for claim in Vec::from_iter(state.index().claims_of(&pod).map(|entry| entry.claim.clone()).filter(unplaced)) {
            let pinned = Claim { selected: node.clone(), handed_over: true, ..claim };
            state.put(kinds::CLAIMS, pinned.key.clone(), Object::Claim(pinned), now);
        }
        state.put(kinds::PODS, key.clone(), Object::Pod(Pod { node, pending: None, ..pod }), now);
        Ok(())
    }
}
