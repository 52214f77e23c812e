//! What a gateway takes to be true of the node that it sends a request to.
//!
//! A gateway's index may be out of date. The node checks, and answers 421 without having done anything
//! if the request belongs elsewhere. So no gateway has to tell that from each API's own errors.

use std::fmt;

use warp::Reply;
use warp::http::{HeaderMap, StatusCode};
use warp::reply::{Response, with_header};

use super::sandbox_claim;
use crate::Token;
use crate::v1::Api;

pub const EXPECTATION: &str = "offshoot-expect";
/// A guest's visitors send no key, and their `Authorization` is the guest's own.
pub const GATEWAY_TOKEN: &str = "offshoot-gateway";

#[derive(Clone)]
pub enum Expectation {
    /// The node has this sandbox. A request waits while the sandbox is being moved.
    Sandbox(String),
    /// It has this snapshot, and takes new sandboxes.
    Snapshot(String),
    /// One of its sandboxes has signed the URL. It says only that, with 204.
    Signer,
}

impl fmt::Display for Expectation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sandbox(id) => write!(formatter, "sandbox:{id}"),
            Self::Snapshot(tag) => write!(formatter, "snapshot:{tag}"),
            Self::Signer => write!(formatter, "signer:"),
        }
    }
}

impl Expectation {
    /// Removes a gateway's headers, so that no guest sees them.
    pub fn take(headers: &mut HeaderMap, token: Option<&Token>) -> Option<Self> {
        let (offered, text) = (headers.remove(GATEWAY_TOKEN), headers.remove(EXPECTATION));
        let text =
            text.filter(|_| token.zip(offered).is_some_and(|(a, b)| a.matches(b.as_bytes())))?;
        match text.to_str().ok()?.split_once(':')? {
            ("sandbox", id) => Some(Self::Sandbox(id.into())),
            ("snapshot", tag) => Some(Self::Snapshot(tag.into())),
            ("signer", _) => Some(Self::Signer),
            _ => None,
        }
    }
}

pub fn misdirected() -> Response {
    with_header(StatusCode::MISDIRECTED_REQUEST, EXPECTATION, "unmet").into_response()
}

impl Api {
    /// Runs `answer` only if this node has the sandbox.
    pub async fn answer_for_sandbox(
        &self,
        id: &str,
        answer: impl Future<Output = Response>,
    ) -> Response {
        self.node.claims.until_free(&sandbox_claim(id)).await;
        if self.lacks(id).await {
            return misdirected();
        }
        let response = answer.await;
        // The request may have been overtaken by the whole of a move.
        let was_released = || self.node.released.lock().unwrap().iter().any(|other| other == id);
        if response.status() == StatusCode::NOT_FOUND && was_released() && self.lacks(id).await {
            return misdirected();
        }
        response
    }

    /// A runtime that has ended lacks nothing, so that its own error is the answer.
    async fn lacks(&self, id: &str) -> bool {
        let held = async { self.runtime.as_node()?.sandbox(&id.into()).await };
        held.await.is_ok_and(|held| held.is_none_or(|held| held.movement.is_some()))
    }

    /// Runs `answer` only if this node has the snapshot, and is not draining.
    pub async fn answer_for_snapshot(
        &self,
        tag: &str,
        answer: impl Future<Output = Response>,
    ) -> Response {
        let _spawning = self.node.spawns.read().await;
        let found = async { self.runtime.snapshot(&tag.parse()?).await };
        if *self.node.is_draining.lock().unwrap() || found.await.is_err() {
            return misdirected();
        }
        answer.await
    }
}
