//! What the API server makes of a new pod or claim, and which ones and which updates it refuses.
//!
//! Webhooks and admission policies are beyond it.

use crate::placement::index::Index;
use crate::placement::model::{Claim, ClaimSpec, Key, Pod};

mod limit_range;
mod quota;
mod successors;
mod template;
mod updates;

pub use quota::Quotas;
pub use successors::{doubts_of_successors, unknown_of_successor};
pub use template::{Admitted, admit_template};
pub use updates::{refusal_of_claim_update, refusal_of_object_update, refusal_of_selector, refusal_of_set_update};

/// Objects that the API server would refuse, all for one reason.
#[derive(Clone)]
pub struct Refusal {
    /// Their kind, such as `Pod`.
    pub kind: &'static str,
    pub keys: Vec<Key>,
    pub reason: String,
}

/// Charges a new claim to the quotas, or says why it is refused.
pub fn admit_claim(index: &Index, quotas: &mut Quotas, claim: &Key, spec: &ClaimSpec) -> Result<(), String> {
    limit_range::check_claim(index, &claim.namespace, spec.bytes)?;
    quotas.charge(&claim.namespace, &quota::Usage::of_claim(index, spec))
}

/// Charges a claim's growth to the quotas, or says why it is refused.
pub fn admit_growth(index: &Index, quotas: &mut Quotas, claim: &Claim, bytes: u64) -> Result<(), String> {
    limit_range::check_claim(index, &claim.key.namespace, bytes)?;
    let added = ClaimSpec { bytes: bytes.saturating_sub(claim.spec.bytes), ..ClaimSpec::clone(&claim.spec) };
    quotas.charge(&claim.key.namespace, &quota::Usage::of_claim(index, &added).without_counts())
}

/// Charges a new pod to the quotas, or says why it is refused.
pub fn admit_pod(quotas: &mut Quotas, pod: &Pod) -> Result<(), String> {
    if let Some(refusal) = pod.pending.as_ref().and_then(|pending| pending.refusal.as_deref()) {
        return Err(refusal.into());
    }
    quotas.charge(&pod.key.namespace, &quota::Usage::of_pod(pod))
}
