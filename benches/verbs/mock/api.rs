//! The part of the Kubernetes API that Berth uses, over plain HTTP on loopback. Anything else is 404.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, RawQuery, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::cluster::Cluster;
use super::objects::{Kind, Object, node_index};
use super::store::Stored;

/// The calls that were not lists or watches. Dry runs are left out.
#[derive(Clone, Default)]
pub struct Calls {
    pub reads: usize,
    pub bindings: usize,
    /// By the claim's `namespace/name`.
    pub claim_patches: BTreeMap<String, usize>,
    pub other_writes: usize,
}

type Snapshot = Arc<[Arc<Stored>]>;

pub struct Api {
    pub address: SocketAddr,
    cluster: Arc<Cluster>,
    calls: Mutex<Calls>,
    /// The lists that are being paged, by kind and version, so that all pages show one moment.
    lists: Mutex<BTreeMap<(Kind, u64), Snapshot>>,
    /// The version from which each kind was last watched.
    watched: Mutex<BTreeMap<Kind, u64>>,
}

impl Api {
    /// Serves until the runtime ends.
    pub async fn serve(cluster: Arc<Cluster>) -> anyhow::Result<Arc<Self>> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let api =
            Arc::new(Self { address, cluster, calls: <_>::default(), lists: <_>::default(), watched: <_>::default() });
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        tokio::spawn(axum::serve(listener, routes().with_state(api.clone())).into_future());
        Ok(api)
    }

    pub fn kubeconfig(&self) -> String {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "mock",
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", self.address)}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "users": [{"name": "mock", "user": {}}],
        });
        config.to_string()
    }

    /// The calls since this was last called.
    pub fn take_calls(&self) -> Calls {
        std::mem::take(&mut self.calls.lock())
    }

    /// Answers 410 Gone to every watch. Returns a version that only a new list can have reached.
    pub fn expire_watches(&self) -> u64 {
        let mut store = self.cluster.store.lock();
        store.compact();
        store.version()
    }

    pub fn all_watches_reached(&self, version: u64) -> bool {
        self.watched.lock().values().all(|from| *from >= version)
    }
}

fn routes() -> Router<Arc<Api>> {
    let mut routes = Router::new()
        .route("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}", get(get_claim).patch(patch_claim))
        .route("/api/v1/namespaces/{namespace}/pods/{name}", get(get_pod))
        .route("/api/v1/namespaces/{namespace}/pods/{name}/binding", post(bind))
        .fallback(anything_else);
    for (kind, api_version, name, plural) in Kind::SERVED {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let collection = Collection { kind, api_version, name };
        routes = routes.route(
            &format!("/{root}/{api_version}/{plural}"),
            get(move |State(api): State<Arc<Api>>, RawQuery(query)| async move {
                let options: ListOptions = serde_html_form::from_str(&query.unwrap_or_default()).unwrap();
                if options.watch { watch(api, collection, &options) } else { list(&api, collection, &options) }
            }),
        );
    }
    routes
}

#[derive(Clone, Copy)]
struct Collection {
    kind: Kind,
    api_version: &'static str,
    name: &'static str,
}

/// Unknown options are refused: a selector that the mock ignored would falsify the figures.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ListOptions {
    limit: Option<usize>,
    r#continue: Option<String>,
    watch: bool,
    resource_version: Option<u64>,
    timeout_seconds: Option<u64>,
    allow_watch_bookmarks: bool,
}

fn list(api: &Api, Collection { kind, api_version, name }: Collection, options: &ListOptions) -> Response {
    let (version, first) = match options.r#continue.as_deref().and_then(|token| token.split_once('-')) {
        Some((version, first)) => (version.parse().unwrap(), first.parse().unwrap()),
        None => {
            let store = api.cluster.store.lock();
            api.lists.lock().insert((kind, store.version()), store.list(kind).into());
            (store.version(), 0)
        }
    };
    let Some(objects) = api.lists.lock().get(&(kind, version)).cloned() else {
        return reply(StatusCode::GONE, status(StatusCode::GONE, "Expired").to_string());
    };
    let end = options.limit.map_or(objects.len(), |limit| objects.len().min(first + limit));
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if end < objects.len() {
        metadata["continue"] = json!(format!("{version}-{end}"));
        metadata["remainingItemCount"] = json!(objects.len() - end);
    } else {
        api.lists.lock().remove(&(kind, version));
    }
    let mut page = format!(r#"{{"kind":"{name}List","apiVersion":"{api_version}","metadata":{metadata},"items":["#);
    for (position, stored) in objects[first..end].iter().enumerate() {
        if position > 0 {
            page.push(',');
        }
        stored.write_json(&mut page);
    }
    reply(StatusCode::OK, page + "]}")
}

fn watch(api: Arc<Api>, collection: Collection, options: &ListOptions) -> Response {
    let Some(version) = options.resource_version else {
        return refusal(StatusCode::BAD_REQUEST, "BadRequest");
    };
    api.watched.lock().insert(collection.kind, version);
    let changed = api.cluster.store.lock().subscribe(collection.kind);
    let end = Instant::now() + Duration::from_secs(options.timeout_seconds.unwrap_or(1800));
    let watch = Watch { api, collection, version, changed, end, bookmark: options.allow_watch_bookmarks, over: false };
    let lines = futures_util::stream::unfold(watch, |mut watch| async move {
        watch.next().await.map(|lines| (Ok::<_, Infallible>(lines), watch))
    });
    reply(StatusCode::OK, Body::from_stream(lines))
}

