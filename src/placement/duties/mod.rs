//! What Berth must read and write in the cluster. The core decides; whoever carries a duty out has no choices left.

mod disputes;
mod problems;
mod records;
mod waiters;

pub use disputes::{Disputes, Found, Sighting};
pub use problems::{ClaimProblem, Trouble};
pub use records::{RecordWrite, Records, Writes};
pub use waiters::{Nudge, REASON_PREFIX, Waiters, Wake};

use super::{Key, OfferId, State, Time};

const MAX_CHECKS: usize = 16;

#[derive(Clone, Debug)]
pub enum Duty {
    /// Read these claims, and answer with [`State::offer_checked`].
    CheckOffer(OfferId, Vec<Key>),
    /// Answer with [`State::record_written`].
    Record(RecordWrite),
    /// Write to this claim, which makes the scheduler retry refused pods. Answer with [`State::wake_ended`].
    Wake(Wake),
    /// Write to a pod that a claim's change did not bring back.
    Nudge(Nudge),
}

impl State {
    pub fn duties(&mut self, now: Time) -> Vec<Duty> {
        self.advance(now);
        let checks = self.offers.start_checks(MAX_CHECKS, now);
        let mut duties: Vec<_> = checks.into_iter().map(|(offer, claims)| Duty::CheckOffer(offer, claims)).collect();
        if self.stale_essential(now).is_none() {
            duties.extend(self.start_due_records(now).into_iter().map(Duty::Record));
            duties.extend(self.start_wakes(now));
        }
        duties
    }
}
