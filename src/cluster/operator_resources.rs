//! Reads which of the operators' own resources are marked as replicated. Berth watches none of them.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use serde::Deserialize;

use super::api::Api;
use super::installation::read;
use super::{Cluster, Store};
use crate::diagnostics::WorkloadId;
use crate::manifest::Meta;
use crate::placement::model::{Name, Set};
use crate::text::in_url;

#[derive(Deserialize)]
struct List {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Meta,
}

impl Cluster {
    /// The custom resources that control a pod with a claim, and have the annotation. It leaves out a kind that the
    /// user may not list, and all of a dump's.
    pub async fn replicated_resources(&self) -> Result<Set<WorkloadId>> {
        let Store::Api(api) = &self.store else { return Ok(Set::default()) };
        let mut workloads = self.read(|facts| {
            let pods = facts.index.pods().values().filter(|pod| !pod.claims.is_empty() && !pod.is_replicated);
            Set::from_iter(pods.filter_map(|pod| WorkloadId::of_pod(facts.index, pod)).filter(WorkloadId::is_operators))
        });
        let kind_of = |workload: &WorkloadId| (workload.controller.group.clone(), workload.controller.kind.clone());
        let mut marked = Set::default();
        for kind in BTreeSet::from_iter(workloads.iter().map(kind_of)) {
            for Item { metadata } in list(api, &kind.0, &kind.1).await? {
                if let Ok(key) = metadata.key(true)
                    && metadata.is_replicated()
                {
                    marked.insert((kind.clone(), key));
                }
            }
        }
        workloads.retain(|workload| marked.contains(&(kind_of(workload), workload.key())));
        Ok(workloads)
    }
}

/// An owner reference has no plural, so discovery gives the path.
async fn list(api: &Api, group: &Name, kind: &Name) -> Result<Vec<Item>> {
    let found: Option<APIGroup> = read(api, &format!("/apis/{}", in_url(group))).await?;
    for version in found.iter().flat_map(|group| &group.versions) {
        let path = format!("/apis/{}/{}", in_url(group), in_url(&version.version));
        let resources = read::<APIResourceList>(api, &path).await?.unwrap_or_default().resources;
        if let Some(resource) = resources.iter().find(|it| it.kind == **kind && !it.name.contains('/')) {
            let list: Option<List> = read(api, &format!("{path}/{}", in_url(&resource.name))).await?;
            return Ok(list.map(|list| list.items).unwrap_or_default());
        }
    }
    Ok(Vec::new())
}
