//! The second way to run: Berth alone, called by the cluster's own scheduler.

use std::fs;

use itertools::Itertools;
use rcgen::{DnType, SanType};
use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::helm::NAMESPACE;
use crate::rig::kubelet::{RunningPod, path_of};
use crate::scheduler_config::scheduler_config;
use support::api::{CLAIMS, NODES, PODS, annotation};
use support::certificates::Authority;
use support::control_plane::kubernetes_command;
use support::kit::objects::RECORD;
use support::process::Process;
use support::scheduler;
use support::workload::{Pod, node_of, placements, reservation_pods, why_pending};

const SERVER_NAME: &str = "berth.berth-system.svc";

#[test]
fn the_clusters_scheduler_uses_berth_and_outlives_it() {
    let mut cluster = Cluster::start(&[5, 25]);
    let api = cluster.api.clone();
    let tls_dir = cluster.plane.folder().join("scheduler-tls");
    fs::create_dir(&tls_dir).unwrap();
    let authority = Authority::new(&tls_dir, "ca");
    authority.issue_with("client", |params| params.distinguished_name.push(DnType::CommonName, "kube-scheduler"));
    let server = authority.issue_with("server", |params| {
        params.subject_alt_names = vec![SanType::DnsName(SERVER_NAME.try_into().unwrap())];
    });
    let [certificate, key, ca] =
        [&server.certificate, &server.key, &authority.certificate].map(|path| fs::read_to_string(path).unwrap());
    let files = json!({"tls.crt": certificate, "tls.key": key, "ca.crt": ca});
    api.create(&path_of("secrets"), &json!({"metadata": {"name": "berth-tls"}, "stringData": files}));

    cluster.roll_out(&json!({"mode": "service", "tls": {"existingSecret": "berth-tls"}}), 1);
    cluster.assert_every_probe_answers();
    let url = format!("https://127.0.0.1:{}", port_behind_the_service(&mut cluster));
    let kubeconfig = cluster.plane.kubeconfig.to_str().unwrap();
    let flags = [
        "--url",
        &url,
        "--server-name",
        SERVER_NAME,
        "--tls-dir",
        tls_dir.to_str().unwrap(),
        "--scheduler-kubeconfig",
        kubeconfig,
    ];
    let config_file = cluster.plane.folder().join("with-berth.yaml");
    fs::write(&config_file, scheduler_config(&flags, "").unwrap()).unwrap();
    cluster.scheduler.kill();
    cluster.scheduler = scheduler::start_from_file(&cluster.plane, "scheduler-with-berth", &config_file);

    two_of_three_pods_fit(&mut cluster, |pod| pod);
    cluster.run_until("the records, though Berth does not bind", |_| {
        api.list(CLAIMS).iter().filter(|claim| annotation(claim, RECORD).is_some()).count() == 2
    });
    cluster.assert_no_call_was_forbidden();

    only_pod(&mut cluster).container("berth").kill();
    Pod::new("unrelated").create(&api);
    cluster.run_until("a pod to be placed while Berth is down", |_| node_of(&api, "unrelated").is_some());
}

#[test]
fn on_the_control_planes_hosts_berth_stands_in_for_topolvms_extender() {
    let mut cluster = Cluster::start(&[5, 25]);
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    cluster.api.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), &json!({"metadata": {"labels": labels}}));
    let role = "node-role.kubernetes.io/control-plane";
    let control_plane_node = json!({
        "metadata": {"name": "control", "labels": {role: "", "kubernetes.io/os": "linux"}},
        "spec": {"taints": [{"key": role, "effect": "NoSchedule"}]},
        "status": {"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "10"}},
    });
    cluster.api.create(NODES, &control_plane_node);
    let mut command = kubernetes_command(&cluster.plane.version, "kube-controller-manager");
    command.arg("--kubeconfig").arg(&cluster.plane.kubeconfig);
    command.args(["--controllers=daemonset", "--leader-elect=false", "--secure-port=0"]);
    let _controller = Process::spawn("daemonset-controller", cluster.plane.folder(), command);

    cluster.roll_out(&json!({"mode": "host", "topolvm": {"enabled": true}}), 1);
    cluster.assert_every_probe_answers();
    let pod = only_pod(&mut cluster);
    let pod_name = pod.object["metadata"]["name"].clone();
    assert_eq!(pod.object["spec"]["nodeName"], "control");
    assert_eq!(pod.object["spec"]["hostNetwork"], true);
    let extender = json!({
        "urlPrefix": format!("http://127.0.0.1:{}", pod.container("berth").port(&"topolvm".into())),
        "filterVerb": "predicate",
        "prioritizeVerb": "prioritize",
        "nodeCacheCapable": false,
        "weight": 1,
        "managedResources": [{"name": "topolvm.io/capacity", "ignoredByScheduler": true}],
    });
    cluster.scheduler.kill();
    cluster.scheduler = scheduler::start(&cluster.plane, &json!({"extenders": [extender]}));

    two_of_three_pods_fit(&mut cluster, |mut pod| {
        pod.manifest["spec"]["containers"][0]["resources"] = json!({"limits": {"topolvm.io/capacity": "1"}});
        pod
    });
    cluster.assert_no_call_was_forbidden();

    let as_berth = cluster.api.with_token(&cluster.plane.token(NAMESPACE, "berth"));
    let own = format!("{}/{}?dryRun=All", path_of("pods"), pod_name.as_str().unwrap());
    assert!(format!("{:?}", as_berth.call("DELETE", &own, None)).contains("only pods that can never run"));
    cluster
        .run_until("every reservation pod to be deleted", |it| reservation_pods(&it.api, &path_of("pods")).is_empty());
}

/// Left to itself, a scheduler would send all three to `node-0`, which has room for none.
fn two_of_three_pods_fit(cluster: &mut Cluster, adapt: impl Fn(Pod) -> Pod) {
    let api = cluster.api.clone();
    for name in ["a", "b", "c"] {
        adapt(Pod::new(name).claim(10).prefer("node-0")).create(&api);
    }
    cluster.run_until("two pods to be placed and one refused", |_| {
        let is_refused = |pod: &Value| why_pending(pod).is_some_and(|why| why.contains("10Gi"));
        placements(&api).len() == 2 && api.list(PODS).iter().any(is_refused)
    });
    assert!(placements(&api).values().all(|node| node == "node-1"));
    cluster.driver.assert_no_try_on_a_full_disk();
}

/// Follows the Service to its pod and port, as kube-proxy would.
fn port_behind_the_service(cluster: &mut Cluster) -> u64 {
    let service = cluster.api.get(&format!("{}/berth", path_of("services")));
    let pod = only_pod(cluster);
    for (label, value) in service["spec"]["selector"].as_object().unwrap() {
        assert_eq!(pod.object["metadata"]["labels"][label], *value);
    }
    pod.container("berth").port(&service["spec"]["ports"][0]["targetPort"])
}

fn only_pod(cluster: &mut Cluster) -> &mut RunningPod {
    cluster.kubelet.pods.values_mut().exactly_one().ok().expect("one pod")
}
