//! Which request goes to which handler.
//!
//! One filter takes every request and one `match` routes it. With a filter for each route, warp
//! would choose among their rejections, and could name the wrong cause.

use std::convert::Infallible;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use warp::http::{HeaderMap, Method, StatusCode};
use warp::path::FullPath;
use warp::reply::Response;
use warp::{Filter, Rejection};

use super::refusal::{Outcome, Refusal, json};
use super::request::{Body, authenticate};
use super::{Gateway, sandboxes, snapshots};
use crate::types::Version;

pub fn filter(
    gateway: Arc<Gateway>,
) -> impl Filter<Extract = (Response,), Error = Rejection> + Clone + Send + Sync {
    let query = warp::query::raw().or_else(|_| async { Ok::<_, Infallible>((String::new(),)) });
    warp::method()
        .and(warp::path::full())
        .and(query)
        .and(warp::header::headers_cloned())
        .and(warp::body::stream())
        .then(move |method: Method, path: FullPath, query: String, headers: HeaderMap, chunks| {
            let gateway = Arc::clone(&gateway);
            async move {
                let outcome = async {
                    if let Some(token) =
                        gateway.token.as_ref().filter(|_| path.as_str() != "/healthz")
                    {
                        authenticate(token, &headers)?;
                    }
                    let body = Body::read(&headers, chunks).await?;
                    route(&gateway, &method, path.as_str(), &query, &body).await
                };
                outcome.await.unwrap_or_else(Refusal::into_response)
            }
        })
}

async fn route(
    gateway: &Gateway,
    method: &Method,
    path: &str,
    query: &str,
    body: &Body,
) -> Outcome {
    let runtime = &gateway.runtime;
    let segments: Vec<_> =
        path.split('/').skip(1).map(|s| percent_decode_str(s).decode_utf8_lossy()).collect();
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let sandbox = async |id: &str| runtime.sandbox(&id.into()).await;
    let only = |allowed: &str| {
        Err(Refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("{path} takes {allowed}, not {method}"),
        ))
    };

    match (&segments[..], method.as_str()) {
        (["healthz"], "GET" | "HEAD") => {
            Ok(json(StatusCode::OK, &serde_json::json!({ "ok": true })))
        }
        (["version"], "GET") => {
            let (version, api) = (env!("CARGO_PKG_VERSION").into(), "v1".into());
            Ok(json(StatusCode::OK, &Version { version, api, accel: Some(gateway.accel) }))
        }
        (["v1", "snapshots"], "GET") => snapshots::list(runtime).await,
        (["v1", "snapshots", tag], "GET") => snapshots::get(runtime, tag).await,
        (["v1", "snapshots", tag], "DELETE") => snapshots::delete(runtime, tag, query).await,
        (["v1", "builds"], "POST") => snapshots::build(runtime, body.parse()?).await,

        (["v1", "sandboxes"], "GET") => sandboxes::list(runtime).await,
        (["v1", "sandboxes"], "POST") => sandboxes::spawn(runtime, body.parse()?).await,
        (["v1", "sandboxes", id], "GET") => sandboxes::get(&sandbox(id).await?),
        (["v1", "sandboxes", id], "DELETE") => sandboxes::kill(&sandbox(id).await?).await,
        (["v1", "sandboxes", id, "logs"], "GET") => sandboxes::logs(&sandbox(id).await?).await,
        (["v1", "sandboxes", id, "ping"], "POST") => sandboxes::ping(&sandbox(id).await?).await,
        (["v1", "sandboxes", id, "exec"], "POST") => {
            sandboxes::exec(&sandbox(id).await?, body.parse()?).await
        }
        (["v1", "sandboxes", id, "eval"], "POST") => {
            sandboxes::eval(&sandbox(id).await?, body.parse()?).await
        }
        (["v1", "sandboxes", id, "fork"], "POST") => {
            sandboxes::fork(&sandbox(id).await?, body.parse()?).await
        }
        (["v1", "sandboxes", id, "branch"], "POST") => {
            snapshots::branch(&sandbox(id).await?, body.parse()?).await
        }

        (["healthz" | "version"] | ["v1", "snapshots"] | ["v1", "sandboxes", _, "logs"], _) => {
            only("GET")
        }
        (
            ["v1", "builds"] | ["v1", "sandboxes", _, "ping" | "exec" | "eval" | "fork" | "branch"],
            _,
        ) => only("POST"),
        (["v1", "sandboxes"], _) => only("GET or POST"),
        (["v1", "snapshots" | "sandboxes", _], _) => only("GET or DELETE"),
        _ => Err(Refusal(StatusCode::NOT_FOUND, format!("there is no route {path}"))),
    }
}
