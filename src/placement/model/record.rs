//! The annotation on a PVC from which a restarted Berth reads the claim's pod and its pool's size.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::durations::CLOCK_SKEW;
use super::names::{Name, Shared, Uid};
use super::rules::RecordedPod;
use super::time::Time;

const VERSION: u8 = 1;
/// A longer annotation is ignored.
const MAX_BYTES: usize = 16 << 10;
/// Bounds the work that one record can add to a decision.
const MAX_TERMS: usize = 32;

/// The annotation `berth.scheduler/placement`. Tenants can edit it, so nothing in it is trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u8,
    pub claim_uid: Uid,
    pub node: Name,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_bytes: Option<u64>,
    /// The pool's size if it turns out to be one shared pool with the others that may share it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u64>,
    /// How many retained volumes the sizes count. One whose PV is deleted takes its bytes out of the pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_volumes: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Shared<RecordedPod>>,
    /// When the pod left, if no successor has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent_since: Option<Time>,
    #[serde(default)]
    pub time: Time,
    #[serde(default)]
    pub reason: RecordReason,
}

/// Why a record was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RecordReason {
    /// The claim got its node through this Berth.
    Placed,
    Resized,
    PodChanged,
    PodAbsent,
    /// The claim had a node but no usable record.
    #[default]
    #[serde(other)]
    Adopted,
}

impl Record {
    pub fn new(claim_uid: Uid, node: Name, bytes: u64, time: Time) -> Self {
        Self {
            version: VERSION,
            claim_uid,
            node,
            bytes,
            pool: None,
            pool_bytes: None,
            shared_bytes: None,
            retained_volumes: None,
            pod: None,
            absent_since: None,
            time,
            reason: RecordReason::default(),
        }
    }

    /// `None` for anything that is oversized, unreadable, of another version or about another claim.
    pub fn parse(text: &str, claim: Uid) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        let record: Self = serde_json::from_str(text).ok()?;
        let has_too_many_terms = record.pod.as_ref().is_some_and(|pod| pod.anti_affinity.len() > MAX_TERMS);
        if record.version != VERSION || record.claim_uid != claim || has_too_many_terms {
            return None;
        }
        Some(record)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Whether a time in the record is further in the future than clock skew explains.
    pub fn is_postdated(&self, now: Time) -> bool {
        self.time.max(self.absent_since.unwrap_or_default()) > now + CLOCK_SKEW
    }

    /// The part of a pod that a record has room for: without its rules if need be, or else nothing.
    pub fn truncate(pod: &RecordedPod) -> Option<Shared<RecordedPod>> {
        // The other fields, names of 253 bytes included, take well under this.
        const RESERVED: usize = 1 << 10;
        let fits = |pod: &RecordedPod| {
            pod.anti_affinity.len() <= MAX_TERMS
                && serde_json::to_string(pod).is_ok_and(|text| text.len() + RESERVED <= MAX_BYTES)
        };
        [pod.clone(), RecordedPod { anti_affinity: Default::default(), ..pod.clone() }]
            .into_iter()
            .find(fits)
            .map(Shared::new)
    }
}
