//! What the chart renders, and what it refuses to.

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::helm::{CHART, Manifests, template, template_of};
use crate::rig::values::variants;
use crate::rig::{each, run, text, yaml};
use support::kit::objects::{Json, bare_pod, class, node};

#[test]
fn every_render_gives_the_same_output() {
    for values in variants() {
        assert_eq!(template(&values, &[]).unwrap(), template(&values, &[]).unwrap());
    }
}

/// `helm upgrade --reuse-values` puts the old chart's values in place of the new one's.
#[test]
fn earlier_releases_values_are_enough_and_mean_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("berth");
    run(Command::new("cp").arg("-R").arg(CHART).arg(&chart), "").unwrap();
    for values in variants() {
        let expected = template(&values, &[]).unwrap();
        for (release, defaults) in [
            ("0.1.0", include_str!("../fixtures/0.1.0/values.yaml")),
            ("0.2.0", include_str!("../fixtures/0.2.0/values.yaml")),
        ] {
            fs::write(chart.join("values.yaml"), defaults).unwrap();
            assert_eq!(template_of(&chart, &values, &[]).unwrap(), expected, "{values} over the values of {release}");
        }
    }
}

#[test]
fn berth_may_follow_disruption_budgets_and_karpenters_objects() {
    let manifests = Manifests::render(&json!({}), &[]);
    for (group, resource) in
        [("policy", "poddisruptionbudgets"), ("karpenter.sh", "nodeclaims"), ("karpenter.sh", "nodepools")]
    {
        let granted = ["list", "watch", "patch"].map(|verb| manifests.grants(group, resource, verb));
        assert_eq!(granted, [true, true, false], "{resource}");
    }
}

#[test]
fn berth_may_bind_beside_the_clusters_scheduler_only_if_that_is_allowed() {
    for allowed in [false, true] {
        let values = json!({"mode": "host", "tls": {"existingSecret": "berth-tls"}, "allowBind": allowed});
        assert_eq!(template(&values, &[]).unwrap().contains("pods/binding"), allowed);
    }
}

#[test]
fn a_combination_that_cannot_work_fails_and_says_why() {
    let on = json!({"enabled": true});
    let secret = json!({"existingSecret": "berth-tls"});
    for (values, reason) in [
        (json!({"scheduler": {"name": "default-scheduler"}}), "two schedulers would place the same pods"),
        (json!({"scheduler": {"image": {"tag": "v1.35.0"}}}), "newer than the cluster"),
        (json!({"reservationPods": {"otherSchedulers": ["berth"]}}), "cannot name Berth's own scheduler"),
        (json!({"tls": secret}), "are for the modes service and host"),
        (json!({"topolvm": on}), "needs mode service or host"),
        (json!({"mode": "service"}), "needs a certificate"),
        (json!({"mode": "host"}), "needs a certificate"),
        (json!({"mode": "service", "tls": {"existingSecret": "berth-tls", "certManager": on}}), "not both"),
        (json!({"mode": "service", "tls": secret, "admissionPolicy": on}), "runs none"),
        (json!({"mode": "service", "tls": secret, "networkPolicy": on}), "cut the scheduler off"),
        (json!({"mode": "service", "topolvm": {"enabled": true, "nodePort": 30251}}), "needs service.type"),
        (json!({"mode": "host", "tls": secret, "networkPolicy": on}), "no effect in the mode host"),
        (json!({"mode": "host", "topolvm": {"enabled": true, "port": 8081}}), "must differ"),
        (json!({"ports": {"ops": 10259}}), "must differ"),
        (json!({"podLabels": {"app.kubernetes.io/name": "other"}}), "podLabels cannot set"),
        (json!({"podLabels": {"berth.scheduler/node-marks": "all"}}), "podLabels cannot set"),
    ] {
        assert_refused(&values, &[], reason);
    }
    assert_refused(&json!({}), &["--kube-version=1.28.9"], "requires kubeVersion");
    assert_refused(&json!({"admissionPolicy": on}), &["--kube-version=1.33.1"], "needs Kubernetes 1.34");

    let real_cluster = ["--api-versions=apps/v1/Deployment"];
    assert_refused(&json!({"admissionPolicy": on}), &real_cluster, "feature gate");
    assert_refused(&json!({"mode": "host", "tls": {"certManager": on}}), &real_cluster, "Install cert-manager");
    assert_refused(&json!({"monitoring": {"podMonitor": on}}), &real_cluster, "Install the Prometheus Operator");
}

#[test]
fn the_schema_names_a_mistyped_value() {
    assert_refused(&json!({"replicaCount": 3}), &[], "replicaCount");
    assert_refused(&json!({"scheduler": {"image": {"tags": "v1"}}}), &[], "tags");
    assert_refused(&json!({"monitoring": {"alerts": {"enable": true}}}), &[], "'enable'");
    assert_refused(&json!({"mode": "extender"}), &[], "'sidecar'");
    assert_refused(&json!({"markNodes": "false"}), &[], "markNodes");
    assert_refused(&json!({"runAsUser": 0}), &[], "runAsUser");
}

