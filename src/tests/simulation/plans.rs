//! Manifests, losses, additions and growth.

use super::*;
use crate::placement::index::View;

fn db(replicas: u32, cpus: u32, gib: u64) -> Json {
    stateful_set("db", replicas, bare_pod("db").needing_cpus(cpus), &[("fast", gib)])
}

/// Runs what a set like [`db`] would, with a replica on each of the nodes.
fn running_db(cluster: &mut Cluster, set: Json, gib: u64, nodes: &[&str]) {
    for (ordinal, node) in nodes.iter().enumerate() {
        let (name, free) = (format!("db-{ordinal}"), cluster.room("fast", node));
        let claim_name = format!("data-{name}");
        cluster.put(claim(&claim_name, "fast", gib).pinned_to(node));
        cluster.provision(&claim_name);
        cluster.report(node, free - gib);
        let pod = bare_pod(&name).with(set.0["spec"]["template"].clone()).using(&[&claim_name]);
        cluster.put(pod.owned_by("StatefulSet").bound_to(node).phase("Running"));
    }
    cluster.put(set);
}

#[test]
fn a_plan_shows_where_pods_go_and_what_is_left_and_changes_nothing() {
    let cluster = cluster(&[100, 70]);
    let answer = cluster.plan(&[db(2, 3, 60)], json!({}));
    assert_eq!(column(&answer["placements"], "node"), ["a", "b"]);
    let left = json!({"node": "b", "changed": true, "cpuMillis": 5000, "memoryBytes": 256 * GI, "pools": [{"pool": "ssd", "availableBytes": 10 * GI}]});
    assert_eq!((&answer["fits"], &answer["left"][1]), (&json!(true), &left));
    assert_eq!(cluster.plan(&[], json!({}))["left"][1]["cpuMillis"], 8000);
}

#[test]
fn a_no_comes_with_the_fewest_nodes_that_would_do() {
    let mut cluster = cluster(&[100, 300]);
    cluster.settle(pod("old"), 250, "b");
    let answer = cluster.plan(&[db(6, 1, 100)], json!({}));
    assert_eq!(answer["addition"], json!({"add": ["2:b"], "verdict": "yes"}));
    assert_eq!(["1:b", "2:b"].map(|add| cluster.outlook(&[db(6, 1, 100)], json!({"add": [add]}))), ["no", "yes"]);
    assert_eq!(cluster.plan(&[db(1, 1, 301)], json!({}))["addition"], Value::Null);
}

#[test]
fn a_copy_has_its_models_daemons_taints_and_static_disks() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("agent").needing_cpus(2).owned_by("DaemonSet").bound_to("a"));
    cluster.occupy("busy", 6, "a");
    let add = || json!({"add": ["1:a"]});
    assert_eq!([6, 7].map(|cpus| cluster.outlook(&[db(1, cpus, 10)], add())), ["yes", "no"]);

    cluster.put(class("disks", "kubernetes.io/no-provisioner", json!({})));
    cluster.put(volume("disk", "disks", 50, "a").spec(json!({"local": {}, "claimRef": {"name": "taken"}})));
    let on_disks = |replicas| stateful_set("db", replicas, bare_pod("db"), &[("disks", 50)]);
    assert_eq!([1, 2].map(|replicas| cluster.outlook(&[on_disks(replicas)], add())), ["yes", "no"]);

    cluster.edit(NODES, "a", |node| node.tainted("node.example.com/dedicated", "NoSchedule"));
    assert_eq!(cluster.outlook(&[db(1, 1, 10)], add()), "no");
}

