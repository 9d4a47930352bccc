//! The commands that only ask: of a cluster, of a dump, or of a running Berth.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::remote::Remote;
use super::render::Render;
use super::source::Source;
use super::{plugin, print};
use crate::answers::Question;
use crate::answers::doctor::Doctor;
use crate::answers::pools::Pools;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

impl Output {
    /// Returns whether the answer is yes.
    pub fn show(self, answer: &(impl Render + Serialize)) -> Result<bool> {
        print(&match self {
            Self::Json => crate::text::pretty_json(answer),
            Self::Table => plugin::with_own_commands(answer.render()),
        })?;
        Ok(answer.is_yes())
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The namespace of a pod, or of manifests that name none [default: the kubeconfig's, or "default" with --from and --server]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// How to print the answer; a snapshot is always JSON, and a report is HTML unless this says json
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    remote: Remote,
}

impl Options {
    /// `question` gets the namespace to use. Returns whether the answer is yes.
    pub async fn ask<Q: Question<Answer: Render>>(&self, question: impl FnOnce(String) -> Q) -> Result<bool> {
        self.output.show(&self.answer(question).await?)
    }

    pub async fn doctor(&self, question: Doctor) -> Result<bool> {
        let mut diagnosis = self.answer(|_| question).await?;
        for finding in &mut diagnosis.findings {
            self.source.aim(&mut finding.command);
        }
        self.output.show(&diagnosis)
    }

    /// A table is cut to what can be read, unless all of it is asked for.
    pub async fn pools(&self, question: Pools, all: bool) -> Result<bool> {
        let is_sorted = question.sort.is_some();
        let mut list = self.answer(|_| question).await?;
        if !all && self.output == Output::Table {
            list.cut_short(is_sorted);
        }
        self.output.show(&list)
    }

    /// Gets the answer from a running Berth, or else reads the cluster or dump and works it out.
    async fn answer<Q: Question>(&self, question: impl FnOnce(String) -> Q) -> Result<Q::Answer> {
        let progress = spinner();
        let namespace = |default| self.namespace.clone().unwrap_or(default);
        let answer: Q::Answer = if self.remote.is_chosen(&self.source)? {
            let question = question(namespace("default".into()));
            let json = self.remote.ask(&question.url(), question.body()).await?;
            serde_json::from_str(&json).context("the server's answer is not Berth's")?
        } else {
            let (cluster, default) = self.source.open().await?;
            cluster.read_once(|objects| progress.inc(objects as u64)).await?;
            question(namespace(default)).answer_with(&cluster, &|done, all| show_steps(&progress, done, all))?
        };
        progress.finish_and_clear();
        Ok(answer)
    }

    /// The files that `--from` and `--config` name.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.source.from.iter().chain(&self.source.config)
    }

    pub async fn snapshot(&self) -> Result<bool> {
        let progress = spinner();
        let text = if self.remote.is_chosen(&self.source)? {
            self.remote.ask(crate::answers::SNAPSHOT_PATH, None).await?
        } else {
            let (cluster, _) = self.source.open().await?;
            cluster.snapshot(|objects| progress.inc(objects as u64)).await?.into_text()?
        };
        progress.finish_and_clear();
        print(&crate::text::escape_controls_in_json(&text))?;
        Ok(true)
    }
}

/// Drawn on standard error, and only if that is a terminal.
pub fn spinner() -> ProgressBar {
    let count = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        if state.pos() > 0 {
            let _cosmetic = write!(out, ": {} objects", state.pos());
        }
    };
    let style = ProgressStyle::with_template("{spinner} Reading{count} ({elapsed})")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner =
        ProgressBar::new_spinner().with_style(style.with_key("count", count)).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

/// Turns the spinner into a bar.
fn show_steps(progress: &ProgressBar, done: usize, all: usize) {
    if done == 0
        && let Ok(style) = ProgressStyle::with_template("{spinner} Trying {bar:30} {pos}/{len} ({elapsed})")
    {
        progress.set_style(style);
        progress.set_length(all as u64);
    }
    progress.set_position(done as u64);
}
