//! Pods with their claims in a real cluster, and what became of them. They are in the default namespace.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::api::{Api, CLAIMS, PODS, annotation, name_of};
use super::kit::objects::{self, GI, HOSTNAME, Json, claim, term};

/// The class that claims ask for and drivers serve, unless told otherwise.
pub const CLASS: &str = "local";

pub fn ready_node(name: &str) -> Json {
    objects::node(name).with_cpus(64)
}

/// A pod and its claims, which are named `POD-0`, `POD-1` and so on. It is gone as soon as it is deleted.
#[derive(Clone)]
pub struct Pod {
    pub manifest: Value,
    claims: Vec<Value>,
}

impl Pod {
    pub fn new(name: &str) -> Self {
        let manifest = json!({
            "metadata": {"name": name},
            "spec": {
                "containers": [{"name": "main", "image": "none"}],
                "volumes": [],
                "terminationGracePeriodSeconds": 0,
            },
        });
        Self { manifest, claims: Vec::new() }
    }

    pub fn name(&self) -> &str {
        name_of(&self.manifest)
    }

    pub fn claim_names(&self) -> Vec<String> {
        let claim_name = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(name) => name.to_owned(),
            None => format!("{}-{}", self.name(), volume["name"].as_str().unwrap()),
        };
        self.volumes().iter().map(claim_name).collect()
    }

    pub fn has_ephemeral_volume(&self) -> bool {
        self.volumes().iter().any(|volume| volume["ephemeral"].is_object())
    }

    /// The app whose other pods this one must stay apart from.
    pub fn apart_from(&self) -> Option<&str> {
        let is_apart = self.manifest["spec"]["affinity"]["podAntiAffinity"].is_object();
        self.manifest["metadata"]["labels"]["app"].as_str().filter(|_| is_apart)
    }

    /// Adds a claim of `gibibytes` in the usual class.
    pub fn claim(self, gibibytes: u64) -> Self {
        self.claim_of(CLASS, gibibytes)
    }

    pub fn claim_of(mut self, class: &str, gibibytes: u64) -> Self {
        let name = format!("{}-{}", self.name(), self.volumes().len());
        self.claims.push(claim(&name, class, gibibytes).0);
        self.existing_claim(&name)
    }

    /// Mounts a claim that something else creates.
    pub fn existing_claim(self, name: &str) -> Self {
        self.volume("persistentVolumeClaim", json!({"claimName": name}))
    }

    /// Adds a generic ephemeral volume, whose claim the controller manager creates.
    pub fn ephemeral(self, gibibytes: u64) -> Self {
        self.volume(
            "ephemeral",
            json!({"volumeClaimTemplate": {"spec": claim("template", CLASS, gibibytes).0["spec"]}}),
        )
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.edit(|pod| pod.label(key, value))
    }

    pub fn cpu(mut self, cpu: &str) -> Self {
        self.manifest["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
        self
    }

    pub fn host_port(self, port: u16) -> Self {
        self.edit(|pod| pod.on_host_port(port))
    }

    /// Without a kubelet, it stays from [`Self::begin_to_stop`] until [`Self::delete_pod`].
    pub fn slow_to_stop(self) -> Self {
        self.spec("terminationGracePeriodSeconds", 600)
    }

    /// Sets one field of the spec, such as `schedulerName` or `priorityClassName`.
    pub fn spec(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.manifest["spec"][key] = value.into();
        self
    }

    /// Labels the pod `app`, and requires that no two pods of that app share a value of `topology_key`.
    pub fn apart(self, app: &str, topology_key: &str) -> Self {
        self.edit(|pod| pod.label("app", app).avoiding(term(topology_key, app)))
    }

    /// Labels the pod `app`, and requires that app to be spread over `topology_key` with a skew of at most one.
    pub fn spread(self, app: &str, topology_key: &str) -> Self {
        self.edit(|pod| pod.label("app", app).spreading(term(topology_key, app)))
    }

    /// Prefers `node` as strongly as a pod can.
    pub fn prefer(mut self, node: &str) -> Self {
        let preference = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
        self.manifest["spec"]["affinity"]["nodeAffinity"] =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]});
        self
    }

    /// Creates the claims, then the pod. Returns the stored pod.
    #[track_caller]
    pub fn create(&self, api: &Api) -> Value {
        for claim in &self.claims {
            api.create(CLAIMS, claim);
        }
        self.create_pod(api)
    }

    /// Creates only the pod, as when a replica comes back to its claims.
    #[track_caller]
    pub fn create_pod(&self, api: &Api) -> Value {
        api.create(PODS, &self.manifest)
    }

    /// Deletes the pod and its claims.
    #[track_caller]
    pub fn delete(&self, api: &Api) {
        self.delete_pod(api);
        for claim in &self.claims {
            api.delete(&format!("{CLAIMS}/{}", name_of(claim)));
        }
    }

    #[track_caller]
    pub fn begin_to_stop(&self, api: &Api) {
        api.delete(&format!("{PODS}/{}", self.name()));
    }

    #[track_caller]
    pub fn delete_pod(&self, api: &Api) {
        api.delete(&format!("{PODS}/{}?gracePeriodSeconds=0", self.name()));
    }

    fn edit(self, change: impl FnOnce(Json) -> Json) -> Self {
        Self { manifest: change(Json(self.manifest)).0, ..self }
    }

    fn volumes(&self) -> &[Value] {
        self.manifest["spec"]["volumes"].as_array().unwrap()
    }

    fn volume(mut self, kind: &str, source: Value) -> Self {
        let volume = json!({"name": self.volumes().len().to_string(), kind: source});
        self.manifest["spec"]["volumes"].as_array_mut().unwrap().push(volume);
        self
    }
}

