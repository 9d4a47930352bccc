//! Finds the fields that a built-in kind does not have, as `kubectl apply` does. To skip a mistyped `volumeClaimTemplate`
//! would give a yes for claims that were never checked.

use std::any::type_name;
use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::Value;

use crate::placement::model::Map;
use crate::text::{suggestion, truncate};

/// Gives a type's JSON schema.
pub type Schema = fn() -> Arc<Value>;

/// It is made once, as a chart may have thousands of objects of one kind.
pub fn schema_of<T: schemars::JsonSchema>() -> Arc<Value> {
    static SCHEMAS: LazyLock<Mutex<Map<&str, Arc<Value>>>> = LazyLock::new(Mutex::default);
    SCHEMAS.lock().entry(type_name::<T>()).or_insert_with(|| Arc::new(schemars::schema_for!(T).to_value())).clone()
}

/// A field that its object's schema lacks.
pub struct UnknownField {
    name: String,
    path: String,
    /// Such as `; did you mean "replicas"?`. It may be empty.
    hint: String,
}

impl UnknownField {
    pub fn new<'a>(parent: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let name = truncate(name, 100);
        let path = if parent.is_empty() { name.clone() } else { format!("{parent}.{name}") };
        let known = Vec::from_iter(known);
        let hint = if known.contains(&&*name) { "; it belongs further down".into() } else { suggestion(&name, known) };
        Self { hint, name, path }
    }

    /// What `--ignore` takes for it.
    pub fn id(&self) -> String {
        format!("UnknownField/{}", self.name)
    }
}

impl fmt::Display for UnknownField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is an unknown field{}", self.path, self.hint)?;
        if self.hint.is_empty() {
            write!(f, "; if a newer Kubernetes has it, give --ignore {}", self.id())?;
        }
        Ok(())
    }
}

pub fn unknown_fields(schema: Schema, object: &Value) -> Vec<UnknownField> {
    let root = schema();
    let mut walk = Walk { root: &root, found: Vec::new() };
    walk.visit(&root, object, "");
    walk.found
}

struct Walk<'a> {
    root: &'a Value,
    found: Vec<UnknownField>,
}

impl Walk<'_> {
    /// Bounds the work on an object that is nothing but unknown fields.
    const MAX_FOUND: usize = 100;

    fn visit(&mut self, schema: &Value, value: &Value, path: &str) {
        let reference = schema.get("$ref").and_then(Value::as_str).and_then(|it| it.strip_prefix('#'));
        let schema = reference.and_then(|pointer| self.root.pointer(pointer)).unwrap_or(schema);
        match (value, schema.get("properties").and_then(Value::as_object), schema.get("items")) {
            (Value::Object(fields), Some(known), _) => {
                for (name, field) in fields {
                    match known.get(name) {
                        Some(schema) if field.is_object() || field.is_array() => {
                            self.visit(schema, field, format!("{path}.{name}").trim_start_matches('.'));
                        }
                        None if self.found.len() < Self::MAX_FOUND => {
                            self.found.push(UnknownField::new(path, name, known.keys().map(String::as_str)));
                        }
                        _ => {}
                    }
                }
            }
            (Value::Array(items), _, Some(schema)) => {
                for (position, item) in items.iter().enumerate() {
                    self.visit(schema, item, &format!("{path}[{position}]"));
                }
            }
            _ => {}
        }
    }
}
