//! Text with holes. Filling one is little more than a copy, so the mock is not what a long list waits for.

use std::fmt::{Display, Write};

use serde_json::Value;

pub type Fields<'a> = [(&'a str, &'a dyn Display)];

/// JSON in which `${name}` stands for part of a string, and the string `@{name}@` for a whole value.
pub struct Template {
    start: String,
    /// Each hole's name, and the text that follows it.
    holes: Vec<(String, String)>,
}

impl Template {
    pub fn new(shape: &Value) -> Self {
        let text = shape.to_string().replace("\"@{", "${").replace("}@\"", "}");
        let mut pieces = text.split("${");
        let start = pieces.next().unwrap_or_default().to_owned();
        let holes = pieces.map(|piece| piece.split_once('}').expect("a hole is closed"));
        Self { start, holes: holes.map(|(name, text)| (name.to_owned(), text.to_owned())).collect() }
    }

    pub fn fill(&self, out: &mut String, fields: &Fields) {
        out.push_str(&self.start);
        for (hole, text) in &self.holes {
            let (_, value) = fields.iter().find(|(name, _)| name == hole).unwrap_or_else(|| panic!("no {hole}"));
            write!(out, "{value}{text}").unwrap();
        }
    }
}