#[test]
fn a_set_of_the_same_name_replaces_the_one_that_runs() {
    let mut cluster = cluster(&[100, 100]);
    running_db(&mut cluster, db(2, 5, 80), 80, &["a", "b"]);
    cluster.occupy("busy", 2, "b");
    assert_eq!(cluster.plan(&[db(2, 5, 80)], json!({}))["placements"], json!([]));
    assert_eq!(cluster.outlook(&[db(2, 6, 80)], json!({})), "yes");
    assert_eq!(stuck(&cluster.plan(&[db(2, 7, 80)], json!({}))), "default/db-1");
    assert_eq!(cluster.outlook(&[db(1, 7, 80)], json!({})), "yes");
    assert_eq!(stuck(&cluster.plan(&[db(2, 7, 80).spec(json!({"replicas": null}))], json!({}))), "default/db-1");

    let larger = cluster.plan(&[db(2, 5, 200)], json!({}));
    assert!(larger["refused"][0]["reason"].as_str().unwrap().contains("volumeClaimTemplates cannot be changed"));
}

#[test]
fn a_scale_up_goes_back_to_the_claims_that_were_kept() {
    let mut cluster = cluster(&[100, 100, 50]);
    running_db(&mut cluster, db(2, 5, 80), 80, &["a", "b"]);
    cluster.put(db(1, 5, 80));
    cluster.delete(PODS, "db-1");
    assert_eq!(
        cluster.plan(&[db(2, 5, 80)], json!({}))["placements"],
        json!([{"pod": "default/db-1", "node": "b", "evicts": []}])
    );
    cluster.occupy("busy", 4, "b");
    assert_eq!(cluster.outlook(&[db(2, 5, 80)], json!({"add": ["1:b"]})), "no");
}

#[test]
fn a_partition_keeps_old_pods_and_a_scale_down_may_erase_claims() {
    let mut cluster = cluster(&[100, 100]);
    running_db(&mut cluster, db(2, 5, 80), 80, &["a", "b"]);
    cluster.occupy("busy", 2, "a");
    let staged = |partition| db(2, 7, 80).spec(json!({"updateStrategy": {"rollingUpdate": {"partition": partition}}}));
    assert_eq!([0, 1].map(|partition| cluster.outlook(&[staged(partition)], json!({}))), ["no", "yes"]);

    let scaled = |policy| db(1, 5, 80).spec(json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}));
    let beside_a_claim = |policy| cluster.outlook(&[scaled(policy), claim("new", "fast", 90)], json!({}));
    assert_eq!(["Retain", "Delete"].map(beside_a_claim), ["no", "yes"]);
}

#[test]
fn a_returning_replica_goes_first_only_where_its_room_is_held() {
    let mut cluster = cluster(&[100, 100]);
    running_db(&mut cluster, db(1, 4, 10), 10, &["a"]);
    let beside = |other: Json| cluster.outlook(&[db(1, 5, 10), other], json!({}));
    assert_eq!(
        [0, 10].map(|priority| beside(bare_pod("other").needing_cpus(5).priority(priority))),
        ["yes", "depends"]
    );
    assert_eq!(beside(bare_pod("other").avoiding(term(HOSTNAME, "db"))), "depends");
}

#[test]
fn a_stuck_claim_stays_stuck_when_it_is_applied_again() {
    let mut cluster = cluster(&[100]);
    cluster.put(class("cloud", "ebs.csi.aws.com", json!({})).with(json!({"volumeBindingMode": "Immediate"})));
    cluster.submit(pod("db"), "cloud", 10);
    cluster.wait(600);
    assert_eq!(cluster.outlook(&[claim("db-data", "cloud", 10)], json!({})), "no");
}

#[test]
fn growth_is_checked_in_a_pool_that_nodes_share() {
    let mut cluster = cluster(&[100, 100]);
    cluster.edit(NODES, "b", |node| node.label(ZONE, "zone-a"));
    cluster.put(class("san", "san.example.com", json!({})).with(json!({"allowVolumeExpansion": true})));
    cluster.put(capacity("san", "san", (ZONE, "zone-a"), 10));
    cluster.put(volume("disk", "san", 100, "a").reachable_from(ZONE, "zone-a"));
    cluster.put(claim("data", "san", 100).spec(json!({"volumeName": "disk"})));
    assert_eq!(["10", "11"].map(|grow| cluster.outlook(&[], json!({"grow": grow}))), ["yes", "no"]);
}

