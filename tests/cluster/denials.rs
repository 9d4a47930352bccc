//! An admission policy that denies Berth's annotations answers 422, as the API server does for a replaced object.

use serde_json::json;

use support::api::{ApiError, CLAIMS};
use support::berth::NO_ROOM;
use support::driver::Source;
use support::stage::Setup;
use support::wait::wait_until;
use support::workload::Pod;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

#[test]
fn denied_writes_are_errors_pods_are_still_woken_and_records_resume() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).start();
    Pod::new("probe").claim(1).spec("schedulerName", "nobody").create(&stage.api);
    let resources = ["persistentvolumeclaims", "pods", "pods/status"];
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": resources});
    let check = json!({"expression": "object.metadata.?annotations.orValue({}).all(key, !key.startsWith('berth.'))"});
    let named = |spec| json!({"metadata": {"name": "deny"}, "spec": spec});
    stage.api.create(POLICIES, &named(json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})));
    stage.api.create(BINDINGS, &named(json!({"policyName": "deny", "validationActions": ["Deny"]})));
    let patch = |metadata| {
        stage.api.call("PATCH", &format!("{CLAIMS}/probe-0?dryRun=All"), Some(&json!({"metadata": metadata})))
    };
    wait_until("the policy to apply", || {
        patch(json!({"annotations": {"berth.scheduler/retry": ""}})).is_err_and(|it| it.status() == Some(422))
    });
    let Err(ApiError::Refused(replaced)) = patch(json!({"uid": "5d3a1c52-7f0e-4b69-9c1d-2e8f6a4b7c90"})) else {
        panic!("admitted")
    };
    assert!(replaced.status == 409 || replaced.body.contains("metadata.uid: Invalid value"), "{replaced:?}");

    Pod::new("first").claim(80).create(&stage.api);
    stage.placed("first");
    let errors = |kind| stage.berth.metrics().sum("berth_writes_total", &[("kind", kind), ("outcome", "error")]);
    wait_until("the refusal to be counted and logged", || {
        errors("record") > 0.0 && stage.berth.process.log().contains("a write failed")
    });

    // Only Berth can tell the scheduler that a refusal for want of a fresh view is over.
    stage.account.revoke("persistentvolumes");
    wait_until("Berth to be blind", || stage.berth.probe("/readyz") == Some(503));
    Pod::new("second").claim(10).create(&stage.api);
    stage.refused("second", "cannot decide");
    stage.account.restore();
    stage.placed("second");
    assert!(errors("wake") > 0.0);

    stage.api.delete(&format!("{BINDINGS}/deny"));
    assert_eq!(stage.record("first-0")["node"], "n0");
    stage.berth.wait_until_ready();
    Pod::new("third").claim(50).create(&stage.api);
    stage.refused("third", NO_ROOM);
}
