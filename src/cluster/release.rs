//! The deletes of `berth release`. They are made by a command alone, with its user's rights.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::Method;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{Api, Error};
use super::objects::PodManifest;
use super::store::path_of;
use super::{Cluster, Store};
use crate::placement::model::{Key, Kind, NODE_NAME, Name, Site, Uid, kinds};
use crate::text::in_url;

const DEADLINE: Duration = Duration::from_secs(15);

/// The claims of one replica, and the pods that use them.
pub struct Doomed {
    pub claims: Vec<(Key, Uid)>,
    pub pods: Vec<(Key, Uid)>,
    pub signs: Vec<Sign>,
}

/// What must still be so for the data to count as lost.
#[derive(PartialEq)]
pub enum Sign {
    /// No node has this name, or could use a volume with this affinity.
    Gone(Name, Site),
    /// None of the pods has mounted its volumes.
    NotStarted,
}

impl Cluster {
    /// Returns what has changed, if that has stopped it. Claims go first: a pod that went first would return to them.
    pub async fn give_up(&self, doomed: &Doomed, deleted: &mut Vec<Key>) -> Result<Option<String>> {
        let Store::Api(api) = &self.store else { bail!("nothing can be deleted from a dump") };
        for claim in &doomed.claims {
            if let Some(news) = news_against(api, doomed).await? {
                return Ok(Some(news));
            }
            delete(api, kinds::CLAIMS, claim, None).await?;
            deleted.push(claim.0.clone());
        }
        // No kubelet is left to say that a pod has stopped.
        let grace = doomed.signs.iter().all(|sign| matches!(sign, Sign::Gone(..))).then_some(0);
        for pod in &doomed.pods {
            delete(api, kinds::PODS, pod, grace).await?;
        }
        Ok(None)
    }
}

async fn find(api: &Api, path: &str) -> Result<Option<String>, Error> {
    match api.get(path, DEADLINE).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

async fn news_against(api: &Api, Doomed { pods, signs, .. }: &Doomed) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<IgnoredAny>,
    }
    for sign in signs {
        match sign {
            Sign::Gone(node, site) => {
                let labels = site.requirements().filter(|it| it.key != *NODE_NAME && !it.values.is_empty());
                let labels = labels.map(|it| format!("{} in ({})", it.key, it.values.iter().join(","))).join(",");
                let by_name = format!("fieldSelector={}", in_url(&format!("metadata.name={node}")));
                let by_labels = (!labels.is_empty()).then(|| format!("labelSelector={}", in_url(&labels)));
                for query in by_labels.into_iter().chain([by_name]) {
                    let json = api.get(&format!("/api/v1/nodes?{query}"), DEADLINE).await?;
                    if !serde_json::from_str::<List>(&json)?.items.is_empty() {
                        return Ok(Some(format!("node {node} has come back")));
                    }
                }
            }
            Sign::NotStarted => {
                for (key, _) in pods {
                    let json = find(api, &path_of(kinds::PODS, key)).await?;
                    if json
                        .map(|json| serde_json::from_str::<PodManifest>(&json))
                        .transpose()?
                        .is_some_and(|it| it.pod(key).started)
                    {
                        return Ok(Some(format!("pod {key} has started")));
                    }
                }
            }
        }
    }
    Ok(None)
}

/// One that is gone already, or has given its name to another, is as good as deleted.
async fn delete(api: &Api, kind: Kind, (key, uid): &(Key, Uid), grace: Option<u32>) -> Result<()> {
    let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace});
    match api.call(Method::DELETE, &path_of(kind, key), Some(&options), DEADLINE).await {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => {
            Err(error).with_context(|| format!("cannot delete {key} of the {kind}; it is safe to run this again"))
        }
        _ => Ok(()),
    }
}
