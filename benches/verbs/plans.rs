//! How long a plan and the report take, and how long filter takes during a plan.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::connection::Connection;
use crate::mock::{CLASS, Replica};
use crate::scheduler::{Case, Scheduler};
use support::browser::{Browser, TAB};
use support::kit::objects::{HOSTNAME, ZONE, bare_pod, stateful_set, term};

const REPLICAS: u32 = 100;
const REPEATS: u32 = 10;
const AT_REST: Duration = Duration::from_secs(5);

pub struct PlanTimes {
    pub of_replicas: Duration,
    pub of_every_loss: Duration,
    pub of_report: Duration,
    /// Until Chromium has drawn the page and answered a search.
    pub of_opening_it: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outlook {
    verdict: String,
    placements: Vec<IgnoredAny>,
    losses_tried: usize,
    #[serde(default)]
    unknowns: serde_json::Value,
}

/// `waiting` is filtered over and over, first with no plan under way.
pub async fn measure(
    scheduler: &mut Scheduler<'_>,
    mut asker: Connection,
    waiting: Replica,
    nodes: usize,
) -> anyhow::Result<PlanTimes> {
    let began = Instant::now();
    scheduler.filter_while(Case::FilterAtRest, waiting, || began.elapsed() < AT_REST).await?;
    let pod = bare_pod("new").needing_cpus(1).avoiding(term(HOSTNAME, "new")).spreading(term(ZONE, "new"));
    let pod = pod.spec(serde_json::json!({"schedulerName": "berth"}));
    let set = Bytes::from(stateful_set("new", REPLICAS, pod, &[(CLASS, 10)]).0.to_string());
    let mut time = async |case, path: &str, body: Bytes, repeats: u32, is_whole: &dyn Fn(&Outlook) -> bool| {
        let (is_done, began) = (Cell::new(false), Instant::now());
        let ask = async {
            for _ in 0..repeats {
                let outlook: Outlook = serde_json::from_slice(&asker.post(path, body.clone()).await?)?;
                ensure!(
                    outlook.verdict == "yes" && is_whole(&outlook),
                    "{path} says {}, or leaves something out. Unknowns: {}",
                    outlook.verdict,
                    outlook.unknowns
                );
            }
            is_done.set(true);
            Ok(began.elapsed() / repeats)
        };
        tokio::try_join!(ask, scheduler.filter_while(case, waiting, || !is_done.get())).map(|(each, ())| each)
    };
    let has_all = |it: &Outlook| it.placements.len() >= REPLICAS as usize;
    let of_replicas = time(Case::FilterBesidePlans, "/v1/plan", set, REPEATS, &has_all).await?;
    let path = format!("/v1/plan?lose-any={HOSTNAME}");
    let of_every_loss = time(Case::FilterBesideLosses, &path, Bytes::new(), 1, &|it| it.losses_tried == nodes).await?;
    let began = Instant::now();
    let page = asker.get("/report").await?;
    Ok(PlanTimes { of_replicas, of_every_loss, of_report: began.elapsed(), of_opening_it: open(&page)? })
}

fn open(page: &[u8]) -> anyhow::Result<Duration> {
    let (browser, began) = (Browser::start(), Instant::now());
    browser.open(page);
    browser.press(&format!("{TAB}1"));
    ensure!(
        browser.texts("#matches").concat().contains("match") && !browser.texts("#pools .name").is_empty(),
        "the report is empty"
    );
    Ok(began.elapsed())
}
