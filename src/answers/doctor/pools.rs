//! Findings about pools: broken or full ones, space that nothing uses, and classes that need a multiplier.
//!
//! A pool's size is estimated as its free bytes plus its volumes, so volumes that take more than their size make it
//! seem to shrink. For example, a claim's record says 1000Gi, volumes of 100Gi have been made since, and the estimate is
//! now 900Gi. They took 1 + 100/100 = 2 times their size, as a mirror does.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Observation, Subject, some_of, with_moves};
use crate::diagnostics::{PoolProblem, PoolUsage, classes_of, disuse_of, pool_usages, problem_of_pool};
use crate::placement::capacity::{Allocation, Pool, ReportStatus};
use crate::placement::filters::Facts;
use crate::placement::index::{Index, PoolId, Reach};
use crate::placement::model::{Bytes, Key, Name, Ratio, Record};
use crate::quantity::human;
use crate::simulation::ClusterSnapshot;
use crate::text::in_shell;

/// By what share of its overhead a measured multiple may be off: RAID keeps a little metadata beside each volume.
const TOLERANCE: f64 = 0.02;
/// The multiples of their size that mirrored volumes take.
const MIRRORS: [f64; 3] = [2.0, 3.0, 4.0];
/// The multiples that stripes with parity take. These are too near each other to be told from one pool.
const PARITIES: [f64; 4] = [1.25, 4.0 / 3.0, 1.5, 5.0 / 3.0];

pub fn problems(snapshot: &mut ClusterSnapshot) -> Vec<Observation> {
    let facts = snapshot.facts();
    let describe = |usage: PoolUsage<'_>| {
        let PoolProblem { code, message, fix, shortfall } = problem_of_pool(facts, &usage)?;
        let pool = Subject::Pool { node: usage.place.clone(), name: usage.key.name.clone() };
        let observation =
            Observation { bytes_left: usage.available, ..Observation::new(code, pool.clone(), message, fix) };
        let is_down = facts.index.nodes().find(&usage.place).is_some_and(|entry| entry.node.unreachable);
        let causes = is_down.then_some(Subject::Node(usage.place)).into_iter().chain([pool]);
        Some((observation.following(causes), shortfall))
    };
    let fullest_first = pool_usages(facts).sorted_by(|a, b| (a.available, &a.place).cmp(&(b.available, &b.place)));
    let all = fullest_first.filter_map(describe).collect();
    with_moves(snapshot, all)
}

/// `None` for a pool that several nodes share.
pub fn pool_subject(Facts { index, .. }: Facts<'_>, pool: PoolId) -> Option<Subject> {
    let key = &index.pools().get(pool)?.key;
    let Reach::One(node) = index.nodes().reach(&key.node_selector) else { return None };
    Some(Subject::Pool { node: index.nodes().get(node)?.node.name.clone(), name: key.name.clone() })
}

/// A volume that nothing uses.
struct UnusedVolume {
    name: String,
    bytes: Bytes,
    /// Its name, size and node, and why it is unused.
    description: String,
}

/// Lists the unused volumes, the largest first, in the pools of a class in which the pod `waiting` lacks space.
pub fn unused_space(
    facts @ Facts { index, capacity, .. }: Facts<'_>,
    class: &Name,
    waiting: &Key,
) -> Option<Observation> {
    let is_of_class = |usage: &PoolUsage<'_>| classes_of(facts, usage.id).any(|entry| entry.class.name == *class);
    let mut unused = Vec::new();
    for usage in pool_usages(facts).filter(is_of_class) {
        for allocation in capacity.same_store(usage.id).flat_map(|(_, pool)| &pool.allocations) {
            if allocation.volume().is_some_and(|volume| !volume.is_being_deleted)
                && let Some(name) = allocation.owner.name(index)
                && let Some(why) = disuse_of(facts, allocation.owner)
            {
                let bytes = Bytes::from(allocation.bytes);
                let description = format!("{name} ({} on {}, {why})", human(bytes), usage.place);
                unused.push(UnusedVolume { name, bytes, description });
            }
        }
    }
    if unused.is_empty() {
        return None;
    }
    unused.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.name.cmp(&b.name)));
    let total = unused.iter().map(|volume| volume.bytes).sum();
    let named = unused.iter().map(|volume| &volume.description).collect_vec();
    let problem = format!("While pod {waiting} waits for space, nothing uses {}: {}.", human(total), some_of(&named));
    let fix = "Their data is intact. Ask its owners whether it is still needed, or add disk.";
    let command = format!("berth pools --claims --class {}", in_shell(class));
    Some(Observation::new("UnusedSpace", Subject::Class(class.clone()), problem, fix).with_command(command))
}

/// What one pool says of one class in it.
struct Sample {
    place: Name,
    /// The pool's estimated size: its free bytes and all volumes, each counted once.
    size: Bytes,
    /// The bytes of the class's volumes in the pool.
    of_class: Bytes,
    /// The multiples of the class's volumes that would explain why the pool has shrunk since a record.
    by_records: Vec<f64>,
    /// The multiple that would explain why the pool is smaller than the driver says. So would any other use of the pool.
    by_published: Option<f64>,
}

