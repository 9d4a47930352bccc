//! A gang's members wait for each other before any claim is pinned.

use itertools::Itertools;

use super::*;

const GANG: &str = "scheduling.x-k8s.io/pod-group";

fn member(cluster: &mut Cluster, name: &str, gib: u64) -> Json {
    cluster.submit(pod(name).label(GANG, "team"), "fast", gib)
}

#[test]
fn members_get_one_node_each_at_once_and_for_as_long_as_the_scheduler_waits() {
    let joins: [fn(Json) -> Json; 3] = [
        |pod| pod.label(GANG, "team"),
        |pod| pod.label("pod-group.scheduling.sigs.k8s.io", "team"),
        |pod| pod.spec(json!({"schedulingGroup": {"podGroupName": "team"}})),
    ];
    for join in joins {
        let mut cluster = Cluster::topolvm(&[100, 100]);
        let ([one, two], start) = (["one", "two"].map(|name| cluster.submit(join(pod(name)), "fast", 60)), cluster.now);
        assert_eq!(cluster.filter(&one), "ok gang");
        assert_eq!((cluster.filter(&two).as_str(), cluster.now), ("on-offer ok", start));
        cluster.wait(14 * 60);
        assert_eq!((["a", "b"].map(|node| cluster.room("fast", node)), cluster.reads), ([40, 40], 2));
        cluster.wait(61);
        assert_eq!(["a", "b"].map(|node| cluster.room("fast", node)), [100, 100]);
    }
}

#[test]
fn a_gang_that_fits_together_passes_in_every_order() {
    // Only 70 + 30, 50 + 40 and 60 fill these disks.
    for order in [70, 30, 50, 40, 60].into_iter().permutations(5) {
        let mut cluster = Cluster::topolvm(&[100, 90, 60]);
        let members = Vec::from_iter(order.iter().map(|gib| member(&mut cluster, &format!("of-{gib}"), *gib)));
        assert!(members.iter().all(|it| cluster.filter(it).contains("ok")), "{order:?}");
    }
}

#[test]
fn a_member_leaves_the_only_node_that_another_could_use() {
    let limits: [fn(Json) -> Json; 2] =
        [|pod| pod.spec(json!({"nodeSelector": {HOSTNAME: "a"}})), |pod| pod.needing_cpus(8)];
    for limit in limits {
        let mut cluster = Cluster::topolvm(&[100, 70]);
        cluster.edit(NODES, "b", |node| node.with_cpus(4));
        let [one, two] = ["one", "two"].map(|name| member(&mut cluster, name, 60));
        cluster.put(limit(two));
        assert_eq!(cluster.filter(&one), "gang ok");
    }
}

#[test]
fn a_gang_of_the_same_name_in_another_namespace_is_another_gang() {
    let mut cluster = Cluster::configured("strategy: spread", &[100, 50]);
    let worker = member(&mut cluster, "worker", 40);
    member(&mut cluster, "other/trainer", 70);
    assert_eq!(cluster.filter(&worker), "ok gang");
}

/// `one` has been passed node `a`, and waits for `two`.
fn incomplete() -> (Cluster, Json, Json) {
    let mut cluster = Cluster::topolvm(&[100]);
    let [one, two] = [("one", 60), ("two", 10)].map(|(name, gib)| member(&mut cluster, name, gib));
    cluster.filter(&one);
    let urgent = cluster.submit(pod("urgent").priority(10), "fast", 80);
    (cluster, two, urgent)
}

#[test]
fn a_gang_that_is_not_complete_yields_to_a_more_important_pod_alone() {
    let (mut cluster, _, urgent) = incomplete();
    assert_eq!(cluster.filter(&urgent), "on-offer");
    assert_eq!(cluster.writes_within(3), ["wake urgent-data"]);
    assert_eq!(cluster.verdict(&urgent.clone().priority(0)), "on-offer");
    assert_eq!(cluster.filter(&urgent), "ok");
}

#[test]
fn a_gang_whose_pins_are_on_their_way_does_not_yield() {
    let (mut cluster, _, urgent) = incomplete();
    cluster.put_unseen(cluster.get(CLAIMS, "one-data").pinned_to("a"));
    cluster.wait(3);
    assert_eq!(cluster.filter(&urgent), "on-offer");

    let (mut cluster, two, urgent) = incomplete();
    cluster.wait(3);
    cluster.filter(&two);
    assert_eq!(cluster.filter(&urgent), "on-offer");
}

#[test]
fn a_gang_that_has_yielded_is_not_completed_onto_a_full_disk() {
    let (mut cluster, two, urgent) = incomplete();
    cluster.wait(3);
    cluster.filter(&urgent);
    cluster.pin("urgent-data", "a");
    assert_eq!(cluster.filter(&two), "undecided");
    cluster.edit(PODS, "one", |it| it.unschedulable("the gang has timed out"));
    cluster.wait(2);
    assert_eq!(cluster.filter(&two), "ok");
}

#[test]
fn members_keep_apart_if_they_prefer_to() {
    let apart = json!([{"weight": 100, "podAffinityTerm": term(HOSTNAME, "db")}]);
    let rule = json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}}});
    let member = |name| pod(name).label("app", "db").label(GANG, "team").spec(rule.clone());
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let [one, two] = ["one", "two"].map(|name| cluster.submit(member(name), "fast", 1));
    assert_eq!(cluster.filter(&one), "ok gang");
    assert_eq!(cluster.filter(&two), "gang ok");
}

#[test]
fn members_do_not_wait_for_each_other_to_spread() {
    let rule = json!({"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "db"}}});
    let mut cluster = Cluster::topolvm(&[100, 100]);
    for (name, verdict) in [("one", "ok gang"), ("two", "spread ok"), ("three", "ok gang")] {
        let member = pod(name).label("app", "db").label(GANG, "team");
        let (member, asked) = (cluster.submit(member.spreading(rule.clone()), "fast", 1), cluster.now);
        assert_eq!((cluster.filter(&member).as_str(), cluster.now), (verdict, asked));
        (0..3).for_each(|_| cluster.tick());
    }
}
