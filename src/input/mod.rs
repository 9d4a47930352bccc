//! Reading files as people really save them.

mod boundary;
mod documents;
mod yaml;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
pub use documents::{Item, documents};
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use yaml::Dialect;

pub const MAX_DUMP: u64 = 1 << 30;
/// A chart with its CRDs can have several mebibytes.
pub const MAX_MANIFESTS: u64 = 32 << 20;
pub const MAX_CONFIG: u64 = 1 << 20;
const MAX_FOLDER_DEPTH: usize = 8;

/// A fault in a file's text. Lines count from 1.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Error {
    pub fn in_file(self, path: &Path) -> anyhow::Error {
        anyhow!("{}: {self}", name_of(path))
    }
}

/// A parser's message without its position, which is one in a part of the file rather than in the whole.
pub fn without_position(message: &str) -> &str {
    message.rsplit_once(" at line ").map_or(message, |(message, _)| message)
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// The bytes that some files may have together.
pub struct Budget {
    limit: u64,
    left: u64,
}

impl Budget {
    pub fn of(limit: u64) -> Self {
        Self { limit, left: limit }
    }

    /// `-` is standard input.
    pub fn read_text(&mut self, path: &Path) -> Result<String> {
        let name = name_of(path);
        let limit = crate::quantity::human(self.limit.into());
        let with_others = if self.left < self.limit { " together with the files before it" } else { "" };
        let too_large = || format!("{name} is too large{with_others}: the limit is {limit}");
        let source: Box<dyn Read> = if is_stdin(path) {
            Box::new(std::io::stdin())
        } else {
            let file = std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
            ensure!(file.metadata().map_or(0, |it| it.len()) <= self.left, too_large());
            Box::new(file)
        };
        let mut source = source.take(self.left + 1);
        let text = decode(&mut source).with_context(|| format!("cannot read {name}"))?;
        ensure!(source.limit() > 0, too_large());
        self.left = source.limit() - 1;
        tidy(text).map_err(|error| error.in_file(path))
    }
}

pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    Budget::of(limit).read_text(path)
}

/// UTF-8, unless a byte-order mark says otherwise.
pub fn decode(source: impl Read) -> std::io::Result<String> {
    std::io::read_to_string(
        DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(source),
    )
}

/// With plain line feeds and no byte-order marks, of which appending files leaves some in the middle.
pub fn tidy(mut text: String) -> Result<String, Error> {
    // Web pages and chats turn spaces into no-break ones, which YAML would take for part of a key.
    if text.contains(['\r', '\u{feff}', '\u{a0}']) {
        text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "").replace('\u{a0}', " ");
    }
    match text.split_once('\0') {
        Some((before, _)) => Err(Error {
            line: before.matches('\n').count() + 1,
            message: "this is not text, or it is UTF-16 in a file that does not start with a byte-order mark".into(),
        }),
        None => Ok(text),
    }
}

/// One YAML or JSON document. It is `null` if the file is empty.
pub fn read_document(path: &Path, dialect: Dialect) -> Result<serde_json::Value> {
    let text = read_text(path, MAX_CONFIG)?;
    let documents = dialect.parse(&text).map_err(|error| error.in_file(path))?;
    ensure!(documents.len() <= 1, "{} has {} documents, but must have one", name_of(path), documents.len());
    Ok(documents.into_iter().next().unwrap_or_default())
}

/// A file itself, or the YAML and JSON files below a folder, in order of name. Hidden entries are skipped.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_hidden =
        |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    let has_objects = |path: &Path| {
        path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|own| it.eq_ignore_ascii_case(own)))
    };
    let walk = walkdir::WalkDir::new(path).max_depth(MAX_FOLDER_DEPTH).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
        let entry = entry.with_context(|| format!("cannot read {}", path.display()))?;
        if entry.file_type().is_file() && has_objects(entry.path()) {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "{} has no .yaml, .yml or .json files", path.display());
    Ok(files)
}
