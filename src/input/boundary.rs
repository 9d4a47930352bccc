//! Where a YAML document ends. `kubectl get -o yaml >> file` writes no separator, so no parser can tell.
//!
//! Example: the top-level keys `apiVersion`, `kind`, `metadata`, `allowVolumeExpansion`, `apiVersion`, `kind` are a PV
//! and then a StorageClass. The 5th key repeats the 1st, so it starts a second document. But kubectl sorts the 4th key
//! above a class's `apiVersion`, so the boundary moves up by one.

use std::collections::HashSet;

/// kubectl sorts keys, which puts these above a StorageClass's `apiVersion`. No other kind that Berth reads has any.
const LEADING_CLASS_KEYS: [&str; 2] = ["allowVolumeExpansion", TOPOLOGIES];
const TOPOLOGIES: &str = "allowedTopologies";

/// One key at the top of a document, with all of its lines.
#[derive(Clone, Copy)]
struct Field<'a> {
    key: &'a str,
    start: usize,
    text: &'a str,
}

/// A key that may belong to the document above it or to the one below.
pub struct Ambiguity {
    pub offset: usize,
}

impl Ambiguity {
    pub const MESSAGE: &str =
        "allowedTopologies could belong to the class above or to the one below; put a line with --- between them";
}

/// The offsets at which the documents end that start the text, up to a separator or to JSON.
pub fn document_ends(text: &str) -> Result<Vec<usize>, Ambiguity> {
    let (fields, end) = fields_of(text);
    let last_kind = fields.iter().rposition(|field| field.key == "kind").unwrap_or(0);
    // The index of each field that starts a document, other than the first document.
    let mut starts = Vec::new();
    // The keys of the current document, and its first key.
    let mut seen = HashSet::new();
    let mut first = fields.first().map_or("", |field| field.key);
    for (index, Field { key, .. }) in fields.iter().enumerate() {
        let starts_a_document = match *key {
            "apiVersion" if seen.contains(key) => true,
            // The document above was written without one.
            "apiVersion" => {
                let next = fields.get(index + 1).map(|next| next.key);
                seen.contains("kind") && seen.contains("metadata") && matches!(next, Some("items" | "kind"))
            }
            // Any other key that repeats is only a slip of the pen.
            _ => seen.contains(key) && (*key == "kind" || *key == first),
        };
        if starts_a_document && (index <= last_kind || seen.contains("apiVersion") && *key == "apiVersion") {
            starts.push(index);
            seen = HashSet::new();
            first = key;
        }
        seen.insert(*key);
    }
    let mut ends = Vec::new();
    let mut start = 0;
    starts.push(fields.len());
    for [next, after] in starts.array_windows() {
        let [above, below] = [start..*next, *next..*after].map(|range| fields.get(range).unwrap_or_default());
        start = next - borrowed_keys(above, below)?;
        ends.extend(fields.get(start).map(|field| field.start));
    }
    ends.push(end);
    Ok(ends)
}

/// The top-level keys up to a separator or to JSON, and the offset at which they end.
fn fields_of(text: &str) -> (Vec<Field<'_>>, usize) {
    let mut keys = Vec::new();
    let mut end = 0;
    // A sequence or a map in flow style has no such keys, and is ended by a list of kubectl's instead of by JSON.
    let has_keys = text.starts_with(char::is_alphabetic);
    let enders = ["---", "...", if has_keys { "{" } else { "apiVersion: v1\nitems:" }];
    for line in text.split_inclusive('\n') {
        if end > 0 && text.get(end..).is_some_and(|rest| enders.iter().any(|ender| rest.starts_with(ender))) {
            break;
        }
        if has_keys && line.starts_with(char::is_alphabetic) {
            keys.extend(line.split_once(':').map(|(key, _)| (key.trim_end(), end)));
        }
        end += line.len();
    }
    let ends = keys.iter().skip(1).map(|(_, start)| *start).chain([end]);
    let field = |(&(key, start), end)| Some(Field { key, start, text: text.get(start..end)? });
    (keys.iter().zip(ends).filter_map(field).collect(), end)
}

/// How many of the last keys of `above` really start the document below.
fn borrowed_keys<'a>(above: &[Field<'a>], below: &[Field<'a>]) -> Result<usize, Ambiguity> {
    if !is_class(below) {
        return Ok(0);
    }
    let Some(mut next) = below.first().map(|field| field.key) else { return Ok(0) };
    let leads = |it: &&Field<'a>| LEADING_CLASS_KEYS.contains(&it.key) && it.key < std::mem::replace(&mut next, it.key);
    let (own, loose) = above.split_at(above.len() - above.iter().rev().take_while(leads).count());
    let has_both = loose.len() == LEADING_CLASS_KEYS.len();
    if own.is_empty() {
        return Ok(0);
    }
    if !is_class(own) || is_from_kubectl(own) || (has_both && is_sorted(own) && is_sorted(below)) {
        return Ok(loose.len());
    }
    match loose.iter().find(|field| field.key == TOPOLOGIES) {
        Some(_) if has(own, TOPOLOGIES, "") => Ok(loose.len()),
        Some(field) if is_sorted(below) && (has_both || is_sorted(own) || is_from_kubectl(below)) => {
            Err(Ambiguity { offset: field.start })
        }
        _ => Ok(0),
    }
}

/// Whether the document has this key, with `part` somewhere in its lines.
fn has(document: &[Field<'_>], key: &str, part: &str) -> bool {
    document.iter().any(|field| field.key == key && field.text.contains(part))
}

fn is_class(document: &[Field<'_>]) -> bool {
    has(document, "kind", "StorageClass") && !has(document, "kind", "List")
}

/// Whether the keys are in kubectl's order. Keys at the end that may start the next class are left out.
fn is_sorted(document: &[Field<'_>]) -> bool {
    let own = document.iter().rev().skip_while(|field| LEADING_CLASS_KEYS.contains(&field.key));
    own.map(|field| std::cmp::Reverse(field.key)).is_sorted()
}

/// The API server has stamped it, or it starts as no person would start a class.
fn is_from_kubectl(class: &[Field<'_>]) -> bool {
    let starts_early = class.first().is_some_and(|field| LEADING_CLASS_KEYS.contains(&field.key));
    is_sorted(class) && (starts_early || ["resourceVersion:", "uid:"].iter().any(|it| has(class, "metadata", it)))
}
