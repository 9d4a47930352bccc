//! Findings about pools.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Finding, finding, some_of};
use crate::diagnostics::{PoolProblem, PoolUsage, classes_of, disuse_of, pool_usages, problem_of_pool};
use crate::placement::capacity::{Allocation, Pool, ReportStatus};
use crate::placement::filters::Facts;
use crate::placement::index::Index;
use crate::placement::model::{Bytes, Key, Name, Ratio, Record};
use crate::quantity::human;

/// By how much a figure may miss a multiple: RAID keeps a little metadata beside each volume.
const TOLERANCE: f64 = 0.02;
/// What mirrors take.
const MIRRORS: [f64; 3] = [2.0, 3.0, 4.0];
/// What stripes with parity take. These are too near each other to be told from one pool.
const PARITIES: [f64; 4] = [1.25, 4.0 / 3.0, 1.5, 5.0 / 3.0];

pub fn problems(facts: Facts<'_>) -> Vec<Finding> {
    let describe = |it: PoolUsage<'_>| {
        let PoolProblem { code, message, fix } = problem_of_pool(facts, &it)?;
        Some(finding(code, format!("pool {} {}", it.place, it.key.name), message, fix))
    };
    pool_usages(facts).filter_map(describe).sorted_by(|a, b| a.id.cmp(&b.id)).collect()
}

/// For a class in which a pod waits for space.
pub fn unused_space(facts @ Facts { index, capacity, .. }: Facts<'_>, class: &Name, waiting: &Key) -> Option<Finding> {
    let pools =
        pool_usages(facts).filter(|it| classes_of(facts, it.id).any(|it| it.class.name == *class)).collect_vec();
    let parts = pools
        .iter()
        .flat_map(|it| capacity.same_store(it.id).flat_map(|(_, pool)| &pool.allocations).map(move |part| (it, part)));
    let unused = parts.filter(|(_, it)| it.volume().is_some_and(|volume| !volume.doomed));
    let unused = unused.filter_map(|(pool, it)| {
        Some((Reverse(it.bytes), it.owner.name(index)?, &pool.place, disuse_of(facts, it.owner)?))
    });
    let unused = unused.sorted_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1))).collect_vec();
    let all = unused.iter().map(|(bytes, ..)| Bytes::from(bytes.0)).reduce(|sum, bytes| sum + bytes)?;
    let named =
        unused.iter().map(|(bytes, name, place, why)| format!("{name} ({} on {place}, {why})", human(bytes.0.into())));
    let problem =
        format!("While pod {waiting} waits for space, nothing uses {}: {}.", human(all), some_of(&named.collect_vec()));
    Some(finding(
        "UnusedSpace",
        format!("class {class}"),
        problem,
        "Their data is intact. Ask its owners whether it is still needed, or add disk.",
    ))
}

/// What one pool says of one class in it.
struct Sample {
    place: Name,
    /// The figure and all volumes, each counted once.
    size: Bytes,
    of_class: Bytes,
    /// The multiples of the class's volumes that would explain why the pool has shrunk since a record.
    by_records: Vec<f64>,
    /// The one that would explain why it is smaller than the driver says. So would any other use of it.
    by_published: Option<f64>,
}

