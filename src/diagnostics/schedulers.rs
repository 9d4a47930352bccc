//! Which schedulers run in the cluster, and which of them call Berth.

use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::{Installation, Name, Record, RecordReason, ReservationPods, Set};

/// The name of the scheduler that the chart installs.
pub const CHART_SCHEDULER: &str = "berth";
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

pub struct Schedulers {
    /// Those that have bound or refused a pod.
    seen: Set<Name>,
    /// Those that are known to call Berth.
    calling: Set<Name>,
    /// Those that a running Berth was told do not.
    others: Vec<Name>,
}

impl Schedulers {
    /// A scheduler calls Berth if the installed configuration says so, or if Berth has placed or refused one of its pods.
    /// So does one that has the name of the chart's, unless the configuration shows otherwise.
    pub fn new(index: &Index) -> Self {
        let policies = index.policies();
        let seen = Set::from_iter(index.pods().schedulers().cloned());
        let mut calling = Set::default();
        match &policies.installation {
            Some(Installation::Found { schedulers, .. }) if !schedulers.is_empty() => {
                calling.extend(schedulers.clone())
            }
            _ if seen.contains(&Name::from(CHART_SCHEDULER)) => calling.extend([CHART_SCHEDULER.into()]),
            Some(Installation::Found { .. }) => calling.extend([DEFAULT_SCHEDULER.into()]),
            _ => {}
        }
        for pod in index.pods().values().filter(|pod| pod.is_active()) {
            let is_placed_by_berth = |record: &Record| {
                record.reason == RecordReason::Placed && record.pod.as_ref().is_some_and(|it| it.uid == pod.uid)
            };
            if pod.was_refused_by_berth() || index.claims_of(pod).filter_map(ClaimEntry::record).any(is_placed_by_berth)
            {
                calling.insert(pod.scheduler.clone());
            }
        }
        let others = match &policies.reservation_pods {
            ReservationPods::Kept { schedulers, .. } => schedulers.clone(),
            _ => Vec::new(),
        };
        Self { seen, calling, others }
    }

    /// Whether anything shows that the scheduler runs.
    pub fn is_known(&self, name: &Name) -> bool {
        self.seen.contains(name) || self.calling.contains(name) || self.others.contains(name)
    }

    pub fn calls_berth(&self, name: &Name) -> bool {
        self.calling.contains(name)
    }

    /// The name to give a pod so that it goes through Berth.
    pub fn one_that_calls_berth(&self) -> &str {
        self.calling.iter().min().map_or(CHART_SCHEDULER, |name| name)
    }

    /// Whether Berth runs in the cluster, and this scheduler does not call it. Where nothing shows a Berth, an answer
    /// is about the cluster as it would be with one.
    pub fn bypasses_berth(&self, name: &Name) -> bool {
        let may_call = self.calls_berth(name) || matches!(&**name, "" | CHART_SCHEDULER);
        !may_call && (self.others.contains(name) || !self.calling.is_empty())
    }
}
