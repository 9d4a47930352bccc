//! Every field of a pod's, a PVC's and a PV's spec, and what it means to an answer.
//!
//! A field that is in no list, as one of a newer Kubernetes, makes the verdict unknown. A test holds the lists against
//! the API's own schema.

/// The fields of one type of the API.
pub struct Fields {
    /// The type's name in the OpenAPI schema, within `io.k8s.api.core.v1`.
    #[cfg_attr(not(test), expect(dead_code, reason = "it is there to be held against the schema"))]
    pub schema: &'static str,
    /// The fields that hold this type. The spec itself is held by "".
    pub held_by: &'static [&'static str],
    /// A filter or admission goes by these.
    pub judged: &'static [&'static str],
    /// These change neither whether a pod gets a node, nor whether a claim gets a volume.
    pub harmless: &'static [&'static str],
    /// These do, and Berth does not model how.
    #[cfg_attr(not(test), expect(dead_code, reason = "whatever is in neither other list is unknown"))]
    pub unknown: &'static [&'static str],
}

/// Whether an answer cannot vouch for a spec that has this field. `parent` is the field that holds it.
pub fn is_unjudged(types: &[Fields], parent: &str, field: &str) -> bool {
    let Some(fields) = types.iter().find(|fields| fields.held_by.contains(&parent)) else { return false };
    !fields.harmless.contains(&field) && !fields.judged.contains(&field)
}

#[rustfmt::skip]
pub const POD_FIELDS: &[Fields] = &[
    Fields {
        schema: "PodSpec",
        held_by: &[""],
        judged: &[
            "activeDeadlineSeconds", "affinity", "containers", "hostNetwork", "hostUsers", "initContainers", "nodeName",
            "nodeSelector", "overhead", "preemptionPolicy", "priority", "priorityClassName", "resources",
            "restartPolicy", "runtimeClassName", "schedulerName", "schedulingGates", "tolerations",
            "topologySpreadConstraints", "volumes",
        ],
        harmless: &[
            "automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "ephemeralContainers",
            "evictionResponders", "hostAliases", "hostIPC", "hostPID", "hostname", "hostnameOverride",
            "imagePullSecrets", "os", "readinessGates", "securityContext", "serviceAccount", "serviceAccountName",
            "setHostnameAsFQDN", "shareProcessNamespace", "subdomain", "terminationGracePeriodSeconds",
        ],
        unknown: &["resourceClaims", "schedulingGroup"],
    },
    Fields {
        schema: "Container",
        held_by: &["containers", "initContainers"],
        judged: &["name", "ports", "resources", "restartPolicy", "restartPolicyRules", "volumeMounts"],
        harmless: &[
            "args", "command", "env", "envFrom", "image", "imagePullPolicy", "lifecycle", "livenessProbe",
            "readinessProbe", "resizePolicy", "securityContext", "startupProbe", "stdin", "stdinOnce",
            "terminationMessagePath", "terminationMessagePolicy", "tty", "volumeDevices", "workingDir",
        ],
        unknown: &[],
    },
    Fields {
        schema: "Volume",
        held_by: &["volumes"],
        judged: &[
            "awsElasticBlockStore", "azureDisk", "cinder", "ephemeral", "gcePersistentDisk", "iscsi", "name",
            "persistentVolumeClaim", "portworxVolume", "rbd",
        ],
        harmless: &[
            "azureFile", "cephfs", "configMap", "csi", "downwardAPI", "emptyDir", "fc", "flexVolume", "flocker",
            "gitRepo", "glusterfs", "hostPath", "image", "nfs", "photonPersistentDisk", "projected", "quobyte",
            "scaleIO", "secret", "storageos", "vsphereVolume",
        ],
        unknown: &[],
    },
    Fields {
        schema: "Affinity",
        held_by: &["affinity"],
        judged: &["nodeAffinity", "podAffinity", "podAntiAffinity"],
        harmless: &[],
        unknown: &[],
    },
    Fields {
        schema: "PodAffinityTerm",
        held_by: &["requiredDuringSchedulingIgnoredDuringExecution"],
        judged: &[
            "labelSelector", "matchLabelKeys", "mismatchLabelKeys", "namespaceSelector", "namespaces", "topologyKey",
        ],
        harmless: &[],
        unknown: &[],
    },
    Fields {
        schema: "Toleration",
        held_by: &["tolerations"],
        judged: &["effect", "key", "operator", "value"],
        harmless: &["tolerationSeconds"],
        unknown: &[],
    },
    Fields {
        schema: "TopologySpreadConstraint",
        held_by: &["topologySpreadConstraints"],
        judged: &[
            "labelSelector", "matchLabelKeys", "maxSkew", "minDomains", "nodeAffinityPolicy", "nodeTaintsPolicy",
            "topologyKey", "whenUnsatisfiable",
        ],
        harmless: &[],
        unknown: &[],
    },
];

#[rustfmt::skip]
pub const CLAIM_FIELDS: &[Fields] = &[Fields {
    schema: "PersistentVolumeClaimSpec",
    held_by: &[""],
    judged: &[
        "accessModes", "dataSource", "dataSourceRef", "resources", "selector", "storageClassName",
        "volumeAttributesClassName", "volumeMode", "volumeName",
    ],
    harmless: &[],
    unknown: &[],
}];

#[rustfmt::skip]
pub const VOLUME_FIELDS: &[Fields] = &[Fields {
    schema: "PersistentVolumeSpec",
    held_by: &[""],
    judged: &[
        "accessModes", "awsElasticBlockStore", "azureDisk", "azureFile", "capacity", "cephfs", "cinder", "claimRef",
        "csi", "fc", "flexVolume", "gcePersistentDisk", "glusterfs", "hostPath", "iscsi", "local", "nfs",
        "nodeAffinity", "persistentVolumeReclaimPolicy", "portworxVolume", "rbd", "storageClassName",
        "volumeAttributesClassName", "volumeMode", "vsphereVolume",
    ],
    harmless: &["flocker", "mountOptions", "photonPersistentDisk", "quobyte", "scaleIO", "storageos"],
    unknown: &[],
}];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use k8s_openapi::api::core::v1;

    use super::*;

    #[test]
    fn every_field_of_the_api_is_in_exactly_one_list() {
        let schema = schemars::schema_for!((v1::Pod, v1::PersistentVolumeClaim, v1::PersistentVolume)).to_value();
        for Fields { schema: name, judged, harmless, unknown, .. } in
            POD_FIELDS.iter().chain(CLAIM_FIELDS).chain(VOLUME_FIELDS)
        {
            let listed = [*judged, harmless, unknown].concat();
            assert_eq!(listed.len(), BTreeSet::from_iter(&listed).len(), "{name} has a field twice");
            let fields = schema["$defs"][format!("io.k8s.api.core.v1.{name}")]["properties"].as_object().unwrap();
            let unlisted = Vec::from_iter(fields.keys().filter(|field| !listed.contains(&field.as_str())));
            assert!(unlisted.is_empty(), "{name} also has {unlisted:?}");
        }
    }
}
