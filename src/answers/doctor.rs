use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::exclusion::SchedulerChecks;
use super::explain::advice;
use super::{Question, Unanswerable, is_about, nodes_by_name};
use crate::cluster::Cluster;
use crate::placement::index::{ClaimEntry, ClassEntry, Index, Locality, NodeEntry, PoolId};
use crate::placement::judge::{Facts, Inquiry, Opening, Refusal};
use crate::placement::model::{Bytes, CAPACITY_OBJECTS, Cause, Key, Name, Record, kinds};
use crate::placement::reservations::Reservation;
use crate::quantity::human;
use crate::survey::{ClaimProblem, claim_problems, clashes, classes_of, standings};
use crate::text::in_url;

const CHART_SCHEDULER: &str = "berth";
const MOST_NAMES: usize = 20;

#[derive(clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Doctor {
    /// A scheduler that uses Berth, besides "berth" and those that records show to
    #[arg(long, value_name = "NAME")]
    scheduler: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub healthy: bool,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The kind of problem, such as `ImmediateBinding`.
    pub code: String,
    pub subject: String,
    pub problem: String,
    pub fix: String,
}

type Check<'a> = &'a dyn Fn(Facts<'_>) -> Vec<Finding>;

fn finding(code: &str, subject: impl ToString, problem: impl ToString, fix: impl ToString) -> Finding {
    Finding { code: code.into(), subject: subject.to_string(), problem: problem.to_string(), fix: fix.to_string() }
}

fn some_of(names: &[impl std::fmt::Display]) -> String {
    crate::text::first_few(names, MOST_NAMES)
}

impl Question for Doctor {
    type Answer = Diagnosis;

    fn answer(&self, cluster: &Cluster) -> Result<Diagnosis, Unanswerable> {
        let mut denied = cluster.denied();
        // No placement needs them, and the rights of 0.1.0 lack them.
        denied.retain(|action, _| !is_about(action, kinds::STATEFUL_SETS));
        let stale = cluster.read(|facts| facts.index.unready(facts.now));
        let is_blind = stale.iter().any(|kind| kinds::ESSENTIAL.contains(kind));
        let grant = format!(
            "Grant the right in all namespaces, as the chart's ClusterRole does.{}",
            if is_blind { " Until then, nothing else can be checked." } else { "" }
        );
        let mut findings: Vec<_> =
            denied.iter().map(|(action, message)| finding("MissingRight", action, message, &grant)).collect();
        findings.extend(stale.iter().filter(|kind| !denied.keys().any(|action| is_about(action, kind))).map(|kind| {
            finding(
                "StaleView",
                kind,
                "Berth's copy may be out of date, so new volumes are refused.",
                "Check the API server and Berth's log.",
            )
        }));
        if !is_blind {
            // The lock is taken for one check at a time.
            let checks: [Check<'_>; 6] =
                [&classes, &nodes_without_figures, &claims, &shared_domains, &unreadable_objects, &|facts| {
                    self.bypassing_pods(facts.index)
                }];
            findings.extend(checks.into_iter().flat_map(|check| cluster.read(check)));
            findings.extend(stuck_pods(cluster));
        }
        Ok(Diagnosis { healthy: findings.is_empty(), findings })
    }

    fn url(&self) -> String {
        format!(
            "/v1/doctor{}",
            self.scheduler.as_deref().map(|name| format!("?scheduler={}", in_url(name))).unwrap_or_default()
        )
    }
}

fn is_local(index: &Index, class: &ClassEntry) -> bool {
    !class.policy.ignored && index.locality_of(class) == Locality::Local
}

fn classes(Facts { index, .. }: Facts<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let local = index.classes().values().filter(|entry| is_local(index, entry));
    findings.extend(local.filter(|entry| !entry.class.waits_for_pod).map(|entry| {
        finding(
            "ImmediateBinding",
            format!("class {}", entry.class.name),
            "Its volumeBindingMode is Immediate, so a volume gets its node before any pod is scheduled.",
            "Create the class again with volumeBindingMode: WaitForFirstConsumer.",
        )
    }));
    let sourceless = index.classes().values().filter(|entry| entry.is_managed() && !entry.is_metered());
    findings.extend(sourceless.filter_map(|entry| Some((entry, entry.class.layout.as_ref()?.kind))).map(
        |(entry, kind)| {
            let problem = format!("The cluster serves no {kind}, so space is not checked.");
            finding("NoSource", format!("class {}", entry.class.name), problem, "Install the driver with its CRDs.")
        },
    ));
    for driver in index.drivers_that_check_capacity() {
        let its_classes: Vec<_> = (index.classes().values())
            .filter(|entry| entry.class.provisioner == *driver && entry.is_metered() && entry.concerns_berth())
            .collect();
        let problem = match its_classes.iter().find(|entry| !entry.evidence.has_capacity_objects) {
            _ if its_classes.is_empty() => continue,
            Some(entry) => format!("The scheduler's own capacity check is on, but class {} has no CSIStorageCapacity, so it refuses every node.", entry.class.name),
            None => "The scheduler's own capacity check is on. For pods that go through Berth it is redundant, and slow on many nodes.".into(),
        };
        let fix = "Once all of these pods go through Berth, set spec.storageCapacity to false on the CSIDriver.";
        findings.push(finding("BuiltInCheck", format!("CSIDriver {driver}"), problem, fix));
    }
    findings.extend(index.policies().classes.keys().filter(|name| !index.classes().contains_key(*name)).map(|name| {
        let hint = crate::text::suggestion(name, index.classes().keys().map(|name| &**name));
        finding(
            "UnknownClass",
            format!("class {name}"),
            format!("The configuration names it, but the cluster has no such class{hint}"),
            "Correct or remove the entry.",
        )
    }));
    findings
}

/// A node that has another pool of the same driver is taken to lack this one on purpose, unless all nodes lack it.
fn nodes_without_figures(Facts { index, .. }: Facts<'_>) -> Vec<Finding> {
    let control_plane = Name::from("node-role.kubernetes.io/control-plane");
    let nodes = nodes_by_name(index);
    let check = |class: &ClassEntry| {
        let has_figure = |id: &PoolId| index.pools().get(*id).is_some_and(|pool| pool.figure().is_some());
        let source = class.class.layout.as_ref().map_or(&*CAPACITY_OBJECTS, |layout| &layout.source);
        let runs_driver = |node: &NodeEntry| {
            node.pools
                .iter()
                .filter_map(|id| index.pools().get(*id))
                .any(|it| it.key.source == *source && it.figure().is_some())
        };
        let (with, without): (Vec<_>, Vec<_>) = nodes
            .iter()
            .map(|(_, node)| *node)
            .partition(|node| node.pools_for(&class.class.name).iter().any(has_figure));
        let expected = |entry: &&&NodeEntry| {
            class.class.allows(&entry.node)
                && (with.is_empty() || !(runs_driver(entry) || entry.node.labels.get(&control_plane).is_some()))
        };
        let names: Vec<_> = without.iter().filter(expected).map(|entry| &entry.node.name).collect();
        let fix =
            "Check that the driver runs there and has the class's pool, or leave the nodes out with allowedTopologies.";
        (!names.is_empty()).then(|| {
            finding(
                "NoFigure",
                format!("class {}", class.class.name),
                format!("No capacity is reported on {}.", some_of(&names)),
                fix,
            )
        })
    };
    let needs_figures =
        |class: &&ClassEntry| class.is_metered() && class.is_managed() && index.locality_of(class) >= Locality::Tied;
    index.classes().values().filter(needs_figures).filter_map(check).collect()
}

fn claims(facts @ Facts { index, .. }: Facts<'_>) -> Vec<Finding> {
    let mut largest = BTreeMap::<&Name, Bytes>::new();
    for standing in standings(facts) {
        for class in classes_of(facts, standing.id) {
            let size = largest.entry(&class.class.name).or_default();
            *size = standing.size.max(*size);
        }
    }
    let impossible = |ClaimEntry { claim, .. }: &ClaimEntry| {
        let class = index
            .class_of(claim)
            .filter(|class| class.concerns_berth() && !index.is_placed(claim) && claim.selected.is_none())?;
        let (size, cost) =
            (*largest.get(&class.class.name)?, Bytes::from(class.cost(claim.spec.bytes, claim.spec.shape.block)));
        let message = format!(
            "It needs {}, but the largest pool of class {} holds {}.",
            human(cost),
            class.class.name,
            human(size)
        );
        (cost > size).then(|| ClaimProblem::too_large(claim, message))
    };
    let mut all = claim_problems(facts);
    all.extend(index.claims().values().filter_map(impossible));
    all.sort_by(|a, b| (&a.claim, a.trouble).cmp(&(&b.claim, b.trouble)));
    all.into_iter().map(|it| finding(it.trouble.code(), format!("claim {}", it.claim), it.message, it.fix)).collect()
}

fn shared_domains(facts: Facts<'_>) -> Vec<Finding> {
    let describe = |(one, other, key): (&Reservation, &Reservation, &Name)| {
        let domain = facts.index.nodes().get(one.node()?)?.node.labels.get(key)?;
        let mut pair = [one, other];
        pair.sort_by_key(|it| &it.claim);
        let [a, b] = pair.map(Reservation::pod_key);
        let problem = format!(
            "Their claims {} and {} both have {key}={domain}, so only one of them can run.",
            pair[0].claim, pair[1].claim
        );
        Some(finding("ReplicasShareNode", format!("pods {a} and {b}"), problem, advice::ON_RIVALS))
    };
    clashes(facts)
        .into_iter()
        .filter_map(describe)
        .sorted_by(|a, b| a.subject.cmp(&b.subject))
        .dedup_by(|a, b| a.subject == b.subject)
        .collect()
}

/// Pods that no node would take even once all offers and holds have ended. It takes the lock for one pod at a time.
fn stuck_pods(cluster: &Cluster) -> Option<Finding> {
    let waiting = cluster.read(|Facts { index, .. }| {
        let waiting = index.pods().values().filter(|pod| pod.awaits_node() && !pod.claims.is_empty());
        waiting.map(|pod| pod.key.clone()).collect::<Vec<_>>()
    });
    let is_stuck = |key: &Key| {
        let (state, now) = cluster.lock();
        let facts @ Facts { index, .. } = state.facts(now);
        let Some(pod) = index.pods().find(key) else { return false };
        let inquiry = match Inquiry::open(facts, pod) {
            Opening::Ready(inquiry) => Some(inquiry),
            Opening::NotLocal => None,
            Opening::Undecided(_) => return false,
        };
        let checks = SchedulerChecks::new(index, pod, inquiry.as_ref().map_or(&[], |it| &it.space.needs));
        let lasts = |refusal: Refusal| !refusal.is_provisional() && refusal != Refusal::RoomHeld;
        let is_refused = |id| inquiry.as_ref().is_some_and(|it| it.is_local() && it.judge(id).is_err_and(lasts));
        let mut open = index.nodes().iter().filter(|(_, entry)| checks.allow(&entry.node)).peekable();
        (open.peek().is_some() || index.nodes().values().any(|entry| checks.blame_volumes(&entry.node)))
            && open.all(|(id, _)| is_refused(id))
    };
    let stuck: Vec<_> = waiting.into_iter().sorted().filter(is_stuck).collect();
    let fix = format!("Run `berth explain {}` to see what would help.", stuck.first()?);
    Some(finding("PodFitsNowhere", "pending pods", format!("No node suits the volumes of {}.", some_of(&stuck)), fix))
}

fn unreadable_objects(Facts { index, .. }: Facts<'_>) -> Vec<Finding> {
    let fix = "Correct the object; `berth serve --log-level debug` names the field.";
    index
        .unreadable()
        .map(|(kind, key)| finding("Unreadable", format!("{kind} {key}"), "Berth cannot decode it.", fix))
        .collect()
}

impl Doctor {
    fn bypassing_pods(&self, index: &Index) -> Vec<Finding> {
        let mut through_berth: BTreeSet<&str> =
            [CHART_SCHEDULER].into_iter().chain(self.scheduler.as_deref()).collect();
        let local = index.classes().values().filter(|class| class.is_managed() && is_local(index, class));
        let local: BTreeSet<_> = local.map(|entry| &entry.class.name).collect();
        let mut by_scheduler = BTreeMap::<&str, Vec<&Key>>::new();
        for pod in index.pods().values().filter(|pod| pod.is_active()) {
            let claims = || index.claims_of(pod);
            let is_local =
                |entry: &ClaimEntry| index.class_of(&entry.claim).is_some_and(|it| local.contains(&it.class.name));
            let placed_by_berth = |record: &Record| {
                record.reason == Cause::Placed && record.pod.as_ref().is_some_and(|it| it.uid == pod.uid)
            };
            if claims().filter_map(ClaimEntry::record).any(placed_by_berth) || pod.was_refused_by_berth() {
                through_berth.insert(&pod.scheduler);
            } else if claims().any(is_local) {
                by_scheduler.entry(&pod.scheduler).or_default().push(&pod.key);
            }
        }
        by_scheduler.retain(|scheduler, _| !through_berth.contains(scheduler));
        let describe = |(scheduler, mut pods): (&str, Vec<&Key>)| {
            pods.sort();
            let problem = format!(
                "These pods have local claims but bypass Berth, so they can be sent to a full disk: {}.",
                some_of(&pods)
            );
            let fix = format!(
                "Set schedulerName: {CHART_SCHEDULER} in their templates, or register Berth with that scheduler."
            );
            finding("BypassesBerth", format!("scheduler {scheduler}"), problem, fix)
        };
        by_scheduler.into_iter().map(describe).collect()
    }
}
