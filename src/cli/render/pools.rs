//! The text of `berth pools`.

use super::page::Page;
use super::{Render, size};
use crate::answers::pools::{PoolList, usage};

const BAR_WIDTH: usize = 10;

/// A pool's usage as a bar and a percentage, such as `[###.......] 30%`.
fn bar(available: u64, size: u64) -> String {
    let share = usage(available, size);
    let filled = (share * BAR_WIDTH as f64).round() as usize;
    format!("[{:.<BAR_WIDTH$}] {:.0}%", "#".repeat(filled), share * 100.0)
}

impl Render for PoolList {
    fn is_yes(&self) -> bool {
        true
    }

    fn render(&self) -> String {
        if self.pools.is_empty() {
            return "No pool was found. Static volumes and local-path have none, and `berth config` shows what Berth knows of each class.\n".into();
        }
        let pools = self.pools.iter().map(|it| {
            let [total, free, committed, offered, available] =
                [it.size_bytes, it.reported_free_bytes, it.committed_bytes, it.offered_bytes, it.available_bytes]
                    .map(size);
            let mut bar = bar(it.available_bytes, it.size_bytes);
            if let Some(why) = &it.closed {
                bar += &format!(" closed: {why}");
            }
            [it.node.clone(), it.pool.clone(), it.source.clone(), total, free, committed, offered, available, bar]
        });
        let claims = self.pools.iter().flat_map(|pool| {
            pool.claims.iter().flatten().map(|it| {
                let kind = match &it.unused {
                    Some(why) if it.kind == "volume" => format!("{}, {why}", it.kind),
                    _ => it.kind_in_words().into(),
                };
                [pool.node.clone(), pool.pool.clone(), it.claim.clone(), size(it.bytes), kind]
            })
        });
        // The totals of a single pool would only repeat it.
        let totals: &[_] = if self.pools.len() > 1 { &self.totals } else { &[] };
        let totals = totals.iter().map(|it| {
            let [total, committed, available, most] =
                [it.size_bytes, it.committed_bytes, it.available_bytes, it.most_available_bytes].map(size);
            let zone = it.zone.clone().unwrap_or_else(|| "(all)".into());
            let bar = bar(it.available_bytes, it.size_bytes);
            [it.class.clone(), zone, it.pools.to_string(), total, committed, available, most, bar]
        });
        let more = format!(
            "{} more pools count in the totals. --all lists them, and --class, --zone or --node fewer.",
            self.not_shown
        );
        Page::default()
            .table(["NODE", "POOL", "SOURCE", "SIZE", "FREE", "COMMITTED", "RESERVED", "AVAILABLE", "USAGE"], pools)
            .table(["NODE", "POOL", "CLAIM", "SIZE", "KIND"], claims)
            .line_if(self.not_shown > 0, more)
            .table(["CLASS", "ZONE", "POOLS", "SIZE", "COMMITTED", "AVAILABLE", "IN ONE POOL", "USAGE"], totals)
            .finish()
    }
}
