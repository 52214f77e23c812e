//! Replies. Every error is JSON, and names its cause.

use offshoot::{Error, InvalidTag};
use serde::Serialize;
use warp::http::StatusCode;
use warp::reply::{self, Reply, Response};

use crate::types::Problem;

pub type Outcome = Result<Response, Refusal>;

pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    reply::with_status(reply::json(body), status).into_response()
}

pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn into_response(self) -> Response {
        let Self(status, error) = self;
        if status.is_server_error() {
            // The rest may be a guest's console.
            tracing::warn!(error = error.lines().next(), "a request failed");
        }
        let response = json(status, &Problem { error });
        if status == StatusCode::UNAUTHORIZED {
            return reply::with_header(response, "www-authenticate", "Bearer").into_response();
        }
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidInput(_) => StatusCode::BAD_REQUEST,
            Error::SnapshotNotFound(_)
            | Error::SandboxNotFound(_)
            | Error::WorkspaceNotFound(_)
            | Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::TagExists(_)
            | Error::WorkspaceExists(_)
            | Error::HoldsWorkspace { .. }
            | Error::StillWriting(_)
            | Error::HasDependents { .. }
            | Error::Unbootable(_)
            | Error::PortClosed { .. }
            | Error::Interrupted(_)
            | Error::SandboxFailed { .. } => StatusCode::CONFLICT,
            Error::Build(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Busy(_) | Error::NoKvm(_) | Error::ShutDown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl From<InvalidTag> for Refusal {
    fn from(error: InvalidTag) -> Self {
        Self::bad_request(error.to_string())
    }
}
