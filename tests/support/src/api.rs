//! The API server as a test sees it: JSON in, JSON out.

use std::path::Path;

use serde_json::{Value, json};
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::http::{self, Reply};
use super::wait::wait_until;

pub const NODES: &str = "/api/v1/nodes";
pub const STATEFUL_SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    url: String,
    token: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}: {}", .0.status, .0.body)]
    Refused(Reply),
    #[error(transparent)]
    Unreachable(#[from] ureq::Error),
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(reply) => Some(reply.status),
            Self::Unreachable(_) => None,
        }
    }
}

impl Api {
    pub fn new(url: &str, ca: &Path, token: &str) -> Self {
        Self { agent: http::client(ca, None), url: url.to_owned(), token: token.to_owned() }
    }

    /// The same server, seen by the bearer of `token`.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must("GET", path, None)
    }

    /// Like `get`, but a missing object is `None`.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        match self.call("GET", path, None) {
            Ok(object) => Some(object),
            Err(error) if error.status() == Some(404) => None,
            Err(error) => panic!("GET {path}: {error}"),
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        items(self.get(path))
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.must("POST", path, Some(object))
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.must("PATCH", path, Some(patch))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must("DELETE", path, None);
    }

    /// Installs a custom resource that takes any fields, and waits until it is served.
    pub fn define(&self, group: &str, version: &str, kind: &str, scope: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"plural": plural, "kind": kind},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        self.create(DEFINITIONS, &definition);
        let path = format!("/apis/{group}/{version}/{plural}");
        wait_until(&format!("{path} to be served"), || self.call("GET", &path, None).is_ok());
    }

    /// One request that may fail. A reply that is not JSON comes back as a JSON string.
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let reply = Reply::read(self.send(method, path, body))?;
        if reply.status >= 300 {
            return Err(ApiError::Refused(reply));
        }
        Ok(serde_json::from_str(&reply.body).unwrap_or(Value::String(reply.body)))
    }

    /// One request whose reply is left unread.
    pub fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response<Body>, ureq::Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {}", self.token));
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        match body {
            Some(body) => self.agent.run(request.header("Content-Type", content_type).body(body.to_string())?),
            None => self.agent.run(request.body(())?),
        }
    }

    #[track_caller]
    fn must(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        match self.call(method, path, body) {
            Ok(value) => value,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }
}

pub fn items(mut list: Value) -> Vec<Value> {
    match list["items"].take() {
        Value::Array(items) => items,
        _ => panic!("not a list: {list}"),
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("an object has a name")
}

pub fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().expect("a stored object has a UID")
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}
