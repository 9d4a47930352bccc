//! An operator's way from a stuck StatefulSet to its fix, on a real control plane.

use std::path::Path;

use serde_json::{Value, json};

use crate::run::{self, Outcome, assert_has, from_dump, shell};
use support::api::{CLAIMS, PODS, STATEFUL_SETS, VOLUMES};
use support::berth::NO_ROOM;
use support::control_plane::ControlPlane;
use support::driver::Source;
use support::kit::objects::{HOSTNAME, claim};
use support::stage::{Setup, Stage};
use support::wait::{wait_for, wait_until};
use support::workload::{CLASS, Pod};

fn berth_as(kubeconfig: &Path, line: &str) -> Outcome {
    run::finish(run::command(line).arg("--kubeconfig").arg(kubeconfig))
}

fn curl(stage: &Stage, route: &str) -> Value {
    shell(&format!("curl -sSk 'https://{}{route}'", stage.berth.port), stage.plane.folder()).json()
}

fn create_database(stage: &Stage) {
    let mut template = Pod::new("db").apart("db", HOSTNAME).manifest;
    template["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    let spec = json!({
        "replicas": 2,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": "db"}},
        "template": template,
        "volumeClaimTemplates": [claim("data", CLASS, 60).0],
    });
    stage.api.create(STATEFUL_SETS, &json!({"metadata": {"name": "db"}, "spec": spec}));
}

/// Returns the name of the replica that waits.
fn get_stuck(stage: &Stage) -> &'static str {
    Pod::new("archive").claim(70).spec("nodeSelector", json!({HOSTNAME: "n1"})).create(&stage.api);
    stage.placed("archive");
    create_database(stage);
    let is_placed =
        |pod: &str| stage.api.find(&format!("{PODS}/{pod}")).is_some_and(|it| it["spec"]["nodeName"] == "n0");
    let pairs = [("db-0", "db-1"), ("db-1", "db-0")];
    let (_, waiting) = wait_for("one replica to be placed", || pairs.into_iter().find(|(one, _)| is_placed(one)));
    wait_until("the other to exist", || stage.api.find(&format!("{PODS}/{waiting}")).is_some());
    stage.refused(waiting, NO_ROOM);
    wait_until("the driver to report", || stage.driver.is_idle());
    waiting
}

/// One test, because a control plane takes a while to start.
#[test]
fn from_a_stuck_stateful_set_to_its_fix() {
    let stage = Setup::new(Source::TopoLvm).disks(&[200, 100]).start();
    let berth = |line: &str| berth_as(&stage.plane.kubeconfig, line);
    let waiting = get_stuck(&stage);
    let (explain, route) = (format!("explain {waiting}"), format!("/v1/explain/default/{waiting}"));
    let fit = format!("fit --class {CLASS} --size 60Gi --replicas 2 --apart {HOSTNAME}");

    let explained = berth(&explain).exits(1);
    assert_has(&explained, "held by default/archive-0 (70Gi)");
    assert_has(&explained, "has its claim default/data-db-");
    assert_has(&explained, "Add 30Gi to pool");
    assert_has(&berth(&fit).exits(1), "The largest size that would is 30Gi.");
    assert_has(&berth("drain-check n1").exits(1), "n0: the pod's node selector or affinity");
    assert_has(&berth("doctor").exits(1), &format!("PodCannotRun/pod/default/{waiting}"));
    wait_until("curl to say the same", || curl(&stage, &route) == berth(&format!("{explain} -o json")).json());

    for snapshot in [berth("snapshot").exits(0), curl(&stage, "/v1/snapshot").to_string()] {
        assert!(!snapshot.contains("hunter2"));
        assert_eq!(from_dump(&explain, snapshot).exits(1), explained);
    }
    let kinds = ["/api/v1/nodes", "/apis/storage.k8s.io/v1/storageclasses", VOLUMES, CLAIMS, PODS];
    let lists: String = kinds.map(|path| stage.api.get(path).to_string()).concat();
    assert_eq!(from_dump(&explain, lists).exits(1), explained);

    stage.driver.grow("n1", 30);
    assert_eq!(stage.placed(waiting), "n1");
    assert_has(&berth(&explain).exits(0), "is on n1, and can run nowhere else");
    wait_until("curl to see the fix", || curl(&stage, &route)["node"] == "n1");
    assert_eq!(berth("doctor").exits(0), "No problems found.\n");
    assert_eq!(curl(&stage, "/v1/doctor")["healthy"], true);
    stage.driver.assert_no_try_on_a_full_disk();

    lacking_rights_are_named(&stage);
}

fn lacking_rights_are_named(stage: &Stage) {
    stage.api.create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "nobody"}}));
    let nobody = stage.plane.kubeconfig_of("default", "nobody");
    let found = berth_as(&nobody, "doctor").exits(1);
    assert_has(&found, "critical: MissingRight/rights");
    assert_has(&found, "- list pods: ");
    assert_eq!(found.matches("Until then, nothing else can be checked.").count(), 1, "{found}");
    assert_has(&berth_as(&nobody, "pools").error(), "is forbidden");
    assert_has(&berth_as(&nobody, "snapshot").error(), "is forbidden");

    // A source that no class uses is reported, but stops no answer.
    let account = stage.account.kubeconfig(&stage.plane, &stage.plane.url());
    stage.account.revoke("lvmnodes");
    let findings = wait_for("the right to be gone", || {
        berth_as(&account, "doctor -o json").json()["findings"].as_array().filter(|it| !it.is_empty()).cloned()
    });
    assert_eq!(findings.iter().map(|it| &it["subject"]).collect::<Vec<_>>(), ["list lvmnodes"]);
    berth_as(&account, "pools").exits(0);
}

#[test]
fn no_kind_that_the_api_server_has_is_taken_for_a_typo() {
    let plane = ControlPlane::start();
    let groups = plane.api.get("/apis")["groups"].take();
    let versions = groups.as_array().unwrap().iter().map(|it| it["preferredVersion"]["groupVersion"].as_str().unwrap());
    let mut manifests = String::new();
    for version in versions.chain(["v1"]) {
        let root = if version == "v1" { "api" } else { "apis" };
        for resource in plane.api.get(&format!("/{root}/{version}"))["resources"].as_array().unwrap() {
            if !resource["name"].as_str().unwrap().contains('/') && resource["kind"] != "PersistentVolumeClaim" {
                let mut manifest =
                    json!({"apiVersion": version, "kind": resource["kind"], "metadata": {"name": "any"}});
                if resource["kind"] == "HorizontalPodAutoscaler" {
                    manifest["spec"] = json!({"scaleTargetRef": {"kind": "Deployment", "name": "any"}});
                }
                manifests += &format!("{manifest}\n");
            }
        }
    }
    let outcome = run::berth_with_input(&format!("plan -f - -o json --from {}", run::EXAMPLE), manifests);
    let unknowns = outcome.json()["unknowns"].take();
    let ids = Vec::from_iter(unknowns.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()));
    assert_eq!(ids, ["UnreadKind/Binding", "UnreadKind/Node", "UnreadKind/ReplicationController"]);
}
