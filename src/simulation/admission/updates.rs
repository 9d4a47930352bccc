//! The updates that the API server's validation refuses, as of 1.37. Each function gives the reason, if there is one.

use crate::placement::index::Index;
use crate::placement::model::{Claim, ClaimSpec, Key, Name, Object, Pod, Selector, StatefulSet, Template};

/// A field that the existing set does not show, as in a hand-written dump, is taken to be the same.
pub fn refusal_of_set_update(old: &StatefulSet, new: &StatefulSet) -> Option<String> {
    let differs = |old: &Option<Name>, new: &Option<Name>, default: &str| {
        old.as_deref().is_some_and(|old| old != new.as_deref().unwrap_or(default))
    };
    // A set that shows its selector was not written by an older snapshot, and so shows its templates' labels too.
    let is_whole = old.fixed.selector.is_some();
    let field = if old.claims != new.claims || (is_whole && old.fixed.claim_labels != new.fixed.claim_labels) {
        return Some("its volumeClaimTemplates cannot be changed; to grow a claim, change the claim itself".into());
    } else if is_whole && new.fixed.selector.is_some() && old.fixed.selector != new.fixed.selector {
        "selector"
    } else if differs(&old.fixed.service_name, &new.fixed.service_name, "") {
        "serviceName"
    } else if differs(&old.fixed.pod_management_policy, &new.fixed.pod_management_policy, "OrderedReady") {
        "podManagementPolicy"
    } else {
        return None;
    };
    Some(format!("its {field} cannot be changed"))
}

/// For a new or a changed controller. `pods` are those that it has now, whose labels its old selector matches.
pub fn refusal_of_selector<'a>(
    selector: &Selector,
    template: &Template,
    mut pods: impl Iterator<Item = &'a Pod>,
) -> Option<String> {
    if *selector == Selector::nothing() {
        return None; // It states none.
    }
    if !selector.matches(&template.prototype.labels) {
        return Some("its selector does not match the labels of its template".into());
    }
    pods.any(|pod| !selector.matches(&pod.labels)).then(|| "its selector cannot be changed".into())
}

/// Of a claim, only the size and the VolumeAttributesClass may change, and only once it is bound. A field that the
/// manifest leaves out stays as it is.
pub fn refusal_of_claim_update(old: &Claim, new: &ClaimSpec) -> Option<String> {
    let old_modes = &old.spec.modes;
    let field = if new.class.is_some() && old.spec.class.is_some() && new.class != old.spec.class {
        "storageClassName"
    } else if !new.modes.access_modes.is_empty()
        && !old_modes.access_modes.is_empty()
        && new.modes.access_modes != old_modes.access_modes
    {
        "accessModes"
    } else if new.modes.block && !old_modes.block {
        "volumeMode"
    } else if new.selector.is_some() && new.selector != old.spec.selector {
        "selector"
    } else if new.origin.is_some() && new.origin != old.spec.origin {
        "dataSource"
    } else if new.bytes != old.spec.bytes && old.volume.is_none() {
        return Some("its size cannot be changed until it is bound; delete it first, as it has no data".into());
    } else {
        return None;
    };
    Some(format!("its {field} cannot be changed"))
}

/// For a StorageClass or a PriorityClass. Of a class's parameters, only those that Berth reads are compared.
pub fn refusal_of_object_update(index: &Index, key: &Key, new: &Object) -> Option<String> {
    let field = match new {
        Object::Class(new) => {
            let old = index.classes().get(&key.name)?;
            if old.class.provisioner != new.provisioner {
                "provisioner"
            } else if old.class.waits_for_pod != new.waits_for_pod {
                "volumeBindingMode"
            } else if old.stated != new.profile {
                "parameters"
            } else {
                return None;
            }
        }
        Object::PriorityClass(new) => {
            let (_, old) = index.priority_classes().find(|(name, _)| **name == key.name)?;
            if old.value == new.value {
                return None;
            }
            "value"
        }
        _ => return None,
    };
    Some(format!("its {field} cannot be changed"))
}
