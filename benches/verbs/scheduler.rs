//! Plays kube-scheduler. Every request goes to both Berth and the echo, and Berth's replies are checked, so that a
//! quick wrong answer cannot pass for a result.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::connection::Connection;
use crate::mock::{Cluster, Replica, node_name};

pub const WHOLE_NODES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Filter,
    Prioritize,
    Preempt,
    Bind,
    FilterWithoutClaims,
    PrioritizeWithoutClaims,
    FilterWholeNodes,
    FilterAtRest,
    FilterBesidePlans,
    FilterBesideLosses,
}

impl Case {
    pub fn title(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Prioritize => "prioritize",
            Self::Preempt => "preempt",
            Self::Bind => "bind",
            Self::FilterWithoutClaims => "filter, no claims",
            Self::PrioritizeWithoutClaims => "prioritize, no claims",
            Self::FilterWholeNodes => "filter, whole Nodes",
            Self::FilterAtRest => "filter, one pod again and again",
            Self::FilterBesidePlans => "the same beside plans of 100 replicas",
            Self::FilterBesideLosses => "the same beside --lose-any",
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Prioritize | Self::PrioritizeWithoutClaims => "/prioritize",
            Self::Preempt => "/preempt",
            Self::Bind => "/bind",
            _ => "/filter",
        }
    }
}

/// From the first byte sent to the last byte received.
#[derive(Default)]
pub struct Timings {
    pub berth: Vec<Duration>,
    pub echo: Vec<Duration>,
}

pub struct Scheduler<'a> {
    pub timings: BTreeMap<Case, Timings>,
    /// Preemptions that Berth put off with an empty reply, which it may while an offer is open.
    pub preemptions_put_off: usize,
    cluster: &'a Cluster,
    berth: Connection,
    echo: Connection,
    names: Vec<String>,
    random: fastrand::Rng,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Filtered<'a> {
    #[serde(borrow)]
    node_names: Option<Vec<&'a str>>,
    nodes: Option<NodeList>,
    failed_and_unresolvable_nodes: Option<HashMap<&'a str, String>>,
}

#[derive(Deserialize)]
struct NodeList {
    items: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Priority<'a> {
    host: &'a str,
    score: u8,
}

impl<'a> Scheduler<'a> {
    pub fn new(cluster: &'a Cluster, berth: Connection, echo: Connection) -> Self {
        let names = (0..cluster.nodes).map(node_name).collect();
        let random = fastrand::Rng::with_seed(2);
        Self { timings: BTreeMap::new(), preemptions_put_off: 0, cluster, berth, echo, names, random }
    }

    /// Takes a pending replica to its node. The driver provisions at once, so the record is still due at bind.
    pub async fn place(&mut self, replica: Replica) -> anyhow::Result<()> {
        let pod = self.cluster.pod_json(replica);
        // The scheduler filters in parallel, so its lists have no order that Berth could rely on.
        self.random.shuffle(&mut self.names);
        let reply = self.ask(Case::Filter, by_name(&pod, &self.names)).await?;
        let Filtered { node_names, failed_and_unresolvable_nodes, .. } = serde_json::from_slice(&reply)?;
        let (passed, refused) = (node_names.unwrap_or_default(), failed_and_unresolvable_nodes.unwrap_or_default());
        ensure!(!passed.is_empty(), "filter passed no node: {:?}", refused.values().counts());
        ensure!(passed.len() * 2 > self.names.len(), "filter passed only {} nodes", passed.len());
        ensure!(!passed.iter().any(|name| Cluster::is_full(name)), "filter passed a full node");

        let reply = self.ask(Case::Prioritize, by_name(&pod, &passed)).await?;
        let priorities: Vec<Priority> = serde_json::from_slice(&reply)?;
        ensure!(priorities.len() == passed.len(), "prioritize lost nodes, although their disks differ");
        let node = priorities.iter().max_by_key(|priority| priority.score).context("prioritize scored no node")?.host;

        self.cluster.pin(replica, node);
        self.cluster.provision(replica, node);
        let binding = json!({"PodName": replica.pod_name(), "PodNamespace": replica.namespace(),
            "PodUID": replica.pod_uid(), "Node": node});
        let reply = self.ask(Case::Bind, binding.to_string().into()).await?;
        ensure!(self.cluster.is_bound(replica), "bind bound nothing: {}", String::from_utf8_lossy(&reply));
        Ok(())
    }

