//! The controllers whose pods are all alike. Berth reads them only in the manifests of a plan.

use serde::Deserialize;

use super::pod::PodManifest;
use crate::manifest::{Flag, Integer, LabelSelector, Share, Text, or_default};
use crate::placement::model::{
    Controller, IntOrPercent, JobRun, Key, Name, Operator, REVISION, ReplicatedWorkload, Requirement, Rules, Selector,
    Shared, Toleration, Workload,
};

const JOB_NAME: &str = "job-name";
/// The taints under `node.kubernetes.io/` that every pod of a DaemonSet tolerates, with their effects.
const DAEMON_TAINTS: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];
const ALL_AT_ONCE: IntOrPercent = IntOrPercent::Percent(100);
const DEFAULT_ROLLOUT: IntOrPercent = IntOrPercent::Percent(25);

/// A Deployment, a ReplicaSet, a DaemonSet or a Job. Each leaves the others' fields absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReplicatedWorkloadManifest {
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    template: PodManifest,
    selector: Option<LabelSelector>,
    replicas: Option<Integer<u32>>,
    #[serde(alias = "updateStrategy", deserialize_with = "or_default")]
    strategy: Strategy,
    parallelism: Option<Integer<u32>>,
    completions: Option<Integer<u32>>,
    suspend: Option<Flag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: Text,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: Option<Share>,
    max_surge: Option<Share>,
}

impl ReplicatedWorkloadManifest {
    pub fn deployment(mut self, key: &Key) -> Workload {
        self.spec.template.add_label(REVISION, &format!("(new {})", key.name));
        let max_unavailable = match &self.spec.strategy {
            Strategy { r#type, .. } if &**r#type == "Recreate" => ALL_AT_ONCE,
            // Without a surge, the controller takes one pod down whatever `maxUnavailable` rounds to.
            Strategy {
                rolling_update:
                    Some(RollingUpdate { max_surge: Some(Share(IntOrPercent::Pods(0) | IntOrPercent::Percent(0))), .. }),
                ..
            } => ALL_AT_ONCE,
            Strategy { rolling_update: Some(RollingUpdate { max_unavailable: Some(Share(share)), .. }), .. } => *share,
            _ => DEFAULT_ROLLOUT,
        };
        self.workload(key, "Deployment", max_unavailable)
    }

    pub fn replica_set(self, key: &Key) -> Workload {
        self.workload(key, "ReplicaSet", ALL_AT_ONCE)
    }

    /// With the tolerations that `AddOrUpdateDaemonPodTolerations` in the DaemonSet controller adds.
    pub fn daemon_set(self, key: &Key) -> Workload {
        let mut taints = DAEMON_TAINTS.to_vec();
        if self.spec.template.uses_host_network() {
            taints.push(("network-unavailable", "NoSchedule"));
        }
        let added = taints.into_iter().map(|(taint, effect)| Toleration {
            key: Some(format!("node.kubernetes.io/{taint}").as_str().into()),
            operator: Operator::Exists,
            value: Name::default(),
            effect: Some(effect.into()),
        });
        let mut template = self.spec.template.template("DaemonSet", key, &[]);
        let pod = &mut template.prototype;
        let tolerations = Shared::new(pod.rules.tolerations.iter().cloned().chain(added).collect());
        pod.rules = Shared::new(Rules { tolerations, ..Rules::clone(&pod.rules) });
        pod.controller = Controller::Node;
        let max_surge = self.spec.strategy.rolling_update.as_ref().and_then(|update| update.max_surge);
        let surges = max_surge.is_some_and(|Share(share)| share.rounded_up(1) > 0);
        Workload::DaemonSet { template, selector: self.selector(), surges }
    }

    pub fn job(self, key: &Key, run: JobRun) -> Workload {
        let Spec { mut template, parallelism, completions, suspend, .. } = self.spec;
        let at_once = parallelism.map_or(1, |it| it.0).min(completions.map_or(u32::MAX, |it| it.0));
        for label in [JOB_NAME, "batch.kubernetes.io/job-name"] {
            template.add_label(label, &key.name);
        }
        Workload::ReplicatedWorkload(ReplicatedWorkload {
            template: template.template("Job", key, &[]),
            selector: Selector::from_iter([Requirement::equals(JOB_NAME, key.name.clone())]),
            count: Some(if suspend == Some(Flag(true)) { 0 } else { at_once }),
            max_unavailable: ALL_AT_ONCE,
            run: Some(run),
        })
    }

    fn workload(&self, key: &Key, kind: &str, max_unavailable: IntOrPercent) -> Workload {
        let Spec { template, replicas, .. } = &self.spec;
        Workload::ReplicatedWorkload(ReplicatedWorkload {
            template: template.template(kind, key, &[]),
            selector: self.selector(),
            count: replicas.map(|it| it.0),
            max_unavailable,
            run: None,
        })
    }

    fn selector(&self) -> Selector {
        self.spec.selector.as_ref().map_or_else(Selector::nothing, LabelSelector::reduce)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CronJobManifest {
    #[serde(deserialize_with = "or_default")]
    spec: CronJobSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CronJobSpec {
    #[serde(deserialize_with = "or_default")]
    job_template: ReplicatedWorkloadManifest,
    concurrency_policy: Option<Text>,
    suspend: Option<Flag>,
}

impl CronJobManifest {
    /// One run of the CronJob, beside everything else.
    pub fn workload(self, key: &Key) -> Workload {
        let CronJobSpec { mut job_template, concurrency_policy, suspend } = self.spec;
        if suspend == Some(Flag(true)) {
            job_template.spec.suspend = suspend;
        }
        let runs_alone = matches!(concurrency_policy.as_deref(), Some("Forbid" | "Replace"));
        job_template.job(key, if runs_alone { JobRun::AfterTheLast } else { JobRun::Anew })
    }
}