/// A class whose volumes take a multiple of their size, such as a mirrored one, makes its pools seem to shrink.
pub fn multiples(facts @ Facts { index, capacity, .. }: Facts<'_>) -> Vec<Finding> {
    let mut samples = BTreeMap::<(&Name, &Name), Vec<Sample>>::new();
    for PoolUsage { id, key, place, size, .. } in pool_usages(facts) {
        let store = capacity.same_store(id).map(|(_, pool)| pool).collect_vec();
        let is_settled = |it: &&Pool| {
            it.totals.confirmed_bytes == it.totals.committed() && it.totals.erased == 0 && it.hidden.is_none()
        };
        let volumes = store.iter().flat_map(|pool| &pool.allocations).filter(|it| it.showing == ReportStatus::Late);
        let by_class = volumes.filter_map(|it| Some((it.owner.volume(index)?.class.as_ref()?, it))).into_group_map();
        let published = store.first().and_then(|pool| pool.figure.as_ref()?.size);
        for class in classes_of(facts, id).map(|it| &it.class.name).filter(|_| store.iter().all(is_settled)) {
            let volumes = by_class.get(class).map_or(&[][..], Vec::as_slice);
            let (of_class, multiple) =
                (bytes_of(volumes.iter().copied()), |(fall, bytes): (Bytes, Bytes)| 1.0 + fall as f64 / bytes as f64);
            let by_records = falls_since_records(index, volumes, size).into_iter().map(multiple).collect();
            let by_published = published.map(|published| multiple((Bytes::from(published) - size, of_class)));
            let sample = Sample { place: place.clone(), size, of_class, by_records, by_published };
            samples.entry((class, &key.name)).or_default().push(sample);
        }
    }
    let describe = |((class, _), samples): ((&Name, &Name), Vec<Sample>)| {
        let (multiple, places) =
            MIRRORS.into_iter().chain(PARITIES).find_map(|it| Some((it, showing(it, &samples)?)))?;
        let configured = index.policies().of(class).multiplier;
        let wanted = (Ratio::new(multiple).times(configured.times(10_000)) as f64 / 100.0).ceil() / 100.0;
        let problem = format!(
            "By the figures of {}, each of its volumes takes {wanted} times its size, so pods can be sent to a full disk.",
            some_of(&places)
        );
        let fix = format!("If the class is mirrored or has parity, set classes.{class}.multiplier to {wanted}.");
        Some(finding("TakesAMultiple", format!("class {class}"), problem, fix))
    };
    samples.into_iter().filter_map(describe).dedup_by(|a, b| a.id == b.id).collect()
}

fn bytes_of<'a>(volumes: impl Iterator<Item = &'a Allocation>) -> Bytes {
    volumes.map(|it| Bytes::from(it.bytes)).sum()
}

/// How far the pool has fallen since the record with its largest size, and the volumes that were made since. The
/// record's own may have been in that size already.
fn falls_since_records(index: &Index, volumes: &[&Allocation], size: Bytes) -> Vec<(Bytes, Bytes)> {
    let record_of = |it: &Allocation| it.owner.claim(index)?.record();
    let records = volumes.iter().filter_map(|it| record_of(it));
    let Some(Record { time, pool_bytes: Some(then), .. }) =
        records.max_by_key(|it| (it.pool_bytes, std::cmp::Reverse(it.time)))
    else {
        return Vec::new();
    };
    let since =
        |test: &dyn Fn(&Record) -> bool| bytes_of(volumes.iter().copied().filter(|it| record_of(it).is_some_and(test)));
    [since(&|it| it.time >= *time), since(&|it| it.time > *time)].map(|bytes| (Bytes::from(*then) - size, bytes)).into()
}

/// The places that show a multiple, if enough do.
fn showing(multiple: f64, samples: &[Sample]) -> Option<Vec<&Name>> {
    let is_near = |other: &f64| (other - multiple).abs() <= TOLERANCE * (multiple - 1.0);
    let used = samples.iter().filter(|it| it.of_class > 0);
    let (direct, silent): (Vec<_>, Vec<_>) =
        used.partition(|it| it.by_records.iter().chain(&it.by_published).any(is_near));
    let distinct = |samples: &[&Sample]| samples.iter().map(|it| it.of_class).unique().count();
    let is_telling = MIRRORS.contains(&multiple) && direct.iter().any(|it| it.by_records.iter().any(is_near));
    let by_own = (is_telling || distinct(&direct) >= 2) && direct.len() >= silent.len();
    // Disks of one size hold different sums, and only the multiple makes them equal again.
    let whole = |it: &Sample| it.size as f64 + (multiple - 1.0) * it.of_class as f64;
    let spread = samples.iter().map(|it| it.of_class).minmax().into_option().map_or(0, |(least, most)| most - least);
    let are_equal = samples.iter().map(whole).minmax().into_option();
    let are_equal = are_equal.is_some_and(|(least, most)| most - least <= TOLERANCE * (multiple - 1.0) * spread as f64);
    let all = samples.iter().collect_vec();
    let witnesses = if by_own { direct } else { Some(all).filter(|all| are_equal && distinct(all) >= 3)? };
    Some(witnesses.into_iter().map(|it| &it.place).sorted().collect())
}
