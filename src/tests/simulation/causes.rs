//! Each of the scheduler's filters, who is to blame, and what would help.

use super::*;

fn small() -> Json {
    bare_pod("new").needing_cpus(1)
}

#[test]
fn resources_are_counted_as_the_scheduler_counts_them() {
    let mut cluster = cluster(&[100]);
    cluster.occupy("busy", 5, "a");
    cluster.put(bare_pod("done").needing_cpus(3).bound_to("a").phase("Succeeded"));
    cluster.put(bare_pod("leaving").needing_cpus(3).bound_to("a").terminating());
    for (requests, expected) in [
        (json!({"cpu": 3}), "yes"),
        (json!({"cpu": "3001m"}), "no resources"),
        (json!({"cpu": 4, "memory": "1Ti"}), "no resources resources"),
        (json!({"nvidia.com/gpu": 1}), "no resources"),
        (json!({"topolvm.io/capacity": 1}), "yes"),
    ] {
        assert_eq!(cluster.judge(bare_pod("new").needing(requests.clone())), expected, "{requests}");
    }
}

#[test]
fn a_node_that_does_not_say_what_it_has_is_not_checked_and_the_answer_says_so() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(bare_pod("new").needing(json!({"cpu": 1000, "nvidia.com/gpu": 1})));
    let answer = cluster.explain("new");
    assert_eq!(answer["fits"], true);
    assert_eq!(answer["unchecked"], json!(["CPU and memory: no allocatable resources are given for a."]));
}

#[test]
fn ports_taints_cordons_and_node_rules() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("proxy").needing_cpus(0).on_host_port(80).bound_to("a"));
    assert_eq!(cluster.judge(small().on_host_port(80)), "no host-port");
    assert_eq!(cluster.judge(small().on_host_port(81)), "yes");
    assert_eq!(cluster.judge(small().spec(json!({"nodeSelector": {"disk": "nvme"}}))), "no node-rules");

    cluster.edit(NODES, "a", |node| node.tainted("dedicated", "NoSchedule"));
    assert_eq!([small(), small().tolerating("dedicated")].map(|pod| cluster.judge(pod)), ["no taint", "yes"]);

    let cordon = "node.kubernetes.io/unschedulable";
    cluster.edit(NODES, "a", |node| node.tainted(cordon, "NoSchedule").spec(json!({"unschedulable": true})));
    assert_eq!([small(), small().tolerating(cordon)].map(|pod| cluster.judge(pod)), ["no cordoned", "yes"]);
}

#[test]
fn anti_affinity_works_both_ways_between_pods_without_claims() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("shy").label("app", "shy").avoiding(term(ZONE, "loud")).bound_to("a"));
    assert_eq!(cluster.judge(small().label("app", "loud")), "no anti-affinity");
    assert_eq!(cluster.judge(small().avoiding(term(HOSTNAME, "shy"))), "no anti-affinity");
    assert_eq!(cluster.judge(small().avoiding(term("rack", "shy"))), "yes");
    assert_eq!(cluster.judge(small().label("app", "quiet")), "yes");
}

#[test]
fn affinity_needs_a_neighbour_unless_the_pod_is_the_first_of_its_group() {
    let mut cluster = cluster(&[100, 100]);
    let seeking = |app| small().label("app", app).seeking(term(ZONE, "cache"));
    assert_eq!(["web", "cache"].map(|app| cluster.judge(seeking(app))), ["no affinity", "yes"]);
    cluster.put(bare_pod("cache").label("app", "cache").needing_cpus(8).bound_to("a"));
    assert_eq!(cluster.judge(seeking("cache")), "no affinity resources");
    cluster.edit(NODES, "b", |node| node.label(ZONE, "zone-a"));
    assert_eq!(cluster.judge(seeking("web")), "yes");
}

