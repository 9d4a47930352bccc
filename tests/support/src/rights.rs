//! The service account that Berth runs as in tests. It has the documented rights and no others.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::api::Api;
use super::control_plane::ControlPlane;
use super::wait::wait_until;

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const NAME: &str = "berth-under-test";

pub const HOLD_NAMESPACE: &str = "berth";
pub const RESERVATION_PODS: &str = "/api/v1/namespaces/berth/pods";
pub const OTHER_SCHEDULER: &str = "other";
/// For `berth serve`, as the chart gives them.
pub const HOLD_FLAGS: [&str; 6] =
    ["--hold-namespace", HOLD_NAMESPACE, "--hold-owner", NAME, "--hold-against", OTHER_SCHEDULER];

const FOLLOW: &[&str] = &["list", "watch"];
const DRIVERS_CONFIG_MAPS: [&str; 2] = ["local-path-config", "topolvm-lvmd-0"];
/// API group, resource and verbs.
const RIGHTS: &[(&str, &str, &[&str])] = &[
    ("", "nodes", FOLLOW),
    ("", "namespaces", FOLLOW),
    ("", "persistentvolumes", FOLLOW),
    ("", "persistentvolumeclaims", &["get", "list", "watch", "patch"]),
    ("", "pods", &["get", "list", "watch"]),
    ("", "pods/binding", &["create"]),
    ("", "pods/eviction", &["create"]),
    ("", "pods/status", &["patch"]),
    ("events.k8s.io", "events", &["create"]),
    ("apps", "statefulsets", FOLLOW),
    ("policy", "poddisruptionbudgets", FOLLOW),
    ("karpenter.sh", "nodeclaims", FOLLOW),
    ("karpenter.sh", "nodepools", FOLLOW),
    ("storage.k8s.io", "storageclasses", FOLLOW),
    ("storage.k8s.io", "csidrivers", FOLLOW),
    ("storage.k8s.io", "csinodes", FOLLOW),
    ("storage.k8s.io", "csistoragecapacities", FOLLOW),
    ("storage.k8s.io", "volumeattachments", FOLLOW),
    ("", "limitranges", FOLLOW),
    ("", "resourcequotas", FOLLOW),
    ("node.k8s.io", "runtimeclasses", FOLLOW),
    ("scheduling.k8s.io", "priorityclasses", FOLLOW),
    ("resource.k8s.io", "deviceclasses", FOLLOW),
    ("", "configmaps", FOLLOW),
    ("local.openebs.io", "lvmnodes", FOLLOW),
    ("zfs.openebs.io", "zfsnodes", FOLLOW),
    ("longhorn.io", "nodes", FOLLOW),
    ("longhorn.io", "replicas", FOLLOW),
    ("longhorn.io", "settings", FOLLOW),
    ("directpv.min.io", "directpvdrives", FOLLOW),
    ("topolvm.io", "logicalvolumes", FOLLOW),
    ("topolvm.cybozu.com", "logicalvolumes", FOLLOW),
    ("snapshot.storage.k8s.io", "volumesnapshots", FOLLOW),
    ("snapshot.storage.k8s.io", "volumesnapshotcontents", FOLLOW),
];

pub struct Account {
    api: Api,
    token_file: PathBuf,
}

impl Account {
    pub fn create(plane: &ControlPlane) -> Self {
        let api = plane.api.clone();
        api.create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": NAME}}));
        api.create(ROLES, &json!({"metadata": {"name": NAME}, "rules": rules_without(None)}));
        allow_reservation_pods(&api);
        api.create(BINDINGS, &binding_to("ClusterRole"));
        let account = Self { api, token_file: plane.folder().join("berth.token") };
        account.issue_token(plane);
        let as_berth = account.api.with_token(&account.token());
        wait_until("Berth's rights to apply", || as_berth.call("GET", "/api/v1/namespaces", None).is_ok());
        account
    }

    /// Writes a kubeconfig that reads the token from a file, as a pod does, and reaches the API server at `url`.
    pub fn kubeconfig(&self, plane: &ControlPlane, url: &str) -> PathBuf {
        plane.write_kubeconfig("berth", url, &json!({"tokenFile": self.token_file}))
    }

    pub fn token(&self) -> String {
        fs::read_to_string(&self.token_file).unwrap()
    }

    /// Puts a new token into the file, and returns once the API server rejects the old one.
    pub fn rotate_token(&self, plane: &ControlPlane) {
        let with_old_token = self.api.with_token(&self.token());
        self.api.delete(&format!("{SECRETS}/{NAME}"));
        self.issue_token(plane);
        wait_until("the old token to be rejected", || {
            with_old_token.call("GET", "/api/v1/namespaces", None).is_err_and(|error| error.status() == Some(401))
        });
    }

    /// Takes away every right on one resource, and gives back any that were taken before.
    pub fn revoke(&self, resource: &str) {
        self.api.patch(&format!("{ROLES}/{NAME}"), &json!({"rules": rules_without(Some(resource))}));
    }

    /// Gives the right that `markNodes` adds.
    pub fn allow_marks(&self) {
        let mut rules = rules_without(None);
        rules.as_array_mut().unwrap().push(json!({"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}));
        self.api.patch(&format!("{ROLES}/{NAME}"), &json!({"rules": rules}));
    }

    pub fn restore(&self) {
        self.api.patch(&format!("{ROLES}/{NAME}"), &json!({"rules": rules_without(None)}));
    }

    /// The token is bound to a Secret, so that deleting the Secret ends it long before it expires.
    fn issue_token(&self, plane: &ControlPlane) {
        self.api.create(SECRETS, &json!({"metadata": {"name": NAME}}));
        let spec = json!({
            "expirationSeconds": 30 * 24 * 3600,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": NAME},
        });
        let draft = self.token_file.with_extension("draft");
        fs::write(&draft, plane.token_with("default", NAME, &spec)).unwrap();
        fs::rename(draft, &self.token_file).unwrap();
    }
}

fn binding_to(kind: &str) -> Value {
    json!({
        "metadata": {"name": NAME},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": NAME}],
    })
}

fn allow_reservation_pods(api: &Api) {
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "delete"]},
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles"], "resourceNames": [NAME], "verbs": ["get"]},
    ]);
    let path = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{HOLD_NAMESPACE}");
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": HOLD_NAMESPACE}}));
    api.create(&format!("{path}/roles"), &json!({"metadata": {"name": NAME}, "rules": rules}));
    api.create(&format!("{path}/rolebindings"), &binding_to("Role"));
}

fn rules_without(revoked: Option<&str>) -> Value {
    let rule = |(group, resource, verbs): &(&str, &str, &[&str])| {
        let names = if *resource == "configmaps" { &DRIVERS_CONFIG_MAPS[..] } else { &[] };
        json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": verbs})
    };
    RIGHTS.iter().filter(|(_, resource, _)| Some(*resource) != revoked).map(rule).collect()
}
