//! Replies are written straight into one buffer: with thousands of nodes, building them as values is most of the cost.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use serde_json::{Value, json};

use super::requests::{NodesRequest, Victims};
use crate::placement::model::REASON_PREFIX;
use crate::placement::verbs::Filtered;

/// Appends text as a JSON string.
fn push_string(out: &mut Vec<u8>, text: &str) {
    // Without an early exit the test is vectorized, and names never need escaping.
    if text.bytes().fold(false, |special, byte| special | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        let _infallible = serde_json::to_writer(out, text);
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Appends each item with `push`, with commas between them.
fn push_joined<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T>, mut push: impl FnMut(&mut Vec<u8>, T)) {
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push(out, item);
    }
}

/// A reply in parts. Whole Nodes are not copied, but sent from the request's own buffer.
pub type Reply = Vec<Bytes>;

/// Where each run of neighbouring Nodes that passed lies in the request's body.
fn runs<'a>(body: &[u8], nodes: impl Iterator<Item = (usize, &'a str)>) -> Vec<Range<usize>> {
    let spans = nodes.map(|(index, node)| {
        let start = node.as_ptr().addr().saturating_sub(body.as_ptr().addr());
        (index, start..start + node.len())
    });
    let joined = spans.coalesce(|a, b| if a.0 + 1 == b.0 { Ok((b.0, a.1.start..b.1.end)) } else { Err((a, b)) });
    joined.map(|(_, span)| span).filter(|span| span.end <= body.len()).collect()
}

/// `body` is what `request` borrows from.
///
/// Refusals go under `FailedAndUnresolvableNodes`: under `FailedNodes` they would become candidates without victims.
pub fn filter_reply(request: &NodesRequest<'_>, filtered: &Filtered, body: &Bytes) -> Reply {
    let mut parts = Reply::new();
    let mut out = Vec::new();
    if let Some(whole) = &request.whole {
        parts.push(Bytes::from_static(br#"{"NodeNames":null,"Nodes":{"items":["#));
        let passed = whole.iter().map(|node| node.get()).enumerate().filter(|(index, _)| filtered.passes(*index));
        let runs = runs(body, passed).into_iter().map(|run| body.slice(run));
        parts.extend(Itertools::intersperse(runs, Bytes::from_static(b",")));
        out.extend_from_slice(b"]}");
    } else {
        out.reserve(body.len());
        out.extend_from_slice(br#"{"Nodes":null,"NodeNames":["#);
        let passed = request.names.iter().enumerate().filter(|(index, _)| filtered.passes(*index));
        push_joined(&mut out, passed, |out, (_, name)| push_string(out, &name.0));
        out.push(b']');
    }
    let quoted = |reason: &str| {
        format!(
            ":{}",
            Value::from(format!(
                "{REASON_PREFIX}{}",
                crate::text::truncate(&crate::text::escape_controls(reason), 1024)
            ))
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
    parts.push(out.into());
    parts
}

pub fn prioritize_reply(request: &NodesRequest<'_>, scores: &[u8]) -> Reply {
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
    vec![out.into()]
}

pub fn preempt_reply<'a, 'b: 'a>(kept: impl Iterator<Item = &'a Victims<'b>>) -> Reply {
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
    vec![out.into()]
}

pub fn bind_reply(outcome: Result<(), String>) -> Reply {
    vec![format!("{}\n", json!({"Error": outcome.err().unwrap_or_default()})).into()]
}
