//! A wake has done its work once the pod has changed, so what it wrote is taken off again, whichever Berth wrote it.

use super::effect::{Effect, Wake};
use crate::placement::index::Index;
use crate::placement::model::durations::{BACKOFF_RESET, BETWEEN_POD_WAKES};
use crate::placement::model::{Map, Mark, Time, Uid};

#[derive(Default)]
pub struct Marks {
    /// Each mark that was tried, and until when it is not tried again.
    tried: Map<Uid, (Mark, Time)>,
    next: Time,
}

impl Marks {
    pub fn clear_next(&mut self, index: &Index, now: Time) -> Option<Effect> {
        if now < self.next {
            return None;
        }
        self.next = now + BETWEEN_POD_WAKES;
        self.tried.retain(|_, (_, until)| now < *until);
        let marked = index.pods().marked().filter_map(|pod| Some((pod, **pod.mark.as_ref()?)));
        let untried = marked.filter(|(pod, mark)| self.tried.get(&pod.uid).is_none_or(|(tried, _)| tried != mark));
        let (pod, mark) = untried.max_by_key(|(_, mark)| mark.nominated_at.is_some())?;
        self.tried.insert(pod.uid, (mark, now + BACKOFF_RESET));
        Some(Effect::Unmark(Wake { object: pod.key.clone(), uid: pod.uid, if_version: mark.nominated_at }))
    }
}
