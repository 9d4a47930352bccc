//! Every duration that the core decides by, with its reason. A source's own lag is in its driver's file.

use std::time::Duration;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

// Watches and clocks

/// The most by which one kind's watch can trail another's before its view is declared stale.
pub const VIEW_SKEW: Duration = seconds(15);
/// A record may come from a Berth whose clock is this far ahead.
pub const CLOCK_SKEW: Duration = seconds(10);

// Calls from the scheduler

/// The longest that a call waits for an answer. The scheduler gives up after 5 s, and every other pod waits behind this
/// one.
pub const MAX_WAIT: Duration = millis(1500);
/// How long a call waits for an object that Berth has not seen. The scheduler's watch is often a moment ahead.
pub const MAX_WAIT_FOR_WATCH: Duration = millis(300);

/// See `PODS_IN_BACKLOG`. A controller that makes pods at its default pace stays well below that rate.
pub const BACKLOG_WINDOW: Duration = millis(400);

// Reservations

/// A scheduler that has chosen a node pins all of the pod's claims well within this time.
pub const OFFER_LIFE: Duration = seconds(30);
/// The scheduler's longest wait for a gang.
pub const GANG_OFFER_LIFE: Duration = seconds(15 * 60);
/// An offer from preempt only bridges the time until the nomination is seen.
pub const PREEMPTION_OFFER_LIFE: Duration = seconds(3);
/// Most offers close within this time, so filter waits for a younger one.
pub const YOUNG_OFFER: Duration = seconds(1);
/// The scheduler may still be pinning a pod's claims for a moment after the pod has gone or failed.
pub const LATE_PIN: Duration = millis(700);
/// After its pod has gone, how long the watch may take to show an ephemeral claim that came and went.
pub const UNSEEN_CLAIM: Duration = seconds(5);
/// The pause between reads of the claims of an offer that is over. It limits the load on the API server.
pub const REREAD: Duration = seconds(2);
/// No scheduler restarts this fast, so for this long it still counts a pod that it has placed.
pub const SCHEDULER_MEMORY: Duration = millis(250);
/// The default of `absentPodHold`: enough for a node's reboot.
pub const ABSENT_POD_HOLD: Duration = seconds(15 * 60);
/// The default of `roomHold`: enough for a controller to replace a pod. The reserved resources lie idle meanwhile.
pub const ROOM_HOLD: Duration = seconds(5 * 60);
/// For a Job's pod in place of `roomHold`. A Job that goes on makes its next pod after 10 s; one that has ended makes none.
pub const JOB_ROOM_HOLD: Duration = seconds(20);
/// The scheduler's longest wait for a pod's volumes. A claim that has waited longer for its driver is taken to be stuck.
pub const PROVISIONING: Duration = seconds(10 * 60);
/// The longest that a new Berth keeps all pods waiting until it knows what is reserved. Most reservations last no
/// longer.
pub const LEARNING_HOLDS: Duration = ROOM_HOLD;
/// A new Berth also stops waiting once its lists have brought nothing for this long, as when a permission is missing.
pub const STALLED_LISTS: Duration = seconds(30);

// Reservation pods

/// How often a reservation pod is updated. A scheduler that has restarted counts one only after an update.
pub const RENEWAL: Duration = seconds(10);
/// The pause between reviews of a node with a reservation, which catch what no event tells of.
pub const BETWEEN_HOLD_REVIEWS: Duration = seconds(1);
/// How long the watch may take to show a write before the write is made again.
pub const UNTIL_SEEN: Duration = seconds(1);
/// A quota or a policy that has refused a reservation pod is not asked again sooner.
pub const AFTER_REFUSED_HOLD: Duration = seconds(15);
/// A scheduler that noticed the end of a reservation pod has placed the pods that it kept out by then.
pub const UNTIL_NUDGE: Duration = seconds(2);
/// How long a reservation pod outlives its pod's bind. Another scheduler reads nominations as they are, but bound pods
/// from a snapshot that is one cycle old.
pub const HOLD_AFTER_BIND: Duration = seconds(1);
/// A Berth on standby leaves a write to its peer for this long.
pub const UNTIL_STANDBY_WRITES: Duration = seconds(2);

// Evicting pods from a reservation

