//! OpenEBS LocalPV: LVM's groups and thin pools, and ZFS.

use super::*;

const LVM: &str = "local.csi.openebs.io";
const ZFS: &str = "zfs.csi.openebs.io";

fn lvm(config: &str, parameters: Value, groups: &[Value]) -> Cluster {
    Cluster::new(config, [node("a"), class("lvm", LVM, parameters), lvm_node("a", groups)])
}

fn zfs_node(name: &str, free: u64) -> Json {
    object("zfs.openebs.io/v1", "ZFSNode", name).with(json!({"pools": [{"name": "tank", "free": free, "used": "1Gi"}]}))
}

fn provision_in(cluster: &mut Cluster, claim: &str, group: &str) {
    cluster.provision_as(claim, |it| it.spec(json!({"csi": {"volumeAttributes": {"openebs.io/volgroup": group}}})));
}

#[test]
fn sizes_go_up_to_whole_mib_and_above_one_gib_to_whole_gib_and_lvm_takes_whole_extents() {
    let sizes = [(1, 4 * MI, MI), (50 * MI, 52 * MI, 50 * MI), (GI, GI, GI), (GI + 1, 2 * GI, 2 * GI)];
    for (request, of_lvm, of_zfs) in sizes {
        let mut cluster = Cluster::new(
            "",
            [class("lvm", LVM, json!({})), class("zfs", ZFS, json!({"poolname": "tank", "fstype": "zfs"}))],
        );
        for (name, short) in [("a", 0), ("b", 1)] {
            cluster.put(node(name));
            cluster.put(lvm_node(name, &[json!({"name": "data", "free": of_lvm - short})]));
            cluster.put(zfs_node(name, of_zfs - short));
        }
        for class in ["lvm", "zfs"] {
            let pod = pod_with("db", &[claim("it", class, 0).requesting(request)]);
            assert_eq!(cluster.verdict(&pod), "ok no-space", "{class} {request}");
        }
    }
}

/// As on a real volume group: the LVMNode follows a burst after most of a minute, and its capacity object after two.
#[test]
fn a_burst_is_counted_exactly_while_both_reports_are_late() {
    let mut cluster = lvm("", json!({"volgroup": "data"}), &[group("data", 100, 100)]);
    cluster.put(capacity("a", "lvm", (HOSTNAME, "a"), 100));
    cluster.put(pod("small"));
    cluster.put(claim("small-data", "lvm", 0).requesting("50Mi").pinned_to("a"));
    cluster.provision("small-data");
    cluster.run(pod("large"), "lvm", 60, "a");
    let free = 40 * GI - 52 * MI;
    let reports = [
        lvm_node("a", &[json!({"name": "data", "size": "100Gi", "free": free})]),
        capacity("a", "lvm", (HOSTNAME, "a"), 39),
    ];
    for report in reports {
        cluster.wait(55);
        cluster.put(report);
        let reports =
            Vec::from_iter(crate::diagnostics::pool_usages(cluster.facts()).map(|it| (it.size, it.available)));
        assert_eq!(reports, [((100 * GI).into(), free.into())]);
    }
}

#[test]
fn parameters_choose_groups_as_the_driver_does() {
    let groups = [group("data", 10, 10), group("data-2", 20, 20), group("mydata", 30, 30), group("other", 40, 40)];
    for (parameters, room) in [
        (json!({}), 40),
        (json!({"volgroup": "data"}), 10),
        (json!({"VolGroup": "data-2"}), 20),
        (json!({"volgroup": "data.*"}), 20),
        (json!({"vgpattern": "data"}), 30),
        (json!({"vgpattern": "other", "volgroup": "data"}), 10),
        (json!({"volgroup": "missing"}), 0),
        (json!({"vgpattern": "("}), 0),
    ] {
        assert_eq!(lvm("", parameters.clone(), &groups).room("lvm", "a"), room, "{parameters}");
    }
}

#[test]
fn groups_are_never_added_up() {
    let mut cluster = lvm("", json!({}), &[group("one", 60, 60), group("two", 60, 60)]);
    assert_eq!(cluster.room("lvm", "a"), 60);
    assert_eq!(cluster.verdict(&asking(&[("lvm", 60), ("lvm", 60)])), "ok");
    assert_eq!(cluster.verdict(&asking(&[("lvm", 40), ("lvm", 40), ("lvm", 40)])), "no-space");
}