#[test]
fn the_schedulers_image_follows_the_cluster() {
    let image = |values: &Value, version: &str| {
        let manifests = Manifests::render(values, &["--kube-version", version]);
        text(&manifests.pod_template()["spec"]["containers"][0]["image"]).rsplit_once('/').unwrap().1.to_owned()
    };
    for (cluster, tag) in [
        ("v1.29.0-eks-db838b0", "v1.29.0"),
        ("v1.30.5-gke.1014001", "v1.30.5"),
        ("v1.31.2+k3s1", "v1.31.2"),
        ("v1.34", "v1.34.0"),
        ("1.31+", "v1.31.0"),
    ] {
        assert_eq!(image(&json!({}), cluster), format!("kube-scheduler:{tag}"));
    }
    assert_eq!(image(&json!({"scheduler": {"image": {"tag": "v1.33.4"}}}), "v1.34.3"), "kube-scheduler:v1.33.4");
}

#[test]
fn doctor_finds_a_scheduler_that_was_rendered_for_another_cluster() {
    for (rendered_for, is_skewed) in [("1.36.0", true), ("1.34.0", false), ("1.33.0", false), ("1.32.0", true)] {
        let manifests = Manifests::render(&json!({}), &["--kube-version", rendered_for]);
        let pod = Json(manifests.pod_template().clone()).with(bare_pod("berth-system/berth-1").0);
        let node = node("a").with(json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3-eks-db838b0"}}}));
        let mut dump = tempfile::NamedTempFile::new().unwrap();
        write!(dump, "{}\n{}\n{}", pod.0, node.0, class("disk", "example.com/disk", json!({})).0).unwrap();
        let output = support::berth::command().args(["doctor", "--from"]).arg(dump.path()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).contains("SchedulerVersionSkew"), is_skewed, "{output:?}");
    }
}

#[test]
fn the_admission_policy_uses_the_stable_api_where_there_is_one() {
    let manifests = Manifests::render(&json!({"admissionPolicy": {"enabled": true}}), &["--kube-version=1.36.0"]);
    assert_eq!(manifests.get("MutatingAdmissionPolicy")["apiVersion"], "admissionregistration.k8s.io/v1");
}

/// The scheduler's image names no user, and the scheduler reads a key that only Berth's user may read.
#[test]
fn both_containers_run_as_one_user_unless_openshift_assigns_it() {
    let plain = Manifests::render(&json!({}), &[]);
    let pod = &plain.pod_template()["spec"];
    assert_eq!(pod["securityContext"]["runAsUser"], 65532);
    for container in each(&pod["initContainers"]).chain(each(&pod["containers"])) {
        assert_eq!(container["securityContext"].get("runAsUser"), None);
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    }

    let detected = Manifests::render(&json!({}), &["--api-versions=security.openshift.io/v1"]);
    for openshift in [detected, Manifests::render(&json!({"runAsUser": null}), &[])] {
        let context = &openshift.pod_template()["spec"]["securityContext"];
        assert_eq!(*context, json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}));
    }
}

#[test]
fn the_configuration_is_passed_through_and_a_change_replaces_the_pods() {
    let config = json!({"headroom": 10_737_418_240_u64, "classes": {"fast": {"multiplier": 1.5, "lag": "45s"}}});
    let configured = Manifests::render(&json!({"config": config}), &[]);
    assert_eq!(yaml(configured.file("berth.yaml")), config);

    let plain = Manifests::render(&json!({}), &[]);
    assert_ne!(configured.pod_template(), plain.pod_template());
    assert_ne!(Manifests::render(&json!({"scheduler": {"weight": 2}}), &[]).pod_template(), plain.pod_template());
}

#[test]
fn two_berths_never_share_a_service() {
    let values = json!({"mode": "service", "tls": {"existingSecret": "berth-tls"}, "scheduler": {"replicas": 3}});
    let manifests = Manifests::render(&values, &[]);
    assert_eq!(manifests.get("Deployment")["spec"]["replicas"], 1);
    assert_eq!(manifests.get("Deployment")["spec"]["strategy"], json!({"type": "Recreate"}));
}

#[test]
fn only_a_service_takes_the_schedulers_calls_off_loopback() {
    for values in variants().iter().filter(|values| values["mode"] != "bypass") {
        let manifests = Manifests::render(values, &[]);
        let pod = &manifests.pod_template()["spec"];
        let berth = each(&pod["initContainers"]).chain(each(&pod["containers"])).next().unwrap();
        let is_listener = |flag: &&str| flag.starts_with("--listen=") || flag.starts_with("--topolvm-listen=");
        let exposed = each(&berth["args"]).map(text).filter(is_listener).filter(|flag| !flag.contains("=127.0.0.1:"));
        let served = manifests.find("Service").map_or(0, |service| each(&service["spec"]["ports"]).count());
        assert_eq!(exposed.count(), served, "{values}");
    }
}

#[test]
fn cert_managers_secret_is_the_one_that_berth_mounts() {
    let manifests = Manifests::render(&json!({"mode": "service", "tls": {"certManager": {"enabled": true}}}), &[]);
    let volumes = &manifests.pod_template()["spec"]["volumes"];
    let secret = each(volumes).find_map(|volume| volume["secret"].get("secretName")).unwrap();
    let server = manifests.0.iter().find(|object| object["spec"]["secretName"] == *secret).unwrap();
    assert_eq!(server["spec"]["dnsNames"], json!(["berth.berth-system.svc"]));

    for certificate in manifests.0.iter().filter(|object| object["kind"] == "Certificate") {
        let name = &certificate["spec"]["issuerRef"]["name"];
        assert!(manifests.0.iter().any(|object| object["kind"] == "Issuer" && object["metadata"]["name"] == *name));
    }
}

#[track_caller]
fn assert_refused(values: &Value, flags: &[&str], reason: &str) {
    let error = template(values, flags).expect_err(&format!("{values} {flags:?} was rendered"));
    assert!(error.contains(reason), "{values}: {error}");
}
