//! Splits a file into documents and a list into its items, each as JSON and with the line on which it starts.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use super::Error;
use super::boundary::{Ambiguity, document_ends};
use super::yaml::{Dialect, max_expanded_bytes, syntax_error, yaml_error};

const EXPANDS: &str = "the file's aliases expand it beyond the limit";

/// One object as JSON, with the line of the file on which it starts.
pub struct Item {
    pub line: usize,
    pub json: String,
}

/// One YAML or JSON document. It has `items` if it is a list.
pub struct Document {
    /// The document without its items.
    pub head: Item,
    pub items: Option<Vec<Item>>,
}

/// The documents of a file, in YAML, JSON or both. Ends after the first error.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Document, Error>> {
    let mut rest = text;
    let mut line = 1;
    // The lengths of YAML documents that follow without separators, the next one last.
    let mut lengths = Vec::new();
    // Each document's parser has its own budget, and a file may have thousands.
    let mut allowance = max_expanded_bytes(text);
    std::iter::from_fn(move || {
        // JSON documents may all be on one line, whose end must not be looked for each time.
        let lines = if rest.trim_start_matches([' ', '\t']).starts_with(['{', '[']) { "" } else { rest };
        let skipped: usize = lines.split_inclusive('\n').take_while(|line| is_filler(line)).map(str::len).sum();
        let (filler, body) = rest.split_at_checked(skipped).filter(|(_, body)| !body.is_empty())?;
        line += count_lines(filler);
        let result = next_document(body, line, &mut lengths).and_then(|(document, length)| {
            let size = document.items.iter().flatten().chain([&document.head]).map(|it| it.json.len()).sum();
            allowance = allowance.checked_sub(size).ok_or_else(|| Error { line, message: EXPANDS.into() })?;
            Ok((document, length))
        });
        let length = result.as_ref().map_or(body.len(), |(_, length)| *length);
        let (read, unread) = body.split_at_checked(length)?;
        rest = unread;
        line += count_lines(read);
        Some(result.map(|(document, _)| document))
    })
}

fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

/// Whether a line may stand between documents: a blank, a comment, a directive or a separator.
fn is_filler(line: &str) -> bool {
    is_blank(line)
        || line.starts_with('%')
        || ["---", "..."].iter().any(|marker| line.strip_prefix(marker).is_some_and(is_blank))
}

/// Returns the document and its length.
fn next_document(text: &str, line: usize, lengths: &mut Vec<usize>) -> Result<(Document, usize), Error> {
    let mut as_yaml = || {
        if lengths.is_empty() {
            let ends = document_ends(text).map_err(|Ambiguity { offset }| Error {
                line: line + text.get(..offset).map_or(0, count_lines),
                message: Ambiguity::MESSAGE.into(),
            })?;
            lengths.extend([0].iter().chain(&ends).zip(&ends).map(|(start, end)| end - start));
            lengths.reverse();
        }
        let length = lengths.pop().unwrap_or(text.len());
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

fn json_document(text: &str, line: usize) -> Result<(Document, usize), Error> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Parts<&RawValue>>();
    let parts = stream
        .next()
        .transpose()
        .map_err(|error| syntax_error(line + error.line().saturating_sub(1), &error.to_string()))?;
    let mut counted = 0;
    let mut item_line = line;
    let document = parts.unwrap_or_default().into_document(line, |raw: &RawValue| {
        let offset = raw.get().as_ptr().addr().saturating_sub(text.as_ptr().addr());
        item_line += text.get(std::mem::replace(&mut counted, offset)..offset).map_or(0, count_lines);
        Item { line: item_line, json: raw.get().into() }
    });
    Ok((document, stream.byte_offset()))
}

fn yaml_document(text: &str, line: usize) -> Result<Document, Error> {
    let parts: Parts<Spanned<AsJson>> = serde_saphyr::from_str_with_options(text, Dialect::Dump.options(text))
        .map_err(|error| yaml_error(&error, line))?;
    // kubectl writes a list's kind after its items, and YAML that is cut between two lines still parses.
    let kind = parts.head.get("kind").and_then(Value::as_str).unwrap_or_default();
    if parts.items.is_some() && parts.head.contains_key("apiVersion") && "Lis".starts_with(kind) {
        let message = "the list that starts here has no `kind: List`, so the file seems to be cut short".into();
        return Err(Error { line, message });
    }
    Ok(parts.into_document(line, |item| Item {
        line: line + (item.referenced.line() as usize).saturating_sub(1),
        json: item.value.0,
    }))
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

/// A document as it is parsed: its `items`, apart from its other keys.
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
