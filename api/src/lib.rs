//! Offshoot's HTTP API: the [`gateway`] that serves it, its [`types`], and a blocking [`client`].
//!
//! The routes are the stable interface. This crate is the daemon's own, and is not.

pub mod client;
mod e2b;
pub mod gateway;
pub mod tls;
mod token;
pub mod types;

pub use token::{Token, TokenError};

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8889";
