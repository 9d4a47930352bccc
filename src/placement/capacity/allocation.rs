use std::time::Duration;

use derive_more::Add;

use crate::placement::index::{ClaimEntry, ClaimId, Index, VolumeId};
use crate::placement::model::{Bytes, Time, Uid, Volume};

/// The object that an allocation is derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AllocationOwner {
    Claim(ClaimId),
    Volume(VolumeId),
}

impl AllocationOwner {
    pub fn claim(self, index: &Index) -> Option<&ClaimEntry> {
        match self {
            Self::Claim(id) => index.claims().get(id),
            Self::Volume(_) => Some(index.claim_of(self.volume(index)?)?.1),
        }
    }

    /// `namespace/name`, or `pv/name` for a volume without a claim.
    pub fn name(self, index: &Index) -> Option<String> {
        let of_claim = self.claim(index).map(|it| it.claim.key.to_string());
        of_claim.or_else(|| Some(format!("pv/{}", self.volume(index)?.name)))
    }

    pub fn volume(self, index: &Index) -> Option<&Volume> {
        if let Self::Volume(id) = self { Some(&index.volumes().get(id)?.volume) } else { None }
    }
}

/// Bytes that a volume takes in a pool, from before it is made until after it is gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub owner: AllocationOwner,
    pub bytes: u64,
    pub lag: Duration,
    pub showing: ReportStatus,
    pub stage: Stage,
}

/// When an allocation is in its pool's figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportStatus {
    /// Within a lag of its being made.
    Late,
    /// The figure says that it is.
    Listed,
    /// Not until the figure says so.
    Unlisted,
    /// Never by itself: it is in a thin pool.
    Thin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// The claim has its node but no volume yet. It is `floating` if the driver has a choice of pools.
    Pinned {
        podless_since: Option<Time>,
        floating: bool,
    },
    /// A floating pin that is expected in another pool, but may land here.
    Alternative,
    /// The claim was deleted while its volume may have been in the making.
    Abandoned {
        claim: Uid,
        until: Time,
    },
    Provisioned(Provisioned),
    /// The PV is gone, and the figure may not show that yet.
    Erased {
        until: Time,
    },
    /// The PV was deleted and its data kept, before the figure was sure to show it.
    Disowned {
        until: Time,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Provisioned {
    /// Requested, but not yet in the volume's capacity.
    pub growth: u64,
    /// When the volume got its present size.
    pub sized_at: Time,
    /// When Berth saw that size asked for, if it did.
    pub asked_at: Option<Time>,
    pub retained: bool,
    /// Its claim is deleted with a pod.
    pub ephemeral: bool,
    /// Released with reclaim policy Delete: the driver may erase it at any moment.
    pub doomed: bool,
    /// How far it is on its way out, and since when.
    pub leaving: Option<(Exit, Time)>,
    /// How much of it is sure to be in the figure. The ledger maintains this.
    pub confirmed_bytes: u64,
}

/// Each step may take a lag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// Only terminating pods keep its claim from being deleted.
    AwaitsPods,
    AwaitsDriver,
}

/// What some bytes of a pool are for. The last three count as zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Volume,
    Growth,
    Pin,
    ImpossibleGrowth,
    ImpossiblePin,
    PodlessPin,
}

impl Purpose {
    pub fn counts(self) -> bool {
        matches!(self, Self::Volume | Self::Growth | Self::Pin)
    }
}

impl Allocation {
    pub fn volume(&self) -> Option<&Provisioned> {
        if let Stage::Provisioned(volume) = &self.stage { Some(volume) } else { None }
    }

    /// Whether the driver is expected to erase it soon. A deletion that takes longer than a lag is stuck.
    pub fn is_leaving(&self, now: Time) -> bool {
        self.volume().and_then(|it| it.leaving).is_some_and(|(_, since)| now < since + self.lag)
    }

    /// For one whose object is gone.
    pub fn end(&self) -> Option<Time> {
        match self.stage {
            Stage::Abandoned { until, .. } | Stage::Erased { until } | Stage::Disowned { until } => Some(until),
            _ => None,
        }
    }

    /// When time alone changes how it counts.
    pub(super) fn deadlines(&self) -> impl Iterator<Item = Time> {
        let starts = match &self.stage {
            Stage::Provisioned(volume) => [Some(volume.sized_at), volume.leaving.map(|(_, since)| since)],
            Stage::Pinned { podless_since, .. } => [*podless_since, None],
            _ => [None, None],
        };
        starts.into_iter().flatten().map(|start| start + self.lag).chain(self.end())
    }

    /// `ceiling` is the most that the whole pool could ever hold.
    pub(super) fn parts(&self, ceiling: Bytes, now: Time) -> impl Iterator<Item = (Purpose, u64)> {
        let too_large = |extra: u64| Bytes::from(self.bytes) + Bytes::from(extra) > ceiling;
        let main = match self.stage {
            Stage::Pinned { .. } if too_large(0) => Some(Purpose::ImpossiblePin),
            Stage::Pinned { podless_since: Some(since), .. } if now >= since + self.lag => Some(Purpose::PodlessPin),
            Stage::Pinned { .. } => Some(Purpose::Pin),
            Stage::Provisioned(_) => Some(Purpose::Volume),
            _ => None,
        };
        let growth = self.volume().map(|volume| volume.growth).filter(|bytes| *bytes > 0);
        let growth =
            growth.map(|bytes| (if too_large(bytes) { Purpose::ImpossibleGrowth } else { Purpose::Growth }, bytes));
        main.map(|purpose| (purpose, self.bytes)).into_iter().chain(growth)
    }
}

/// Volumes that left a pool since its size was last clamped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add)]
pub struct Departures {
    /// Bytes that were sure, and that the driver now erases.
    pub doomed: Bytes,
    /// Bytes that stay on the disk without a PV, and so become foreign use.
    pub disowned: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Add)]
pub struct Totals {
    pub volumes: Bytes,
    pub pins: Bytes,
    pub growth: Bytes,
    /// Of claims that were deleted before their volume appeared.
    pub abandoned: Bytes,
    pub confirmed_bytes: Bytes,
    /// Of the pins, those that the figure says it includes.
    pub listed_pins: Bytes,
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
