//! What a gateway takes to be true of the node that it sends a request to.
//!
//! A gateway's index may be out of date. The node checks, and answers 421 without having done anything
//! if the request belongs elsewhere. So no gateway has to tell that from each API's own errors.

use std::fmt;

use warp::Reply;
use warp::http::StatusCode;
use warp::reply::{Response, with_header};

use super::{EXPECTATION, sandbox_claim};
use crate::v1::Api;

#[derive(Clone)]
pub enum Expectation {
    /// The node has this sandbox. A request waits while the sandbox is being moved.
    Sandbox(String),
    /// It has this snapshot, and takes new sandboxes.
    Snapshot(String),
    /// It knows the sandbox or the signature of a request that has no key. It says only that and whose
    /// that is, with 204.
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
    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.split_once(':')? {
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
        let held = self.runtime.as_node().sandbox(&id.into()).await;
        held.is_ok_and(|held| held.is_none_or(|held| held.movement.is_some()))
    }

    /// Runs `answer` only if `owner` has the snapshot, and this node is not draining.
    pub async fn answer_for_snapshot(
        &self,
        owner: &Api,
        tag: &str,
        answer: impl Future<Output = Response>,
    ) -> Response {
        let _spawning = self.node.spawns.read().await;
        let found = async { owner.runtime.snapshot(&tag.parse()?).await };
        if *self.node.is_draining.lock().unwrap() || found.await.is_err() {
            return misdirected();
        }
        answer.await
    }
}
