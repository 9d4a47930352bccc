use super::page::Page;
use super::{Render, size};
use crate::answers::release::{Fate, LostReplica, Release};

impl Render for Release {
    fn is_yes(&self) -> bool {
        !self.refused
    }

    fn render(&self) -> String {
        let (node, count) = (&self.node, self.replicas.iter().map(|it| it.tied.claims.len()).sum::<usize>());
        let fate = match self.fate {
            Fate::Gone if self.refused => "is gone, but nothing proves that its volumes were on its own disks",
            Fate::Gone => "is gone",
            Fate::ReImaged => "has been re-imaged",
            Fate::Unreachable => "does not answer, and may return",
            Fate::RegisteredAgain => "has registered again, and nothing shows that its disks were wiped",
            Fate::Present => "is in the cluster",
        };
        let verdict = match count {
            _ if self.refused => format!("Refused: node {node} {fate}. Its data may be intact."),
            0 => format!("No claim is left on node {node}, which {fate}."),
            _ if self.done => format!("Node {node} {fate}. These claims and pods have been deleted."),
            _ => format!(
                "Node {node} {fate}. With --yes, these claims and pods are deleted, and their data is given up."
            ),
        };
        let rows = self.replicas.iter().map(|LostReplica { tied, pods, last_copy, .. }| {
            let [node, reason] = [tied.rebuild_on.clone(), tied.reason.clone()].map(Option::unwrap_or_default);
            [
                tied.claims.join(","),
                size(tied.bytes),
                pods.join(","),
                if *last_copy { "yes" } else { "no" }.into(),
                node,
                reason,
            ]
        });
        let claims_where = |test: fn(&LostReplica) -> bool| {
            self.replicas.iter().filter(move |it| test(it)).flat_map(|it| it.tied.claims.clone())
        };
        Page::default()
            .line(verdict)
            .table(["CLAIMS", "SIZE", "PODS", "LAST COPY", "REBUILD ON", "WHY NOT"], rows)
            .list(
                "No other replica is known to have the data of these, so they need a backup:",
                claims_where(|it| it.last_copy),
            )
            .list(
                "No StatefulSet makes these again, so their operator or their manifest must:",
                claims_where(|it| !it.made_again),
            )
            .list("These stay, as their data may be intact:", self.kept.clone())
            .finish()
    }
}
