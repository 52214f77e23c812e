//! The routes that build snapshots, from a recipe's text or from a context.

use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use offshoot::{BuildOptions, Recipe, RecipeOverrides, Snapshot};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use warp::http::StatusCode;
use warp::http::header::CONTENT_LENGTH;

use super::events::server_sent;
use super::snapshots::{describe, parse_cpu};
use super::{Call, ignored};
use crate::http::reply::json;
use crate::http::request::{MAX_BODY, parse};
use crate::http::spool::Spool;
use crate::http::{ApiError, Outcome, Request};
use crate::types::{self, BuildEvent, BuildRequest, ContextQuery, ErrorCode};

/// Those about the request, and then those of the build's log.
#[derive(Clone)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    fn new(first: Vec<String>) -> Self {
        Self(Arc::new(Mutex::new(first)))
    }

    fn note(&self, line: &str) {
        self.0.lock().unwrap().extend(line.strip_prefix(BuildOptions::WARNING).map(String::from));
    }

    fn add_to(&self, snapshot: &Snapshot) -> types::Snapshot {
        types::Snapshot { warnings: self.0.lock().unwrap().clone(), ..describe(snapshot) }
    }
}

pub async fn build_snapshot(call: &mut Call) -> Outcome {
    let body = call.request.json_text(MAX_BODY).await?;
    let request: BuildRequest = parse(&body)?;
    let warnings = Warnings::new(ignored::in_body::<BuildRequest>(&body));
    let (recipe, noted) = (Recipe::parse(&request.recipe)?, warnings.clone());
    let mut options = BuildOptions::default().detect_python(request.detect_python);
    options = options.replace(request.force).log(move |line| noted.note(line));
    options = request.image.into_iter().fold(options, BuildOptions::prepared);
    options = parse_cpu(request.cpu)?.into_iter().fold(options, BuildOptions::cpu);
    let snapshot = call.runtime().build_with(&recipe, request.tag.parse()?, options).await?;
    Ok(json(StatusCode::CREATED, &warnings.add_to(&snapshot)))
}

/// The reply begins with the first line of the log. The build lives in it, and ends if the client
/// hangs up.
pub async fn build_context(call: &mut Call) -> Outcome {
    // The runtime would refuse only once the whole context had been taken.
    call.runtime().ensure_may_build()?;
    let (build_arg, query) = call.request.query_repeating("build_arg")?;
    let query = ContextQuery { build_arg, ..query };
    let warnings = Warnings::new(ignored::in_query::<ContextQuery>(&call.request)?);
    let (tag, options) = (query.tag.parse()?, context_options(query)?);
    let tar = receive(&mut call.request).await?.into_reader();

    // The runtime bounds a build's log, so the channel need not.
    let (sender, mut news) = mpsc::unbounded_channel();
    let (noted, lines, runtime) = (warnings.clone(), sender.clone(), call.runtime().clone());
    let options = options.log(move |line| {
        noted.note(line);
        let _ = lines.send(Ok(BuildEvent { log: Some(line.into()), ..BuildEvent::default() }));
    });
    let build = AbortOnDrop(tokio::spawn(async move {
        let built = runtime.build_context(tar, tag, options).await.map_err(ApiError::from);
        let snapshot = built.map(|snapshot| Some(warnings.add_to(&snapshot)));
        let _ = sender.send(snapshot.map(|snapshot| BuildEvent { snapshot, ..Default::default() }));
    }));
    let first = news.recv().await.ok_or_else(|| ApiError::internal("the build has crashed"))??;
    let rest = stream::unfold((news, build), async |(mut news, build)| {
        Some((news.recv().await?.unwrap_or_else(failure), (news, build)))
    });
    Ok(server_sent(stream::iter([first]).chain(rest).map(|event| {
        let data = serde_json::to_string(&event).expect("an event has only text and numbers");
        format!("data: {data}\n\n")
    })))
}

struct AbortOnDrop(JoinHandle<()>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn failure(error: ApiError) -> BuildEvent {
    BuildEvent {
        error: Some(error.message),
        code: Some(error.code.to_string()),
        status: Some(error.status.as_u16()),
        ..BuildEvent::default()
    }
}

fn context_options(query: ContextQuery) -> Result<BuildOptions, ApiError> {
    let mut overrides = RecipeOverrides::default();
    for pair in &query.build_arg {
        let (name, value) = pair.split_once('=').ok_or_else(|| {
            ApiError::invalid_input(format!("invalid query: build_arg is NAME=VALUE, not {pair:?}"))
        })?;
        overrides.build_args.push((name.into(), value.into()));
    }
    overrides.target = query.target;
    overrides.start = query.start;
    overrides.network = query.network;
    overrides.vcpus = query.vcpus;
    overrides.memory_mib = query.memory_mib;
    overrides.disk_mib = query.disk_mib;
    let mut options = BuildOptions::default().overrides(overrides).replace(query.force);
    options = query.dockerfile.into_iter().fold(options, BuildOptions::dockerfile);
    Ok(parse_cpu(query.cpu)?.into_iter().fold(options, BuildOptions::cpu))
}

/// The whole body comes first, so that no build's thread waits for a client.
async fn receive(request: &mut Request) -> Result<Spool, ApiError> {
    let check = |len: u64| match len {
        ..=BuildOptions::MAX_CONTEXT_BYTES => Ok(()),
        _ => Err(ApiError::new(
            ErrorCode::BodyTooLarge,
            format!("the context is larger than {} GiB", BuildOptions::MAX_CONTEXT_BYTES >> 30),
        )),
    };
    let stated = request.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    check(stated.unwrap_or(0))?;
    let mut spool = Spool::new(&request.memory);
    while let Some(chunk) = request.chunk().await? {
        check(spool.len() + chunk.len() as u64)?;
        spool.append(&chunk).await?;
    }
    Ok(spool)
}
