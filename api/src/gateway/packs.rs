//! The routes that stream packs out and in.

use offshoot::{Runtime, UnpackOptions};
use tokio::io::{AsyncWriteExt, duplex};
use tokio_util::io::{ReaderStream, SyncIoBridge};
use warp::Reply;
use warp::http::StatusCode;
use warp::reply::with_header;

use super::refusal::{Outcome, json};
use super::request::Request;
use super::snapshots::describe;
use crate::types::{PackQuery, UnpackQuery};

const BUFFER: usize = 256 << 10;

/// If the writing fails, the body is shorter than its stated length.
pub async fn pack(runtime: &Runtime, tag: &str, query: PackQuery) -> Outcome {
    let snapshot = runtime.snapshot(&tag.parse()?).await?;
    let pack = match query.description {
        Some(description) => snapshot.pack_described(description).await?,
        None => snapshot.pack().await?,
    };
    let (size, (input, output)) = (pack.size(), duplex(BUFFER));
    tokio::spawn(async move {
        if let Err(error) = pack.write_to(SyncIoBridge::new(input)).await {
            tracing::warn!("a pack of {} was cut off: {error}", snapshot.tag());
        }
    });
    let reply = warp::reply::stream(ReaderStream::with_capacity(output, BUFFER));
    let reply = with_header(reply, "content-type", "application/octet-stream");
    Ok(with_header(reply, "content-length", size).into_response())
}

pub async fn unpack(runtime: &Runtime, request: &mut Request) -> Outcome {
    let UnpackQuery { tag, force, check } = request.query()?;
    let tag = tag.map(|tag| tag.parse()).transpose()?;
    let options = tag.into_iter().fold(UnpackOptions::default().replace(force), UnpackOptions::tag);
    let (mut input, output) = duplex(BUFFER);
    // A body that is cut off is a pack that ends too soon.
    let feed = async move {
        while let Ok(Some(chunk)) = request.chunk().await
            && input.write_all(&chunk).await.is_ok()
        {}
    };
    if check {
        let (checked, ()) =
            tokio::join!(runtime.check_pack(SyncIoBridge::new(output), &options), feed);
        return Ok(checked.map(|()| StatusCode::NO_CONTENT.into_response())?);
    }
    let (unpacked, ()) = tokio::join!(runtime.unpack(SyncIoBridge::new(output), options), feed);
    Ok(json(StatusCode::CREATED, &describe(&unpacked?)))
}
