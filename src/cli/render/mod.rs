//! Answers as text, with tables as kubectl prints them.

mod damage;
mod doctor;
mod drain;
mod evacuate;
mod page;
mod plan;
mod pools;
mod release;

use itertools::Itertools;
use page::Page;

use crate::answers::config::Understanding;
use crate::answers::explain::{Explanation, NodeVerdict, PoolView};
use crate::answers::fit::Fitting;
use crate::answers::pools::Holder;
use crate::answers::report::Overview;
use crate::simulation::Obstacle;
use crate::text::first_few;

const MAX_HOLDERS: usize = 3;
/// The most rows in each table of a plan. The JSON has them all.
const MAX_ROWS: usize = 200;
const NOT_CHECKED: &str = "Not checked:";

/// An answer that a command can print.
pub trait Render {
    /// Whether the command exits with status 0.
    fn is_yes(&self) -> bool;

    fn render(&self) -> String;
}

fn size(bytes: u64) -> String {
    crate::quantity::human(bytes.into())
}

fn holder(it: &Holder) -> String {
    let kind = if it.kind == "volume" { String::new() } else { format!(", {}", it.kind_in_words()) };
    format!("{} ({}{kind})", it.claim, size(it.bytes))
}

/// The VERDICT column of `berth explain`. Some codes were released with words that are Berth's own.
fn verdict_in_words(verdict: &NodeVerdict) -> &str {
    match verdict.code.as_deref() {
        None if verdict.excluded_by_scheduler.is_some() => "excluded",
        None => "fits",
        Some("no-figure") => "no-capacity",
        Some("room-held") => "requests-reserved",
        Some("on-offer") => "being-scheduled",
        Some(code) => code,
    }
}

/// The WHY column of `berth explain`, for one node.
fn why(verdict: &NodeVerdict) -> String {
    let holders = || verdict.pools.iter().flat_map(|pool| &pool.held_by).filter(|it| it.counts());
    let own = match (&verdict.barred_by, verdict.code.as_deref()) {
        (Some(bar), Some("anti-affinity" | "spread")) => {
            // Next to a claim, "bound" would be read as the claim's phase.
            let state = bar.pod_state.replace("bound", "scheduled");
            Some(format!("pod {} ({state}) has its claim {} on {}", bar.pod, bar.claim, bar.node))
        }
        (_, Some("no-space" | "reserved" | "on-offer" | "being-freed")) if holders().next().is_some() => {
            Some(format!("held by {}", first_few(&holders().map(holder).collect_vec(), MAX_HOLDERS)))
        }
        _ => verdict.reason.clone(),
    };
    own.into_iter()
        .chain(verdict.excluded_by_scheduler.iter().map(|cause| format!("the scheduler excludes it: {cause}")))
        .join("; ")
}

/// The cells of one obstacle: the nodes that have it, the cause, and who holds what is missing.
fn obstacle_row(it: &Obstacle) -> [String; 3] {
    let mut nodes = it.examples.join(", ");
    let more = it.nodes.saturating_sub(it.examples.len());
    if more > 0 {
        nodes += &format!(" and {more} more");
    }
    [nodes, it.reason.clone(), first_few(&it.held_by, MAX_HOLDERS)]
}

impl Render for Explanation {
    fn is_yes(&self) -> bool {
        self.fits
    }

    fn render(&self) -> String {
        let claims = self.claims.iter().map(|it| {
            [
                it.claim.clone(),
                it.class.clone(),
                match it.volume_bytes {
                    Some(now) => format!("{}, to be {}", size(now), size(it.bytes)),
                    None => size(it.bytes),
                },
                it.node.clone().unwrap_or_default(),
            ]
        });
        let nodes = self.nodes.iter().map(|it| {
            let column = |cell: fn(&PoolView) -> String| it.pools.iter().map(cell).join(",");
            [
                it.node.clone(),
                verdict_in_words(it).into(),
                column(|pool| pool.pool.clone()),
                column(|pool| size(pool.need_bytes)),
                column(|pool| size(pool.available_bytes)),
                why(it),
            ]
        });
        let holds = self.holds.iter().map(|it| {
            [it.node.clone(), format!("{} ({})", it.pod, it.pod_state), it.requests.clone(), it.end().into()]
        });
        let intrusions = (self.intrusions.iter()).map(|it| {
            format!("{} took what was reserved for {} on {}. It {}.", it.pod, it.room_of, it.node, it.outcome)
        });
        let scheduler_message = if self.fits { self.scheduler_message.clone() } else { None };
        Page::default()
            .line(format!("Pod {} {}.", self.pod, self.summary))
            .lines(self.problems.clone())
            .table(["CLAIM", "CLASS", "SIZE", "NODE"], claims)
            .table(["NODE", "VERDICT", "POOL", "NEED", "AVAILABLE", "WHY"], nodes)
            .table(["NODES", "CAUSE", "HELD BY"], self.obstacles.iter().map(obstacle_row))
            .table(["NODE", "RESERVED FOR", "REQUESTS", "UNTIL"], holds)
            .list("Not reserved:", self.holds.iter().filter(|it| !it.keeps_out).filter_map(|it| it.shortfall.clone()))
            .list("Bound despite a reservation:", intrusions)
            .lines(self.new_node.clone())
            .list("What would help:", self.advice.clone())
            .not_checked(&self.not_checked)
            .list("The scheduler says:", scheduler_message)
            .finish()
    }
}

impl Render for Fitting {
    fn is_yes(&self) -> bool {
        self.fits
    }

    fn render(&self) -> String {
        let asked = format!("{} x {} of class {}", self.replicas, size(self.bytes), self.class);
        let verdict = match self.largest_bytes {
            None if !self.fits => format!("It is unknown whether {asked} would fit."),
            None => format!("Yes, {asked} would fit."),
            Some(0) => format!("No, {asked} would not fit, at any size."),
            // Rounded for display, it could be a size that does not fit.
            Some(largest) => format!(
                "No, {asked} would not fit. The largest size that would is {}.",
                crate::quantity::exact(largest)
            ),
        };
        let rows = self
            .placements
            .iter()
            .zip(1..)
            .map(|(it, replica): (_, u32)| [replica.to_string(), it.node.clone(), size(it.available_bytes)]);
        let refusals = self.refusals.iter().map(|(code, nodes)| format!("{code}: {nodes}"));
        Page::default()
            .line(verdict)
            .table(["REPLICA", "NODE", "AVAILABLE"], rows)
            .list(&format!("Nodes that refuse replica {}:", self.placements.len() + 1), refusals)
            .ignorable(&self.not_checked, self.verdict)
            .finish()
    }
}

impl Render for Understanding {
    fn is_yes(&self) -> bool {
        true
    }

    fn render(&self) -> String {
        let source = self.configuration.as_ref().map(|name| format!("The settings are those of ConfigMap {name}."));
        let mut page =
            Page::default().lines(source).line_if(self.classes.is_empty(), "There is no StorageClass.".into());
        for class in &self.classes {
            let rows = class.conclusions.iter().map(|it| [it.about.clone(), it.is.clone(), it.because.clone()]);
            let settings = class.settings.iter().map(|(key, value)| format!("{key}={value}")).join(" ");
            page = page
                .lines([format!("Class {} of {}", class.name, class.provisioner), format!("Settings: {settings}")])
                .table(["ABOUT", "IS", "BECAUSE"], rows);
        }
        page.finish()
    }
}

impl Render for Overview {
    fn is_yes(&self) -> bool {
        true
    }

    fn render(&self) -> String {
        self.page()
    }
}
