//! What would let a refused pod in. Nothing here may cost data that could be intact, the pod's own or another's.

use itertools::Itertools;

use super::{NodeVerdict, PoolView};
use crate::answers::exclusion::SchedulerChecks;
use crate::answers::largest_below;
use crate::placement::index::Index;
use crate::placement::judge::{Doubt, Inquiry};
use crate::placement::model::Pod;
use crate::quantity::{exact, human};
use crate::survey::advice_on_loss;

const MOST_OF_A_KIND: usize = 3;

pub const ON_RIVALS: &str = "Relax the rule that keeps them apart, or copy one pod's data to a volume on another node.";

pub fn on_doubt(doubt: &Doubt) -> String {
    match doubt {
        Doubt::UnseenClaim(claim) => format!("Create claim {claim}, or correct its name in the pod."),
        Doubt::UnseenClass(class) => {
            format!("Create StorageClass {class}, or give the pod a claim of a class that exists.")
        }
        Doubt::UnsureClaim(claim) => {
            format!("Look at claim {claim}. If it is terminating, its data is safe only if its PV's policy is Retain.")
        }
        Doubt::UnseenOrigin(claim) => format!("Check that the dataSource of claim {claim} exists and is bound."),
        Doubt::GangDisplaced => "Wait: the scheduler places the gang afresh once its members have timed out.".into(),
        Doubt::Stale(_) | Doubt::TooManyOffers => "Check Berth's log and its connection to the API server.".into(),
    }
}

pub fn on_lost_volumes(index: &Index, pod: &Pod) -> Vec<String> {
    let claims = index.claims_of(pod).unique_by(|entry| &entry.claim.key);
    claims.filter_map(|entry| index.lost_volume(&entry.claim).map(advice_on_loss)).collect()
}

pub fn on_confinement(checks: &SchedulerChecks<'_>) -> Vec<String> {
    let advise = |(claim, site): &(_, _)| {
        format!("Add or restore a node with {site}, which can use the volume of claim {claim}.")
    };
    checks.confining.iter().take(MOST_OF_A_KIND).map(advise).collect()
}

/// Berth refuses every node that the scheduler would consider. `within_reach` says if a node can use the pod's volumes.
pub fn on_refusals(inquiry: &Inquiry<'_>, all: &[NodeVerdict], within_reach: impl Fn(&str) -> bool) -> Vec<String> {
    let nodes: Vec<_> = all.iter().filter(|it| it.excluded_by_scheduler.is_none()).collect();
    let refused_for = |codes: &'static [&str]| {
        nodes.iter().filter(move |it| it.code.as_deref().is_some_and(|code| codes.contains(&code)))
    };
    let mut advice = Vec::new();

    let short = |pool: &PoolView| pool.need_bytes.saturating_sub(pool.available_bytes);
    let pools = refused_for(&["no-space"]).flat_map(|node| node.pools.iter().map(move |pool| (node, pool)));
    if let Some((node, pool)) = pools.filter(|(_, pool)| short(pool) > 0).min_by_key(|(_, pool)| short(pool)) {
        let short = human(short(pool).into());
        let smaller = largest_request(inquiry, pool).map(|bytes| format!(", or ask for at most {}", exact(bytes)));
        advice.push(format!("Add {short} to pool {} on {}{}.", pool.pool, node.node, smaller.unwrap_or_default()));
    }

    let bars = nodes.iter().filter_map(|node| node.barred_by.as_ref());
    let absent = bars.clone().filter_map(|bar| Some((bar, bar.held_until.as_ref()?))).unique_by(|(bar, _)| &bar.claim);
    advice.extend(absent.take(MOST_OF_A_KIND).map(|(bar, until)| {
        format!("Wait: unless pod {} returns, its hold on {} ends at {until}.", bar.pod, bar.node)
    }));
    advice.extend(
        bars.map(|bar| &bar.topology_key)
            .unique()
            .map(|key| format!("Add a node with room and a new value of {key}, or relax the pod's rule.")),
    );

    let sourceless = inquiry.ties.iter().filter(|tie| tie.node.is_none() && tie.by_origin);
    advice.extend(sourceless.map(|tie| format!("Bring back the node that has the source of claim {}.", tie.claim)));
    let excluded = all
        .iter()
        .filter(|it| it.fits && within_reach(&it.node))
        .filter_map(|it| Some((&it.node, it.excluded_by_scheduler.as_ref()?)));
    advice.extend(excluded.take(MOST_OF_A_KIND).map(|(node, cause)| {
        format!("Let the pod onto {node}, which suits its volumes. The scheduler excludes it: {cause}.")
    }));
    for (codes, text) in [
        (
            &["no-figure"][..],
            "Check that the driver runs on the nodes without a figure, and that the class names a pool that they have.",
        ),
        (&["volume-too-large"], "Ask for less than the driver's maximumVolumeSize."),
        (&["volume-limit"], "Raise the volume group's maxLv."),
        (&["undecided"], "Run `berth doctor`: a claim on that node cannot be decoded."),
        (&["reserved"], "Wait for the nominated pod to start, or give this one a higher priority."),
        (
            &["driver-refused"],
            "Look for use of the pool that its figure does not show. Berth tries again when that changes.",
        ),
        (&["on-offer", "being-freed"], "Wait: Berth wakes the pod when the space is settled."),
    ] {
        advice.extend(refused_for(codes).next().map(|_| text.to_owned()));
    }
    advice
}

/// For a pod with one new claim, a round size that fits after the driver's rounding and the class's multiplier.
fn largest_request(inquiry: &Inquiry<'_>, pool: &PoolView) -> Option<u64> {
    let [need] = &inquiry.space.needs[..] else { return None };
    let fits = |bytes| need.class.cost(bytes, need.spec.shape.block) <= pool.available_bytes;
    let largest = largest_below(need.spec.bytes, fits);
    let unit = if largest >= 10 << 30 { 1 << 30 } else { 1 << 20 };
    Some(largest - largest % unit).filter(|bytes| *bytes > 0)
}
