//! `berth plan`: simulates new manifests, lost or added nodes and growing volumes, and says whether all pods would run.

mod each_loss;
mod losses;
mod manifests;
mod report;
mod run;

pub(super) use each_loss::{EachLoss, each_loss};
use itertools::Itertools;
use manifests::Manifests;
pub use report::{Addition, Loss, Outcome, PlanResult, StuckPods};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::run::Run;
use super::{Question, Unanswerable, require_fresh, require_in_dump};
use crate::cluster::Cluster;
use crate::manifest::is_default;
use crate::placement::model::{Ignored, Ratio, kinds};
use crate::text::truncate;

/// The most bytes of manifests that a server takes. While it is read, an object can take fifty times the size of its text.
pub const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// The most nodes that `--add` may add.
const MAX_ADDED: usize = 5000;
/// The largest percentage that `--grow` takes.
const MAX_GROWTH: f64 = 100_000.0;

#[derive(clap::Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Plan {
    /// A node, or all with a label, is gone with its data [may be repeated]
    #[arg(long, value_name = "NODE|KEY=VALUE")]
    lose: Vec<String>,

    /// Lose the nodes with each value of this label in turn
    #[arg(long, value_name = "KEY")]
    lose_any: Option<String>,

    /// Add empty copies of a node, such as 2:node-a [may be repeated]
    #[arg(long, value_name = "COUNT:NODE")]
    add: Vec<String>,

    /// Every local volume grows by this much, where it is
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true)]
    grow: Option<String>,

    /// Accept the loss of last copies, and ask only whether the pods would run again
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    allow_data_loss: bool,

    /// Accept a workload that keeps a majority of its replicas, but cannot rebuild the others
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    allow_degraded: bool,

    /// Take the unknown with this id to be in order, or all whose id starts with it up to a "/" [may be repeated]
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,
    /// For the manifests that name none [default: "default"]
    #[arg(skip)]
    namespace: Option<String>,

    /// The name and the text of each file.
    #[arg(skip)]
    #[serde(skip)]
    pub manifests: Vec<(String, String)>,
}

/// One `--add`: so many empty copies of a node.
struct AddedNodes<'a> {
    count: usize,
    like: &'a str,
}

fn invalid(message: String) -> Unanswerable {
    Unanswerable::Invalid(message)
}

impl Question for Plan {
    const PATH: &str = "/v1/plan";

    type Answer = PlanResult;

    fn answer(&self, cluster: &Cluster) -> Result<PlanResult, Unanswerable> {
        self.answer_with(cluster, &|_, _| {})
    }

    fn answer_with(&self, cluster: &Cluster, progress: &dyn Fn(usize, usize)) -> Result<PlanResult, Unanswerable> {
        let manifests = self.read_manifests()?;
        let growth = self.growth()?;
        let additions = self.additions()?;
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::PODS)?;
        require_in_dump(cluster, kinds::CLAIMS)?;

        let mut run = Run::new(self, cluster, manifests, &additions)?;
        run.grow(growth);
        run.place_pods();
        if let Some(key) = &self.lose_any {
            run.lose_each(&key.as_str().into(), progress)?;
        }
        Ok(run.finish())
    }

    fn url(&self) -> String {
        super::with_query(Self::PATH, self)
    }

    fn body(&self) -> Option<String> {
        Some(self.manifests.iter().map(|(_, text)| text).join("\n---\n"))
    }
}

impl Plan {
    pub fn in_namespace(self, namespace: String) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// Whether the question is well formed, which needs no cluster.
    pub fn check(&self) -> Result<(), Unanswerable> {
        self.read_manifests()?;
        self.growth()?;
        self.additions()?;
        Ok(())
    }

    /// With `--add` alone, the question is about the pods that wait.
    fn has_change(&self) -> bool {
        !self.manifests.is_empty() || !self.lose.is_empty() || self.lose_any.is_some() || self.grow.is_some()
    }

    fn read_manifests(&self) -> Result<Manifests, Unanswerable> {
        let mut manifests = Manifests::new(Ignored::new(&self.ignore));
        for (name, text) in &self.manifests {
            manifests
                .read(text, self.namespace.as_deref().unwrap_or("default"))
                .map_err(|error| invalid(format!("{name}: {error}")))?;
        }
        manifests.finish().map_err(invalid)?;
        Ok(manifests)
    }

    /// `--grow` as a factor: 1.2 for `20%`.
    fn growth(&self) -> Result<Ratio, Unanswerable> {
        let text = self.grow.as_deref().unwrap_or("0").trim();
        match text.strip_suffix('%').unwrap_or(text).parse::<f64>() {
            Ok(percent) if (0.0..=MAX_GROWTH).contains(&percent) => Ok(Ratio::new(1.0 + percent / 100.0)),
            _ => Err(invalid(format!("grow: {:?} is not a percentage from 0 to {MAX_GROWTH}", truncate(text, 40)))),
        }
    }

    fn additions(&self) -> Result<Vec<AddedNodes<'_>>, Unanswerable> {
        let mut additions = Vec::new();
        for text in &self.add {
            let malformed =
                || invalid(format!("add: {:?} is not a count and a node, such as 2:node-a", truncate(text, 300)));
            let (count, node) = text.split_once(':').ok_or_else(malformed)?;
            let count: u32 = count.trim().parse().map_err(|_| malformed())?;
            additions.push(AddedNodes { count: count as usize, like: node.trim() });
        }
        if additions.iter().map(|added| added.count).sum::<usize>() > MAX_ADDED {
            return Err(invalid(format!("add: at most {MAX_ADDED} nodes can be added")));
        }
        Ok(additions)
    }
}
