//! Each of the chart's options, through `helm lint` and a real API server.

use serde_json::{Value, json};

use crate::rig::helm::{self, CHART, HELM_3, HELM_4, Manifests, NAMESPACE};
use crate::rig::values::variants;
use crate::rig::{run, text};
use support::api::{Api, name_of};
use support::control_plane::{ControlPlane, KUBERNETES_1_34};
use support::wait::wait_until;
use support::workload::Pod;

const ADMISSION_POLICY_FLAGS: [&str; 2] =
    ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];

#[test]
fn every_option_passes_helm_lint() {
    for version in [HELM_3, HELM_4] {
        for values in variants() {
            let mut lint = helm::command(version, None);
            lint.args(["lint", CHART, "--strict", "--values=-", "--kube-version=1.34.3"]);
            run(&mut lint, &values.to_string()).unwrap_or_else(|error| panic!("{values}: {error}"));
        }
    }
}

#[test]
fn every_option_passes_a_server_side_dry_run() {
    let plane = ControlPlane::start_with(KUBERNETES_1_34, &ADMISSION_POLICY_FLAGS);
    let api = &plane.api;
    let dry_run = |values: &Value| {
        let mut install = helm::command(HELM_4, Some(&plane.kubeconfig));
        install.args(["install", "berth", CHART, "--values=-", "--dry-run=server", "--output=json"]);
        run(&mut install, &values.to_string())
    };
    create_namespace(api, NAMESPACE, &json!({}));

    let error = dry_run(&json!({"monitoring": {"alerts": {"enabled": true}}})).unwrap_err();
    assert!(error.contains("Install the Prometheus Operator first"), "{error}");

    // These take any fields, so only the metadata of their objects is checked.
    api.define("cert-manager.io", "v1", "Certificate", "Namespaced");
    api.define("cert-manager.io", "v1", "Issuer", "Namespaced");
    api.define("monitoring.coreos.com", "v1", "PodMonitor", "Namespaced");
    api.define("monitoring.coreos.com", "v1", "PrometheusRule", "Namespaced");
    wait_until("Helm to discover the new kinds", || {
        let monitoring = json!({"podMonitor": {"enabled": true}, "alerts": {"enabled": true}});
        dry_run(&json!({"monitoring": monitoring})).is_ok()
    });

    for values in variants() {
        let release: Value = dry_run(&values).unwrap_or_else(|error| panic!("{values}: {error}")).parse().unwrap();
        // Helm's dry run sends the server no object, and so misses what only the server's validation finds.
        for object in Manifests::parse(text(&release["manifest"])).0 {
            let path = format!("{}?dryRun=All&fieldValidation=Strict", collection_of(&object));
            if let Err(error) = api.call("POST", &path, Some(&object)) {
                panic!("{} {} of {values}: {error}", object["kind"], name_of(&object));
            }
        }
    }
}

#[test]
fn the_admission_policy_opts_in_labelled_namespaces() {
    let plane = ControlPlane::start_with(KUBERNETES_1_34, &ADMISSION_POLICY_FLAGS);
    let api = &plane.api;
    let label = json!({"berth.scheduler/enabled": "true"});
    create_namespace(api, "databases", &label);
    create_namespace(api, NAMESPACE, &label);
    let mut install = helm::command(HELM_3, Some(&plane.kubeconfig));
    run(install.args(["install", "berth", CHART, "--set=admissionPolicy.enabled=true"]), "").unwrap();

    let admitted = |namespace: &str, pod: Pod| {
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        api.call("POST", &path, Some(&pod.manifest)).map(|pod| text(&pod["spec"]["schedulerName"]).to_owned())
    };
    // The API server can refuse pods while it loads a new policy.
    wait_until("the policy to apply", || admitted("databases", Pod::new("a")).is_ok_and(|name| name == "berth"));
    assert_eq!(admitted("databases", Pod::new("a").spec("schedulerName", "other")).unwrap(), "other");
    assert_eq!(admitted("databases", Pod::new("a").spec("nodeName", "node-0")).unwrap(), "default-scheduler");
    assert_eq!(admitted("default", Pod::new("a")).unwrap(), "default-scheduler");
    assert_eq!(admitted(NAMESPACE, Pod::new("a")).unwrap(), "default-scheduler");
}

fn create_namespace(api: &Api, name: &str, labels: &Value) {
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": name, "labels": labels}}));
}

fn collection_of(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let kind = kube::core::GroupVersionKind::gvk("", "", text(&object["kind"]));
    format!("/{root}/{version}{scope}/{}", kube::core::ApiResource::from_gvk(&kind).plural)
}
