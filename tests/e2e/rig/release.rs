//! The Helm release `berth`, with the chart's default values but for the images.

use serde_json::{Value, json};

use super::BERTH_NAMESPACE;
use super::pod::Pod;
use super::tools::{Tools, setting};
use support::wait::{wait_for, wait_until};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/berth");
pub const CHART_0_2_0: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.2.0/berth-0.2.0.tgz");

const RESERVATION_LABEL: &str = "berth.scheduler/reservation";
const DEFAULT_REPLICAS: usize = 2;

pub struct Release<'a>(pub &'a Tools);

impl Release<'_> {
    pub fn install(&self, chart: &str) {
        self.0.helm(&["install", "berth", chart, "--values=-"], &image_values().to_string());
        self.wait_until_ready();
    }

    /// As docs/install.md tells users to.
    pub fn upgrade(&self, chart: &str) {
        self.0.helm(&["upgrade", "berth", chart, "--reset-then-reuse-values"], "");
        self.0.kubectl(&format!("rollout status deployment/berth --namespace={BERTH_NAMESPACE} --timeout=180s"));
        self.wait_until_ready();
    }

    /// Does nothing if there is no release.
    pub fn uninstall(&self) {
        self.0.helm(&["uninstall", "berth", "--ignore-not-found"], "");
        wait_until("every pod in Berth's namespace to go", || {
            Pod::list(self.0, &format!("--namespace={BERTH_NAMESPACE}")).is_empty()
        });
    }

    /// Gives the pods once they are all ready, and one of them leads.
    pub fn wait_until_ready(&self) -> Vec<Pod> {
        wait_for("Berth's pods to be ready, and one to lead", || {
            let pods = self.pods();
            let are_ready = pods.len() == DEFAULT_REPLICAS && pods.iter().all(|pod| pod.is_ready);
            (are_ready && self.leader_among(&pods).is_some()).then_some(pods)
        })
    }

    /// The pod whose scheduler holds the Lease.
    pub fn leader(&self) -> Pod {
        wait_for("one of Berth's pods to lead", || self.leader_among(&self.pods()))
    }

    fn leader_among(&self, pods: &[Pod]) -> Option<Pod> {
        let line = format!("get lease berth --namespace={BERTH_NAMESPACE} --output=jsonpath={{.spec.holderIdentity}}");
        let holder = self.0.try_kubectl(&line).ok()?;
        pods.iter().find(|pod| holder.starts_with(&pod.name)).cloned()
    }

    /// The pods of the chart's Deployment.
    pub fn pods(&self) -> Vec<Pod> {
        Pod::list(self.0, &format!("--namespace={BERTH_NAMESPACE} --selector=app.kubernetes.io/instance=berth"))
    }

    pub fn reservation_pods(&self) -> Vec<Pod> {
        Pod::list(self.0, &format!("--namespace={BERTH_NAMESPACE} --selector={RESERVATION_LABEL}"))
    }

    #[track_caller]
    pub fn assert_no_restarts(&self) {
        for pod in self.pods() {
            assert_eq!(pod.restarts, 0, "containers of {} have restarted", pod.name);
        }
    }
}

fn image_values() -> Value {
    let berth = setting("BERTH_TEST_IMAGE").expect("BERTH_TEST_IMAGE must name Berth's image; see tests/README.md");
    let mut values = json!({"image": repository_and_tag(&berth)});
    if let Some(scheduler) = setting("BERTH_TEST_SCHEDULER_IMAGE") {
        values["scheduler"] = json!({"image": repository_and_tag(&scheduler)});
    }
    values
}

fn repository_and_tag(image: &str) -> Value {
    match image.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => json!({"repository": repository, "tag": tag}),
        _ => panic!("the image {image} has no tag"),
    }
}
