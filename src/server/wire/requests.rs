//! Parses the bodies of the four verbs.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::lenient::{AnyCase, Entries, Items, List, Str, name_of};
use crate::cluster::{Binding, PodManifest};
use crate::manifest::{Manifest, check_breadth, check_depth, from_json};
use crate::placement::model::{Key, Pod};
use crate::placement::verbs::Candidate;

/// The most bytes of a request's pod, which is more than etcd stores.
const MAX_POD: usize = 4 << 20;
const MAX_CLAIMS: usize = 256;
/// Twice as many pods as Kubernetes supports.
const MAX_VICTIMS: usize = 300_000;

fn parse<'a, T: Deserialize<'a>>(body: &'a str) -> Result<T, String> {
    if body.trim_start().is_empty() {
        return Err("the body is empty; post JSON, as with curl -d @file".into());
    }
    check_depth(body)?;
    from_json::<AnyCase<T>>(body).map(|it| it.0).map_err(|error| format!("invalid JSON request: {error}"))
}

fn parse_pod(raw: Option<&RawValue>) -> Result<Pod, String> {
    let json = raw.ok_or("Pod is missing")?.get();
    if json.len() > MAX_POD {
        return Err(format!("Pod is above the limit of {} MiB", MAX_POD >> 20));
    }
    if !json.starts_with('{') {
        return Err("Pod must be a JSON object".into());
    }
    let manifest: PodManifest =
        check_breadth(json).and_then(|()| from_json(json)).map_err(|error| format!("Pod: {error}"))?;
    let pod = manifest.pod(&manifest.meta().key(true).map_err(|error| format!("Pod: {error}"))?);
    if pod.claims.len() > MAX_CLAIMS {
        Err(format!("Pod has more than the limit of {MAX_CLAIMS} claims"))
    } else {
        Ok(pod)
    }
}

/// The request of filter and of prioritize.
pub struct NodesRequest<'a> {
    pub pod: Pod,
    pub names: Items<Str<'a>>,
    /// In the order of `names`, if the request carried whole Nodes.
    pub whole: Option<Items<&'a RawValue>>,
}

impl<'a> NodesRequest<'a> {
    pub fn parse(body: &'a str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Args<'a> {
            #[serde(borrow)]
            pod: Option<&'a RawValue>,
            nodenames: Option<List<Str<'a>>>,
            nodes: Option<AnyCase<NodeList<'a>>>,
        }
        #[derive(Deserialize)]
        struct NodeList<'a> {
            #[serde(borrow)]
            items: Option<List<&'a RawValue>>,
        }
        let args: Args<'a> = parse(body)?;
        let pod = parse_pod(args.pod)?;
        let whole = args.nodes.map(|nodes| nodes.0.items.map_or(Items::new(), |items| items.0));
        match (args.nodenames, whole) {
            (Some(names), whole) if !names.0.is_empty() || whole.is_none() => {
                Ok(Self { pod, names: names.0, whole: None })
            }
            (_, Some(whole)) => {
                let name = |(index, node): (usize, &&'a RawValue)| {
                    name_of(node.get()).ok_or_else(|| format!("Nodes.items[{index}] has no metadata.name"))
                };
                Ok(Self {
                    pod,
                    names: whole.iter().enumerate().map(name).collect::<Result<_, _>>()?,
                    whole: Some(whole),
                })
            }
            _ => Err("NodeNames or Nodes is missing".into()),
        }
    }
}

/// The request of preempt: a pod, and the victims that the scheduler has chosen on each candidate node.
pub struct PreemptRequest<'a> {
    pub pod: Pod,
    pub nodes: Vec<Victims<'a>>,
}

/// The pods that preemption would evict from one node.
pub struct Victims<'a> {
    pub node: Str<'a>,
    pub uids: Items<Str<'a>>,
    pub pdb_violations: i64,
}

