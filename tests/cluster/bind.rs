//! The bind verb, against a real API server.

use serde_json::{Value, json};

use support::api::{name_of, uid_of};
use support::driver::Source;
use support::kit::objects::RECORD;
use support::proxy::Fault;
use support::stage::{Setup, Stage};
use support::workload::{Pod, claim_annotation, node_of};

/// The error in Berth's reply, if any.
fn bind(stage: &Stage, pod: &Value, uid: &str, node: &str) -> Option<String> {
    let request = json!({"PodName": name_of(pod), "PodNamespace": "default", "PodUID": uid, "Node": node});
    let reply = stage.berth.post("/bind", &request);
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()["Error"].as_str().filter(|error| !error.is_empty()).map(str::to_owned)
}

#[test]
fn bind_is_safe_to_repeat_and_holds_to_the_pods_uid() {
    let stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start_without_scheduler();
    let web = Pod::new("web");
    let first = web.create(&stage.api);
    assert_eq!(bind(&stage, &first, uid_of(&first), "n0"), None);
    assert_eq!(bind(&stage, &first, uid_of(&first), "n0"), None, "a repeated bind");
    assert_ne!(bind(&stage, &first, uid_of(&first), "n1"), None, "a bind to another node");
    assert_eq!(node_of(&stage.api, "web").as_deref(), Some("n0"));

    web.delete_pod(&stage.api);
    assert_ne!(bind(&stage, &first, uid_of(&first), "n0"), None, "a bind of a deleted pod");
    let second = web.create(&stage.api);
    assert_ne!(bind(&stage, &second, uid_of(&first), "n0"), None, "a bind with the earlier pod's UID");
    assert_eq!(node_of(&stage.api, "web"), None);

    assert_eq!(bind(&stage, &second, uid_of(&second), "n0"), None);
    assert_ne!(bind(&stage, &second, uid_of(&first), "n0"), None, "a repeat with the earlier pod's UID");
}

#[test]
fn a_failed_record_never_fails_a_bind() {
    let stage = Setup::new(Source::TopoLvm).disks(&[100]).proxied().start();
    for (pod, fault) in [("refused", Fault::Status(500)), ("unanswered", Fault::Silence)] {
        let claim = format!("{pod}-0");
        stage.proxy().inject(fault, |call| call.method == "PATCH");
        Pod::new(pod).claim(10).create(&stage.api);
        stage.placed(pod);
        assert_eq!(claim_annotation(&stage.api, &claim, RECORD), None);

        stage.proxy().heal();
        assert_eq!(stage.record(&claim)["node"], "n0");
    }
}
