//! The runtime's events, as server-sent events.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use futures_util::{Stream, StreamExt, stream};
use offshoot::{Event, EventRecord, SandboxId, Tag};
use warp::http::HeaderValue;
use warp::http::header::CACHE_CONTROL;
use warp::reply::Response;

use super::Call;
use crate::http::{ApiError, Outcome, reply};
use crate::types;

/// A comment keeps proxies from closing a silent stream, and finds out a client that has gone.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub async fn stream_events(call: &mut Call) -> Outcome {
    let last_id = call.request.headers.get("last-event-id").filter(|id| !id.is_empty());
    let last_id = last_id.map(HeaderValue::to_str).transpose();
    let last_id = last_id.map_err(|_| ApiError::invalid_input("Last-Event-ID is not ASCII"))?;
    let events = match last_id {
        Some(id) => call.runtime().subscribe_after(id),
        None => call.runtime().subscribe(),
    };
    let start = format!("id: {}\n\n", events.position());
    let blocks = stream::unfold(events, async |mut events| {
        let record = events.next_record().await?;
        Some((block(record), events))
    });
    Ok(server_sent(stream::iter([start]).chain(blocks)))
}

/// Replies with these blocks of server-sent events.
pub fn server_sent(blocks: impl Stream<Item = String> + Send + 'static) -> Response {
    let blocks = with_keepalives(blocks, KEEPALIVE).map(Ok::<_, Infallible>);
    let mut response = reply::stream("text/event-stream", blocks);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

fn with_keepalives(
    blocks: impl Stream<Item = String> + Send + 'static,
    period: Duration,
) -> impl Stream<Item = String> + Send {
    stream::unfold(blocks.boxed(), move |mut blocks| async move {
        let block = tokio::time::timeout(period, blocks.next()).await;
        Some((block.unwrap_or_else(|_| Some(":\n\n".into()))?, blocks))
    })
}

fn block(record: EventRecord) -> String {
    match describe(&record) {
        Some(event) => {
            let data = serde_json::to_string(&event).expect("an event has only text and numbers");
            format!("id: {}\ndata: {data}\n\n", record.id)
        }
        None => format!("id: {}\n\n", record.id),
    }
}

/// Returns `None` for an event that has no form in this API.
fn describe(record: &EventRecord) -> Option<types::Event> {
    let since_epoch = record.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let of_kind = |kind: &str| types::Event {
        kind: kind.into(),
        time_unix_ms: since_epoch.as_millis() as u64,
        ..types::Event::default()
    };
    let of_sandbox =
        |kind, id: &SandboxId| types::Event { sandbox_id: Some(id.to_string()), ..of_kind(kind) };
    let of_snapshot =
        |kind, tag: &Tag| types::Event { tag: Some(tag.to_string()), ..of_kind(kind) };
    let timed = |event, time: &Duration| types::Event {
        duration_us: Some(time.as_micros() as u64),
        ..event
    };
    Some(match &record.event {
        Event::SandboxStarted { id, took, .. } => timed(of_sandbox("sandbox_started", id), took),
        Event::SandboxSuspended(id) => of_sandbox("sandbox_suspended", id),
        Event::SandboxResumed(id) => of_sandbox("sandbox_resumed", id),
        Event::SandboxRolledBack(id) => of_sandbox("sandbox_rolled_back", id),
        Event::SandboxMoved(id) => of_sandbox("sandbox_moved", id),
        Event::Branched { id, pause, .. } => timed(of_sandbox("sandbox_branched", id), pause),
        Event::SandboxFailed { id, reason, .. } => {
            types::Event { error: Some(reason.clone()), ..of_sandbox("sandbox_failed", id) }
        }
        Event::SandboxRestarted(id) => of_sandbox("sandbox_restarted", id),
        Event::SandboxEnded(id) => {
            let reason = record.end_reason.as_ref().map(|reason| reason.as_str().into());
            types::Event { reason, ..of_sandbox("sandbox_ended", id) }
        }
        Event::SnapshotReady(tag) => of_snapshot("snapshot_ready", tag),
        Event::SnapshotFailed(tag) => of_snapshot("snapshot_failed", tag),
        Event::SnapshotDeleted(tag) => of_snapshot("snapshot_deleted", tag),
        Event::Missed(count) => {
            types::Event { count: Some(*count).filter(|count| *count > 0), ..of_kind("missed") }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_stream_has_comments_and_loses_no_block_to_them() {
        let (send, block) = tokio::sync::oneshot::channel();
        let blocks = stream::once(async { block.await.unwrap() });
        let mut blocks = with_keepalives(blocks, Duration::from_millis(1)).boxed();

        assert_eq!(blocks.next().await.unwrap(), ":\n\n");
        send.send("id: 1\n\n".to_owned()).unwrap();

        assert_eq!(blocks.collect::<Vec<_>>().await, ["id: 1\n\n"]);
    }
}