impl<'a> PreemptRequest<'a> {
    pub fn parse(body: &'a str) -> Result<Self, String> {
        type ByNode<'a> = Option<Entries<Str<'a>, &'a RawValue>>;
        #[derive(Deserialize)]
        struct Args<'a> {
            #[serde(borrow)]
            pod: Option<&'a RawValue>,
            nodenametovictims: ByNode<'a>,
            nodenametometavictims: ByNode<'a>,
        }
        #[derive(Deserialize)]
        struct OnNode<'a> {
            #[serde(borrow)]
            pods: Option<List<AnyCase<Victim<'a>>>>,
            numpdbviolations: Option<i64>,
        }
        /// A whole pod, or only its UID.
        #[derive(Deserialize)]
        struct Victim<'a> {
            #[serde(borrow)]
            uid: Option<Str<'a>>,
            metadata: Option<Identity<'a>>,
        }
        #[derive(Deserialize)]
        struct Identity<'a> {
            #[serde(borrow)]
            uid: Option<Str<'a>>,
        }
        let args: Args<'a> = parse(body)?;
        let pod = parse_pod(args.pod)?;
        let forms = [args.nodenametometavictims, args.nodenametovictims].into_iter().flatten();
        let entries = forms
            .min_by_key(|form| form.0.is_empty())
            .ok_or("NodeNameToMetaVictims or NodeNameToVictims is missing")?;
        // One node at a time, so that the limit on all victims together holds before they are all in memory.
        let mut total = 0;
        let reduce = |(node, raw): (Str<'a>, &'a RawValue)| {
            let on_node = |why: &str| format!("the victims on node {:?}: {why}", crate::text::truncate(&node.0, 253));
            let victims: Option<AnyCase<OnNode<'a>>> = from_json(raw.get()).map_err(|error| on_node(&error))?;
            let Some(AnyCase(OnNode { pods, numpdbviolations: violations })) = victims else {
                return Ok(Victims { node, uids: Items::new(), pdb_violations: 0 });
            };
            let uids = pods.into_iter().flat_map(|pods| pods.0).map(|AnyCase(it)| it.uid.or_else(|| it.metadata?.uid));
            let uids: Items<_> = uids.collect::<Option<_>>().ok_or_else(|| on_node("a victim has no UID"))?;
            total += uids.len();
            if total > MAX_VICTIMS {
                return Err(format!("more than the limit of {MAX_VICTIMS} victims"));
            }
            Ok(Victims { node, uids, pdb_violations: violations.unwrap_or(0) })
        };
        Ok(Self { pod, nodes: entries.0.into_iter().map(reduce).collect::<Result<_, String>>()? })
    }

    pub fn candidates(&self) -> Vec<Candidate<'_>> {
        let uids = |it: &Victims<'_>| it.uids.iter().map(|uid| uid.as_ref().into()).collect();
        self.nodes
            .iter()
            .map(|it| Candidate { node: &it.node.0, victims: uids(it), pdb_violations: it.pdb_violations })
            .collect()
    }
}

pub fn parse_binding(body: &str) -> Result<Binding, String> {
    #[derive(Deserialize)]
    struct Args {
        podname: Option<String>,
        podnamespace: Option<String>,
        poduid: Option<String>,
        node: Option<String>,
    }
    // These end up in a URL and in logs.
    let name = |field: &str, value: Option<String>| {
        let value = value.filter(|value| !value.is_empty()).ok_or_else(|| format!("{field} is missing"))?;
        let plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if plain && value.len() <= 253 && !value.starts_with('.') {
            Ok(value)
        } else {
            Err(format!("{field} is not a valid name"))
        }
    };
    let args: Args = parse(body)?;
    let pod = name("PodName", args.podname)?;
    let namespace = name("PodNamespace", args.podnamespace)?;
    Ok(Binding { pod: Key::new(&*namespace, &*pod), uid: name("PodUID", args.poduid)?, node: name("Node", args.node)? })
}
