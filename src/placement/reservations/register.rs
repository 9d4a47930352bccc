//! The table of reservations, and what those on each node ask of it together.

use std::sync::OnceLock;

use derive_more::Deref;

use super::reservation::{Lookup, Reservation, ReservationId};
use crate::placement::index::NodeId;
use crate::placement::model::{Map, Requests, Selector, Set};
use crate::placement::store::{Table, Tag};

/// With it, a request weighs each node once, and not each of the thousands of pods that wait in a burst.
#[derive(Clone, Default)]
pub struct ReservedTotals {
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
    reserved_totals: Map<NodeId, OnceLock<ReservedTotals>>,
}

impl Register {
    pub fn insert(&mut self, reservation: Reservation) -> ReservationId {
        let node = reservation.node_with_room();
        let id = self.table.insert(reservation);
        self.forget_totals(node);
        id
    }

    pub fn edit<T>(&mut self, id: ReservationId, change: impl FnOnce(&mut Reservation) -> T) -> Option<T> {
        let (before, result, after) =
            self.table.edit(id, |it| (it.node_with_room(), change(it), it.node_with_room()))?;
        self.forget_totals(before);
        self.forget_totals(after.filter(|_| after != before));
        Some(result)
    }

    pub fn remove(&mut self, id: ReservationId) {
        let node = self.table.remove(id).and_then(|it| it.node_with_room());
        self.forget_totals(node);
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
    pub fn reserved_totals(&self) -> impl Iterator<Item = (NodeId, &ReservedTotals)> {
        self.reserved_totals.iter().map(|(node, totals)| (*node, totals.get_or_init(|| self.derive_totals(*node))))
    }

    fn derive_totals(&self, node: NodeId) -> ReservedTotals {
        let (mut totals, mut counted) = (ReservedTotals::default(), Set::default());
        for (reservation, requests) in self.with_room_on(Some(node)) {
            match reservation.pass() {
                Some(_) => totals.sent.add(requests),
                None => totals.is_held = true,
            }
            if counted.insert(reservation.pod.uid) {
                totals.asked.add(requests);
            }
        }
        totals
    }

    fn forget_totals(&mut self, node: Option<NodeId>) {
        let Some(id) = node else { return };
        if self.with_room_on(node).next().is_some() {
            self.reserved_totals.insert(id, OnceLock::new());
        } else {
            self.reserved_totals.remove(&id);
        }
    }
}
