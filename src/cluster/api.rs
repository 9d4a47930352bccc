//! Calls to the API server. Each has a deadline, and none is retried here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::Value;

use super::kubeconfig::Kubeconfig;
use crate::text::{escape_controls, truncate};

const MAX_REPLY: usize = 256 << 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
const BETWEEN_RECONNECTS: Duration = Duration::from_secs(1);

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server answered {code}: {message}")]
    Status { code: u16, message: String, advice: Advice },
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("{0}")]
    Transport(String),
}

/// How the API server says to go on.
#[derive(Debug, Default)]
pub struct Advice {
    pub retry_after: Option<Duration>,
    /// A new continue token, for a list whose own has expired. The remaining pages are then of a later moment.
    pub token: Option<String>,
}

impl Error {
    /// The object has changed, gone or been replaced, and its watch is about to say so.
    pub fn is_conflict(&self) -> bool {
        match self {
            // A patch that names another UID is invalid, and so is one that an admission policy denies.
            Self::Status { code: 422, message, .. } => message.contains("metadata.uid: Invalid value"),
            _ => matches!(self.code(), Some(404 | 409)),
        }
    }

    /// A right, a quota, a policy or a webhook is against the write.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 422)) && !self.is_conflict()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Status { advice, .. } = self { advice.retry_after } else { None }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// Wraps a failure that has no HTTP status. Only its root cause is shown.
    pub fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Transport(format!(
            "the call to the API server failed: {}",
            escape_controls(&truncate(&cause.to_string(), 300))
        ))
    }

    /// From a `Status` object, and the head of the reply if it is not part of a watch.
    pub fn from_status(head: Option<&http::response::Parts>, body: &[u8]) -> Self {
        let status: kube::core::Status = serde_json::from_slice(body).unwrap_or_default();
        let header = head.and_then(|head| head.headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok());
        let seconds = header.or(status.details.map(|it| it.retry_after_seconds)).filter(|seconds| *seconds > 0);
        Self::Status {
            code: head.map_or(status.code, |head| head.status.as_u16()),
            message: escape_controls(&truncate(&status.message, 500)).into_owned(),
            advice: Advice {
                retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into()).min(LONGEST_RETRY_AFTER)),
                token: status.metadata.and_then(|it| it.continue_).filter(|token| !token.is_empty()),
            },
        }
    }
}

/// A client of the API server. Clones share their connections.
#[derive(Clone)]
pub struct Api(Arc<Inner>);

struct Inner {
    kubeconfig: Kubeconfig,
    client: Mutex<kube::Client>,
    connected_at: Mutex<Instant>,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_status(None, &serde_json::to_vec(&status).unwrap_or_default()),
            other => Self::transport(&other),
        }
    }
}

impl Api {
    /// Reads the credentials, but makes no call: the API server may be down.
    pub async fn new(kubeconfig: Kubeconfig) -> anyhow::Result<Self> {
        let client = Mutex::new(kubeconfig.client().await?);
        Ok(Self(Arc::new(Inner { kubeconfig, client, connected_at: Mutex::new(Instant::now()) })))
    }

    /// The same server over other connections, or over these if the credentials cannot be read again.
    pub async fn apart(&self) -> Self {
        Self::new(self.0.kubeconfig.clone()).await.unwrap_or_else(|_| self.clone())
    }

    pub fn client(&self) -> kube::Client {
        self.0.client.lock().clone()
    }

    pub fn default_namespace(&self) -> String {
        self.0.client.lock().default_namespace().to_owned()
    }

    pub async fn get(&self, path: &str, deadline: Duration) -> Result<String, Error> {
        self.call(Method::GET, path, None, deadline).await
    }

    /// A PATCH is a JSON merge patch.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<String, Error> {
        self.call_into(String::new(), method, path, body, deadline).await
    }

    /// Like [`Self::call`], but reuses the buffer `spent`, which held an earlier reply.
    pub async fn call_into(
        &self,
        spent: String,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Duration,
    ) -> Result<String, Error> {
        let bytes = self
            .within(deadline, async { read(self.open(method, path, body).await?, spent.into_bytes()).await })
            .await?;
        String::from_utf8(bytes).map_err(|error| Error::transport(&error))
    }

    /// Returns the body of a successful reply, unread. The caller sets the deadline, with [`Self::within`].
    pub async fn open(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Body, Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, content_type)
            .header(header::USER_AGENT, concat!("berth/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(body.map(|body| body.to_string().into_bytes()).unwrap_or_default()))
            .map_err(|error| Error::transport(&error))?;
        let response = self.client().send(request).await.map_err(|error| Error::transport(&error))?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(Error::from_status(Some(&head), &read(body, Vec::new()).await?))
        }
    }

    /// Runs a call with a deadline. A timeout or a 401 also makes the client reconnect.
    pub async fn within<T>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let result = tokio::time::timeout(deadline, call).await.unwrap_or(Err(Error::Timeout));
        if matches!(result, Err(Error::Timeout | Error::Status { code: 401, .. })) {
            self.reconnect();
        }
        result
    }

    /// A new client reads a rotated token at once, and drops the pooled connections with their buffers.
    pub fn reconnect(&self) {
        let mut connected_at = self.0.connected_at.lock();
        if connected_at.elapsed() < BETWEEN_RECONNECTS {
            return;
        }
        *connected_at = Instant::now();
        let inner = self.0.clone();
        tokio::spawn(async move {
            match inner.kubeconfig.client().await {
                Ok(client) => *inner.client.lock() = client,
                Err(error) => tracing::debug!(error = format!("{error:#}"), "keeping the old credentials"),
            }
        });
    }
}

/// Reads a whole body into the buffer `bytes`, whose old content is dropped.
async fn read(body: Body, mut bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
    let mut body = Limited::new(body, MAX_REPLY);
    bytes.clear();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Error::transport(&*error))?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Ok(bytes)
}
