//! Reads a request's body within limits of size, time and total memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::failure::Failure;

/// 5,000 whole Nodes of 8 kB are 40 MB.
const MAX_BODY: usize = 128 << 20;
const DEADLINE: Duration = Duration::from_secs(10);

/// The bytes that all of one kind of caller's requests may hold at once.
pub struct Budget(Semaphore);

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(MAX_BODY + MAX_BODY / 4))
    }
}

pub struct Received<'a> {
    text: Arc<String>,
    _share: SemaphorePermit<'a>,
}

impl Received<'_> {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same memory, for a reply to borrow from.
    pub fn bytes(&self) -> Bytes {
        struct Owner(Arc<String>);

        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }
        Bytes::from_owner(Owner(self.text.clone()))
    }
}

impl Budget {
    pub async fn read(&self, body: Body) -> Result<Received<'_>, Failure> {
        let too_slow =
            || Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {DEADLINE:?}"));
        tokio::time::timeout(DEADLINE, self.collect(body)).await.unwrap_or_else(|_| Err(too_slow()))
    }

    async fn collect(&self, mut body: Body) -> Result<Received<'_>, Failure> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut share = self.reserve(0, declared)?;
        let mut bytes = Vec::with_capacity(declared);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Failure::bad_request(format!("the body is broken: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            share.merge(self.reserve(share.num_permits(), bytes.len() + data.len())?);
            bytes.extend_from_slice(data);
        }
        // A file that PowerShell or Notepad saved may be posted as it is.
        let is_plain = matches!(bytes.first_chunk(), Some([b'{', 1..=255]));
        let text = match is_plain {
            true => String::from_utf8(bytes)
                .map_err(|error| Failure::bad_request(format!("the body is not UTF-8: {error}")))?,
            false => crate::input::decode(bytes)
                .map_err(|error| Failure::bad_request(format!("the body is not JSON: {error}")))?,
        };
        Ok(Received { text: text.into(), _share: share })
    }

    fn reserve(&self, held: usize, total: usize) -> Result<SemaphorePermit<'_>, Failure> {
        if total > MAX_BODY {
            return Err(Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is above the limit of {} MiB", MAX_BODY >> 20),
            ));
        }
        let busy = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once; try again");
        self.0.try_acquire_many(total.saturating_sub(held) as u32).map_err(busy)
    }
}
