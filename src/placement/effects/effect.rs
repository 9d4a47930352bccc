use crate::placement::model::{Key, Record, Uid};
use crate::placement::reservations::ReservationId;

#[derive(Clone, Debug)]
pub enum Effect {
    /// Read an offer's claims, and answer with `State::offer_read`.
    ReadOffer(ReservationId, Vec<Key>),
    /// Answer with `State::record_written`.
    Record(RecordWrite),
    /// Write to a claim, which makes the scheduler retry refused pods. Answer with `State::claim_woken`.
    WakeClaim(Wake),
    /// Write to a pod that a claim's change did not bring back.
    WakePod(Wake),
    /// A pod that filter never saw waits for the scheduler's own plugins, which newer releases wake for few events.
    /// The end of a nomination is one, so set a nomination and clear it.
    Renominate(Wake),
}

#[derive(Clone, Debug)]
pub struct RecordWrite {
    pub claim: Key,
    /// Write only if the claim is still at this resource version.
    pub if_version: Option<u64>,
    pub record: Record,
}

#[derive(Clone, Debug)]
pub struct Wake {
    pub object: Key,
    pub uid: Uid,
    /// Write only at this resource version, as the object may get its node at any moment.
    pub if_version: Option<u64>,
}
