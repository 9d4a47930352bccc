//! What an answer could not check: notes, and unknowns, which stand in the way of a yes.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::placement::model::{Ignored, Installation, Kind, Unknown};
use crate::simulation::{ClusterSnapshot, SimulationResult, Verdict};

/// One reason for the verdict `unknown`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Unknown")]
pub struct UnknownRow {
    /// What `--ignore` takes, such as `NoCapacity/local-path`.
    pub id: String,
    pub reason: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NotChecked {
    /// What decides, and could not be judged.
    pub unknowns: Vec<UnknownRow>,
    /// All that could not be checked, with the reasons of `unknowns`.
    pub unchecked: Vec<String>,
}

/// Collects an answer's [`NotChecked`].
pub(super) struct Caveats {
    ignored: Ignored,
    unknowns: BTreeSet<Unknown>,
    pub notes: BTreeSet<String>,
    /// What the unknowns that were added leave of a yes.
    verdict: Verdict,
}

impl Caveats {
    /// It starts with what holds for any answer about this cluster.
    pub fn new(snapshot: &ClusterSnapshot) -> Self {
        let mut caveats = Self {
            ignored: snapshot.ignored.clone(),
            unknowns: BTreeSet::new(),
            notes: BTreeSet::new(),
            verdict: Verdict::Yes,
        };
        if let Some(Installation::Unread(key)) = &snapshot.index().policies().installation {
            let reason =
                format!("Berth's configuration could not be read; it takes get on ConfigMap {key}, or --config.");
            caveats.add([Unknown::new("NotRead", "configuration", reason)]);
        }
        caveats
    }

    /// Each makes the verdict `Unknown` at best, unless it is ignored.
    pub fn add(&mut self, unknowns: impl IntoIterator<Item = Unknown>) {
        for unknown in unknowns {
            if self.ignored.covers(&unknown.id) {
                self.notes.insert(unknown.as_ignored());
            } else {
                self.unknowns.insert(unknown);
                self.verdict = Verdict::Unknown;
            }
        }
    }

    /// Takes what a simulation could not check. Its own verdict has allowed for that.
    pub fn add_simulation(&mut self, simulated: &SimulationResult) {
        self.unknowns.extend(simulated.unknowns.iter().cloned());
        self.notes.extend(simulated.assumptions.iter().cloned());
    }

    /// For kinds that the answer depends on and lacks. A dump merely leaves them out, but a cluster has them and withholds them.
    pub fn add_unread(&mut self, cluster: &Cluster, what: &str, kinds: &[Kind]) {
        if let Some(how) = cluster.how_to_add_all(kinds) {
            self.notes.insert(format!("{what}: {how}"));
            return;
        }
        let unknown = |kind| {
            Unknown::new("NotRead", kind, format!("{what}: {kind} could not be read; it takes list and watch on them."))
        };
        self.add(kinds.iter().map(unknown));
    }

    /// The answer's verdict, given that on all else, and its list of what was not checked.
    pub fn finish(self, verdict: Verdict) -> (Verdict, NotChecked) {
        let verdict = verdict.max(self.verdict);
        let mut unchecked = self.notes;
        unchecked.extend(self.unknowns.iter().map(|unknown| unknown.reason.clone()));
        // A damage that was accepted can make an unknown irrelevant.
        let standing = if verdict >= Verdict::Unknown { self.unknowns } else { BTreeSet::new() };
        let unknowns = standing.into_iter().map(|Unknown { id, reason }| UnknownRow { id, reason }).collect();
        (verdict, NotChecked { unknowns, unchecked: unchecked.into_iter().collect() })
    }
}
