//! Findings about Berth itself: its pods, and the schedulers that should call it.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::{Checked, Observation, Subject, some_of};
use crate::cluster::Cluster;
use crate::diagnostics::{DEFAULT_SCHEDULER, UncheckedPlacement, is_overlooked, unchecked_placements};
use crate::placement::filters::Facts;
use crate::placement::model::{Installation, MinorVersion, Name, Pod, Set, Time};
use crate::simulation::ClusterSnapshot;
use crate::text::counted;

/// The chart gives its pods this label, as Berth reads no images.
const SCHEDULER_VERSION_LABEL: &str = "berth.scheduler/kube-scheduler-version";
/// A pod has started by then, and a scheduler that has bound none for this long is not merely busy.
const PATIENCE: Duration = Duration::from_secs(120);
/// A client certificate is copied to each control-plane node by hand, so this is longer than for Berth's own.
const CERTIFICATE_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

/// `calling` is one more scheduler that uses Berth.
pub fn problems(cluster: &Cluster, snapshot: &ClusterSnapshot, calling: Option<&str>) -> Checked {
    let facts = snapshot.facts();
    let pods = facts.index.pods().with_label("app.kubernetes.io/name", "berth");
    let pods = pods.into_iter().filter(Pod::is_active).collect_vec();
    let mut observations = own_pods(cluster, facts, &pods);
    let berths = observations.iter().flat_map(|it| it.explains.clone()).collect_vec();
    observations.extend(pods.iter().filter_map(|pod| version_skew(cluster, facts, pod)));
    observations.extend(absent_schedulers(snapshot, calling, &berths));
    for UncheckedPlacement { scheduler, claim, time } in unchecked_placements(facts, snapshot.schedulers()) {
        let problem =
            format!("It gave claim {claim} a node at {time} without calling Berth, and has placed none since.");
        let fix = "Look in its log for a failed call to the extender, as with an expired client certificate, and check \
                   that its configuration still has Berth.";
        let observation = Observation::new("SchedulerSkipsBerth", Subject::Scheduler(scheduler.clone()), problem, fix);
        observations.push(observation.with_command(SCHEDULER_LOG).following(berths.clone()));
    }
    let mut checked = Checked { observations, unchecked: Vec::new() };
    checked.add(client_certificate(cluster, facts));
    checked
}

/// Shows the log of a scheduler that kubeadm runs.
const SCHEDULER_LOG: &str = "kubectl -n kube-system logs -l component=kube-scheduler --tail=100";

/// Reports, by namespace, the chart's pods that cannot start, and an install that has no pod.
fn own_pods(cluster: &Cluster, Facts { index, now, .. }: Facts<'_>, pods: &[Pod]) -> Vec<Observation> {
    let mut by_namespace = BTreeMap::<Name, Vec<&Pod>>::new();
    for pod in pods {
        by_namespace.entry(pod.key.namespace.clone()).or_default().push(pod);
    }
    // A hand-made dump may have the ConfigMap alone.
    if let Some(Installation::Found { settings_from: Some(key), .. }) = &index.policies().installation
        && cluster.is_whole()
    {
        by_namespace.entry(key.namespace.clone()).or_default();
    }
    // A snapshot of an earlier release says of no pod that it is Ready.
    let shows_readiness = || index.pods().all().any(|pod| pod.ready);
    let why_not_running = |pod: &Pod| {
        let why = if pod.ready {
            return None;
        } else if let Some(reason) = &pod.waiting_reason {
            format!("is in {reason}")
        } else if let Some(message) = pod.failure() {
            format!("has no node ({})", message.trim_end_matches('.'))
        } else if pod.bound_at.is_some_and(|time| now.since(time) > PATIENCE) && shows_readiness() {
            "is not Ready".into()
        } else {
            return None;
        };
        Some(format!("{} {why}", pod.key.name))
    };
    let mut observations = Vec::new();
    for (namespace, pods) in by_namespace {
        let not_running = pods.iter().copied().filter_map(why_not_running).sorted().collect_vec();
        let berth = Subject::Berth(namespace);
        let fix = "Look at the events and the log of Berth's pods. Until one runs, pods that use Berth wait, or are \
                   placed unchecked.";
        if pods.is_empty() {
            let problem = "Berth is installed, but has no pod.";
            let fix = "Look at the events of its Deployment or DaemonSet: a policy or a quota may refuse the pods.";
            observations.push(Observation::new("BerthNotRunning", berth.clone(), problem, fix).explaining([berth]));
        } else if not_running.len() == pods.len() {
            let problem = format!("No pod of Berth's runs: {}.", some_of(&not_running));
            let observation = Observation::new("BerthNotRunning", berth.clone(), problem, fix).explaining([berth]);
            let nodes = pods.iter().filter_map(|pod| index.nodes().find(pod.node.as_ref()?));
            let down = nodes.filter(|entry| entry.node.is_down()).map(|entry| Subject::Node(entry.node.name.clone()));
            observations.push(observation.following(down));
        } else if !not_running.is_empty() {
            let problem = format!("Of Berth's {}, {}.", counted(pods.len(), "pod"), some_of(&not_running));
            observations.push(Observation::new(
                "BerthPodNotRunning",
                berth,
                problem,
                "Look at its events and its log.",
            ));
        }
    }
    observations
}

