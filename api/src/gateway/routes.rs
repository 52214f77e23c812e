//! Which request goes to which handler.
//!
//! One filter takes every request and one `match` routes it. With a filter for each route, warp
//! would choose among their rejections, and could name the wrong cause.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;

use offshoot::Sandbox;
use percent_encoding::percent_decode_str;
use warp::http::header::{ALLOW, USER_AGENT};
use warp::http::{Method, StatusCode};
use warp::path::FullPath;
use warp::reply::{Reply, Response, with_header};
use warp::{Filter, Rejection};

use super::audit::Audited;
use super::refusal::{Outcome, Refusal, json};
use super::request::Request;
use super::{
    Gateway, Serving, files, guard, openapi, packs, sandboxes, snapshots, sockets, workspaces,
};
use crate::e2b;
use crate::types::{Health, Version};

pub fn filter(
    serving: Arc<Serving>,
) -> impl Filter<Extract = (Response,), Error = Rejection> + Clone + Send + Sync {
    let query = warp::query::raw().or_else(|_| async { Ok::<_, Infallible>((String::new(),)) });
    let upgrade = warp::ws().map(Some).or_else(|_| async { Ok::<_, Infallible>((None,)) });
    let request = warp::header::headers_cloned()
        .and(query)
        .and(warp::ext::optional())
        .and(upgrade)
        .and(warp::body::stream())
        .map(Request::new);
    warp::method().and(warp::path::full()).and(request).then(
        move |method: Method, path: FullPath, request| {
            let serving = Arc::clone(&serving);
            async move { answer(&serving, method.as_str(), path.as_str(), request).await }
        },
    )
}

async fn answer(serving: &Serving, method: &str, path: &str, mut request: Request) -> Response {
    let for_e2b = e2b::Target::of(path, &request.headers);
    if for_e2b.is_none() && path == "/healthz" {
        return route(serving, method, path, &mut request)
            .await
            .unwrap_or_else(|refusal| refuse(refusal, path));
    }
    let agent =
        request.headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let logged = for_e2b.as_ref().map(|_| e2b::redacted(path));
    let begin = |log| Audited::begin(log, method, logged.as_deref().unwrap_or(path), agent);
    let mut audited = serving.gateway.audit.as_ref().map(begin);
    // Requests that hang must not keep anyone from seeing that, or from ending their sandboxes.
    let turn = || {
        let turn = (method != "DELETE" && path != "/metrics").then(|| serving.turns.try_acquire());
        turn.transpose().map_err(|_| {
            let most = serving.gateway.max_requests;
            let why = format!("too many requests are in flight: the most is {most}");
            Refusal(StatusCode::SERVICE_UNAVAILABLE, why)
        })
    };
    let token = serving.gateway.token.as_ref();
    let response = if let Some(target) = for_e2b {
        let call = e2b::Call { registry: &serving.e2b, token, method, path };
        e2b::answer(call, target, request, turn).await
    } else {
        let outcome = async {
            guard::admit(token, &request.headers)?;
            let outcome = match turn() {
                Ok(_turn) => route(serving, method, path, &mut request).await,
                Err(refusal) => Err(refusal),
            };
            request.discard();
            outcome
        };
        outcome.await.unwrap_or_else(|refusal| refuse(refusal, path))
    };
    serving.metrics.answered(response.status());
    audited.iter_mut().for_each(|audited| audited.status = response.status().as_u16());
    response
}

fn segments(path: &str) -> Vec<Cow<'_, str>> {
    path.split('/').skip(1).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect()
}

/// The methods that a path takes. There are none if there is no such route.
fn methods(path: &str) -> Vec<&'static str> {
    match &segments(path).iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        // For the chaos test, and no part of the API.
        ["chaos", _] => vec!["POST"],
        segments => openapi::methods(segments),
    }
}

/// A 405 has to say what would have worked.
fn refuse(refusal: Refusal, path: &str) -> Response {
    let response = refusal.into_response();
    if response.status() != StatusCode::METHOD_NOT_ALLOWED {
        return response;
    }
    with_header(response, ALLOW, methods(path).join(", ")).into_response()
}

