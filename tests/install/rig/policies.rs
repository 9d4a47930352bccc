//! Dry-run patches as the chart's service account, to see what its admission policies allow.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::helm::NAMESPACE;
use support::api::{Api, ApiError};

pub struct Account(Api);

impl Account {
    pub fn of(cluster: &Cluster) -> Self {
        Self(cluster.api.with_token(&cluster.plane.token(NAMESPACE, "berth")))
    }

    #[track_caller]
    pub fn assert_admitted(&self, path: &str, patch: &Value) {
        if let Err(error) = self.dry_run(path, patch) {
            panic!("{path} refused {patch}: {error}");
        }
    }

    /// `message` is part of the policy's message, which tells its refusal from one by RBAC or by validation.
    #[track_caller]
    pub fn assert_refused(&self, path: &str, patch: &Value, message: &str) {
        match self.dry_run(path, patch) {
            Ok(_) => panic!("{path} admitted {patch}"),
            Err(error) => assert!(error.to_string().contains(message), "{path}, {patch}: {error}"),
        }
    }

    fn dry_run(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.0.call("PATCH", &format!("{path}?dryRun=All"), Some(patch))
    }
}

pub fn annotate(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// Patches that every policy must refuse, for an object that has an annotation which the account may not remove.
pub fn foreign_metadata() -> [Value; 5] {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "gone"});
    [
        annotate("other", "new"),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"labels": {"other": "new"}}}),
        json!({"metadata": {"finalizers": ["example.com/stay"]}}),
        json!({"metadata": {"ownerReferences": [owner]}}),
    ]
}