#[test]
fn a_claim_is_expected_in_the_fullest_group_until_its_pv_says_otherwise() {
    let mut cluster = lvm("", json!({}), &[group("large", 100, 100), group("small", 50, 50)]);
    cluster.place(pod("db"), "lvm", 40, "a");
    assert_eq!(cluster.room("lvm", "a"), 100);
    provision_in(&mut cluster, "db-data", "large");
    assert_eq!(cluster.room("lvm", "a"), 60);
}

#[test]
fn a_read_only_group_takes_nothing() {
    let locked = merged(group("locked", 100, 100), json!({"permissions": 1}));
    assert_eq!(lvm("", json!({}), &[locked, group("open", 20, 20)]).room("lvm", "a"), 20);
}

#[test]
fn max_lv_counts_volumes_that_are_not_reported_yet() {
    let limited = |count, free| [merged(group("data", 100, free), json!({"maxLv": 3, "lvCount": count}))];
    let mut cluster = lvm("", json!({}), &limited(1, 100));
    assert_eq!(cluster.verdict(&asking(&[("lvm", 1); 3])), "volume-limit");
    cluster.run(pod("one"), "lvm", 10, "a");
    assert_eq!(cluster.verdict(&asking(&[("lvm", 1); 2])), "volume-limit");
    cluster.put(lvm_node("a", &limited(2, 90)));
    let two = cluster.submit(pod("two"), "lvm", 10);
    assert_eq!(cluster.filter(&two), "ok");
    assert_eq!(cluster.verdict(&asking(&[("lvm", 1)])), "on-offer");
    cluster.pin("two-data", "a");
    assert_eq!(cluster.verdict(&asking(&[("lvm", 1)])), "volume-limit");
}

#[test]
fn thin_volumes_count_against_the_group_until_the_thin_pool_exists() {
    for (config, before, after) in [("", 80, 30), ("thinOvercommitRatio: 2", 180, 80)] {
        let mut cluster = lvm(config, json!({"thinProvision": "yes"}), &[group("data", 100, 100)]);
        cluster.put(class("thick", LVM, json!({})));
        cluster.place(pod("db"), "lvm", 20, "a");
        assert_eq!(cluster.room("lvm", "a"), before);
        provision_in(&mut cluster, "db-data", "data");
        let thin = json!({"thinPools": [{"name": "data_thinpool", "size": "50Gi", "free": "50Gi"}]});
        cluster.put(lvm_node("a", &[merged(group("data", 100, 50), thin)]));
        cluster.wait(120);
        assert_eq!([cluster.room("lvm", "a"), cluster.room("thick", "a")], [after, 50]);
    }
}

#[test]
fn a_thin_pool_that_is_written_full_takes_no_more() {
    let thin = json!({"thinPools": [{"name": "data_thinpool", "size": "50Gi", "free": "5Gi"}]});
    assert_eq!(lvm("", json!({"thinProvision": "yes"}), &[merged(group("data", 100, 50), thin)]).room("lvm", "a"), 5);
}

#[test]
fn a_thin_volume_goes_to_the_fullest_group_even_if_another_has_room() {
    let mut cluster = lvm("", json!({"thinProvision": "yes"}), &[group("one", 100, 100), group("two", 100, 20)]);
    assert_eq!(cluster.room("lvm", "a"), 20);
}

#[test]
fn a_thin_pin_moves_when_another_group_becomes_the_fullest() {
    let mut cluster = lvm("", json!({"thinProvision": "yes"}), &[group("one", 100, 100), group("two", 100, 60)]);
    cluster.place(pod("db"), "lvm", 20, "a");
    cluster.put(lvm_node("a", &[group("one", 100, 50), group("two", 100, 60)]));
    assert_eq!(cluster.room("lvm", "a"), 30);
}

#[test]
fn a_zfs_node_is_named_after_the_nodes_id_and_a_dataset_after_its_pool() {
    let nodes = [node("a").label("openebs.io/nodeid", "b"), node("b").label("openebs.io/nodeid", "rack-7")];
    let others = [
        zfs_node("b", 10 * GI),
        zfs_node("rack-7", 20 * GI),
        class("zfs", ZFS, json!({"poolname": "tank/k8s", "fstype": "zfs"})),
    ];
    let mut cluster = Cluster::new("", nodes.into_iter().chain(others));
    assert_eq!([cluster.room("zfs", "a"), cluster.room("zfs", "b")], [10, 20]);
}

