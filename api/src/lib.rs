//! Offshoot's HTTP API: the [`gateway`] that serves it, its [`types`], and a blocking [`client`].
//!
//! The gateway passes each request to one of two APIs: `v1`, which is Offshoot's own, or `e2b`. Both
//! are built on `http`, which knows no route. [`cluster`] serves the same APIs over many daemons.
//!
//! The routes are the stable interface. This crate is the daemon's own, and is not.

#![cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]

pub mod client;
#[cfg(feature = "cluster")]
pub mod cluster;
mod e2b;
pub mod gateway;
mod http;
pub mod tls;
mod token;
pub mod types;
mod v1;

pub use token::{Token, TokenError};
pub use v1::openapi::document as openapi;

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8889";
