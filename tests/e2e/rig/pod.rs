//! What the cases compare of a pod.

use serde_json::Value;

use super::tools::Tools;
use support::kit::autoscalers::each;

/// Two of these are equal if they are the same pod, and it has not restarted or changed its readiness in between.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub node: Option<String>,
    /// False for a pod that is being deleted.
    pub is_ready: bool,
    /// Of all its containers, sidecars included.
    pub restarts: u64,
}

impl Pod {
    /// In the order of their names. `flags` go to `kubectl get pods`.
    pub fn list(tools: &Tools, flags: &str) -> Vec<Self> {
        let mut pods: Vec<Self> = tools.list(&format!("pods {flags}")).iter().map(Self::parse).collect();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        pods
    }

    fn parse(pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        let status = &pod["status"];
        let has_ready_condition = each(&status["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
        let containers = each(&status["initContainerStatuses"]).chain(each(&status["containerStatuses"]));
        Self {
            name: metadata["name"].as_str().unwrap().to_owned(),
            uid: metadata["uid"].as_str().unwrap().to_owned(),
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
            is_ready: has_ready_condition && metadata["deletionTimestamp"].is_null(),
            restarts: containers.map(|container| container["restartCount"].as_u64().unwrap()).sum(),
        }
    }

    #[track_caller]
    pub fn node(&self) -> &str {
        self.node.as_deref().unwrap_or_else(|| panic!("{} has no node", self.name))
    }
}
