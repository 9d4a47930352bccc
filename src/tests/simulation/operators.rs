//! The pods and claims that CloudNativePG, Strimzi and ECK would make.

use super::*;

fn postgres(instances: u32, gib: u64) -> Json {
    object("postgresql.cnpg.io/v1", "Cluster", "pg").spec(json!({"instances": instances, "storage": storage(gib)}))
}

fn storage(gib: u64) -> Value {
    json!({"size": gib * GI, "storageClass": "fast"})
}

fn kafka_pool(name: &str, replicas: u32, sizes: &[u64]) -> Json {
    let volume =
        |(id, gib): (usize, &u64)| json!({"id": id, "type": "persistent-claim", "size": gib * GI, "class": "fast"});
    let storage = json!({"type": "jbod", "volumes": sizes.iter().enumerate().map(volume).collect_vec()});
    object("kafka.strimzi.io/v1", "KafkaNodePool", name)
        .label("strimzi.io/cluster", "events")
        .spec(json!({"replicas": replicas, "roles": ["broker"], "storage": storage}))
}

fn elasticsearch(node_set: Value) -> Json {
    object("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", "logs").spec(json!({"nodeSets": [node_set]}))
}

fn pods_of(cluster: &Cluster, manifests: &[Json]) -> String {
    let answer = cluster.plan(manifests, json!({}));
    assert_eq!(answer["verdict"], "yes", "{answer}");
    column(&answer["placements"], "pod").iter().map(|pod| pod.trim_start_matches("default/")).sorted().join(" ")
}

#[test]
fn a_postgres_instance_needs_all_of_its_volumes_on_one_node() {
    let cluster = cluster(&[100, 100]);
    assert_eq!(pods_of(&cluster, &[postgres(2, 100)]), "pg-1 pg-2");
    assert_eq!(cluster.admission(&[postgres(3, 51)]), "no");
    let with_more = |gib| {
        postgres(1, 50)
            .spec(json!({"walStorage": storage(25), "tablespaces": [{"name": "old", "storage": storage(gib)}]}))
    };
    assert_eq!([25, 26].map(|gib| cluster.admission(&[with_more(gib)])), ["yes", "no"]);
}

#[test]
fn postgres_instances_keep_apart_only_if_that_is_required() {
    let cluster = cluster(&[100, 100]);
    let apart = |how| postgres(3, 10).spec(json!({"affinity": {"podAntiAffinityType": how}}));
    assert_eq!(["preferred", "required"].map(|how| cluster.admission(&[apart(how)])), ["yes", "no"]);
}

#[test]
fn an_instance_that_exists_keeps_its_number_and_its_claim_grows() {
    let mut cluster = cluster(&[100, 1000]);
    cluster.put(claim("pg-3", "fast", 60).pinned_to("a"));
    cluster.provision("pg-3");
    cluster.report("a", 40);
    assert_eq!(pods_of(&cluster, &[postgres(2, 100)]), "pg-1 pg-3");
    assert_eq!(cluster.plan(&[postgres(1, 101)], json!({}))["shortages"][0]["reason"], "pool ssd on a lacks 1Gi");
    assert_eq!(cluster.admission(&[postgres(1, 59)]), "it has 60Gi, and its operator refuses a smaller size");
}

#[test]
fn a_kafkas_pools_are_numbered_together_and_have_every_volume() {
    let cluster = cluster(&[100, 100]);
    let pools = [kafka_pool("hot", 2, &[10]), kafka_pool("warm", 1, &[10])];
    assert_eq!(pods_of(&cluster, &pools), "events-hot-0 events-hot-1 events-warm-2");
    assert_eq!([50, 51].map(|gib| cluster.admission(&[kafka_pool("hot", 2, &[50, gib])])), ["yes", "no"]);
}

#[test]
fn a_pool_takes_its_rack_from_its_kafka() {
    let cluster = cluster(&[100]);
    let kafka =
        |key| object("kafka.strimzi.io/v1", "Kafka", "events").spec(json!({"kafka": {"rack": {"topologyKey": key}}}));
    assert_eq!([ZONE, "rack"].map(|key| cluster.admission(&[kafka_pool("hot", 1, &[10]), kafka(key)])), ["yes", "no"]);
}

#[test]
fn a_node_set_has_ecks_default_memory_and_volume() {
    let mut cluster = cluster(&[2]);
    cluster.edit(CLASSES, "fast", |class| class.annotation("storageclass.kubernetes.io/is-default-class", "true"));
    let plain = |count| [elasticsearch(json!({"name": "all", "count": count}))];
    assert_eq!(pods_of(&cluster, &plain(2)), "logs-es-all-0 logs-es-all-1");
    assert_eq!(cluster.plan(&plain(2), json!({}))["left"][0]["memoryBytes"], 252 * GI);
    assert_eq!(cluster.admission(&plain(3)), "no");
}

#[test]
fn a_mistyped_field_of_an_operators_resource_is_an_error() {
    let cluster = cluster(&[100]);
    for (manifest, expected) in [
        (postgres(1, 10).spec(json!({"instance": 30})), r#"did you mean "instances"?"#),
        (postgres(1, 10).spec(json!({"storage": {"size": null}})), "a volume has no size"),
        (kafka_pool("hot", 1, &[10]).meta(json!({"labels": null})), "the label strimzi.io/cluster is missing"),
        (elasticsearch(json!({"name": "all", "volumeClaimTemplate": []})), r#"did you mean "volumeClaimTemplates"?"#),
    ] {
        let error = cluster.plan(&[manifest], json!({}))["error"].take();
        assert!(error.as_str().is_some_and(|it| it.ends_with(expected)), "{error}");
    }
}