/// The reservation pods at `path` that are nominated, and so count.
pub fn reservation_pods(api: &Api, path: &str) -> Vec<Value> {
    let labelled = api.list(&format!("{path}?labelSelector=berth.scheduler/reservation"));
    labelled.into_iter().filter(|pod| pod["status"]["nominatedNodeName"].is_string()).collect()
}

/// Tests ask for whole gibibytes, which no driver rounds.
pub fn requested_bytes(claim: &Value) -> u64 {
    let request = claim["spec"]["resources"]["requests"]["storage"].as_str().unwrap();
    let in_unit = |suffix, unit| Some(request.strip_suffix(suffix)?.parse::<u64>().ok()? * unit);
    in_unit("Gi", GI).or(in_unit("Ti", 1024 * GI)).unwrap_or_else(|| panic!("{request} is not in whole Gi or Ti"))
}

/// The node of every pod that is bound, by the pod's name.
pub fn placements(api: &Api) -> BTreeMap<String, String> {
    let placement = |pod: &Value| Some((name_of(pod).to_owned(), pod["spec"]["nodeName"].as_str()?.to_owned()));
    api.list(PODS).iter().filter_map(placement).collect()
}

pub fn node_of(api: &Api, pod: &str) -> Option<String> {
    Some(api.find(&format!("{PODS}/{pod}"))?["spec"]["nodeName"].as_str()?.to_owned())
}

/// The scheduler's last word on why it could not place `pod`.
pub fn why_pending(pod: &Value) -> Option<&str> {
    let conditions = pod["status"]["conditions"].as_array()?;
    let refusal = conditions.iter().find(|condition| condition["type"] == "PodScheduled")?;
    refusal["message"].as_str().filter(|_| refusal["status"] == "False")
}

pub fn claim_annotation(api: &Api, claim: &str, key: &str) -> Option<String> {
    annotation(&api.find(&format!("{CLAIMS}/{claim}"))?, key).map(str::to_owned)
}

/// Says of a pod what its kubelet would. A pod that has gone meanwhile is left alone.
pub fn set_ready(api: &Api, pod: &str, is_ready: bool) {
    let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    let patch = json!({"status": {"phase": "Running", "conditions": conditions}});
    if let Err(error) = api.call("PATCH", &format!("{PODS}/{pod}/status"), Some(&patch)) {
        assert_eq!(error.status(), Some(404), "{error}");
    }
}