#[test]
fn a_copy_keeps_classes_in_one_pool() {
    let classes =
        ["x", "y"].map(|name| [class(name, "disks.example.com", json!({})), capacity(name, name, (HOSTNAME, "a"), 20)]);
    let used = [("x", 50), ("y", 30)]
        .map(|(class, gib)| volume(class, class, gib, "a").spec(json!({"claimRef": {"name": class}})));
    let mut cluster = Cluster::new("", classes.into_iter().flatten().chain(used).chain([node("a")]));
    cluster.wait(600);
    let outlook = |sizes: &[_]| cluster.outlook(&[asking(sizes)], json!({"add": ["1:a"]}));
    assert_eq!([outlook(&[("x", 25), ("y", 25)]), outlook(&[("x", 65), ("y", 45)])], ["yes", "no"]);
}

#[test]
fn a_lost_nodes_waiting_daemon_goes_with_it() {
    let mut cluster = cluster(&[100, 100]);
    cluster.put(bare_pod("agent").owned_by("DaemonSet").spec(json!({"nodeSelector": {HOSTNAME: "a"}})));
    assert_eq!(cluster.outlook(&[], json!({"lose": ["a"]})), "yes");
    assert_eq!(cluster.outlook(&[], json!({"lose-any": HOSTNAME})), "yes");
}

#[test]
fn a_new_zonal_volume_is_not_promised_to_survive_its_zone() {
    let mut cluster = cluster(&[100, 100]);
    cluster.put(class("cloud", "ebs.csi.aws.com", json!({})));
    let set = [stateful_set("db", 1, bare_pod("db"), &[("cloud", 10)])];
    assert_eq!([ZONE, HOSTNAME].map(|key| cluster.outlook(&set, json!({"lose-any": key}))), ["unknown", "yes"]);
}

#[test]
fn a_job_has_as_many_pods_as_run_at_once() {
    let cluster = cluster(&[100, 100]);
    let job = |spec| controller("Job", "load", 3, asking(&[("fast", 60)]).running_once()).spec(spec);
    for (spec, expected) in [(json!({}), "no"), (json!({"completions": 2}), "yes"), (json!({"suspend": true}), "yes")] {
        assert_eq!(cluster.outlook(&[job(spec.clone())], json!({})), expected, "{spec}");
    }
}

#[test]
fn each_manifest_with_a_generated_name_is_another_object() {
    let cluster = cluster(&[100]);
    let job = controller("Job", "load", 1, bare_pod("load").needing_cpus(3).running_once());
    let job = job.meta(json!({"name": null, "generateName": "load-"}));
    assert_eq!([2, 3].map(|count| cluster.outlook(&vec![job.clone(); count], json!({}))), ["yes", "no"]);
}

#[test]
fn a_priority_whose_class_cannot_be_read_is_learnt_from_a_running_pod() {
    let mut cluster = cluster(&[100]);
    cluster.set_view(PRIORITY_CLASSES, View::Absent);
    cluster.occupy("cheap", 7, "a");
    let urgent = |name| bare_pod(name).needing_cpus(1).spec(json!({"priorityClassName": "urgent"}));
    cluster.put(urgent("old").spec(json!({"priority": 10})).bound_to("a"));
    assert_eq!(cluster.plan(&[urgent("new")], json!({}))["placements"][0]["evicts"], json!(["default/cheap"]));
}

#[test]
fn a_new_volume_grows_only_once_when_it_is_lost_again() {
    let mut cluster = cluster(&[100, 100]);
    cluster.settle(pod("db"), 10, "a");
    cluster.delete(PODS, "db");
    let with_second = [claim("second", "fast", 40), bare_pod("db").using(&["db-data", "second"])];
    let outlook =
        |grow| cluster.outlook(&with_second, json!({"grow": grow, "lose-any": HOSTNAME, "allow-data-loss": true}));
    assert_eq!(["100", "101"].map(outlook), ["yes", "no"]);
}