#[test]
fn spread_counts_the_domains_that_the_pods_policies_leave() {
    let mut cluster = cluster(&[100, 100]);
    cluster.put(bare_pod("web-0").label("app", "web").bound_to("a"));
    cluster.edit(NODES, "b", |node| node.tainted("dedicated", "NoSchedule"));
    let spread = |more| small().label("app", "web").spreading(merged(term(ZONE, "web"), more));
    assert_eq!(cluster.judge(spread(json!({}))), "no spread taint");
    assert_eq!(cluster.judge(spread(json!({"maxSkew": 2}))), "yes");
    assert_eq!(cluster.judge(spread(json!({"nodeTaintsPolicy": "Honor"}))), "yes");
    assert_eq!(cluster.judge(spread(json!({"nodeTaintsPolicy": "Honor", "minDomains": 2}))), "no spread taint");
}

#[test]
fn the_schedulers_own_capacity_check_needs_an_object_for_the_node() {
    let mut cluster = cluster(&[100]);
    cluster.put(csi_driver("topolvm.io", false).spec(json!({"storageCapacity": true})));
    assert_eq!(cluster.judge(asking(&[("fast", 10)])), "no no-capacity-object");
    cluster.put(capacity("a", "fast", (HOSTNAME, "a"), 100));
    assert_eq!(cluster.judge(asking(&[("fast", 10)])), "yes");
}

#[test]
fn what_cannot_be_known_is_named() {
    let mut cluster = cluster(&[100]);
    let with_device = small().spec(json!({"resourceClaims": [{"name": "gpu"}], "schedulerName": "volcano"}));
    assert_eq!(cluster.judge(with_device.clone().needing_cpus(9)), "no resources");
    cluster.put(with_device);
    let answer = cluster.explain("new");
    assert_eq!((&answer["verdict"], &answer["fits"]), (&json!("unknown"), &json!(true)));
    assert_eq!(column(&answer["unknowns"], "id"), ["UnjudgedField/Pod/resourceClaims", "UnknownScheduler/volcano"]);
}

#[test]
fn a_pod_that_may_evict_is_not_stuck() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("dear").needing_cpus(3).priority(5).bound_to("a"));
    cluster.occupy("cheap", 4, "a");
    let urgent = |cpus| bare_pod("new").needing_cpus(cpus).priority(5);
    assert_eq!(cluster.judge(urgent(6)), "no resources");
    assert_eq!(cluster.judge(urgent(5).spec(json!({"preemptionPolicy": "Never"}))), "no resources");
    cluster.put(urgent(5));
    assert_eq!(cluster.explain("new")["summary"], "fits on 0 of 1 nodes, but may evict: default/cheap on a would do");
    assert_eq!(cluster.findings(), [""; 0]);
}

#[test]
fn whoever_has_the_cpu_is_named_and_is_moved_if_another_node_has_room() {
    let mut cluster = cluster(&[100, 100]);
    cluster.place(pod("db").needing_cpus(6), "fast", 10, "a");
    cluster.put(bare_pod("agent").needing_cpus(1).owned_by("DaemonSet").bound_to("a"));
    cluster.occupy("encoder", 5, "a");
    let answer = cluster.explain("db");
    assert_eq!(answer["obstacles"][0]["heldBy"], json!(["default/encoder (5)", "default/agent (1)"]));
    assert_eq!(answer["advice"], json!(["Move pod default/encoder off a, or ask for at most 2 of cpu."]));
    cluster.occupy("other", 5, "b");
    let advice = &cluster.explain("db")["advice"][0];
    assert!(advice.as_str().unwrap().starts_with("Stop pod default/encoder on a"), "{advice}");
}

#[test]
fn a_pod_that_can_stay_after_all_is_not_said_to_move() {
    let mut cluster = cluster(&[100]);
    let asking = |name, cpu: &str, memory: &str| {
        bare_pod(name).spec(json!({"containers": [{"resources": {"requests": {"cpu": cpu, "memory": memory}}}]}))
    };
    cluster.put(asking("busy", "4", "1Gi").bound_to("a"));
    cluster.put(asking("large", "3", "200Gi").bound_to("a"));
    cluster.put(asking("new", "2", "100Gi"));
    let advice = cluster.explain("new")["advice"][0].to_string();
    assert!(advice.contains("Stop pod default/large on a") && !advice.contains("default/busy"), "{advice}");
}

