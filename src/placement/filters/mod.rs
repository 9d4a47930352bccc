//! Whether a pod may go to a node, and if not, why. It keeps no state.
//!
//! Each rule is one file, named after kube-scheduler's plugin where there is one. A rule prepares once for a pod, checks
//! one node at a time, and words its own [`Reason`]s. [`PreFilterState`] runs them.
//!
//! The extender runs the rules that the scheduler cannot, over Berth's reservations. The commands run all of them,
//! over a [`WhatIf`] with all pods.

mod as_it_is;
mod dynamic_resources;
mod facts;
mod inter_pod_affinity;
mod local_capacity;
mod node_affinity;
mod node_declared_features;
mod node_name;
mod node_ports;
mod node_resources;
mod node_unschedulable;
mod node_volume_limits;
mod pod_source;
mod pod_topology_spread;
mod pre_filter_state;
mod preferences;
mod reason;
mod reserved_resources;
mod scheduler_filters;
mod taint_toleration;
mod unjudged_fields;
mod view;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub use as_it_is::AsItIs;
pub use facts::Facts;
pub use inter_pod_affinity::{
    attracting_pods, conflicts, namespaces_of, preference_penalties, repelling_keys, selects,
};
pub use local_capacity::{InFlight, LocalCapacity, Optimism, ReservedStorage, Takes, VolumeNeed};
pub use node_unschedulable::UNSCHEDULABLE;
pub use node_volume_limits::NodeVolumeLimits;
pub use pod_source::{Neighbor, PodSource, ReservedPods, SpreadSource};
pub use pod_topology_spread::{SpreadCount, add_spread_penalties, spread_counts};
pub use pre_filter_state::{PreFilterResult, PreFilterState};
pub use preferences::Preferences;
pub use reason::Reason;
pub use reserved_resources::{
    HolderState, Intruder, ResourceReservation, entitled_pods, has_lost_room, intruders, reservations_against,
    resource_reservations, scheduler_is_ahead,
};
pub use scheduler_filters::SchedulerFilters;
pub use view::{ClusterView, WhatIf};
pub use volume_binding::{
    AssumedClaim, ClaimFault, UnboundClaim, Undecided, VolumeReach, VolumeRequirements, VolumesByNode,
    file_if_available, without_source,
};
