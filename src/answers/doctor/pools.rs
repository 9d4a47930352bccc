//! Findings about pools.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Finding, finding, some_of};
use crate::placement::capacity::{Allocation, Pool, Showing};
use crate::placement::index::Index;
use crate::placement::judge::Facts;
use crate::placement::model::{Bytes, Name, Ratio, Record};
use crate::survey::{Standing, standings};

/// By how much a figure may miss a multiple: RAID keeps a little metadata beside each volume.
const TOLERANCE: f64 = 0.02;
/// What mirrors take.
const MIRRORS: [f64; 3] = [2.0, 3.0, 4.0];
/// What stripes with parity take. These are too near each other to be told from one pool.
const PARITIES: [f64; 4] = [1.25, 4.0 / 3.0, 1.5, 5.0 / 3.0];

pub fn defects(facts: Facts<'_>) -> Vec<Finding> {
    let describe = |Standing { id, key, place, .. }: Standing<'_>| {
        let figure = facts.capacity.pool(id)?.figure.as_ref().filter(|figure| !figure.is_thin())?;
        let problem = format!("It {}, so it takes no new volume.", figure.defect?);
        let fix = format!("Look at the pool on {place}, and at the log of the driver there.");
        Some(finding("PoolBroken", format!("pool {place} {}", key.name), problem, fix))
    };
    standings(facts).filter_map(describe).sorted_by(|a, b| a.id.cmp(&b.id)).collect()
}

/// What one pool says of one class in it.
struct Sample {
    place: Name,
    /// The figure and all volumes, each counted once.
    size: Bytes,
    of_class: Bytes,
    /// Multiples of the class's volumes that would explain why the pool is smaller than it was, or than it says.
    explaining: Vec<f64>,
}

/// A class whose volumes take a multiple of their size, such as a mirrored one, makes its pools seem to shrink.
pub fn multiples(facts @ Facts { index, capacity, .. }: Facts<'_>) -> Vec<Finding> {
    let mut samples = BTreeMap::<(&Name, &Name), Vec<Sample>>::new();
    for Standing { id, key, place, size, .. } in standings(facts) {
        let store = capacity.same_store(id).map(|(_, pool)| pool).collect_vec();
        let is_settled =
            |it: &&Pool| it.totals.sure == it.totals.committed() && it.totals.erased == 0 && it.hidden.is_none();
        let volumes = store.iter().flat_map(|pool| &pool.allocations).filter(|it| it.showing == Showing::Late);
        let by_class = volumes.filter_map(|it| Some((it.payer.volume(index)?.class.as_ref()?, it))).into_group_map();
        let published = store.first().and_then(|pool| pool.figure.as_ref()?.size);
        for (class, volumes) in by_class.into_iter().filter(|_| store.iter().all(is_settled)) {
            let of_class = bytes_of(volumes.iter().copied());
            let by_published = published.map(|published| (Bytes::from(published) - size, of_class));
            let falls = by_published.into_iter().chain(falls_since_records(index, &volumes, size));
            let explaining = falls.map(|(fall, bytes)| 1.0 + fall as f64 / bytes as f64).collect();
            samples.entry((class, &key.name)).or_default().push(Sample {
                place: place.clone(),
                size,
                of_class,
                explaining,
            });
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
    let record_of = |it: &Allocation| it.payer.claim(index)?.record();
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
    let (direct, silent): (Vec<_>, Vec<_>) = samples.iter().partition(|it| it.explaining.iter().any(is_near));
    let distinct = |samples: &[&Sample]| samples.iter().map(|it| it.of_class).unique().count();
    let by_own = distinct(&direct) >= if MIRRORS.contains(&multiple) { 1 } else { 2 } && direct.len() >= silent.len();
    // Disks of one size hold different sums, and only the multiple makes them equal again.
    let whole = |it: &Sample| it.size as f64 + (multiple - 1.0) * it.of_class as f64;
    let spread = samples.iter().map(|it| it.of_class).minmax().into_option().map_or(0, |(least, most)| most - least);
    let are_equal = samples.iter().map(whole).minmax().into_option();
    let are_equal = are_equal.is_some_and(|(least, most)| most - least <= TOLERANCE * (multiple - 1.0) * spread as f64);
    let all = samples.iter().collect_vec();
    let witnesses = if by_own { direct } else { Some(all).filter(|all| are_equal && distinct(all) >= 3)? };
    Some(witnesses.into_iter().map(|it| &it.place).sorted().collect())
}
