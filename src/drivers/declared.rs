//! The operator may declare the size of a class's pool on a node, with an annotation there.

use super::driver::Driver;
use crate::manifest::Meta;
use crate::placement::model::Report;

const PREFIX: &str = "size.berth.scheduler/";
const NO_SIZE: &str = "has an annotation under size.berth.scheduler that is not a size such as 500Gi";

pub struct Source;

impl Driver for Source {
    fn node_reports(&self, node: &Meta) -> Vec<Report> {
        let report = |class: &str, text: &str| {
            let bytes = crate::quantity::parse(text.trim()).ok();
            let Report { pool, reported } = Report::declared((&node.name).into(), class.into(), bytes.unwrap_or(0));
            let defect = if bytes.is_none() { Some(NO_SIZE) } else { None };
            Report { pool, reported: reported.with_defect(defect) }
        };
        node.annotations().iter().filter_map(|(key, text)| Some(report(key.strip_prefix(PREFIX)?, text))).collect()
    }
}
