//! The extender protocol. Names and whole Nodes are borrowed from the request, so that they come back unchanged.

mod lenient;
mod replies;
mod requests;

pub use replies::{Reply, bind_reply, filter_reply, preempt_reply, prioritize_reply};
pub use requests::{NodesRequest, PreemptRequest, parse_binding};
