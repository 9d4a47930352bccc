//! Reads a request's body within limits of size, time and total memory.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::reply::Failure;
use crate::input::{decode, tidy};

/// 5,000 whole Nodes of 8 kB are 40 MB.
const MAX_BODY: usize = 128 << 20;
/// The limit on a body that must be decoded, as an editor may have saved it. Decoding can make it three times as large.
const MAX_SAVED: usize = 16 << 20;
const DEADLINE: Duration = Duration::from_secs(10);
/// A buffer of such a size is kept for the next request. Left to the allocator, one would stay with each thread.
const REUSED: Range<usize> = 1 << 20..48 << 20;

/// The bytes that all of one kind of caller's requests may hold at once.
pub struct Budget {
    /// The most bytes that one body may have.
    limit: usize,
    bytes: Arc<Semaphore>,
    /// An earlier request's buffer, kept for the next. See [`REUSED`].
    spare: Mutex<Vec<u8>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self::of(MAX_BODY)
    }
}

/// A body, which counts against its budget until the last reply that borrows from it has been sent.
#[derive(Clone)]
pub struct Received(Arc<Held>);

/// A body's text, with its share of the budget. When it is dropped, its buffer may be kept for reuse.
struct Held {
    text: String,
    budget: Arc<Budget>,
    _share: OwnedSemaphorePermit,
}

impl Drop for Held {
    fn drop(&mut self) {
        if REUSED.contains(&self.text.capacity()) {
            self.text.clear();
            *self.budget.spare.lock() = std::mem::take(&mut self.text).into_bytes();
        }
    }
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        self.text().as_bytes()
    }
}

impl Received {
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The same memory, for a reply to borrow from.
    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }
}

impl Budget {
    pub fn of(limit: usize) -> Self {
        Self { limit, bytes: Arc::new(Semaphore::new(limit + limit / 4)), spare: Mutex::default() }
    }

    pub async fn read(self: &Arc<Self>, body: Body) -> Result<Received, Failure> {
        let too_slow =
            || Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {DEADLINE:?}"));
        tokio::time::timeout(DEADLINE, self.collect(body)).await.unwrap_or_else(|_| Err(too_slow()))
    }

    async fn collect(self: &Arc<Self>, mut body: Body) -> Result<Received, Failure> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut share = self.reserve(0, declared)?;
        let mut bytes = self.buffer_for(declared);
        bytes.reserve_exact(declared);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Failure::bad_request(format!("the body is broken: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            share.merge(self.reserve(share.num_permits(), bytes.len() + data.len())?);
            bytes.extend_from_slice(data);
        }
        // A file that PowerShell or Notepad saved may be posted as it is. The scheduler's 40 MB are spared that copy.
        let is_large = bytes.len() > MAX_SAVED;
        let start = if is_large { bytes.trim_ascii_start() } else { &bytes };
        let text = if start.starts_with(b"{") {
            String::from_utf8(bytes).map_err(|error| Failure::bad_request(format!("the body is not UTF-8: {error}")))?
        } else if is_large {
            let limit =
                format!("a body above {} MiB must be JSON in UTF-8, without a byte-order mark", MAX_SAVED >> 20);
            return Err(Failure::bad_request(limit));
        } else {
            let not_json =
                |error: &dyn std::fmt::Display| Failure::bad_request(format!("the body is not JSON: {error}"));
            tidy(decode(&*bytes).map_err(|error| not_json(&error))?).map_err(|error| not_json(&error))?
        };
        share.merge(self.reserve(share.num_permits(), text.len().min(self.limit))?);
        Ok(Received(Arc::new(Held { text, budget: self.clone(), _share: share })))
    }

    /// A small request does not get a much larger buffer, which its share of the budget would not cover.
    fn buffer_for(&self, length: usize) -> Vec<u8> {
        let mut spare = self.spare.lock();
        let suits = REUSED.contains(&length) && spare.capacity() <= length + length / 4;
        if suits { std::mem::take(&mut *spare) } else { Vec::new() }
    }

    /// Takes from the budget what a request lacks to have `total` bytes, when it has `held` already.
    fn reserve(&self, held: usize, total: usize) -> Result<OwnedSemaphorePermit, Failure> {
        if total > self.limit {
            return Err(Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is above the limit of {} MiB", self.limit >> 20),
            ));
        }
        let busy = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once; try again");
        self.bytes.clone().try_acquire_many_owned(total.saturating_sub(held) as u32).map_err(busy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_spent_buffer_is_reused_only_by_a_request_of_about_its_size() {
        let budget = Arc::new(Budget::default());
        let capacity_for = async |mebibytes: usize| {
            let received = budget.read(Body::from("{".repeat(mebibytes << 20))).await.ok().unwrap();
            received.0.text.capacity() >> 20
        };
        assert_eq!(capacity_for(10).await, 10);
        assert_eq!(capacity_for(9).await, 10);
        assert_eq!(capacity_for(2).await, 2);
        assert_eq!(capacity_for(48).await, 48);
        assert_eq!(budget.spare.lock().capacity() >> 20, 2, "a buffer above the bound is not kept");
    }
}
