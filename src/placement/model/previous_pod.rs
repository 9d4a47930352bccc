//! Puts a pod that has left into its reservation pod's annotation, and reads it back.

use super::names::Key;
use super::pod::{ClaimUse, Pod};
use super::reservation_note::{PreviousPod, ReservationNote};
use super::time::Time;

impl PreviousPod {
    /// `until` is the end of the reservation, or [`Time::NEVER`] while the pod is still stopping.
    pub fn new(pod: &Pod, until: Time) -> Self {
        Self {
            name: pod.key.name.clone(),
            uid: pod.uid,
            claims: pod.claims.iter().map(|claim| claim.name.clone()).collect(),
            requests: pod.requests.clone(),
            priority: pod.priority,
            priority_class: pod.priority_class.clone(),
            scheduler: pod.scheduler.clone(),
            controller: pod.controller,
            runs_once: pod.runs_once,
            until: if until == Time::NEVER { None } else { Some(until) },
        }
    }
}

impl ReservationNote {
    /// The pod that has left, as far as the note has it, and the end of its reservation.
    pub fn previous_pod(&self) -> Option<(Pod, Time)> {
        let PreviousPod {
            name,
            uid,
            claims,
            requests,
            priority,
            priority_class,
            scheduler,
            controller,
            runs_once,
            until,
        } = self.previous.clone()?;
        let pod = Pod {
            uid,
            claims: claims.into_iter().map(|name| ClaimUse { name, template: None }).collect(),
            node: Some(self.node.clone()),
            pending: None,
            requests,
            priority,
            priority_class,
            scheduler,
            controller,
            runs_once,
            ..Pod::new(Key::new(self.namespace.clone(), name))
        };
        Some((pod, until.unwrap_or(Time::NEVER)))
    }
}
