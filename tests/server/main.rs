//! `berth serve --from` as its callers see it. These tests need no control plane.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod fixture;
mod server;
mod socket;

mod access;
mod certificates;
mod connections;
mod files;
mod http2;
mod limits;
mod logs;
mod protocol;
mod shutdown;
mod topolvm;
