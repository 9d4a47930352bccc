//! A seeded simulation of a cluster around the real decision core, on a virtual clock.
//!
//! `BERTH_HISTORIES` sets how many histories run, and `BERTH_SEED` replays one with its whole log.

mod api;
mod autoscaler;
mod dumps;
mod excuses;
mod extender;
mod oracle;
mod other_scheduler;
mod releases;
mod repairs;
mod room;
mod scheduler;
mod storage;
mod users;
mod world;

use std::sync::atomic::{AtomicU64, Ordering};

use oracle::{Broken, Fault};
use world::{Ablation, Tally, World};

const LOG_TAIL: usize = 40;

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

fn play(seed: u64, ablation: Option<Ablation>) -> Result<Tally, Fault> {
    World::new(seed, ablation, false).run()
}

/// Plays the history again, this time keeping its log.
fn story(seed: u64, lines: usize) -> String {
    let mut world = World::new(seed, None, true);
    let outcome = world.run();
    let log = world.log.unwrap_or_default();
    format!("{}\nBERTH_SEED={seed}: {outcome:?}", log[log.len().saturating_sub(lines)..].join("\n"))
}

#[test]
fn the_promises_hold_in_every_history() {
    let (first, histories) = (number_in("BERTH_SEED"), number_in("BERTH_HISTORIES"));
    if let (Some(seed), None) = (first, histories) {
        println!("{}", story(seed, usize::MAX));
        return assert!(play(seed, None).is_ok());
    }
    let (first, histories) = (first.unwrap_or(0), histories.unwrap_or(60));
    let next = AtomicU64::new(first);
    let worker = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let seeds = seeds.take_while(|seed| *seed < first + histories);
        let (mut total, mut faults) = (Tally::default(), Vec::new());
        for seed in seeds {
            match play(seed, None) {
                Ok(tally) => total.add(tally),
                Err(fault) => {
                    // A long run can be followed with `--nocapture`.
                    println!("BERTH_SEED={seed}: {fault:?}");
                    faults.push(seed);
                }
            }
        }
        (total, faults)
    };
    let (mut total, mut faults) = (Tally::default(), Vec::new());
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(worker)).collect();
        for (tally, found) in workers.into_iter().map(|worker| worker.join().unwrap()) {
            total.add(tally);
            faults.extend(found);
        }
    });
    faults.sort();
    if let Some(seed) = faults.first() {
        panic!("{}\n{} of {histories} histories failed: {faults:?}", story(*seed, LOG_TAIL), faults.len());
    }
    println!("{histories} clean histories: {total:?}");
    assert!(
        total.bound > histories
            && total.room_refusals > 0
            && total.evictions > 0
            && total.steered > 0
            && total.repairs > 0
            && total.left_waiting > 0
            && total.losses_named > 0
            && total.claims_released > 0,
        "the histories are too tame"
    );
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..3 {
        assert_eq!(story(seed, usize::MAX), story(seed, usize::MAX));
    }
}

fn finds(broken: Broken, ablation: Ablation) -> bool {
    (0..300).any(|seed| play(seed, Some(ablation)).is_err_and(|fault| fault.broken == broken))
}

#[test]
fn without_offers_a_pool_is_overcommitted() {
    assert!(finds(Broken::Overcommit, Ablation::Offers));
}

#[test]
fn without_the_size_estimate_a_pool_is_overcommitted() {
    assert!(finds(Broken::Overcommit, Ablation::SizeEstimate));
}

#[test]
fn without_stand_ins_a_rule_is_broken() {
    assert!(finds(Broken::Rule, Ablation::StandIns));
}

#[test]
fn without_records_a_rule_is_broken() {
    assert!(finds(Broken::Rule, Ablation::Records));
}

#[test]
fn without_holds_a_replica_loses_its_room() {
    assert!(finds(Broken::RoomLost, Ablation::Holds));
}

#[test]
fn without_reservation_pods_a_replica_loses_its_room() {
    assert!(finds(Broken::RoomLost, Ablation::ReservationPods));
}

#[test]
fn without_the_repair_a_replica_is_stranded() {
    assert!(finds(Broken::Stranded, Ablation::Repair));
}

#[test]
fn without_retain_a_release_erases_a_volume() {
    assert!(finds(Broken::Harm, Ablation::Retain));
}

#[test]
fn without_its_guard_a_release_takes_a_last_copy() {
    assert!(finds(Broken::Harm, Ablation::LastCopyGuard));
}
