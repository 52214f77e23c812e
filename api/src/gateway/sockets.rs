//! The WebSockets: a streamed command, and a tunnel to a port.
//!
//! Each direction holds one message at a time, so the slower end sets the pace.

use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use offshoot::{Error, Process, ProcessControl, ProcessEvent, ProcessInput, Sandbox, Tunnel};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use warp::Reply;
use warp::ws::{Message, WebSocket, Ws};

use super::refusal::{Outcome, Refusal};
use super::request::{MAX_BODY, Request, parse};
use super::sandboxes::command;
use crate::types::{STDERR, STDOUT, StreamCommand, StreamNotice};

const CHUNK: usize = 128 << 10;
/// A client that has gone is found out by writing to it, also while its messages are not being read.
const PING_PERIOD: Duration = Duration::from_secs(15);
/// How long a client gets for its first message, and for its last.
const PATIENCE: Duration = Duration::from_secs(60);
const NORMAL_CLOSURE: u16 = 1000;

type Outgoing = SplitSink<WebSocket, Message>;
type Incoming = SplitStream<WebSocket>;

fn accept<F: Future<Output = ()> + Send + 'static>(
    upgrade: Ws,
    serve: impl FnOnce(Outgoing, Incoming) -> F + Send + 'static,
) -> Outcome {
    let upgraded =
        upgrade.max_message_size(MAX_BODY).max_frame_size(MAX_BODY).on_upgrade(|socket| {
            let (outgoing, incoming) = socket.split();
            serve(outgoing, incoming)
        });
    Ok(upgraded.into_response())
}

/// Waits for `work`, with pings meanwhile. Gives `None` if the client has gone.
async fn pinging<T>(outgoing: &mut Outgoing, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(PING_PERIOD, &mut work).await {
            Ok(done) => return Some(done),
            Err(_) => outgoing.send(Message::ping(Vec::new())).await.ok()?,
        }
    }
}

/// Closing with the client's messages unread would reset the connection, and could cost it ours.
async fn close(mut outgoing: Outgoing, incoming: Incoming) {
    let _ = outgoing.send(Message::close_with(NORMAL_CLOSURE, "")).await;
    let _ = tokio::time::timeout(PATIENCE, incoming.try_for_each(async |_| Ok(()))).await;
}

fn notice(notice: &StreamNotice) -> Message {
    Message::text(serde_json::to_string(notice).expect("a notice has only text and numbers"))
}

pub fn exec(sandbox: &Sandbox, upgrade: Ws) -> Outcome {
    let sandbox = sandbox.clone();
    accept(upgrade, async move |mut outgoing, mut incoming| {
        let last = match run(&sandbox, &mut outgoing, &mut incoming).await {
            Ok(None) => return,
            Ok(Some(exited)) => exited,
            Err(Refusal(status, error)) => StreamNotice::Error { error, status: status.as_u16() },
        };
        let _ = outgoing.send(notice(&last)).await;
        close(outgoing, incoming).await;
    })
}

/// Gives `None` if the client has gone, which kills the process.
async fn run(
    sandbox: &Sandbox,
    outgoing: &mut Outgoing,
    incoming: &mut Incoming,
) -> Result<Option<StreamNotice>, Refusal> {
    let Ok(Some(first)) = tokio::time::timeout(PATIENCE, next_data(incoming)).await else {
        return Ok(None);
    };
    let mut process = sandbox.start(command(parse(first.as_bytes())?)).await?;
    let (input, control) = (process.take_input(), process.control());
    tokio::select! {
        exited = pass_output(&mut process, outgoing) => exited,
        gone = pass_input(incoming, input, control) => gone.map(|()| None),
    }
}

/// The next message that is text or binary, or `None` if the client has gone.
async fn next_data(incoming: &mut Incoming) -> Option<Message> {
    loop {
        let message = incoming.next().await?.ok()?;
        if message.is_text() || message.is_binary() {
            return Some(message);
        }
    }
}

async fn pass_output(
    process: &mut Process,
    outgoing: &mut Outgoing,
) -> Result<Option<StreamNotice>, Refusal> {
    let mut message = notice(&StreamNotice::Started { pid: process.pid() });
    while outgoing.send(message).await.is_ok()
        && let Some(event) = pinging(outgoing, process.next()).await
    {
        message = match event? {
            ProcessEvent::Stdout(bytes) => Message::binary([&[STDOUT], &bytes[..]].concat()),
            ProcessEvent::Stderr(bytes) => Message::binary([&[STDERR], &bytes[..]].concat()),
            ProcessEvent::Exited(exit) => {
                return Ok(Some(StreamNotice::Exited {
                    exit_code: exit.exit_code,
                    timed_out: exit.timed_out,
                }));
            }
            _ => Message::ping(Vec::new()),
        };
    }
    Ok(None)
}

async fn pass_input(
    incoming: &mut Incoming,
    mut input: Option<ProcessInput>,
    control: ProcessControl,
) -> Result<(), Refusal> {
    while let Some(message) = next_data(incoming).await {
        let command = message.is_text().then(|| parse(message.as_bytes())).transpose()?;
        let done = match (command, &mut input) {
            (None, Some(input)) => {
                input.write(message.as_bytes()).await;
                Ok(())
            }
            (None, None) => return Err(Refusal::bad_request("input came after its end")),
            (Some(StreamCommand::Eof), _) => {
                if let Some(input) = input.take() {
                    input.close().await;
                }
                Ok(())
            }
            (Some(StreamCommand::Signal(request)), _) => control.signal(request.signal).await,
            (Some(StreamCommand::Resize(size)), _) => control.resize(size.cols, size.rows).await,
        };
        // If the process or the sandbox has just ended, the other direction says so.
        if let Err(error @ Error::InvalidInput(_)) = done {
            return Err(error.into());
        }
    }
    Ok(())
}

/// The guest is dialled first, so that a closed port is an HTTP error.
pub async fn tunnel(sandbox: &Sandbox, port: &str, request: &mut Request) -> Outcome {
    let number = port.parse().ok().filter(|port| *port > 0);
    let number = number.ok_or_else(|| {
        Refusal::bad_request(format!("the port {port:?} is not a number from 1 to 65535"))
    })?;
    let tunnel = sandbox.connect(number).await?;
    accept(request.upgrade()?, async move |mut outgoing, mut incoming| {
        carry(tunnel, &mut outgoing, &mut incoming).await;
        close(outgoing, incoming).await;
    })
}

/// An empty message ends its direction.
async fn carry(tunnel: Tunnel, outgoing: &mut Outgoing, incoming: &mut Incoming) {
    let (mut from_guest, mut to_guest) = tokio::io::split(tunnel);
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    let inward = async {
        let mut ended = Some(ended);
        while let Some(message) = next_data(incoming).await {
            let bytes = message.as_bytes();
            if bytes.is_empty() || to_guest.write_all(bytes).await.is_err() {
                let _ = to_guest.shutdown().await;
                ended.take().map(|ended| ended.send(()));
            }
        }
    };
    let outward = async {
        let mut buffer = vec![0; CHUNK];
        loop {
            let len = pinging(outgoing, from_guest.read(&mut buffer)).await?.unwrap_or(0);
            outgoing.send(Message::binary(buffer[..len].to_vec())).await.ok()?;
            if len == 0 {
                return pinging(outgoing, has_ended).await;
            }
        }
    };
    tokio::select! {
        () = inward => {}
        _ = outward => {}
    }
}
