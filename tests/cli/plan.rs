//! `berth plan` as people and pipelines run it.

use insta::assert_snapshot;
use serde_json::json;

use crate::run::{EXAMPLE, KAFKA, assert_has, berth, berth_with_input, from_dump, read, transcript};
use crate::served::Served;

const RELEASED_SNAPSHOT: &str = "tests/fixtures/0.1.0/snapshot.json";

fn plan_of(manifests: impl AsRef<[u8]>, flags: &str) -> crate::run::Outcome {
    berth_with_input(&format!("plan -f - --from {EXAMPLE} {flags}"), manifests)
}

#[test]
fn plans_as_tables() {
    let lines = [
        "plan",
        "plan -f examples/kafka.yaml --add 1:node-b",
        "plan --grow 20",
        "plan --lose node-a",
        "plan --lose-any kubernetes.io/hostname",
        "plan --lose-any kubernetes.io/hostname --add 1:node-b --allow-data-loss",
    ];
    assert_snapshot!(transcript(EXAMPLE, &lines));
}

#[test]
fn a_dump_a_server_and_curl_agree_and_nothing_changes() {
    let served = Served::start(EXAMPLE);
    let before = served.get("/v1/pools?claims=true").body;
    let line =
        format!("plan -f {KAFKA} -n shop --add 1:node-a --add 1:node-b --lose kubernetes.io/hostname=node-c -o json");
    let direct = berth(&format!("{line} --from {EXAMPLE}"));
    assert_eq!(served.ask(&line), direct);
    let query = "namespace=shop&add=1:node-a&add=1:node-b&lose=kubernetes.io/hostname=node-c";
    assert_eq!(served.post(&format!("/v1/plan?{query}"), &read(KAFKA)).body, direct.stdout);
    assert_has(&direct.exits(0), "shop/kafka-2");
    assert_eq!(served.get("/v1/pools?claims=true").body, before);

    for (route, body, status) in
        [("?lose=nobody", "", 404), ("?loose=node-a", "", 400), ("", "kind: [", 400), ("", "\n", 400)]
    {
        assert_eq!(served.post(&format!("/v1/plan{route}"), body).status, status, "{route} {body}");
    }
}

#[test]
fn it_reads_what_helm_template_writes() {
    let others = "\
---
# Source: kafka/templates/empty.yaml
---
apiVersion: v1
kind: Service
metadata: {name: kafka}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: kafka}
---
apiVersion: v1
kind: Pod
metadata: {name: test, annotations: {helm.sh/hook: test}}
spec: {nodeSelector: {no: such}}
---
";
    let chart = format!("{others}{}", read(KAFKA));
    let answer = plan_of(&chart, "--add 1:node-b -o json").json();
    assert_eq!((&answer["fits"], &answer["unknowns"]), (&json!(true), &json!([])));

    let from_powershell = ['\u{feff}'].into_iter().collect::<String>() + &chart.replace('\n', "\r\n");
    let utf16 = Vec::from_iter(from_powershell.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(plan_of(utf16, "--add 1:node-b -o json").json(), answer);
}

#[test]
fn a_folder_is_read_whole_and_a_later_object_replaces_an_earlier_one() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.yaml"), read(KAFKA)).unwrap();
    let line = format!("plan -f {} --from {EXAMPLE}", folder.path().display());
    berth(&line).exits(1);
    std::fs::write(folder.path().join("b.yaml"), read(KAFKA).replace("replicas: 3", "replicas: 2")).unwrap();
    berth(&line).exits(0);
}

#[test]
fn bad_input_is_an_error_and_never_a_yes() {
    assert_has(&plan_of("", "").error(), "standard input: line 1: there is no object here");
    assert_has(&plan_of(read(KAFKA).replace("200Gi", "200GB"), "").error(), r#""200GB" is not a size"#);
    assert_has(&berth("plan -f absent.yaml").error(), "cannot read absent.yaml");
    assert_has(&berth("plan --add node-a").error(), "such as 2:node-a");
    assert_has(&berth("plan -f - --from -").error(), "only one of -f, --from and --config");
    assert_has(&berth(&format!("plan --lose node-z --from {EXAMPLE}")).error(), r#"node "node-z" was not found"#);
}

#[test]
fn a_snapshot_carries_what_a_plan_needs_and_an_older_one_says_what_it_lacks() {
    let dump = read(EXAMPLE).replace("replicas: 2", "replicas: 3");
    let (snapshot, line) = (from_dump("snapshot", &dump).exits(0), format!("plan -f {KAFKA} -o json"));
    assert_has(&from_dump(&line, &snapshot).exits(1), "default/db-2");
    assert_eq!(from_dump(&line, &snapshot), from_dump(&line, &dump));
    assert_has(
        &berth(&format!("plan --from {RELEASED_SNAPSHOT}")).exits(1),
        "Not checked:\n  Replicas that a StatefulSet lacks",
    );
    assert_has(&berth(&format!("explain new --from {RELEASED_SNAPSHOT}")).exits(0), "without CPU, memory, host ports");
}

#[test]
fn an_unknown_fails_a_pipeline_until_it_is_ignored() {
    let database = "{apiVersion: example.com/v1, kind: Database, metadata: {name: db}}";
    assert_has(&plan_of(database, "").exits(1), "UnreadKind/example.com/Database");
    assert_has(&plan_of(database, "--ignore UnreadKind/example.com").exits(0), "Ignored, as UnreadKind");
}

#[test]
fn a_dumps_installed_configuration_applies_unless_another_is_given() {
    let installed = "
---
kind: ConfigMap
apiVersion: v1
metadata: {name: berth, namespace: berth-system, labels: {app.kubernetes.io/name: berth}}
data: {berth.yaml: 'headroom: 100Gi'}";
    let dump = read(EXAMPLE) + installed;
    let fit = "fit --class local-ssd --size 450Gi";
    assert_has(&from_dump(fit, &dump).exits(1), "The largest size that would is 400Gi.");
    from_dump(&format!("{fit} --config /dev/null"), &dump).exits(0);
    from_dump(fit, from_dump("snapshot", &dump).exits(0)).exits(1);
}

#[test]
fn a_cluster_that_would_not_be_read_is_an_error() {
    for line in ["plan --context prod --from dump.yaml", "plan --kubeconfig prod --server localhost:1"] {
        assert_has(&berth(line).error(), "has no effect with");
    }
}