#[test]
fn pods_that_share_a_new_claim_share_its_node_and_its_bytes() {
    let cluster = cluster(&[100, 100]);
    let readers =
        |cpus| [controller("Deployment", "web", 2, pod("web").needing_cpus(cpus)), claim("web-data", "fast", 90)];
    assert_eq!([4, 5].map(|cpus| cluster.outlook(&readers(cpus), json!({}))), ["yes", "no"]);
}

#[test]
fn a_claim_without_a_pod_must_fit_too() {
    let cluster = cluster(&[100]);
    assert_eq!([100, 101].map(|gib| cluster.outlook(&[claim("data", "fast", gib)], json!({}))), ["yes", "no"]);
}

#[test]
fn a_manifest_may_bring_its_own_class_volume_and_priority() {
    let mut cluster = cluster(&[100]);
    let own = [
        class("disks", "kubernetes.io/no-provisioner", json!({})),
        volume("disk", "disks", 50, "a"),
        stateful_set("db", 1, bare_pod("db"), &[("disks", 50)]),
    ];
    assert_eq!(cluster.outlook(&own, json!({})), "yes");
    let bound = [volume("disk", "", 50, "a"), claim("db-data", "", 50).spec(json!({"volumeName": "disk"})), pod("db")];
    assert_eq!(cluster.outlook(&bound, json!({})), "yes");

    cluster.occupy("cheap", 8, "a");
    let urgent = bare_pod("new").needing_cpus(1).spec(json!({"priorityClassName": "urgent"}));
    let class = global("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(json!({"value": 10}));
    let placements = |class: Json| cluster.plan(&[urgent.clone(), class], json!({}))["placements"].clone();
    assert_eq!(placements(class.clone())[0]["evicts"], json!(["default/cheap"]));
    assert_eq!(placements(class.with(json!({"preemptionPolicy": "Never"}))), json!([]));
    assert_eq!(cluster.plan(&[urgent], json!({}))["refused"][0]["reason"], "PriorityClass urgent does not exist");
}

#[test]
fn a_pod_that_names_its_node_meets_only_the_kubelets_checks() {
    let mut cluster = cluster(&[100, 100]);
    cluster.edit(NODES, "a", |node| node.tainted("dedicated", "NoSchedule").spec(json!({"unschedulable": true})));
    cluster.edit(NODES, "b", |node| node.tainted("dedicated", "NoExecute"));
    let outlook = |node, cpus| cluster.outlook(&[bare_pod("new").needing_cpus(cpus).bound_to(node)], json!({}));
    assert_eq!([outlook("a", 8), outlook("a", 9), outlook("b", 1), outlook("z", 1)], ["yes", "no", "no", "no"]);
}

#[test]
fn a_larger_claim_grows_where_it_is() {
    let mut cluster = cluster(&[100, 1000]);
    cluster.settle(pod("db"), 60, "a");
    let resize =
        |cluster: &Cluster, gib| cluster.plan(&[claim("db-data", "fast", gib)], json!({}))["shortages"].clone();
    assert_eq!([60, 100].map(|gib| resize(&cluster, gib)), [json!([]), json!([])]);
    let lacking = json!({"claims": ["default/db-data"], "reason": "pool ssd on a lacks 1Gi", "node": "a", "pool": "ssd", "missingBytes": GI});
    assert_eq!(resize(&cluster, 101), json!([lacking]));
    assert_eq!(resize(&cluster, 50)[0]["reason"], "a volume cannot shrink");
    cluster.edit(CLASSES, "fast", |class| class.with(json!({"allowVolumeExpansion": false})));
    assert_eq!(resize(&cluster, 70)[0]["reason"], "class fast does not allow volume expansion");
}

#[test]
fn growth_applies_to_volumes_that_exist_that_are_rebuilt_and_that_are_new() {
    let mut cluster = cluster(&[100, 100]);
    cluster.settle(pod("one"), 40, "a");
    cluster.settle(pod("two"), 40, "b");
    assert_eq!(["150", "151%"].map(|grow| cluster.outlook(&[], json!({"grow": grow}))), ["yes", "no"]);
    assert_eq!(
        ["25", "26"].map(|grow| cluster.outlook(&[], json!({"grow": grow, "lose": ["a"], "allow-data-loss": true}))),
        ["yes", "no"]
    );
    assert_eq!(["0", "1"].map(|grow| cluster.outlook(&[db(1, 1, 60)], json!({"grow": grow}))), ["yes", "no"]);
    assert_eq!(cluster.outlook(&[], json!({"grow": "151", "add": ["1:a"]})), "no");
}

#[test]
fn a_lost_nodes_pods_move_but_for_its_daemons_and_its_domain_goes_with_it() {
    let mut cluster = cluster(&[100, 100]);
    cluster.put(bare_pod("agent").needing_cpus(8).owned_by("DaemonSet").bound_to("a"));
    for (name, node) in [("web-0", "a"), ("web-1", "b")] {
        cluster.put(bare_pod(name).label("app", "web").spreading(term(ZONE, "web")).needing_cpus(4).bound_to(node));
    }
    assert_eq!(column(&cluster.plan(&[], json!({"lose": ["a"]}))["placements"], "pod"), ["default/web-0"]);
    cluster.occupy("busy", 1, "b");
    assert_eq!(stuck(&cluster.plan(&[], json!({"lose": [format!("{ZONE}=zone-a")]}))), "default/web-0");
}

#[test]
fn a_network_volume_is_not_lost_with_a_node_and_keeps_its_pod_in_its_zone() {
    let mut cluster = cluster(&[100, 100]);
    cluster.put(class("cloud", "ebs.csi.aws.com", json!({})));
    cluster.put(volume("disk", "cloud", 10, "a").reachable_from(ZONE, "zone-a"));
    cluster.put(claim("db-data", "cloud", 10).spec(json!({"volumeName": "disk"})));
    cluster.put(pod("db").bound_to("a"));
    assert_eq!(cluster.outlook(&[], json!({"lose": ["a"]})), "no");
    assert_eq!(cluster.outlook(&[], json!({"lose": ["a"], "add": ["1:a"]})), "yes");
    assert_eq!(cluster.outlook(&[], json!({"lose": [format!("{ZONE}=zone-a")], "add": ["1:b"]})), "no");
    assert_eq!(cluster.outlook(&[], json!({"lose": [format!("{ZONE}=zone-a")], "add": ["1:a"]})), "yes");
}

#[test]
fn each_loss_is_tried_alone_and_a_pod_that_is_stuck_anyway_is_named_once() {
    let mut cluster = cluster(&[100, 200, 100]);
    cluster.settle(pod("small"), 50, "a");
    cluster.settle(pod("large"), 150, "b");
    cluster.put(bare_pod("hungry").needing_cpus(9));
    let answer = cluster.plan(&[], json!({"lose-any": HOSTNAME, "allow-data-loss": true}));
    assert_eq!((&answer["alreadyWaiting"], &answer["lossesTried"]), (&json!(["default/hungry"]), &json!(3)));
    assert_eq!(column(&answer["acceptedLosses"], "value"), ["a"]);
    assert_eq!(column(&answer["losses"], "value"), ["b"]);
    assert_eq!(
        (stuck(&answer["losses"][0]), &answer["losses"][0]["addition"]["add"]),
        ("default/large".into(), &json!(["1:b"]))
    );
}

#[test]
fn an_outcome_that_depends_on_the_order_says_so() {
    let cluster = cluster(&[100, 50]);
    let sets = [db(1, 1, 100), stateful_set("cache", 1, bare_pod("cache"), &[("fast", 50)])];
    let answer = cluster.plan(&sets, json!({}));
    assert_eq!(
        (&answer["verdict"], &answer["fits"], stuck(&answer)),
        (&json!("depends"), &json!(false), "default/db-0".into())
    );
    assert_eq!(column(&answer["placements"], "node"), ["b", "a"]);
}

#[test]
fn large_mixed_batches_are_settled_without_a_search() {
    let nodes = (0..60)
        .map(|at| node(&format!("n{at}")).with_cpus(16).label(ZONE, &format!("z{}", at % 3)).reporting("ssd", 1000));
    let cluster =
        Cluster::new("", nodes.chain([class("fast", "topolvm.io", json!({"topolvm.io/device-class": "ssd"}))]));
    let apart = |app| bare_pod(app).needing_cpus(4).avoiding(term(HOSTNAME, app)).spreading(term(ZONE, app));
    let sets = |brokers| {
        [
            stateful_set("kafka", brokers, apart("kafka"), &[("fast", 500)]),
            stateful_set("zk", 30, apart("zk"), &[("fast", 20)]),
            controller("Deployment", "web", 100, bare_pod("web").needing(json!({"cpu": "100m"}))),
        ]
    };
    assert_eq!([30, 61].map(|brokers| cluster.outlook(&sets(brokers), json!({}))), ["yes", "no"]);

    let share = claim("web-data", "files", 10).spec(json!({"accessModes": ["ReadWriteMany"]}));
    let readers = [class("files", "nfs.csi.k8s.io", json!({})), share, controller("Deployment", "web", 80, pod("web"))];
    assert_eq!(cluster.outlook(&readers, json!({})), "yes");
    let disks = (0..120).map(|at| volume(&format!("disk-{at}"), "disks", 50, &format!("n{}", at % 10)));
    let sets = ["one", "two"].map(|name| stateful_set(name, 40, bare_pod(name), &[("disks", 50)]));
    let all = disks.chain(sets).chain([class("disks", "kubernetes.io/no-provisioner", json!({}))]).collect_vec();
    assert_eq!(cluster.outlook(&all, json!({})), "yes");
}

#[test]
fn bad_input_is_named() {
    let cluster = cluster(&[100]);
    for (manifests, options, expected) in [
        (vec![], json!({"lose": ["z"]}), r#"node "z" was not found"#),
        (vec![], json!({"lose": [format!("{ZONE}=zone-z")]}), r#""zone-z" was not found; did you mean "zone-a"?"#),
        (vec![], json!({"lose-any": "rack"}), r#"the node label "rack" was not found"#),
        (vec![], json!({"add": ["a"]}), r#"add: "a" is not a count and a node"#),
        (vec![], json!({"add": ["5001:a"]}), "at most 5000 nodes"),
        (vec![], json!({"grow": "-5"}), r#"grow: "-5" is not a percentage"#),
        (vec![], json!({"grow": "NaN"}), "is not a percentage"),
        (vec![db(20_001, 1, 1)], json!({}), "the manifests have 20001 pods"),
        (
            vec![db(1, 1, 1).spec(json!({"replicas": "many"}))],
            json!({}),
            "file: line 1: in the StatefulSet that starts here, spec.replicas",
        ),
        (vec![Json(json!({"metadata": {"name": "db"}}))], json!({}), "kind is missing"),
        (
            vec![Json(json!({"apiVersion": "apps/v1", "kind": "Statefulsets"}))],
            json!({}),
            r#"did you mean "StatefulSet"?"#,
        ),
        (
            vec![Json(json!({"apiVersion": "app/v1", "kind": "Deployment"}))],
            json!({}),
            "app has no such kind; it is in apps",
        ),
        (vec![Json(json!({}))], json!({}), "there is no object here"),
    ] {
        let error = cluster.plan(&manifests, options)["error"].to_string().replace('\\', "");
        assert!(error.contains(expected), "{expected} is not in {error}");
    }
}
