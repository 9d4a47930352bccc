use std::iter::Sum;
use std::time::Duration;

use super::Bytes;
use crate::placement::state::{ClaimId, VolumeId};
use crate::placement::{Time, Uid};

/// The object that a charge is derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    Claim(ClaimId),
    Volume(VolumeId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub payer: Payer,
    pub bytes: u64,
    pub lag: Duration,
    pub basis: Basis,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Basis {
    /// A claim that has its node but no volume yet.
    Pin {
        podless_since: Option<Time>,
        /// The driver has a choice of pools.
        floating: bool,
    },
    /// A floating pin that is expected in another pool, but may land here.
    Alternative,
    Volume(Carved),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Carved {
    /// Requested, but not yet in the volume's capacity.
    pub growth: u64,
    /// When the volume got its present size.
    pub sized_at: Time,
    /// When Berth saw that size asked for, if it did.
    pub asked_at: Option<Time>,
    pub moves_figure: bool,
    pub retained: bool,
    /// Its claim is deleted with a pod.
    pub ephemeral: bool,
    /// Released with reclaim policy Delete: the driver may erase it at any moment.
    pub doomed: bool,
    /// Since when it has been on its way out, doomed or not yet.
    pub leaving_since: Option<Time>,
    /// How much of it is sure to be in the figure. The pool maintains this.
    pub sure: u64,
}

/// Bytes whose object is gone, but which the driver may not have let go of.
#[derive(Clone, Debug, PartialEq)]
pub struct Remnant {
    pub bytes: u64,
    pub until: Time,
    pub kind: Leftover,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leftover {
    Erased,
    /// The PV was deleted and its data kept, before the figure was sure to show it.
    Retained,
    /// This claim was deleted while its volume may have been in the making.
    Abandoned(Uid),
}

/// What some bytes of a pool are for, as shown to people.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Volume,
    Growth,
    Pin,
    /// Counts as zero.
    ImpossibleGrowth,
    /// Counts as zero.
    ImpossiblePin,
    /// Counts as zero.
    PodlessPin,
}

impl Carved {
    /// Whether the driver is expected to erase it soon. A deletion that takes longer than a lag is stuck.
    pub fn is_leaving(&self, lag: Duration, now: Time) -> bool {
        self.leaving_since.is_some_and(|since| now < since + lag)
    }
}

impl Charge {
    /// `room` is the most that the whole pool could ever hold.
    pub fn parts(&self, room: Bytes, now: Time) -> impl Iterator<Item = (Purpose, u64)> {
        let too_large = |extra: u64| Bytes::from(self.bytes) + Bytes::from(extra) > room;
        let (main, growth) = match &self.basis {
            Basis::Alternative => (None, None),
            Basis::Pin { .. } if too_large(0) => (Some(Purpose::ImpossiblePin), None),
            Basis::Pin { podless_since: Some(since), .. } if now >= *since + self.lag => {
                (Some(Purpose::PodlessPin), None)
            }
            Basis::Pin { .. } => (Some(Purpose::Pin), None),
            Basis::Volume(Carved { growth, .. }) => {
                let purpose = if too_large(*growth) { Purpose::ImpossibleGrowth } else { Purpose::Growth };
                (Some(Purpose::Volume), (*growth > 0).then_some((purpose, *growth)))
            }
        };
        main.map(|purpose| (purpose, self.bytes)).into_iter().chain(growth)
    }
}

/// Volumes that left a pool since its size was last clamped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Departures {
    /// Bytes that were sure, and that the driver now erases.
    pub doomed: Bytes,
    /// Bytes that stay on the disk without a PV, and so become foreign use.
    pub disowned: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub volumes: Bytes,
    pub pins: Bytes,
    pub growth: Bytes,
    /// Of claims that were deleted before their volume appeared.
    pub abandoned: Bytes,
    pub sure: Bytes,
    pub erased: Bytes,
    /// Not committed, but able to explain a fall in the figure.
    pub slack: Bytes,
    /// Committed, but about to be freed.
    pub leaving: Bytes,
    /// How many pins and volumes may be missing from the driver's count of volumes.
    pub unreported: u32,
    pub departures: Departures,
}

impl Totals {
    pub fn committed(&self) -> Bytes {
        self.volumes + self.pins + self.growth + self.abandoned
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            volumes: a.volumes + b.volumes,
            pins: a.pins + b.pins,
            growth: a.growth + b.growth,
            abandoned: a.abandoned + b.abandoned,
            sure: a.sure + b.sure,
            erased: a.erased + b.erased,
            slack: a.slack + b.slack,
            leaving: a.leaving + b.leaving,
            unreported: a.unreported.saturating_add(b.unreported),
            departures: Departures {
                doomed: a.departures.doomed + b.departures.doomed,
                disowned: a.departures.disowned + b.departures.disowned,
            },
        })
    }
}