/// Reports each class whose volumes take a multiple of their size, such as a mirrored one.
pub fn multiples(facts @ Facts { index, capacity, .. }: Facts<'_>) -> Vec<Observation> {
    let mut samples = BTreeMap::<(&Name, &Name), Vec<Sample>>::new();
    for PoolUsage { id, key, place, size, .. } in pool_usages(facts) {
        let store = capacity.same_store(id).map(|(_, pool)| pool).collect_vec();
        let is_settled = |pool: &&Pool| {
            pool.totals.confirmed_bytes == pool.totals.committed() && pool.totals.erased == 0 && pool.hidden.is_none()
        };
        if !store.iter().all(is_settled) {
            continue;
        }
        let volumes =
            store.iter().flat_map(|pool| &pool.allocations).filter(|volume| volume.report_status == ReportStatus::Late);
        let by_class =
            volumes.filter_map(|volume| Some((volume.owner.volume(index)?.class.as_ref()?, volume))).into_group_map();
        let published = store.first().and_then(|pool| pool.reported.as_ref()?.size);
        for class in classes_of(facts, id).map(|entry| &entry.class.name) {
            let volumes = by_class.get(class).map_or(&[][..], Vec::as_slice);
            let of_class = bytes_of(volumes.iter().copied());
            let by_records = multiples_by_records(index, volumes, size);
            let by_published = published.map(|published| multiple_for(Bytes::from(published) - size, of_class));
            let sample = Sample { place: place.clone(), size, of_class, by_records, by_published };
            samples.entry((class, &key.name)).or_default().push(sample);
        }
    }
    let describe = |((class, _), samples): ((&Name, &Name), Vec<Sample>)| {
        let (multiple, places) = MIRRORS
            .into_iter()
            .chain(PARITIES)
            .find_map(|multiple| Some((multiple, places_showing(multiple, &samples)?)))?;
        let configured = index.policies().of(class).multiplier;
        let wanted = (Ratio::new(multiple).times(configured.times(10_000)) as f64 / 100.0).ceil() / 100.0;
        let problem = format!(
            "By the free space on {}, each of its volumes takes {wanted} times its size, so pods can be sent to a full disk.",
            some_of(&places)
        );
        let fix = format!("If the class is mirrored or has parity, set classes.{class}.multiplier to {wanted}.");
        Some(Observation::new("TakesAMultiple", Subject::Class(class.clone()), problem, fix))
    };
    samples.into_iter().filter_map(describe).collect()
}

fn bytes_of<'a>(volumes: impl Iterator<Item = &'a Allocation>) -> Bytes {
    volumes.map(|it| Bytes::from(it.bytes)).sum()
}

/// The multiple of their size that volumes of `volume_bytes` take, if they are why a pool has shrunk by `shrinkage`.
fn multiple_for(shrinkage: Bytes, volume_bytes: Bytes) -> f64 {
    1.0 + shrinkage as f64 / volume_bytes as f64
}

/// The multiples that would explain how far the pool has shrunk since the record with its largest size.
///
/// There are two, with and without that record's own volume, as it may have been in the recorded size already.
fn multiples_by_records(index: &Index, volumes: &[&Allocation], size: Bytes) -> Vec<f64> {
    let record_of = |volume: &Allocation| volume.owner.claim(index)?.record();
    let records = volumes.iter().filter_map(|volume| record_of(volume));
    let Some(Record { time, pool_bytes: Some(recorded_size), .. }) =
        records.max_by_key(|record| (record.pool_bytes, Reverse(record.time)))
    else {
        return Vec::new();
    };
    let multiple_of = |is_since: &dyn Fn(&Record) -> bool| {
        let made_since = volumes.iter().copied().filter(|volume| record_of(volume).is_some_and(is_since));
        multiple_for(Bytes::from(*recorded_size) - size, bytes_of(made_since))
    };
    vec![multiple_of(&|record| record.time >= *time), multiple_of(&|record| record.time > *time)]
}

/// The places whose pools show that the class takes `multiple`, or `None` if the evidence is too weak.
fn places_showing(multiple: f64, samples: &[Sample]) -> Option<Vec<&Name>> {
    let tolerance = TOLERANCE * (multiple - 1.0);
    let is_near = |other: &f64| (other - multiple).abs() <= tolerance;
    let distinct_sums = |samples: &[&Sample]| samples.iter().map(|sample| sample.of_class).unique().count();

    // Pools show it by themselves if at least half of the used ones agree. One record is enough only for a mirror.
    let used = samples.iter().filter(|sample| sample.of_class > 0);
    let (agreeing, others): (Vec<_>, Vec<_>) =
        used.partition(|sample| sample.by_records.iter().chain(&sample.by_published).any(is_near));
    let is_recorded_mirror =
        MIRRORS.contains(&multiple) && agreeing.iter().any(|sample| sample.by_records.iter().any(is_near));
    let shown_singly = (is_recorded_mirror || distinct_sums(&agreeing) >= 2) && agreeing.len() >= others.len();

    // Pools show it together if they hold different sums, and only the multiple makes their disks equal in size.
    let disk_size = |sample: &Sample| sample.size as f64 + (multiple - 1.0) * sample.of_class as f64;
    let spread =
        samples.iter().map(|sample| sample.of_class).minmax().into_option().map_or(0, |(least, most)| most - least);
    let disk_sizes = samples.iter().map(disk_size).minmax().into_option();
    let are_equal = disk_sizes.is_some_and(|(least, most)| most - least <= tolerance * spread as f64);
    let all = samples.iter().collect_vec();

    let witnesses = if shown_singly {
        agreeing
    } else if are_equal && distinct_sums(&all) >= 3 {
        all
    } else {
        return None;
    };
    Some(witnesses.into_iter().map(|it| &it.place).sorted().collect())
}
