//! Which schedulers run in the cluster, and which of them call Berth.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, ClassEntry, Index};
use crate::placement::model::{Installation, Key, Name, Pod, Record, RecordReason, ReservationPods, Set, Time};

/// The name of the scheduler that the chart installs.
pub const CHART_SCHEDULER: &str = "berth";
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// A scheduler that runs has looked at a new pod by then.
const FIRST_ATTEMPT: Duration = Duration::from_secs(120);
/// A Berth that records a claim this soon after its pod's bind was running at the time.
const PROMPT_RECORD: Duration = Duration::from_secs(60);
/// How long a placement without Berth is reported, if the scheduler makes no other.
const REPORTED_FOR: Duration = Duration::from_secs(24 * 3600);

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

    /// Whether it calls Berth, or would if it ran: it is the chart's, or the user has `named` it as one that does.
    pub fn is_meant_to_call_berth(&self, name: &Name, named: Option<&str>) -> bool {
        self.calls_berth(name) || [Some(CHART_SCHEDULER), named].contains(&Some(name))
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

/// Whether the pod has waited for minutes without a word from its scheduler. One whose scheduler does not run gets no
/// event and no condition.
pub fn is_overlooked(Facts { index, now, .. }: Facts<'_>, pod: &Pod) -> bool {
    // A pod that waits for its volume has no condition either.
    let waits_for_volume = |entry: &ClaimEntry| entry.claim.selected.is_some() && entry.claim.volume.is_none();
    let created = pod.pending.as_ref().and_then(|pending| pending.created);
    pod.is_queued()
        && pod.failure().is_none()
        && pod.nominated().is_none()
        && created.is_some_and(|time| now.since(time) > FIRST_ATTEMPT)
        && !index.claims_of(pod).any(waits_for_volume)
}

/// The last new local volume of a scheduler that should call Berth, and did not.
pub struct UncheckedPlacement<'a> {
    pub scheduler: &'a Name,
    pub claim: &'a Key,
    pub time: Time,
}

/// A scheduler with an ignorable extender goes on without it, and says so only in its log. But Berth then records the
/// claim as `Adopted`, rather than as `Placed`.
pub fn unchecked_placements<'a>(
    Facts { index, now, .. }: Facts<'a>,
    schedulers: &Schedulers,
) -> Vec<UncheckedPlacement<'a>> {
    let mut latest = BTreeMap::<&Name, (&Key, &Record)>::new();
    for pod in index.pods().values().filter(|pod| schedulers.calls_berth(&pod.scheduler)) {
        for entry @ ClaimEntry { claim, .. } in index.claims_of(pod) {
            let Some(record) = entry.record() else { continue };
            let is_new = claim.selected.is_some() && claim.created.is_some_and(|at| now.since(at) < REPORTED_FOR);
            let is_telling = match record.reason {
                RecordReason::Placed => true,
                RecordReason::Adopted => {
                    pod.bound_at.is_some_and(|bound| record.time.apart_from(bound) < PROMPT_RECORD)
                }
                _ => false,
            };
            if is_new && is_telling && index.class_of(claim).is_some_and(ClassEntry::concerns_berth) {
                let last = latest.entry(&pod.scheduler).or_insert((&claim.key, record));
                if record.time > last.1.time {
                    *last = (&claim.key, record);
                }
            }
        }
    }
    let adopted = latest.into_iter().filter(|(_, (_, record))| record.reason == RecordReason::Adopted);
    adopted.map(|(scheduler, (claim, record))| UncheckedPlacement { scheduler, claim, time: record.time }).collect()
}
