//! A mock API server in front of a large, busy TopoLVM cluster.

mod api;
mod cluster;
mod objects;
mod record;
mod shapes;
mod store;
mod template;

pub use api::{Api, Calls};
pub use cluster::Cluster;
pub use objects::{Replica, node_name};
pub use shapes::CLASS;
