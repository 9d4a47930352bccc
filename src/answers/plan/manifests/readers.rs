//! The kinds of object that a plan reads, and what it takes from each.

use k8s_openapi::api::{apps, autoscaling, batch, core, node, scheduling, storage};
use serde::Deserialize;

use super::operators::{cloudnative_pg, eck, strimzi};
use super::schema::{Schema, schema_of};
use super::{Document, HELM_HOOK, Manifests};
use crate::cluster::{
    ClaimManifest, CronJobManifest, PodManifest, ReplicatedWorkloadManifest, StatefulSetManifest, resource_of,
};
use crate::manifest::{Decoded, Integer, Text, from_json, group_of};
use crate::placement::model::{JobRun, Key, Workload};
use crate::simulation::ProposedObject;

pub struct Reader {
    pub group: &'static str,
    pub kind: &'static str,
    /// The only `apiVersion` that is served, where there is one.
    pub api_version: Option<&'static str>,
    /// Absent for a custom resource, whose reader checks the spelling of its fields.
    pub schema: Option<Schema>,
    pub read: Read,
}

type Read = fn(&mut Manifests, &Document<'_>) -> Result<(), String>;

const fn built_in<T: k8s_openapi::Resource + schemars::JsonSchema>(read: Read) -> Reader {
    Reader { group: T::GROUP, kind: T::KIND, api_version: Some(T::API_VERSION), schema: Some(schema_of::<T>), read }
}

const fn custom(group: &'static str, kind: &'static str, read: Read) -> Reader {
    Reader { group, kind, api_version: None, schema: None, read }
}

pub const READERS: &[Reader] = &[
    built_in::<apps::v1::StatefulSet>(|all, it| workload(all, it, |set: StatefulSetManifest, key| set.workload(key))),
    built_in::<apps::v1::Deployment>(|all, it| workload(all, it, ReplicatedWorkloadManifest::deployment)),
    built_in::<apps::v1::ReplicaSet>(|all, it| workload(all, it, ReplicatedWorkloadManifest::replica_set)),
    built_in::<apps::v1::DaemonSet>(|all, it| workload(all, it, ReplicatedWorkloadManifest::daemon_set)),
    built_in::<batch::v1::Job>(job),
    built_in::<batch::v1::CronJob>(|all, it| workload(all, it, CronJobManifest::workload)),
    built_in::<core::v1::Pod>(|all, it| workload(all, it, |pod: PodManifest, key| pod.workload(key))),
    built_in::<core::v1::PersistentVolumeClaim>(claim),
    built_in::<autoscaling::v2::HorizontalPodAutoscaler>(autoscaler).without_schema(),
    built_in::<core::v1::Namespace>(object),
    built_in::<core::v1::PersistentVolume>(object),
    built_in::<core::v1::ResourceQuota>(object),
    built_in::<core::v1::LimitRange>(object),
    built_in::<storage::v1::StorageClass>(object),
    built_in::<node::v1::RuntimeClass>(object),
    built_in::<scheduling::v1::PriorityClass>(object),
    custom("resource.k8s.io", "DeviceClass", object),
    custom("snapshot.storage.k8s.io", "VolumeSnapshot", object),
    custom("postgresql.cnpg.io", "Cluster", cloudnative_pg::read_cluster),
    custom("postgresql.cnpg.io", "Pooler", cloudnative_pg::read_pooler),
    custom("kafka.strimzi.io", "Kafka", strimzi::read_kafka),
    custom("kafka.strimzi.io", "KafkaNodePool", strimzi::read_node_pool),
    custom("elasticsearch.k8s.elastic.co", "Elasticsearch", eck::read_elasticsearch),
    custom("kibana.k8s.elastic.co", "Kibana", eck::read_kibana),
];

impl Reader {
    /// For a kind whose versions have different fields.
    const fn without_schema(self) -> Self {
        Self { api_version: None, schema: None, ..self }
    }
}

/// A hand-written object of a built-in kind may leave `apiVersion` out.
pub fn reader_of(api_version: &str, kind: &str) -> Option<&'static Reader> {
    let is_of_group = |reader: &Reader| {
        if api_version.is_empty() { reader.schema.is_some() } else { reader.group == group_of(api_version) }
    };
    READERS.iter().find(|reader| reader.kind == kind && is_of_group(reader))
}

fn workload<T: serde::de::DeserializeOwned>(
    all: &mut Manifests,
    it: &Document<'_>,
    read: impl FnOnce(T, &Key) -> Workload,
) -> Result<(), String> {
    all.add_workload(it.kind, &it.key, read(from_json(it.json)?, &it.key));
    Ok(())
}

fn job(all: &mut Manifests, it: &Document<'_>) -> Result<(), String> {
    let run = if it.metadata.annotations.contains_key(HELM_HOOK) { JobRun::Anew } else { JobRun::Once };
    workload(all, it, |job: ReplicatedWorkloadManifest, key| job.job(key, run))
}

fn claim(all: &mut Manifests, it: &Document<'_>) -> Result<(), String> {
    let claim = from_json::<ClaimManifest>(it.json)?.claim(&it.key);
    if claim.spec.bytes == 0 {
        return Err("spec.resources.requests.storage is missing".into());
    }
    all.proposal.claims.insert(it.key.clone(), claim);
    Ok(())
}

/// An object that is read as it would be in the cluster.
fn object(all: &mut Manifests, it: &Document<'_>) -> Result<(), String> {
    let resource = resource_of("", it.kind, "").ok_or("Berth does not read this kind")?;
    let Decoded { key, object, .. } = resource.decode(it.json)?;
    let key = if resource.namespaced { it.key.clone() } else { key };
    all.proposal.objects.push(ProposedObject { kind: resource.kind, object_kind: resource.object_kind, key, object });
    Ok(())
}

/// A HorizontalPodAutoscaler raises its workload to `minReplicas` at once.
fn autoscaler(all: &mut Manifests, it: &Document<'_>) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Autoscaler {
        spec: Spec,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        min_replicas: Option<Integer<u32>>,
        scale_target_ref: Target,
    }
    #[derive(Deserialize)]
    struct Target {
        kind: Text,
        name: Text,
    }
    let Spec { min_replicas, scale_target_ref: target } = from_json::<Autoscaler>(it.json)?.spec;
    let id = ((&target.kind).into(), it.key.sibling(&(&target.name).into()));
    all.proposal.min_replicas.insert(id, min_replicas.map_or(0, |count| count.0));
    Ok(())
}
