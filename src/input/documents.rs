//! Splits a file into documents and a list into its items, each as JSON and with the line on which it starts.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use super::{Error, without_position};

pub struct Item {
    pub line: usize,
    pub json: String,
}

pub struct Document {
    /// The document without its items.
    pub head: Item,
    pub items: Option<Vec<Item>>,
}

/// Ends after the first error.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Document, Error>> {
    let (mut rest, mut line) = (text, 1);
    std::iter::from_fn(move || {
        let skipped: usize = rest.split_inclusive('\n').take_while(|line| is_filler(line)).map(str::len).sum();
        let (filler, body) = rest.split_at_checked(skipped).filter(|(_, body)| !body.is_empty())?;
        line += count_lines(filler);
        let result = next_document(body, line);
        let length = result.as_ref().map_or(body.len(), |(_, length)| *length);
        let (read, unread) = body.split_at_checked(length)?;
        (rest, line) = (unread, line + count_lines(read));
        Some(result.map(|(document, _)| document))
    })
}

fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

fn is_filler(line: &str) -> bool {
    is_blank(line)
        || line.starts_with('%')
        || ["---", "..."].iter().any(|marker| line.strip_prefix(marker).is_some_and(is_blank))
}

/// Returns the document and its length.
fn next_document(text: &str, line: usize) -> Result<(Document, usize), Error> {
    let as_yaml = || {
        let length = yaml_length(text);
        yaml_document(text.get(..length).unwrap_or(text), line).map(|document| (document, length))
    };
    match text.trim_start().strip_prefix(['{', '[']).map(str::trim_start) {
        // Broken JSON can be valid YAML, but if it is neither, the JSON error says more.
        Some(inside) if inside.starts_with(['"', '{', '}', ']']) => {
            json_document(text, line).or_else(|error| as_yaml().or(Err(error)))
        }
        _ => as_yaml(),
    }
}

/// `kubectl get -o yaml >> file` writes no separator: the next document shows by repeating the first key, or by
/// starting as kubectl's lists do.
fn yaml_length(text: &str) -> usize {
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let first_key =
        first.split_inclusive(':').next().filter(|key| key.starts_with(char::is_alphabetic) && key.ends_with(':'));
    let mut length = first.len();
    // In `kind: PodList`, then `apiVersion`, then `items`, the items are the document's own.
    let mut awaits_items = first.starts_with("kind:") && first.trim_end().ends_with("List");
    for line in lines {
        let starts_list = || text.get(length..).is_some_and(|rest| rest.starts_with("apiVersion: v1\nitems:"));
        if line.starts_with("---")
            || line.starts_with("...")
            || first_key.is_some_and(|key| line.starts_with(key) || line.starts_with('{'))
            || (!awaits_items && starts_list())
        {
            break;
        }
        awaits_items &= !line.starts_with("items:");
        length += line.len();
    }
    length
}

fn json_document(text: &str, line: usize) -> Result<(Document, usize), Error> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Parts<&RawValue>>();
    let parts = stream
        .next()
        .transpose()
        .map_err(|error| syntax_error(line + error.line().saturating_sub(1), &error.to_string()))?;
    let (mut counted, mut item_line) = (0, line);
    let document = parts.unwrap_or_default().into_document(line, |raw: &RawValue| {
        let offset = raw.get().as_ptr().addr().saturating_sub(text.as_ptr().addr());
        item_line += text.get(std::mem::replace(&mut counted, offset)..offset).map_or(0, count_lines);
        Item { line: item_line, json: raw.get().into() }
    });
    Ok((document, stream.byte_offset()))
}

fn yaml_document(text: &str, line: usize) -> Result<Document, Error> {
    let parts: Parts<Spanned<AsJson>> =
        serde_saphyr::from_str_with_options(text, yaml_options()).map_err(|error| yaml_error(&error, line))?;
    Ok(parts.into_document(line, |item| Item {
        line: line + (item.referenced.line() as usize).saturating_sub(1),
        json: item.value.0,
    }))
}

/// The file's size is the only bound on a dump's, but depth and the expansion of aliases keep the parser's limits.
pub fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: super::MAX_DUMP as usize,
            max_depth: 128,
            // kubectl writes no anchors, and the default lets a file of 500 bytes take most of a second.
            max_recorded_anchor_events: 50_000,
        },
        // `thinProvision: yes` is meant as text.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
    }
}

/// `first_line` is where the parsed text starts in its file.
pub fn yaml_error(error: &serde_saphyr::Error, first_line: usize) -> Error {
    let message = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let line = first_line + error.location().map_or(0, |location| (location.line() as usize).saturating_sub(1));
    syntax_error(line, &message)
}

fn syntax_error(line: usize, message: &str) -> Error {
    Error { line, message: crate::text::abridge(without_position(message), 300) }
}

/// An item is turned into text at once: a whole list as a tree of values would take many times the file's size.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct AsJson(String);

impl From<Value> for AsJson {
    fn from(value: Value) -> Self {
        Self(value.to_string())
    }
}

struct Parts<T> {
    head: serde_json::Map<String, Value>,
    items: Option<Vec<T>>,
}

impl<T> Default for Parts<T> {
    fn default() -> Self {
        Self { head: serde_json::Map::new(), items: None }
    }
}

impl<T> Parts<T> {
    fn into_document(self, line: usize, item: impl FnMut(T) -> Item) -> Document {
        let head = Item { line, json: Value::Object(self.head).to_string() };
        Document { head, items: self.items.map(|items| items.into_iter().map(item).collect()) }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Parts<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Parts<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them, as from kubectl get -o yaml")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Ok(Self { items: Some(Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items))?), ..self })
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                self.items = Some(map.next_value::<Option<_>>()?.unwrap_or_default());
            } else {
                self.head.insert(key, map.next_value()?);
            }
        }
        Ok(self)
    }
}
