//! Two classes draw on one store, and each has a capacity object that is updated in its own time.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::tests::seeded;

const CLASS_NAMES: [&str; 2] = ["one", "two"];
const SIZE: u64 = 200;

fn reported(class: &str, gib: u64) -> Json {
    capacity(class, class, (HOSTNAME, "a"), gib)
}

fn store(provisioner: &str, kinds: [&str; 2]) -> Cluster {
    let classes = CLASS_NAMES.iter().zip(kinds).map(|(name, kind)| class(name, provisioner, json!({"kind": kind})));
    Cluster::new("", classes.chain([node("a")]).chain(CLASS_NAMES.map(|name| reported(name, SIZE))))
}

fn rooms(cluster: &mut Cluster) -> [u64; 2] {
    CLASS_NAMES.map(|class| cluster.room(class, "a"))
}

fn erase(cluster: &mut Cluster, pod: &str) {
    cluster.delete(PODS, pod);
    cluster.delete(CLAIMS, &format!("{pod}-data"));
    cluster.edit(VOLUMES, &format!("pv-{pod}-data"), |it| it.phase("Released"));
    cluster.delete(VOLUMES, &format!("pv-{pod}-data"));
}

#[test]
fn one_classs_deletion_is_usable_by_the_other_at_once() {
    let mut cluster = store("csi.example.com", ["x", "x"]);
    let report = |cluster: &mut Cluster, free| CLASS_NAMES.into_iter().for_each(|it| cluster.put(reported(it, free)));
    for name in ["first", "second"] {
        cluster.run(pod(name), "one", 50, "a");
    }
    report(&mut cluster, 100);
    erase(&mut cluster, "first");
    report(&mut cluster, 150);
    cluster.run(pod("third"), "two", 60, "a");
    report(&mut cluster, 90);
    erase(&mut cluster, "second");
    report(&mut cluster, 140);
    assert_eq!(rooms(&mut cluster), [140, 140]);
}

#[test]
fn a_report_that_is_many_seconds_late_takes_no_volume_twice() {
    let mut cluster = store("csi.example.com", ["x", "x"]);
    cluster.run(pod("db"), "one", 40, "a");
    cluster.place(pod("waiting"), "one", 10, "a");
    cluster.put(reported("one", 160));
    cluster.wait(8);
    cluster.put(reported("two", 160));
    assert_eq!(rooms(&mut cluster), [150, 150]);
}

#[test]
fn the_hostpath_drivers_kind_names_the_store() {
    for (kinds, expected) in [(["fast", "fast"], [160, 160]), (["fast", "slow"], [160, 200])] {
        let mut cluster = store("hostpath.csi.k8s.io", kinds);
        cluster.place(pod("db"), "one", 40, "a");
        assert_eq!(rooms(&mut cluster), expected);
    }
}

#[derive(Clone, Debug)]
struct Change {
    class: usize,
    /// A new volume's size, or `None` to erase the class's oldest.
    gib: Option<u64>,
    /// In seconds: until each class's report is measured, and until the next change.
    delays: [u64; 2],
    pause: u64,
}

fn change() -> impl Strategy<Value = Change> {
    (0..2_usize, proptest::option::weighted(0.65, 1..5_u64), [0..9_u64, 0..9_u64], 0..6_u64)
        .prop_map(|(class, tens, delays, pause)| Change { class, gib: tens.map(|tens| tens * 10), delays, pause })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn all_free_space_is_usable_as_soon_as_both_reports_show_it(
        changes in vec(change(), 1..10), is_known in any::<bool>(),
    ) {
        let mut cluster = store(if is_known { "hostpath.csi.k8s.io" } else { "csi.example.com" }, ["x", "x"]);
        let (mut volumes, mut due) = (BTreeMap::new(), Vec::new());
        let free = |volumes: &BTreeMap<_, u64>| SIZE - volumes.values().sum::<u64>();
        let last = Change { class: 0, gib: Some(SIZE + 1), delays: [0, 0], pause: 9 };
        for (index, Change { class, gib, delays, pause }) in changes.into_iter().chain([last]).enumerate() {
            match (gib, volumes.keys().find(|(own, _)| *own == class).copied()) {
                (Some(gib), _) if gib <= free(&volumes) => {
                    cluster.run(pod(&format!("db-{index}")), CLASS_NAMES[class], gib, "a");
                    volumes.insert((class, index), gib);
                }
                (None, Some(oldest)) => {
                    erase(&mut cluster, &format!("db-{}", oldest.1));
                    volumes.remove(&oldest);
                }
                _ => {}
            }
            due.extend(CLASS_NAMES.into_iter().zip(delays));
            for _ in 0..pause {
                for (class, _) in due.extract_if(.., |(_, delay)| *delay == 0) {
                    cluster.put(reported(class, free(&volumes)));
                }
                due.iter_mut().for_each(|(_, delay)| *delay -= 1);
                cluster.wait(1);
            }
        }
        prop_assert_eq!(rooms(&mut cluster), [free(&volumes); 2]);
    }
}