/// A scheduler must not be newer than the API server, nor more than one minor release older.
fn version_skew(cluster: &Cluster, Facts { index, .. }: Facts<'_>, pod: &Pod) -> Option<Observation> {
    let scheduler = MinorVersion::parse(pod.labels.get(&SCHEDULER_VERSION_LABEL.into())?)?;
    let (witness, version) = match cluster.api_version() {
        Some(version) => ("the API server", version),
        // A dump does not say. The API server is as new as every kubelet, and newer only during an upgrade.
        None => ("the newest kubelet", index.nodes().values().filter_map(|entry| entry.node.kubelet_version).max()?),
    };
    if (version.0.saturating_sub(1)..=version.0).contains(&scheduler.0) {
        return None;
    }
    let problem = format!(
        "Its kube-scheduler is {scheduler}, but {witness} is {version}. A scheduler must have the API server's minor \
         version, or the one before."
    );
    let fix = "Upgrade the Helm release. With `helm template`, give --kube-version. If scheduler.image.tag is set, change it.";
    let berth = Subject::Berth(pod.key.namespace.clone());
    Some(Observation::new("SchedulerVersionSkew", berth, problem, fix).with_command("kubectl version"))
}

/// Reports the schedulers whose pods have waited without a word from it.
/// `berths` are the installs that do not run.
fn absent_schedulers(snapshot: &ClusterSnapshot, calling: Option<&str>, berths: &[Subject]) -> Vec<Observation> {
    let Facts { index, now, .. } = snapshot.facts();
    let schedulers = snapshot.schedulers();
    let is_old = |time: Time| now.since(time) > PATIENCE;
    let is_unseen = |pod: &&Pod| is_overlooked(snapshot.facts(), pod);
    let is_of_concern = |pod: &&Pod| {
        schedulers.is_meant_to_call_berth(&pod.scheduler, calling)
            || (!pod.claims.is_empty() && !schedulers.is_known(&pod.scheduler) && *pod.scheduler != *DEFAULT_SCHEDULER)
    };
    let waiting = index.pods().values().filter(is_unseen).filter(is_of_concern).into_group_map_by(|pod| &pod.scheduler);
    if waiting.is_empty() {
        return Vec::new();
    }
    let recently_bound = index.pods().all().filter(|pod| pod.bound_at.is_some_and(|time| !is_old(time)));
    let busy = Set::from_iter(recently_bound.map(|pod| pod.scheduler));
    let describe = |(scheduler, pods): (&Name, Vec<&Pod>)| {
        let names = pods.iter().map(|pod| &pod.key).sorted().collect_vec();
        let problem = format!("No scheduler of this name has looked at {}, for over two minutes.", some_of(&names));
        let fix =
            "Start that scheduler, or set another schedulerName in the templates of these pods and make them again.";
        Observation::new("SchedulerAbsent", Subject::Scheduler(scheduler.clone()), problem, fix)
            .following(if schedulers.is_meant_to_call_berth(scheduler, calling) { berths.to_vec() } else { Vec::new() })
    };
    waiting.into_iter().filter(|(scheduler, _)| !busy.contains(*scheduler)).map(describe).collect()
}

/// Only the Berth that a scheduler calls has seen that scheduler's certificate.
fn client_certificate(cluster: &Cluster, Facts { index, now, .. }: Facts<'_>) -> Checked {
    let mut checked = Checked::default();
    match cluster.metrics.client_certificate_expiry() {
        Some(expiry) if expiry.since(now) < CERTIFICATE_NOTICE => checked.observations.push(Observation::new(
            "ClientCertificateExpires",
            Subject::other("client certificate", "openssl x509 -noout -enddate -in /etc/kubernetes/berth/client.crt"),
            format!("The scheduler's client certificate is valid until {expiry}. After that it cannot call Berth."),
            "Copy a new certificate to each control-plane node, and restart the scheduler.",
        )),
        Some(_) => {}
        None => {
            if let Some(Installation::Found { schedulers, .. }) = &index.policies().installation
                && schedulers.is_empty()
            {
                let note =
                    "When the scheduler's client certificate expires: only a running Berth knows, so give --server.";
                checked.unchecked.push(note.into());
            }
        }
    }
    checked
}