#[test]
fn disk_is_advised_only_where_the_pod_would_then_run() {
    let mut cluster = cluster(&[90, 40]);
    cluster.put(bare_pod("loud").label("app", "loud").bound_to("a"));
    cluster.submit(pod("db").avoiding(term(HOSTNAME, "loud")), "fast", 100);
    assert_eq!(cluster.explain("db")["advice"], json!(["Add 60Gi to pool ssd on b, or ask for at most 40Gi."]));
    cluster.report("b", 100);
    assert_eq!(cluster.explain("db")["fits"], true);
}

#[test]
fn the_disk_that_is_advised_covers_a_headroom_that_grows_with_it() {
    let mut cluster = Cluster::configured("headroom: 50%", &[100]);
    cluster.submit(pod("db"), "fast", 80);
    assert_eq!(cluster.explain("db")["advice"][0], "Add 60Gi to pool ssd on a, or ask for at most 50Gi.");
}

#[test]
fn a_remedy_ends_every_cause_on_its_node() {
    let mut cluster = cluster(&[50]);
    cluster.edit(NODES, "a", |node| node.tainted("dedicated", "NoSchedule"));
    cluster.submit(pod("db"), "fast", 60);
    let advice = "Let the pod tolerate the taint dedicated of a and add 10Gi to pool ssd on a, \
                  or let the pod tolerate the taint dedicated of a and ask for at most 50Gi.";
    assert_eq!(cluster.explain("db")["advice"], json!([advice]));
}

#[test]
fn a_node_in_a_new_zone_is_advised_only_if_the_pod_could_go_there() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("db-0").label("app", "db").bound_to("a"));
    let mut advice = |pod: Json| {
        cluster.put(pod.avoiding(term(ZONE, "db")));
        cluster.explain("new")["advice"].to_string()
    };
    assert!(advice(small()).contains("Add an empty node like a, with a new value of topology.kubernetes.io/zone."));
    assert!(!advice(small().spec(json!({"nodeSelector": {ZONE: "zone-a"}}))).contains("Add"));
}

#[test]
fn doctor_finds_a_set_that_can_never_be_complete_before_its_last_pod_exists() {
    let mut cluster = cluster(&[100, 100]);
    let set = |replicas| stateful_set("db", replicas, bare_pod("db").avoiding(term(ZONE, "db")), &[("fast", 10)]);
    cluster.put(set(2));
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.put(set(3));
    assert_eq!(cluster.findings(), ["SetCanNeverBeComplete/statefulset/default/db"]);
    cluster.put(set(u32::MAX));
    assert_eq!(cluster.findings(), ["SetCanNeverBeComplete/statefulset/default/db"]);
}

#[test]
fn doctor_finds_pods_that_fit_one_by_one_but_not_together() {
    let mut cluster = cluster(&[100]);
    cluster.submit(pod("db-0"), "fast", 60);
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.submit(pod("db-1"), "fast", 60);
    assert_eq!(cluster.findings(), ["PodCannotRun/pod/default/db-1"]);
}

#[test]
fn doctor_leaves_a_pod_that_only_waits_for_held_room() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db").needing_cpus(6), 10, "a");
    cluster.delete(PODS, "db");
    cluster.put(bare_pod("web").needing_cpus(4));
    assert_eq!(cluster.findings(), [""; 0]);
    let answer = cluster.explain("web");
    assert_eq!(column(&answer["obstacles"], "code"), ["room-held"]);
    assert!(answer["advice"][0].as_str().unwrap().starts_with("Wait until 2030-01-01T00:05:"), "{answer}");
}
