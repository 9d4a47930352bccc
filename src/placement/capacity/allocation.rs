//! One volume's bytes in one pool, the stages that they go through, and their totals.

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
    /// The claim itself, or the one that the volume is bound to.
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
    /// The longest that the reported capacity takes to follow a change to it.
    pub lag: Duration,
    pub report_status: ReportStatus,
    pub stage: Stage,
}

/// When an allocation is included in its pool's reported capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportStatus {
    /// Within a lag of its being made.
    Late,
    /// Now: the report lists it.
    Listed,
    /// Not until the report lists it.
    Unlisted,
    /// Never by itself: it is in a thin pool.
    Thin,
}

/// Where an allocation is between its claim's pin and the end of its volume.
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
    /// The PV is gone, and the reported capacity may not show that yet.
    Erased {
        until: Time,
    },
    /// The PV was deleted and its data kept, before it was confirmed to be in the reported capacity.
    Disowned {
        until: Time,
    },
}

/// The state of an allocation whose PV exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Provisioned {
    /// Requested, but not yet in the volume's capacity.
    pub growth: u64,
    /// When the volume got its present size.
    pub sized_at: Time,
    /// When Berth saw that size asked for, if it did.
    pub asked_at: Option<Time>,
    /// Its reclaim policy keeps the data when the PV is deleted.
    pub retained: bool,
    /// Its claim is deleted with a pod.
    pub ephemeral: bool,
    /// Released with reclaim policy Delete: the driver may erase it at any moment.
    pub is_being_deleted: bool,
    /// How far it is on its way out, and since when.
    pub leaving: Option<(Exit, Time)>,
    /// How much of it is known to be in the reported capacity. The ledger maintains this.
    pub confirmed_bytes: u64,
}

/// What a volume's deletion is waiting for. Each step may take a lag.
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
    /// Whether such bytes are committed.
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

    /// When the allocation is dropped, if its claim or PV is gone.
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

    /// Splits the allocation into its own bytes and any pending growth. `ceiling` is the most that the whole pool could
    /// ever hold.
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
    /// Bytes that were confirmed, and that the driver now erases.
    pub deleted: Bytes,
    /// Bytes that stay on the disk without a PV, and so become foreign use.
    pub disowned: Bytes,
}

/// The sums of the allocations in a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add)]
pub struct Totals {
    pub volumes: Bytes,
    pub pins: Bytes,
    pub growth: Bytes,
    /// Pins of claims that were deleted before their volume appeared.
    pub abandoned: Bytes,
    pub confirmed_bytes: Bytes,
    /// The part of `pins` that the report lists.
    pub listed_pins: Bytes,
    /// Volumes whose PV went less than a lag ago, which the report may still include.
    pub erased: Bytes,
    /// Floating pins that are expected in another pool. They are not committed, but can explain a fall in the reported
    /// capacity.
    pub slack: Bytes,
    /// Committed, but about to be freed.
    pub leaving: Bytes,
    /// How many pins and volumes may be missing from the driver's count of volumes.
    pub unreported: u32,
    pub departures: Departures,
}

impl Totals {
    /// The bytes that count against the pool's size.
    pub fn committed(&self) -> Bytes {
        self.volumes + self.pins + self.growth + self.abandoned
    }
}