#[test]
fn only_thick_zfs_volumes_reserve_space() {
    for (parameters, room) in [
        (json!({"fstype": "ext4"}), 58),
        (json!({"fstype": "ext4", "volblocksize": "4k"}), 54),
        (json!({"fstype": "zfs"}), 100),
        (json!({"fstype": "zfs", "thinprovision": "no"}), 60),
        (json!({"fstype": "ext4", "thinProvision": "yes"}), 100),
    ] {
        let zfs = class("zfs", ZFS, merged(parameters.clone(), json!({"poolname": "tank"})));
        let mut cluster = Cluster::new("", [node("a"), zfs_node("a", 100 * GI), zfs]);
        let db = cluster.submit(pod("db"), "zfs", 40);
        cluster.filter(&db);
        assert_eq!(cluster.room("zfs", "a"), room, "on offer: {parameters}");
        cluster.pin("db-data", "a");
        cluster.provision("db-data");
        assert_eq!(cluster.room("zfs", "a"), room, "made: {parameters}");
    }
}

#[test]
fn volumes_stay_in_their_groups_while_the_lvm_node_is_made_again() {
    let mut cluster = lvm("", json!({}), &[group("one", 100, 100), group("two", 100, 100)]);
    cluster.put(class("second", LVM, json!({"volgroup": "two"})));
    cluster.place(pod("db"), "lvm", 40, "a");
    cluster.wait(5);
    provision_in(&mut cluster, "db-data", "two");
    let reported = lvm_node("a", &[group("one", 100, 100), group("two", 100, 60)]);
    cluster.put(reported.clone());
    cluster.wait(120);
    cluster.delete("lvmnodes", "a");
    assert_eq!(cluster.verdict(&asking(&[("lvm", 1)])), "no-figure");
    cluster.put(reported);
    assert_eq!([cluster.room("lvm", "a"), cluster.room("second", "a")], [100, 60]);
}

#[test]
fn a_waiting_claim_lands_before_an_eviction_frees_its_better_group() {
    let mut cluster = lvm("", json!({}), &[group("small", 40, 40), group("large", 70, 70)]);
    cluster.put(class("large", LVM, json!({"volgroup": "large"})));
    cluster.place(pod_with("job", &[claim("template", "lvm", 40)]), "lvm", 40, "a");
    provision_in(&mut cluster, "job-data", "small");
    cluster.put(lvm_node("a", &[group("small", 40, 0), group("large", 70, 70)]));
    cluster.wait(100);
    let urgent = cluster.submit(pod("urgent").priority(10), "large", 40);
    cluster.place(pod("other"), "lvm", 40, "a");
    assert!(cluster.preempt(&urgent, &[("a", &["job"])]).is_empty());

    // However long that takes, it keeps the pod from no other node.
    cluster.put(node("b"));
    cluster.put(lvm_node("b", &[group("large", 70, 70)]));
    assert_eq!(cluster.preempt(&urgent, &[("a", &["job"]), ("b", &["victim"])]), ["b"]);
}

#[test]
fn a_waiting_claim_keeps_its_group_and_no_other_while_the_size_is_in_doubt() {
    for (other, class_of_waiting, need, verdict) in [(10, "lvm", 20, "no-space"), (500, "data", 100, "ok")] {
        let groups = |free| [group("other", other, other), group("data", 50, free)];
        let mut cluster = lvm("", json!({}), &groups(50));
        cluster.put(class("data", LVM, json!({"volgroup": "data"})));
        cluster.rejects = |_| true;
        cluster.place(pod("old"), "lvm", 10, "a");
        provision_in(&mut cluster, "old-data", "data");
        cluster.put(lvm_node("a", &groups(40)));
        cluster.wait(100);
        cluster.restart();
        cluster.place(pod("waiting"), class_of_waiting, 40, "a");
        // Just after a start, Berth cannot tell whether the report has risen for this volume already.
        cluster.edit(VOLUMES, "pv-old-data", |it| it.phase("Released"));
        assert_eq!(cluster.verdict(&asking(&[("lvm", need)])), verdict);
    }
}

#[test]
fn a_claim_with_a_choice_does_not_count_against_a_group_that_it_would_never_take() {
    let classes =
        [class("any", LVM, json!({"vgpattern": "^vg"})), class("large", LVM, json!({"volgroup": "vg-large"}))];
    let groups = lvm_node("a", &[group("vg-large", 200, 200), group("vg-small", 60, 60)]);
    let mut cluster = Cluster::new("", classes.into_iter().chain([node("a"), groups]));
    assert_eq!([60, 61].map(|gib| cluster.verdict(&asking(&[("any", gib), ("large", 180)]))), ["ok", "no-space"]);
}

