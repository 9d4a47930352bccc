//! Replies are written straight into one buffer: with thousands of nodes, building them as values is most of the cost.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{NodesRequest, Victims};
use crate::placement::{Filtered, REASON_PREFIX};

fn push_string(out: &mut Vec<u8>, text: &str) {
    let _infallible = serde_json::to_writer(out, text);
}

fn push_joined<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T>, mut push: impl FnMut(&mut Vec<u8>, T)) {
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push(out, item);
    }
}

/// Refusals go under `FailedAndUnresolvableNodes`: under `FailedNodes` they would become candidates without victims.
pub fn filter_reply(request: &NodesRequest<'_>, filtered: &Filtered, request_size: usize) -> Vec<u8> {
    let refusal = |index: usize| filtered.refusals.get(index).copied().flatten();
    let mut out = Vec::with_capacity(request_size + 128);
    if let Some(whole) = &request.whole {
        out.extend_from_slice(br#"{"NodeNames":null,"Nodes":{"items":["#);
        let passed = whole.iter().enumerate().filter(|(index, _)| refusal(*index).is_none());
        push_joined(&mut out, passed, |out, (_, node)| out.extend_from_slice(node.get().as_bytes()));
        out.extend_from_slice(b"]}");
    } else {
        out.extend_from_slice(br#"{"Nodes":null,"NodeNames":["#);
        let passed = request.names.iter().enumerate().filter(|(index, _)| refusal(*index).is_none());
        push_joined(&mut out, passed, |out, (_, name)| push_string(out, &name.0));
        out.push(b']');
    }
    let quoted = |reason: &str| {
        format!(
            ":{}",
            Value::from(format!("{REASON_PREFIX}{}", crate::text::inert(&crate::text::abridge(reason, 1024))))
        )
    };
    let reasons: BTreeMap<_, _> = filtered.reasons.iter().map(|(refusal, reason)| (refusal, quoted(reason))).collect();
    out.extend_from_slice(br#","FailedNodes":{},"FailedAndUnresolvableNodes":{"#);
    let refused = request
        .names
        .iter()
        .zip(&filtered.refusals)
        .filter_map(|(name, refusal)| Some((name, reasons.get(refusal.as_ref()?)?)));
    push_joined(&mut out, refused, |out, (name, reason)| {
        push_string(out, &name.0);
        out.extend_from_slice(reason.as_bytes());
    });
    out.extend_from_slice(b"},\"Error\":\"\"}\n");
    out
}

pub fn prioritize_reply(request: &NodesRequest<'_>, scores: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(scores.len() * 48 + 4);
    out.push(b'[');
    push_joined(&mut out, request.names.iter().zip(scores), |out, (name, score)| {
        out.extend_from_slice(br#"{"Host":"#);
        push_string(out, &name.0);
        out.extend_from_slice(br#","Score":"#);
        let _infallible = serde_json::to_writer(&mut *out, score);
        out.push(b'}');
    });
    out.extend_from_slice(b"]\n");
    out
}

pub fn preempt_reply<'a>(kept: impl Iterator<Item = &'a Victims<'a>>) -> Vec<u8> {
    let mut out = br#"{"NodeNameToMetaVictims":{"#.to_vec();
    push_joined(&mut out, kept, |out, victims| {
        push_string(out, &victims.node.0);
        out.extend_from_slice(br#":{"Pods":["#);
        push_joined(out, victims.uids.iter(), |out, uid| {
            out.extend_from_slice(br#"{"UID":"#);
            push_string(out, &uid.0);
            out.push(b'}');
        });
        out.extend_from_slice(br#"],"NumPDBViolations":"#);
        let _infallible = serde_json::to_writer(&mut *out, &victims.pdb_violations);
        out.push(b'}');
    });
    out.extend_from_slice(b"}}\n");
    out
}

pub fn bind_reply(outcome: Result<(), String>) -> Vec<u8> {
    format!("{}\n", json!({"Error": outcome.err().unwrap_or_default()})).into_bytes()
}