/// The most by which a scheduler's view of the pods is taken to trail Berth's.
pub const SCHEDULER_LAG: Duration = seconds(2);
/// A kubelet that has no room for a pod has rejected it within this time of the bind.
pub const ADMISSION: Duration = seconds(30);
/// The pause before a second round of evictions. A pod that got in again may have come from a scheduler that had
/// restarted, which counts the reservation pod by then.
pub const BETWEEN_REPAIRS: Duration = RENEWAL.saturating_add(seconds(2));

// New nodes

/// A new node's driver has reported by then, or is taken never to. cluster-autoscaler lets an empty node stand as long.
pub const NODE_START: Duration = seconds(10 * 60);
/// How long a failed scale-up counts against later pods, which may be the same job under new names.
pub const FAILED_SCALE_UP: Duration = seconds(6 * 3600);

// Pools

/// The longest lag of any source. It applies to a pool that is no longer reported, and to a nominated pod's wait for
/// erased space.
pub const LONGEST_LAG: Duration = seconds(150);
/// The provisioner goes on with a claim that has been deleted. With its default timeout and backoff, its fifth try
/// starts within this time. Real drivers took up to 23 s.
pub const LATE_VOLUME: Duration = seconds(60);
/// How soon a pool is measured again when only open offers kept its size from falling.
pub const REMEASURE: Duration = millis(500);
/// How long the reports of a shared pool may differ. The provisioner updates a segment's capacity objects one after the
/// other.
pub const STAGGER: Duration = seconds(5);
/// The least time before a claim that the driver refused is tried again. The provisioner measures again after a
/// refusal, and no second try should overtake that report.
pub const SHORTEST_REFUSAL: Duration = seconds(5);
/// A claim that the driver refused is tried again after this long at most, as foreign use can end without the reported
/// capacity ever moving.
pub const LONGEST_REFUSAL: Duration = seconds(15 * 60);

// Records

/// Bind usually comes within this time, and writes the record then. A write to a pending claim is best avoided, as it
/// makes the provisioner try again.
pub const UNTIL_BIND: Duration = seconds(2);
/// While pods are let through closer together than this, a write before bind would slow the scheduler down.
pub const LULL: Duration = millis(500);
/// The longest that a record's write waits for a [`LULL`], for the volume or for bind.
pub const THROUGH_BURST: Duration = seconds(30);
/// Lets the Berth that placed a claim write first.
pub const UNTIL_PEER: Duration = seconds(3);
/// A claim is often deleted right after its pod, and then needs no new record.
pub const UNTIL_SETTLED: Duration = millis(500);
/// Records that nothing waits for, as when Berth is first installed, go out no faster than one in this time.
pub const BETWEEN_RECORDS: Duration = millis(5);
/// Doubles with each write to one claim for the same reason, as when they fail or somebody undoes them.
pub const REWRITE_BACKOFF: Duration = millis(100);
/// A claim that has been left alone for this long starts that backoff afresh.
pub const BACKOFF_RESET: Duration = seconds(10);

// Steering

/// How long a node that the scheduler did not take is left alone, and a nomination to it stands.
pub const STEERING: Duration = seconds(30);
/// A pod that is steered is tried again within this time, unless the write failed or the scheduler is busy.
pub const UNTIL_STEERED: Duration = seconds(3);
/// The scheduler has found victims in its own sample by then, if there are any.
pub const UNTIL_PREEMPTED: Duration = millis(500);

// Waking

/// The pause between reviews of one refused pod, each of which filters all of its nodes.
pub const BETWEEN_REVIEWS: Duration = millis(400);
/// The pause between wakes of a pod whose rules are too many to review. Each try costs the scheduler as much as Berth.
pub const BLIND_WAKE: Duration = seconds(60);
/// Whatever freed the pod has often woken the scheduler too, and a write in mid-attempt would fail that attempt.
pub const CLAIM_WAKE_DELAY: Duration = millis(500);
/// Each write to a claim makes the scheduler retry all refused pods.
pub const BETWEEN_CLAIM_WAKES: Duration = seconds(1);
/// A pod that the claim's change has brought back is filtered again within this time.
pub const POD_WAKE_DELAY: Duration = seconds(3);
/// Paces the writes to pods, of which thousands may be due at once.
pub const BETWEEN_POD_WAKES: Duration = millis(50);
/// A refused pod that the watch has not shown by now was never in the cluster.
pub const UNSEEN_POD: Duration = seconds(60);