fn no_route(path: &str) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, format!("there is no route {path}"))
}

async fn route(serving: &Serving, method: &str, path: &str, request: &mut Request) -> Outcome {
    let (gateway, runtime) = (&serving.gateway, &serving.gateway.runtime);
    let segments = segments(path);
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let methods = methods(path);
    if methods.is_empty() {
        return Err(no_route(path));
    } else if !methods.contains(&method) {
        let why = format!("{path} takes {}, not {method}", methods.join(" or "));
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, why));
    }

    match (&segments[..], method) {
        (["healthz"], _) => Ok(json(StatusCode::OK, &Health { ok: true })),
        (["openapi.json"], _) => Ok(json(StatusCode::OK, &*openapi::DOCUMENT)),
        (["metrics"], _) => serving.metrics.scrape(runtime).await,
        (["chaos", pick], _) if gateway.chaos => {
            runtime.crash_an_actor(pick.parse().map_err(|_| no_route(path))?);
            Ok(json(StatusCode::OK, &serde_json::json!({ "ok": true })))
        }
        (["version"], _) => {
            let (version, api) = (env!("CARGO_PKG_VERSION").into(), "v1".into());
            Ok(json(StatusCode::OK, &Version { version, api, accel: Some(gateway.accel) }))
        }
        (["v1", "snapshots"], "GET") => snapshots::list(runtime).await,
        (["v1", "snapshots"], _) => snapshots::boot(runtime, request.json().await?).await,
        (["v1", "snapshots", tag, "info"], _) => snapshots::info(runtime, tag).await,
        (["v1", "snapshots", tag, "pack"], _) => packs::pack(runtime, tag, request.query()?).await,
        (["v1", "snapshots", tag, _], _) => {
            snapshots::compact(runtime, tag, request.json().await?).await
        }
        (["v1", "snapshots", tag], "GET") => snapshots::get(runtime, tag).await,
        (["v1", "snapshots", tag], _) => snapshots::delete(runtime, tag, request.query()?).await,
        (["v1", "builds"], _) => snapshots::build(runtime, request.json().await?).await,
        (["v1", "lineage"], _) => snapshots::lineage(runtime).await,
        (["v1", "packs"], _) => packs::unpack(runtime, request).await,
        (["v1", "layers"], _) => Ok(json(StatusCode::OK, &runtime.layer_digests().await?)),
        (["v1", "workspaces", rest @ ..], _) => {
            workspaces::route(runtime, rest, method, request).await
        }
        (["v1", "sandboxes"], "GET") => sandboxes::list(runtime).await,
        (["v1", "sandboxes"], _) => sandboxes::spawn(runtime, request.json().await?).await,
        (["v1", "sandboxes", id, rest @ ..], _) => {
            in_sandbox(gateway, &runtime.sandbox(&(*id).into()).await?, rest, method, request).await
        }
        _ => Err(no_route(path)),
    }
}

async fn in_sandbox(
    gateway: &Gateway,
    sandbox: &Sandbox,
    rest: &[&str],
    method: &str,
    request: &mut Request,
) -> Outcome {
    match (rest, method) {
        ([], "GET") => sandboxes::get(sandbox),
        ([], _) => sandboxes::kill(sandbox).await,
        (["logs"], _) => sandboxes::logs(sandbox).await,
        (["ping"], _) => sandboxes::ping(sandbox).await,
        (["exec"], "GET") => sockets::exec(sandbox, request.upgrade()?),
        (["exec"], _) => sandboxes::exec(sandbox, request.json().await?).await,
        (["eval"], _) => sandboxes::eval(sandbox, request.json().await?).await,
        (["fork"], _) => sandboxes::fork(sandbox, request.json().await?).await,
        (["branch"], _) => snapshots::branch(sandbox, request.json().await?).await,
        (["rollback"], _) => {
            sandboxes::rollback(&gateway.runtime, sandbox, request.json().await?).await
        }
        (["processes", pid, _], _) => sandboxes::signal(sandbox, pid, request.json().await?).await,
        (["ports", port], _) => sockets::tunnel(sandbox, port, request).await,
        _ => files::route(sandbox, rest, method, request).await,
    }
}
