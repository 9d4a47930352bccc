//! The scheduler shows Berth a sample of the nodes, here `a` and `b`, and Berth steers pods to the others.

use super::*;

const FULL: &str = "no-space no-space";

fn cluster(free: &[u64]) -> Cluster {
    let mut cluster = Cluster::topolvm(free);
    for name in &NODE_NAMES[..free.len()] {
        cluster.edit(NODES, name, |node| node.with_cpus(8));
    }
    cluster.sampled(2)
}

fn preferring(pod: Json, node: &str) -> Json {
    let term = json!({"weight": 10, "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}});
    pod.spec(json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}))
}

impl Cluster {
    /// The scheduler's attempt at a pod as it is now, and Berth's writes in the second after.
    fn attempt(&mut self, pod: &str) -> (String, String) {
        (self.filter(&self.get(PODS, pod)), self.writes_within(1).join(", "))
    }
}

#[test]
fn a_pod_that_the_sample_refuses_is_steered_and_its_space_is_kept() {
    let mut cluster = cluster(&[10, 10, 10, 100]);
    let [one, two] = ["one", "two"].map(|name| cluster.submit(pod(name), "fast", 60));
    assert_eq!(cluster.verdict(&one), FULL);
    assert_eq!(cluster.writes_within(1), [""; 0], "a dry run steers nothing");
    assert_eq!([cluster.filter(&one), cluster.filter(&two)], [FULL; 2]);
    assert_eq!(cluster.writes_within(2), ["steer one to d"]);
}

#[test]
fn a_pod_is_not_steered_to_a_node_that_the_scheduler_would_refuse() {
    let running = |name| bare_pod(name).label("app", name).phase("Running");
    let obstacles: [(Step, Json); 5] = [
        (|it| it.edit(NODES, "c", |node| node.tainted("dedicated", "NoSchedule")), pod("db")),
        (|it| it.put(bare_pod("busy").needing_cpus(8).bound_to("c")), pod("db").needing_cpus(1)),
        (|it| it.put(bare_pod("first").needing_cpus(8).nominated_to("c")), pod("db").needing_cpus(1)),
        (|_| {}, pod("db").avoiding(term(HOSTNAME, "foe"))),
        (|_| {}, pod("db").seeking(term(HOSTNAME, "friend"))),
    ];
    for (prepare, db) in obstacles {
        let mut cluster = cluster(&[10, 10, 100, 900]);
        cluster.put(running("foe").bound_to("c"));
        cluster.put(running("friend").bound_to("d"));
        prepare(&mut cluster);
        cluster.submit(db, "fast", 60);
        assert_eq!(cluster.attempt("db").1, "steer db to d");
    }
}

#[test]
fn nodes_that_the_scheduler_does_not_take_are_tried_in_turn_and_the_nomination_is_withdrawn() {
    let mut cluster = cluster(&[10, 10, 100, 900]);
    cluster.submit(pod("db"), "fast", 60);
    assert_eq!([(); 3].map(|()| cluster.attempt("db").1), ["steer db to c", "steer db to d", ""]);
    assert!(cluster.writes_within(30).contains(&"unmark db and its nomination".into()));
}

#[test]
fn a_nomination_that_the_failed_attempt_takes_off_is_written_again() {
    let mut cluster = cluster(&[10, 10, 100]);
    let db = cluster.submit(pod("db"), "fast", 60);
    cluster.attempt("db");
    cluster.put(db);
    assert_eq!(cluster.writes_within(1), ["steer db to c"]);
}

#[test]
fn a_refused_pod_is_woken_by_space_outside_its_sample() {
    let mut cluster = cluster(&[10, 10, 10]);
    cluster.submit(pod("db"), "fast", 60);
    assert_eq!(cluster.attempt("db"), (FULL.into(), "".into()));
    cluster.report("c", 100);
    assert_eq!(cluster.writes_within(2), ["wake db-data"]);
}

#[test]
fn nobody_is_evicted_while_a_node_outside_the_sample_is_free() {
    for (free_on_d, useful) in [(100, &[][..]), (10, &["c"])] {
        let mut cluster = cluster(&[10, 10, 100, free_on_d]);
        cluster.put(bare_pod("cheap").needing_cpus(8).bound_to("c"));
        let db = cluster.submit(pod("db").needing_cpus(1).priority(10), "fast", 60);
        assert_eq!(cluster.filter(&db), FULL);
        assert_eq!(cluster.preempt(&db, &[("c", &["cheap"])]), useful);
    }
}

