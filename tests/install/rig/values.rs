//! Values for the chart.

use serde_json::{Value, json};

/// Between them, these turn on every option.
pub fn variants() -> Vec<Value> {
    let peers = json!([{"ipBlock": {"cidr": "192.0.2.0/28"}}]);
    let monitoring = json!({
        "podMonitor": {"enabled": true, "labels": {"release": "metrics"}},
        "alerts": {"enabled": true, "runbooks": "https://example.com/runbooks"},
        "dashboard": {"enabled": true},
    });
    vec![
        json!({}),
        json!({"markNodes": false, "reservationPods": {"enabled": false}, "scheduler": {"image": {"tag": "v1.34.3"}}}),
        json!({"mode": "bypass", "admissionPolicy": {"enabled": true}, "monitoring": monitoring}),
        json!({
            "image": {"repository": "example.com/berth", "digest": format!("sha256:{}", "0".repeat(64))},
            "imagePullSecrets": [{"name": "pull"}],
            "config": {"headroom": "5%", "classes": {"fast": {"strategy": "pack"}}},
            "log": {"level": "debug", "format": "json"},
            "listenAddress": "::",
            "nodeAutoscaler": "karpenter",
            "flowSchema": {"enabled": true},
            "releaseLostNodes": {"enabled": true},
            "scheduler": {"name": "storage", "replicas": 3, "weight": 2, "extraArgs": ["--v=2"], "resources": null},
            "reservationPods": {"otherSchedulers": ["batch"]},
            "ports": {"extender": 9443, "ops": 9081},
            "admissionPolicy": {"enabled": true},
            "networkPolicy": {"enabled": true, "metricsFrom": [{"namespaceSelector": {}}]},
            "monitoring": monitoring,
            "runAsUser": 1_000_680_000,
            "priorityClassName": "system-cluster-critical",
            "affinity": {"nodeAffinity": {}},
            "nodeSelector": {"pool": "system"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "podAnnotations": {"team": "storage"},
            "podLabels": {"team": "storage"},
        }),
        json!({
            "mode": "service",
            "allowBind": true,
            "tls": {"existingSecret": "berth-tls", "clientNames": ["system:kube-scheduler", "other"]},
            "service": {"clusterIP": "10.0.0.20", "annotations": {"team": "storage"}},
            "networkPolicy": {"enabled": true, "schedulerFrom": peers},
        }),
        json!({"mode": "service", "tls": {"certManager": {"enabled": true}}, "monitoring": monitoring}),
        json!({
            "mode": "service",
            "service": {"type": "NodePort"},
            "topolvm": {"enabled": true, "nodePort": 30251},
            "networkPolicy": {"enabled": true, "schedulerFrom": peers},
        }),
        json!({
            "mode": "host",
            "tls": {"certManager": {"enabled": true, "issuerRef": {"kind": "ClusterIssuer", "name": "internal"}}},
            "topolvm": {"enabled": true},
        }),
    ]
}