struct Watch {
    api: Arc<Api>,
    collection: Collection,
    version: u64,
    changed: tokio::sync::watch::Receiver<()>,
    end: Instant,
    bookmark: bool,
    over: bool,
}

impl Watch {
    async fn next(&mut self) -> Option<String> {
        while !self.over {
            let (changes, latest) = {
                let store = self.api.cluster.store.lock();
                (store.changes_after(self.collection.kind, self.version), store.version())
            };
            let Some(changes) = changes else {
                self.over = true;
                return Some(format!("{}\n", json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")})));
            };
            self.version = latest;
            self.over = Instant::now() >= self.end;
            let mut lines = String::new();
            for (event, stored) in changes {
                lines.extend([r#"{"type":""#, event, r#"","object":"#]);
                stored.write_json(&mut lines);
                lines.push_str("}\n");
            }
            if self.over && self.bookmark {
                let Collection { api_version, name, .. } = self.collection;
                let metadata = json!({"resourceVersion": latest.to_string()});
                let object = json!({"kind": name, "apiVersion": api_version, "metadata": metadata});
                lines += &format!("{}\n", json!({"type": "BOOKMARK", "object": object}));
            }
            if !lines.is_empty() {
                return Some(lines);
            }
            _ = timeout_at(self.end, self.changed.changed()).await;
        }
        None
    }
}

type Name = Path<(String, String)>;

async fn get_claim(State(api): State<Arc<Api>>, name: Name) -> Response {
    get_one(&api, Kind::Claim, name)
}

async fn get_pod(State(api): State<Arc<Api>>, name: Name) -> Response {
    get_one(&api, Kind::Pod, name)
}

fn get_one(api: &Api, kind: Kind, Path((namespace, name)): Name) -> Response {
    api.calls.lock().reads += 1;
    let stored = api.cluster.store.lock().get(kind, &format!("{namespace}/{name}"));
    stored.map_or_else(not_found, |stored| reply(StatusCode::OK, stored.json()))
}

/// The `metadata` of a merge patch or a Binding.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: Option<uuid::Uuid>,
    resource_version: Option<String>,
    #[serde(default)]
    annotations: BTreeMap<String, Option<String>>,
}

impl Metadata {
    fn preconditions_hold(&self, stored: &Stored) -> bool {
        self.uid.is_none_or(|uid| uid == stored.object.uid())
            && self.resource_version.as_ref().is_none_or(|version| *version == stored.version.to_string())
    }
}

async fn patch_claim(State(api): State<Arc<Api>>, Path((namespace, name)): Name, body: Bytes) -> Response {
    #[derive(Deserialize)]
    struct Patch {
        metadata: Metadata,
    }
    let key = format!("{namespace}/{name}");
    *api.calls.lock().claim_patches.entry(key.clone()).or_default() += 1;
    let Ok(Patch { metadata }) = serde_json::from_slice(&body) else {
        return refusal(StatusCode::BAD_REQUEST, "BadRequest");
    };
    let mut store = api.cluster.store.lock();
    if store.get(Kind::Claim, &key).is_some_and(|claim| !metadata.preconditions_hold(&claim)) {
        return refusal(StatusCode::CONFLICT, "Conflict");
    }
    let patched = store.update(Kind::Claim, &key, |claim| {
        let Object::Claim { annotations, .. } = claim else { unreachable!() };
        for (key, value) in metadata.annotations {
            match value {
                Some(value) => annotations.insert(key, value),
                None => annotations.remove(&key),
            };
        }
    });
    patched.map_or_else(not_found, |claim| reply(StatusCode::OK, claim.json()))
}

async fn bind(
    State(api): State<Arc<Api>>,
    Path((namespace, name)): Name,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Response {
    #[derive(Deserialize)]
    struct Binding {
        metadata: Metadata,
        target: Value,
    }
    let Ok(Binding { metadata, target }) = serde_json::from_slice(&body) else {
        return refusal(StatusCode::BAD_REQUEST, "BadRequest");
    };
    let key = format!("{namespace}/{name}");
    let mut store = api.cluster.store.lock();
    let (Some(pod), Some(target)) = (store.get(Kind::Pod, &key), target["name"].as_str().and_then(node_index)) else {
        return not_found();
    };
    if !query.is_some_and(|query| query.contains("dryRun")) {
        api.calls.lock().bindings += 1;
        if !metadata.preconditions_hold(&pod) || !matches!(pod.object, Object::ReplicaPod { node: None, .. }) {
            return refusal(StatusCode::CONFLICT, "Conflict");
        }
        store.update(Kind::Pod, &key, |pod| {
            let Object::ReplicaPod { node, .. } = pod else { unreachable!() };
            *node = Some(target);
        });
    }
    reply(StatusCode::CREATED, r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success","code":201}"#)
}

/// Events and pod status patches change nothing that the benchmark reads, but they count as writes.
async fn anything_else(State(api): State<Arc<Api>>, method: Method, body: Bytes) -> Response {
    if method == Method::GET {
        return not_found();
    }
    api.calls.lock().other_writes += 1;
    reply(if method == Method::POST { StatusCode::CREATED } else { StatusCode::OK }, body)
}

fn reply(code: StatusCode, body: impl Into<Body>) -> Response {
    (code, [(header::CONTENT_TYPE, "application/json")], body.into()).into_response()
}

fn status(code: StatusCode, reason: &str) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": reason,
        "reason": reason, "code": code.as_u16()})
}

fn refusal(code: StatusCode, reason: &str) -> Response {
    reply(code, status(code, reason).to_string())
}

fn not_found() -> Response {
    refusal(StatusCode::NOT_FOUND, "NotFound")
}
