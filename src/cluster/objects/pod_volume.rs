//! Reads one of a pod's volumes.

use serde::{Deserialize, Serialize};

use super::claim::ClaimManifest;
use super::disks::DiskSource;
use crate::manifest::Text;
use crate::placement::model::disks::{AWS_EBS, AZURE_DISK, CINDER, GCE_PD, PORTWORX};
use crate::placement::model::{ClaimUse, InlineDisk, Key};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    pub name: Text,
    persistent_volume_claim: Option<ByName>,
    ephemeral: Option<Ephemeral>,
    aws_elastic_block_store: Option<Box<DiskSource>>,
    azure_disk: Option<Box<DiskSource>>,
    cinder: Option<Box<DiskSource>>,
    gce_persistent_disk: Option<Box<DiskSource>>,
    iscsi: Option<Box<DiskSource>>,
    portworx_volume: Option<Box<DiskSource>>,
    rbd: Option<Box<DiskSource>>,
}

/// A pod volume's `persistentVolumeClaim`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ByName {
    claim_name: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: Box<ClaimManifest>,
}

impl PodVolume {
    /// Whether any filter goes by it.
    pub fn is_judged(&self) -> bool {
        self.persistent_volume_claim.is_some() || self.ephemeral.is_some() || self.inline_disk().is_some()
    }

    /// The PVC that this volume uses, if any. An ephemeral volume's PVC is named `POD-VOLUME`.
    pub fn claim(&self, pod: &Key) -> Option<ClaimUse> {
        if let Some(claim) = &self.persistent_volume_claim {
            return Some(ClaimUse { name: (&claim.claim_name).into(), template: None });
        }
        let template = Some(self.ephemeral.as_ref()?.volume_claim_template.spec(&pod.namespace));
        Some(ClaimUse { name: format!("{}-{}", pod.name, &*self.name).as_str().into(), template })
    }

    /// Who may share each kind of disk is as in `isVolumeConflict` of kube-scheduler's VolumeRestrictions.
    pub fn inline_disk(&self) -> Option<InlineDisk> {
        let migrated = |source: &DiskSource, name, driver| InlineDisk {
            attached: Some(source.attached_by(driver)),
            ..source.inline(name)
        };
        if let Some(source) = &self.aws_elastic_block_store {
            return Some(InlineDisk { is_shareable: false, ..migrated(source, "awsElasticBlockStore", AWS_EBS) });
        }
        if let Some(source) = &self.gce_persistent_disk {
            return Some(migrated(source, "gcePersistentDisk", GCE_PD));
        }
        for (source, name) in [(&self.iscsi, "iscsi"), (&self.rbd, "rbd")] {
            if let Some(source) = source {
                return Some(source.inline(name));
            }
        }
        let never_in_conflict = [
            (&self.azure_disk, "azureDisk", AZURE_DISK),
            (&self.cinder, "cinder", CINDER),
            (&self.portworx_volume, "portworxVolume", PORTWORX),
        ];
        never_in_conflict.into_iter().find_map(|(source, name, driver)| {
            Some(InlineDisk { is_shareable: true, ..migrated(source.as_ref()?, name, driver) })
        })
    }
}
