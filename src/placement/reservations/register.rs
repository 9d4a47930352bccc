//! The table of reservations, and what those on each node ask of it together.

use std::sync::OnceLock;

use derive_more::Deref;

use super::reservation::{Lookup, Reservation, ReservationId};
use crate::placement::index::NodeId;
use crate::placement::model::{Map, Requests, Selector, Set};
use crate::placement::store::{Table, Tag};

/// With it, a request weighs each node once, and not each of the thousands of pods that wait in a burst.
#[derive(Clone, Default)]
pub struct Crowd {
    /// Of all its reservations, with each pod once.
    pub asked: Requests,
    /// Of the pods that filter has passed and the scheduler has sent there.
    pub sent: Requests,
    /// Some reservation is more than a pass.
    pub is_held: bool,
}

#[derive(Clone, Default, Deref)]
pub(super) struct Register {
    #[deref]
    table: Table<Reservation>,
    /// For each node with reserved room. A crowd is forgotten at any change, and derived again when it is asked for.
    crowds: Map<NodeId, OnceLock<Crowd>>,
}

impl Register {
    pub fn insert(&mut self, reservation: Reservation) -> ReservationId {
        let node = reservation.node_with_room();
        let id = self.table.insert(reservation);
        self.forget_crowd(node);
        id
    }

    pub fn edit<T>(&mut self, id: ReservationId, change: impl FnOnce(&mut Reservation) -> T) -> Option<T> {
        let (before, result, after) =
            self.table.edit(id, |it| (it.node_with_room(), change(it), it.node_with_room()))?;
        self.forget_crowd(before);
        self.forget_crowd(after.filter(|_| after != before));
        Some(result)
    }

    pub fn remove(&mut self, id: ReservationId) {
        let node = self.table.remove(id).and_then(|it| it.node_with_room());
        self.forget_crowd(node);
    }

    pub fn prepare_for<'a>(&mut self, selectors: impl Iterator<Item = &'a Selector>) {
        self.table.prepare_for(selectors);
    }

    /// `None` gives those whose node is not known yet.
    pub fn with_room_on(&self, node: Option<NodeId>) -> impl Iterator<Item = (&Reservation, &Requests)> {
        let near = self.tagged(Tag::of(Lookup::RoomOn(node))).filter(move |(_, it)| it.node() == node);
        near.filter_map(|(_, it)| Some((it, &**it.room.as_ref()?)))
    }

    /// In no order.
    pub fn crowds(&self) -> impl Iterator<Item = (NodeId, &Crowd)> {
        self.crowds.iter().map(|(node, crowd)| (*node, crowd.get_or_init(|| self.derive_crowd(*node))))
    }

    fn derive_crowd(&self, node: NodeId) -> Crowd {
        let (mut crowd, mut counted) = (Crowd::default(), Set::default());
        for (reservation, requests) in self.with_room_on(Some(node)) {
            match reservation.pass() {
                Some(_) => crowd.sent.add(requests),
                None => crowd.is_held = true,
            }
            if counted.insert(reservation.pod.uid) {
                crowd.asked.add(requests);
            }
        }
        crowd
    }

    fn forget_crowd(&mut self, node: Option<NodeId>) {
        let Some(id) = node else { return };
        if self.with_room_on(node).next().is_some() {
            self.crowds.insert(id, OnceLock::new());
        } else {
            self.crowds.remove(&id);
        }
    }
}
