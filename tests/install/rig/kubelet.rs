//! Runs the pods of the chart's namespace and reports their readiness, so that the real controllers roll them out.
//!
//! One thing differs from what the pods ask for: they share a network, so each declared port becomes a free one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Secret;
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::container::{Container, TOKEN_VOLUME};
use super::helm::NAMESPACE;
use super::{each, text};
use support::api::{NODES, name_of};
use support::control_plane::ControlPlane;
use support::ports::Port;

#[derive(Default)]
pub struct Kubelet {
    pub pods: BTreeMap<String, RunningPod>,
}

impl Kubelet {
    /// One pass over the pods.
    pub fn sync(&mut self, plane: &ControlPlane) {
        let nodes = plane.api.list(NODES);
        let is_ours = |pod: &&Value| nodes.iter().any(|node| pod["spec"]["nodeName"] == name_of(node));
        for pod in plane.api.list(&path_of("pods")).iter().filter(is_ours) {
            let path = format!("{}/{}", path_of("pods"), name_of(pod));
            if pod["metadata"]["deletionTimestamp"].is_string() {
                if let Some(mut running) = self.pods.remove(name_of(pod)) {
                    running.containers.iter_mut().rev().for_each(Container::terminate);
                }
                plane.api.delete(&format!("{path}?gracePeriodSeconds=0"));
                continue;
            }
            let running = self.pods.entry(name_of(pod).to_owned()).or_insert_with(|| RunningPod::new(plane, pod));
            let is_ready = running.tend(plane);
            if running.was_ready != is_ready {
                running.was_ready = is_ready;
                let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
                let status = json!({"status": {"phase": "Running", "conditions": conditions}});
                plane.api.patch(&format!("{path}/status"), &status);
            }
        }
    }
}

pub struct RunningPod {
    /// In the order of their start: sidecars first.
    pub containers: Vec<Container>,
    pub object: Value,
    pub was_ready: bool,
    ports: BTreeMap<String, Port>,
    folder: PathBuf,
}

impl RunningPod {
    fn new(plane: &ControlPlane, object: &Value) -> Self {
        let declared = container_specs(object).flat_map(|container| each(&container["ports"]));
        let pod = Self {
            containers: Vec::new(),
            object: object.clone(),
            was_ready: false,
            ports: declared.map(|port| (port["containerPort"].to_string(), Port::reserve())).collect(),
            folder: plane.folder().join(name_of(object)),
        };
        for volume in each(&object["spec"]["volumes"]) {
            write_files(&pod.folder.join(text(&volume["name"])), pod.files_of(plane, volume));
        }
        let token = plane.token(NAMESPACE, text(&object["spec"]["serviceAccountName"]));
        let authority = fs::read_to_string(&plane.authority.certificate).unwrap();
        let files = [("token", token), ("ca.crt", authority), ("namespace", NAMESPACE.to_owned())];
        write_files(&pod.folder.join(TOKEN_VOLUME), files);
        pod
    }

    #[track_caller]
    pub fn container(&mut self, name: &str) -> &mut Container {
        self.containers.iter_mut().find(|container| container.spec["name"] == name).expect("no such container")
    }

    /// Starts the next container once those before it have passed their startup probes. Says if the pod is ready.
    fn tend(&mut self, plane: &ControlPlane) -> bool {
        self.containers.iter_mut().for_each(Container::tend);
        let Some(next) = container_specs(&self.object).nth(self.containers.len()) else {
            return self.containers.iter().all(Container::is_ready);
        };
        if self.containers.iter().all(Container::has_started) {
            let spec = serde_json::from_str(&self.with_free_ports(&next.to_string())).unwrap();
            self.containers.push(Container::start(plane, &self.object, spec, &self.folder));
        }
        false
    }

    fn files_of(&self, plane: &ControlPlane, volume: &Value) -> Vec<(String, String)> {
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let map = plane.api.get(&format!("{}/{name}", path_of("configmaps")));
            let files = map["data"].as_object().unwrap().iter();
            files.map(|(name, content)| (name.clone(), self.with_free_ports(text(content)))).collect()
        } else if let Some(name) = volume["secret"]["secretName"].as_str() {
            let secret: Secret =
                serde_json::from_value(plane.api.get(&format!("{}/{name}", path_of("secrets")))).unwrap();
            let files = secret.data.unwrap().into_iter();
            files.map(|(name, content)| (name, String::from_utf8(content.0).unwrap())).collect()
        } else {
            assert!(volume["emptyDir"].is_object(), "cannot mount {volume}");
            Vec::new()
        }
    }

    fn with_free_ports(&self, original: &str) -> String {
        let replace = |number: &Captures| {
            self.ports.get(&number[0]).map_or_else(|| number[0].to_owned(), |port| port.number().to_string())
        };
        Regex::new(r"\b[0-9]+\b").unwrap().replace_all(original, replace).into_owned()
    }
}

/// The path of a core resource in the chart's namespace.
pub fn path_of(resource: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{resource}")
}

fn container_specs(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = each(&pod["spec"]["initContainers"]).inspect(|container| {
        assert_eq!(container["restartPolicy"], "Always", "an init container that is no sidecar would have to end");
    });
    sidecars.chain(each(&pod["spec"]["containers"]))
}

fn write_files(folder: &Path, files: impl IntoIterator<Item = (impl AsRef<Path>, String)>) {
    fs::create_dir_all(folder).unwrap();
    for (name, content) in files {
        fs::write(folder.join(name), content).unwrap();
    }
}
