//! The routes that stream packs out and in.
//!
//! The runtime reads and writes a pack on a blocking thread, and a spawn or a kill needs such a thread
//! too. So only a few of them may wait for a client.

use std::io::{self, Read};
use std::sync::Arc;

use offshoot::{Runtime, UnpackOptions};
use tokio::io::{AsyncWriteExt, duplex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::io::{ReaderStream, SyncIoBridge};
use warp::http::StatusCode;
use warp::http::header::CONTENT_LENGTH;

use super::Call;
use super::snapshots::describe;
use crate::http::reply::{self, json, no_content};
use crate::http::spool::{BLOCK, Spool};
use crate::http::{ApiError, Outcome, Request};
use crate::types::{PackQuery, UnpackQuery};

pub const BUFFER: usize = 256 << 10;
const DOWNLOADS: usize = 64;
/// Uploads that are unpacked as they come, which needs no room for a copy.
const STREAMED_UPLOADS: usize = 4;
/// The other uploads are spooled, and get a thread only once they are whole. So they never wait for a
/// sender that has stalled.
const SPOOLED_UPLOADS: usize = 4;

pub struct PackThreads {
    downloads: Arc<Semaphore>,
    streamed_uploads: Arc<Semaphore>,
    spooled_uploads: Arc<Semaphore>,
}

impl PackThreads {
    pub fn new() -> Self {
        Self {
            downloads: Semaphore::new(DOWNLOADS).into(),
            streamed_uploads: Semaphore::new(STREAMED_UPLOADS).into(),
            spooled_uploads: Semaphore::new(SPOOLED_UPLOADS).into(),
        }
    }
}

/// If the writing fails, the body is shorter than its stated length.
pub async fn pack_snapshot(call: &mut Call) -> Outcome {
    let PackQuery { description } = call.request.query()?;
    let snapshot = call.snapshot().await?;
    let thread =
        Arc::clone(&call.api.pack_threads.downloads).try_acquire_owned().map_err(|_| {
            ApiError::busy(format!("too many packs are being downloaded: the most is {DOWNLOADS}"))
        })?;
    let (input, output) = duplex(BUFFER);
    let (prepared, size) = oneshot::channel();
    // The thread goes on if the client hangs up, so a task holds the permit.
    tokio::spawn(async move {
        let _thread = thread;
        let pack = match description {
            Some(description) => snapshot.pack_described(description).await,
            None => snapshot.pack().await,
        };
        let _ = prepared.send(pack.as_ref().map(|pack| pack.size()).map_err(Clone::clone));
        if let Ok(pack) = pack
            && let Err(error) = pack.write_to(SyncIoBridge::new(input)).await
        {
            tracing::warn!("a pack of {} was cut off: {error}", snapshot.tag());
        }
    });
    let size = size.await.map_err(ApiError::internal)??;
    let pieces = ReaderStream::with_capacity(output, BLOCK);
    let mut response = reply::stream("application/octet-stream", pieces);
    response.headers_mut().insert(CONTENT_LENGTH, size.into());
    Ok(response)
}

pub async fn unpack_snapshot(call: &mut Call) -> Outcome {
    let UnpackQuery { tag, force, check } = call.request.query()?;
    let tag = tag.map(|tag| tag.parse()).transpose()?;
    let options = tag.into_iter().fold(UnpackOptions::default().replace(force), UnpackOptions::tag);
    let (runtime, threads, request) =
        (&call.api.runtime, &call.api.pack_threads, &mut call.request);

    if let Ok(thread) = Arc::clone(&threads.streamed_uploads).try_acquire_owned() {
        let (input, output) = duplex(BUFFER);
        let pack = OnThread { pack: SyncIoBridge::new(output), _thread: thread };
        return tokio::select! {
            outcome = read_pack(runtime, pack, options, check) => outcome,
            Err(error) = feed(request, input) => Err(error),
        };
    }
    let mut spool = Spool::new(&request.memory);
    while let Some(chunk) = request.chunk().await? {
        spool.append(&chunk).await?;
    }
    let thread = Arc::clone(&threads.spooled_uploads).acquire_owned().await;
    let pack = OnThread { pack: spool.into_reader(), _thread: thread.map_err(ApiError::internal)? };
    read_pack(runtime, pack, options, check).await
}

/// Passes the body on, until it ends or its reader has had enough.
pub async fn feed(
    request: &mut Request,
    mut input: impl AsyncWriteExt + Unpin,
) -> Result<(), ApiError> {
    while let Some(chunk) = request.chunk().await?
        && input.write_all(&chunk).await.is_ok()
    {}
    Ok(())
}

async fn read_pack(
    runtime: &Runtime,
    pack: impl Read + Send + 'static,
    options: UnpackOptions,
    only_check: bool,
) -> Outcome {
    if only_check {
        runtime.check_pack(pack, &options).await?;
        return Ok(no_content());
    }
    Ok(json(StatusCode::CREATED, &describe(&runtime.unpack(pack, options).await?)))
}

/// A pack that holds the permit of the thread which reads it, also after its client has hung up.
struct OnThread<R> {
    pack: R,
    _thread: OwnedSemaphorePermit,
}

impl<R: Read> Read for OnThread<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pack.read(buffer)
    }
}

pub async fn list_layers(call: &mut Call) -> Outcome {
    Ok(json(StatusCode::OK, &call.runtime().layer_digests().await?))
}