#[test]
fn a_nomination_that_arrives_between_filter_and_preempt_has_not_been_tried() {
    let mut cluster = cluster(&[10, 10, 100, 100]);
    cluster.put(bare_pod("cheap").needing_cpus(8).bound_to("c"));
    let db = cluster.submit(pod("db").needing_cpus(1).priority(10), "fast", 60);
    cluster.filter(&db);
    let nominated = db.nominated_to("d");
    assert!(cluster.preempt(&nominated, &[("c", &["cheap"])]).is_empty());

    // In the next attempt the scheduler's own filters refuse every node, so it calls only preempt.
    assert_eq!(cluster.preempt(&nominated, &[("c", &["cheap"])]), ["c"]);
}

#[test]
fn a_pod_is_steered_to_where_it_could_preempt_unless_the_scheduler_finds_victims_itself() {
    for (priority, finds_victims, writes) in [(10, false, &["steer db to c"][..]), (10, true, &[]), (0, false, &[])] {
        let mut cluster = cluster(&[10, 10, 100]);
        cluster.put(bare_pod("cheap").needing_cpus(8).bound_to("c"));
        let db = cluster.submit(pod("db").needing_cpus(1).priority(priority), "fast", 60);
        cluster.filter(&db);
        if finds_victims {
            cluster.preempt(&db, &[("c", &["cheap"])]);
        }
        assert_eq!(cluster.writes_within(1), writes);
    }
}

#[test]
fn a_pod_is_steered_to_the_node_that_its_victims_have_left() {
    let mut cluster = cluster(&[10, 10, 100]);
    cluster.put(bare_pod("cheap").needing_cpus(8).bound_to("c"));
    let db = cluster.submit(pod("db").needing_cpus(1).priority(10), "fast", 60);
    cluster.filter(&db);
    assert_eq!(cluster.preempt(&db, &[("c", &["cheap"])]), ["c"]);
    cluster.delete(PODS, "cheap");
    assert_eq!(cluster.attempt("db").1, "steer db to c");
}

#[test]
fn a_pod_is_not_steered_again_to_where_the_schedulers_victims_free_no_space() {
    let mut cluster = cluster(&[10, 10, 100]);
    cluster.put(bare_pod("cheap").needing_cpus(8).bound_to("c"));
    cluster.run(pod_with("job", &[claim("template", "fast", 80)]), "fast", 80, "c");
    cluster.report("c", 20);
    cluster.wait(60);
    let db = cluster.submit(pod("db").needing_cpus(1).priority(10), "fast", 60);
    cluster.filter(&db);
    assert_eq!(cluster.writes_within(1), ["steer db to c"]);
    assert!(cluster.preempt(&db, &[("c", &["cheap"])]).is_empty());
    cluster.wait(60);
    cluster.put(db);
    assert_eq!(cluster.attempt("db"), (FULL.into(), String::new()));
}

#[test]
fn a_pod_is_not_steered_again_to_where_the_scheduler_has_found_no_victims() {
    let mut cluster = cluster(&[10, 10, 100]);
    cluster.put(bare_pod("cheap").needing_cpus(8).bound_to("c"));
    let db = cluster.submit(pod("db").needing_cpus(1).priority(10), "fast", 60);
    assert_eq!(cluster.attempt("db").1, "steer db to c");
    cluster.filter(&db.clone().nominated_to("c"));
    cluster.wait(60);
    cluster.put(db);
    assert_eq!(cluster.attempt("db"), (FULL.into(), String::new()));
}

#[test]
fn a_new_volume_goes_to_a_preferred_node_outside_the_sample() {
    let near_web = json!([{"weight": 1, "podAffinityTerm": term(HOSTNAME, "web")}]);
    let near_web = json!({"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": near_web}}});
    for (db, verdict, writes) in [
        (preferring(pod("db"), "c"), "steered steered", "steer db to c"),
        (pod("db").spec(near_web), "steered steered", "steer db to c"),
        (preferring(pod("db"), "b"), "ok ok", ""),
        (preferring(pod("db"), "d"), "ok ok", ""),
    ] {
        let mut cluster = cluster(&[100, 100, 100, 10]);
        cluster.put(bare_pod("web").label("app", "web").bound_to("c"));
        cluster.submit(db, "fast", 60);
        assert_eq!(cluster.attempt("db"), (verdict.into(), writes.into()));
    }
}

#[test]
fn a_preference_costs_one_attempt_even_if_no_nomination_can_be_written() {
    let mut cluster = cluster(&[100, 100, 100]);
    cluster.rejects = |key| &*key.name == "db";
    cluster.submit(preferring(pod("db"), "c"), "fast", 60);
    assert_eq!(cluster.attempt("db").0, "steered steered");
    assert!(cluster.writes_within(5).contains(&"wake db-data".into()));
    assert_eq!(cluster.attempt("db").0, "ok ok");
}
