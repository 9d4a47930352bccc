//! Takes the mark of a wake off a pod again, whichever Berth wrote it.
//!
//! A wake has done its work once the pod has changed.

use super::effect::{Effect, Wake};
use crate::placement::index::Index;
use crate::placement::model::durations::{BACKOFF_RESET, BETWEEN_POD_WAKES};
use crate::placement::model::{Map, Mark, Time, Uid};

/// An attempt to take a mark off a pod.
struct Attempt {
    mark: Mark,
    /// The same mark is not tried again before then.
    retry_at: Time,
}

/// Paces the writes that take marks off pods.
#[derive(Default)]
pub struct Marks {
    tried: Map<Uid, Attempt>,
    next: Time,
}

impl Marks {
    /// The write that unmarks the next pod, if one is due. Marks that include a nomination go first.
    pub fn clear_next(&mut self, index: &Index, now: Time) -> Option<Effect> {
        if now < self.next {
            return None;
        }
        self.next = now + BETWEEN_POD_WAKES;
        self.tried.retain(|_, attempt| now < attempt.retry_at);
        let marked = index.pods().marked().filter_map(|pod| Some((pod, **pod.mark.as_ref()?)));
        let untried = marked.filter(|(pod, mark)| self.tried.get(&pod.uid).is_none_or(|attempt| attempt.mark != *mark));
        let (pod, mark) = untried.max_by_key(|(_, mark)| mark.nominated_at.is_some())?;
        self.tried.insert(pod.uid, Attempt { mark, retry_at: now + BACKOFF_RESET });
        Some(Effect::Unmark(Wake { object: pod.key.clone(), uid: pod.uid, if_version: mark.nominated_at }))
    }
}
