//! What both APIs are built on: connections, requests, replies and errors. It knows no route.
//!
//! No client can hang the daemon or use up its memory. The number of [`connections`] is capped, and
//! each has small buffers. Anything larger is counted against a budget of [`memory`], and what does
//! not fit waits in a [`spool`] file. A client that stalls is cut off after one of the [`limits`].

pub mod audit;
mod connections;
mod error;
pub mod guard;
pub mod http2;
pub mod json;
pub mod limits;
pub mod memory;
pub mod relay;
pub mod reply;
pub mod request;
pub mod server;
pub mod sign_in;
pub mod spool;
pub mod text;
pub mod websocket;

pub use self::error::{ApiError, Outcome};
pub use self::request::Request;
