//! Errors. Each is JSON, with its cause in words and a code for programs.

use std::fmt;

use offshoot::{Error, InvalidTag};
use warp::http::header::WWW_AUTHENTICATE;
use warp::http::{HeaderValue, StatusCode};
use warp::reply::Response;

use super::reply::json;
use crate::types::{ErrorCode, Problem};

pub type Outcome = Result<Response, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: ErrorCode,
    pub message: String,
    pub errno: Option<i32>,
    pub conflicts: Option<Vec<String>>,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let status = StatusCode::from_u16(code.status()).expect("each code has a valid status");
        Self { status, code, message: message.into(), errno: None, conflicts: None }
    }

    pub fn invalid_input(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidInput, message)
    }

    /// The body is JSON, but not what the route takes.
    pub fn invalid_body(why: impl fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidBody, format!("invalid body: {why}"))
    }

    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Busy, message)
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Internal, cause.to_string())
    }

    pub fn into_response(self) -> Response {
        let Self { status, code, message, errno, conflicts } = self;
        if status.is_server_error() {
            // The other lines may be a guest's console.
            tracing::warn!(error = message.lines().next(), "a request failed");
        }
        let mut response =
            json(status, &Problem { error: message, code: code.to_string(), errno, conflicts });
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = ErrorCode::parse(error.code()).unwrap_or(ErrorCode::Internal);
        let (errno, message) = (error.errno(), error.to_string());
        let conflicts =
            if let Error::MergeConflict { conflicts, .. } = error { Some(conflicts) } else { None };
        Self { errno, conflicts, ..Self::new(code, message) }
    }
}

impl From<InvalidTag> for ApiError {
    fn from(error: InvalidTag) -> Self {
        Self::invalid_input(error.to_string())
    }
}