    /// Proposes every node, each with one victim.
    pub async fn preempt(&mut self, replica: Replica) -> anyhow::Result<()> {
        let victims = (0..self.cluster.nodes).format_with(",", |node, write| {
            let (name, uid) = (node_name(node), self.cluster.victim_on(node));
            write(&format_args!(r#""{name}":{{"Pods":[{{"UID":"{uid}"}}],"NumPDBViolations":0}}"#))
        });
        let pod = self.cluster.pod_json(replica);
        let request = format!(r#"{{"Pod":{pod},"NodeNameToVictims":null,"NodeNameToMetaVictims":{{{victims}}}}}"#);
        let reply = self.ask(Case::Preempt, request.into()).await?;
        let reply: HashMap<&str, HashMap<&str, IgnoredAny>> = serde_json::from_slice(&reply)?;
        let kept = &reply["NodeNameToMetaVictims"];
        ensure!(!kept.keys().any(|name| Cluster::is_full(name)), "preempt kept a full node");
        self.preemptions_put_off += usize::from(kept.is_empty());
        Ok(())
    }

    pub async fn pass_without_claims(&mut self, pod: &str) -> anyhow::Result<()> {
        let request = by_name(pod, &self.names);
        let reply = self.ask(Case::FilterWithoutClaims, request.clone()).await?;
        let passed = serde_json::from_slice::<Filtered>(&reply)?.node_names.unwrap_or_default();
        ensure!(passed.len() == self.names.len(), "filter refused a pod without claims");
        self.ask(Case::PrioritizeWithoutClaims, request).await?;
        Ok(())
    }

    /// Filters as a scheduler does whose extender is not `nodeCacheCapable`.
    pub async fn filter_whole_nodes(&mut self, replica: Replica, times: usize) -> anyhow::Result<()> {
        let count = self.cluster.nodes.min(WHOLE_NODES);
        let (pod, nodes) = (self.cluster.pod_json(replica), (0..count).map(|at| self.cluster.node_json(at)).join(","));
        let request = format!(r#"{{"Pod":{pod},"Nodes":{{"metadata":{{}},"items":[{nodes}]}},"NodeNames":null}}"#);
        let request = Bytes::from(request);
        ensure!(nodes.len() / count / 1000 == 8, "a Node has {} bytes, not 8 kB", nodes.len() / count);
        for _ in 0..times {
            let reply = self.ask(Case::FilterWholeNodes, request.clone()).await?;
            let passed = serde_json::from_slice::<Filtered>(&reply)?.nodes.map_or(0, |nodes| nodes.items.len());
            ensure!(count / 2 < passed && passed < count, "filter passed {passed} of {count} whole Nodes");
        }
        Ok(())
    }

    /// About as often as a scheduler would in a cluster of this size.
    pub async fn filter_while(
        &mut self,
        case: Case,
        replica: Replica,
        goes_on: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        let request = by_name(&self.cluster.pod_json(replica), &self.names);
        loop {
            let reply = self.ask(case, request.clone()).await?;
            ensure!(
                serde_json::from_slice::<Filtered>(&reply)?.node_names.is_some_and(|it| !it.is_empty()),
                "filter passed no node"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
            if !goes_on() {
                return Ok(());
            }
        }
    }

    /// Returns Berth's reply. The two servers take turns at being first.
    async fn ask(&mut self, case: Case, request: Bytes) -> anyhow::Result<Bytes> {
        let timings = self.timings.entry(case).or_default();
        let echo_first = timings.echo.len().is_multiple_of(2);
        if echo_first {
            timed(&mut self.echo, case, &request, &mut timings.echo).await.context("the echo")?;
        }
        let reply = timed(&mut self.berth, case, &request, &mut timings.berth).await?;
        if !echo_first {
            timed(&mut self.echo, case, &request, &mut timings.echo).await.context("the echo")?;
        }
        Ok(reply)
    }
}

async fn timed(server: &mut Connection, case: Case, body: &Bytes, into: &mut Vec<Duration>) -> anyhow::Result<Bytes> {
    let start = Instant::now();
    let reply = server.post(case.path(), body.clone()).await?;
    into.push(start.elapsed());
    Ok(reply)
}

fn by_name(pod: &str, names: &[impl serde::Serialize]) -> Bytes {
    format!(r#"{{"Pod":{pod},"Nodes":null,"NodeNames":{}}}"#, serde_json::to_string(names).unwrap()).into()
}