#[test]
fn many_claims_fit_on_every_equal_node_unless_some_order_would_fail() {
    let groups = ["one", "two", "three", "four"].map(|name| group(name, 100, 100));
    let nodes = (0..500).flat_map(|at| [node(&format!("n{at}")), lvm_node(&format!("n{at}"), &groups)]);
    let mut cluster = Cluster::new("", nodes.chain([class("lvm", LVM, json!({}))]));
    let mut verdicts = |sizes: &[u64]| {
        let verdict = cluster.verdict(&asking(&Vec::from_iter(sizes.iter().map(|gib| ("lvm", *gib)))));
        Vec::from_iter(std::collections::BTreeSet::from_iter(verdict.split(' ').map(String::from)))
    };
    assert_eq!(verdicts(&Vec::from_iter(10..22)), ["ok"]);
    assert_eq!(verdicts(&[90, 91, 92, 93, 5]), ["ok"]);
    assert_eq!(verdicts(&[60, 60, 60, 60, 40, 40, 40, 40]), ["no-space"]);
}

#[test]
fn a_thin_pool_that_is_not_reported_is_what_the_group_lacks_beyond_its_thick_volumes() {
    let thin = class("thin", LVM, json!({"volgroup": "data", "thinProvision": "yes"}));
    let mut cluster =
        Cluster::new("", [node("a"), thin, class("thick", LVM, json!({})), lvm_node("a", &[group("data", 100, 30)])]);
    cluster.run(pod("thick"), "thick", 20, "a");
    cluster.run(pod("thin"), "thin", 10, "a");
    cluster.put(lvm_node("a", &[group("data", 100, 10)]));
    cluster.wait(100);
    assert_eq!([cluster.room("thin", "a"), cluster.room("thick", "a")], [60, 10]);
    cluster.place(pod("more"), "thin", 45, "a");
    assert_eq!([cluster.room("thin", "a"), cluster.room("thick", "a")], [15, 10]);
    cluster.place(pod("last"), "thick", 6, "a");
    assert_eq!(
        (cluster.room("thin", "a"), cluster.room("thick", "a"), cluster.pools()),
        (15, 4, vec!["data 100 thick,thin".into()])
    );
    assert!(cluster.reasons(&asking(&[("thin", 16)]))[0].contains("thinOvercommitRatio"));
    assert_eq!(cluster.problems(), [""; 0]);
}

#[test]
fn a_group_that_lacks_a_disk_takes_nothing_and_needs_a_person() {
    let broken = merged(group("data", 200, 199), json!({"missingPvCount": 1}));
    let mut cluster = Cluster::new("", [node("a"), class("lvm", LVM, json!({})), lvm_node("a", &[broken])]);
    assert_eq!((cluster.room("lvm", "a"), cluster.findings()), (0, vec!["PoolBroken/pool/a/data".into()]));
}

#[test]
fn a_zfs_pattern_may_take_the_roomiest_pool_or_the_least_used() {
    for (scheduler, used, room) in
        [("CapacityWeighted", 0, 100), ("CapacityWeighted", 50, 50), ("SpaceWeighted", 50, 100)]
    {
        let thick =
            |name, parameters| class(name, ZFS, merged(parameters, json!({"fstype": "zfs", "thinprovision": "no"})));
        let classes = [
            thick("any", json!({"poolpattern": "^tank", "scheduler": scheduler})),
            thick("small", json!({"poolname": "tank-b"})),
        ];
        let pools = json!([{"name": "tank-a", "free": 200 * GI, "used": used * GI}, {"name": "tank-b", "free": 100 * GI, "used": GI}]);
        let mut cluster =
            Cluster::new("", classes.into_iter().chain([node("a"), zfs_node("a", 0).with(json!({"pools": pools}))]));
        cluster.place(pod("db"), "any", 50, "a");
        assert_eq!(cluster.room("small", "a"), room, "{scheduler} {used}");
    }
}

#[test]
fn the_clone_of_a_zvol_reserves_nothing_and_must_have_its_size() {
    let mut cluster =
        Cluster::new("", [node("a"), zfs_node("a", 200 * GI), class("zfs", ZFS, json!({"poolname": "tank"}))]);
    cluster.run(pod("golden"), "zfs", 100, "a");
    let clone = |name, gib| {
        claim(name, "zfs", gib).spec(json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "golden-data"}}))
    };
    cluster.put(clone("first", 100).pinned_to("a"));
    assert_eq!(cluster.room("zfs", "a"), 96);
    assert_eq!([100, 101].map(|gib| cluster.judge(pod_with("test", &[clone("it", gib)]))), ["yes", "no claim"]);
}
