//! The extender protocol. Names and whole Nodes are borrowed from the request, so that they come back unchanged.

mod lenient;
mod replies;
mod requests;

pub use replies::*;
pub use requests::*;
