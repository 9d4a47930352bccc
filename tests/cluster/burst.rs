//! The burst that many topics share: more pods at once than the disks can hold.

use support::api::{CLAIMS, PODS, annotation};
use support::berth::NO_ROOM;
use support::kit::objects::SELECTED_NODE;
use support::stage::Stage;
use support::wait::wait_until;
use support::workload::{Pod, why_pending};

pub const VOLUME_GI: u64 = 20;
/// Uneven, so that the scheduler's own even spread would overfill the small ones.
pub const DISKS: [u64; 8] = [20, 30, 60, 80, 110, 120, 140, 160];

pub struct Burst {
    pods: Vec<Pod>,
    /// How many volumes the cluster holds once every disk is full.
    volumes_when_full: usize,
    /// How many of the pods cannot be placed.
    surplus: usize,
}

impl Burst {
    /// Submits one third more pods than there is room for now, named `PREFIX-0`, `PREFIX-1` and so on.
    pub fn submit(stage: &Stage, prefix: &str) -> Self {
        Self::submit_with(stage, prefix, |pod| pod)
    }

    pub fn submit_with(stage: &Stage, prefix: &str, adjust: impl Fn(Pod) -> Pod) -> Self {
        let room: usize = stage.driver.free().values().flatten().map(|free| (free / VOLUME_GI) as usize).sum();
        assert!(room > 0, "a burst needs room");
        let (volumes_when_full, surplus) = (stage.driver.volume_count() + room, room.div_ceil(3));
        let pod = |index| adjust(Pod::new(&format!("{prefix}-{index}")).claim(VOLUME_GI));
        let pods: Vec<_> = (0..room + surplus).map(pod).collect();
        for pod in &pods {
            pod.create(&stage.api);
        }
        Self { pods, volumes_when_full, surplus }
    }

    /// Waits until every disk is full and the surplus is refused, then deletes the surplus. No claim may ever have
    /// been sent to a full disk.
    pub fn assert_fills_the_disks(self, stage: &Stage) {
        let waiting = || stage.api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3D"));
        wait_until("the disks to be full and the surplus refused", || {
            stage.driver.assert_no_try_on_a_full_disk();
            let waiting = waiting();
            waiting.len() == self.surplus
                && waiting.iter().all(|pod| why_pending(pod).is_some_and(|why| why.contains(NO_ROOM)))
                && stage.driver.is_idle()
        });
        let pinned = stage.api.list(CLAIMS).iter().filter(|claim| annotation(claim, SELECTED_NODE).is_some()).count();
        assert_eq!((pinned, stage.driver.volume_count()), (self.volumes_when_full, self.volumes_when_full));
        stage.driver.assert_no_try_on_a_full_disk();

        let failures = stage.api.list("/api/v1/events?fieldSelector=reason%3DProvisioningFailed");
        assert!(failures.is_empty(), "a write got in the PV controller's way: {failures:?}");

        let surplus = waiting();
        for pod in self.pods.iter().filter(|pod| surplus.iter().any(|left| left["metadata"]["name"] == pod.name())) {
            pod.delete(&stage.api);
        }
    }
}
