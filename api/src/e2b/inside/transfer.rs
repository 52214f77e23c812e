//! envd's `/files`: contents in and out, a piece at a time.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::write::GzDecoder;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use offshoot::{Error, Sandbox, Upload};
use serde::Deserialize;
use serde_json::{Value, json};
use warp::Reply;
use warp::http::StatusCode;
use warp::reply::with_header;

use super::filesystem::{expand, files, name_of};
use crate::e2b::{Fault, Outcome, header};
use crate::gateway::refusal::json;
use crate::gateway::request::Request;

/// The most that is inflated at once. It can grow a thousandfold.
const GZIP_STEP: usize = 4 << 10;

/// The parser of forms keeps all that it has read until it finds a file's bytes.
const MAX_UNPARSED: usize = 32 << 20;

#[derive(Deserialize)]
struct Query {
    path: Option<String>,
    username: Option<String>,
}

fn no_path() -> Fault {
    Fault::bad_request("the file has no path")
}

fn unreadable(error: impl std::fmt::Display) -> Fault {
    Fault::bad_request(format!("cannot read the body: {error}"))
}

pub async fn download(sandbox: &Sandbox, request: &mut Request) -> Outcome {
    let Query { path, username } = request.query()?;
    let path = expand(sandbox, username.as_deref(), &path.ok_or_else(no_path)?).await?;
    let download = files(sandbox, username.as_deref()).download(&path).await?;
    let chunks = stream::try_unfold(download, async |mut download| {
        Ok::<_, Error>(download.next().await?.map(|chunk| (chunk, download)))
    });
    // A signed URL may be opened in a browser, where a guest's file must not become our page.
    let reply =
        with_header(warp::reply::stream(chunks), "content-type", "application/octet-stream");
    Ok(with_header(reply, "x-content-type-options", "nosniff").into_response())
}

pub async fn upload(sandbox: &Sandbox, request: &mut Request) -> Outcome {
    let Query { path, username } = request.query()?;
    if request.headers.keys().any(|name| name.as_str().starts_with("x-metadata-")) {
        return Err(Fault::unsupported("metadata on files"));
    }
    let begin = async |path: Option<String>| {
        let path = expand(sandbox, username.as_deref(), &path.ok_or_else(no_path)?).await?;
        Ok::<_, Fault>(files(sandbox, username.as_deref()).upload(&path, None).await?)
    };
    let content_type = header(&request.headers, "content-type").unwrap_or_default();
    let boundary = multer::parse_boundary(content_type).ok();
    let gzip = match (header(&request.headers, "content-encoding"), &boundary) {
        (None | Some("identity"), _) => false,
        (Some("gzip"), None) => true,
        (Some(other), _) => return Err(Fault::unsupported(format!("{other} for this upload"))),
    };
    let Some(boundary) = boundary else {
        let written = receive(begin(path).await?, request.body(), gzip).await?;
        return Ok(json(StatusCode::OK, &[written]));
    };
    let unparsed = AtomicUsize::new(0);
    let body = request.body().map(|chunk| match chunk {
        Ok(chunk) if unparsed.fetch_add(chunk.len(), Ordering::Relaxed) < MAX_UNPARSED => Ok(chunk),
        Ok(_) => Err(format!("{} MiB of the form have no file", MAX_UNPARSED >> 20)),
        Err(error) => Err(error.to_string()),
    });
    let (mut form, mut written) = (multer::Multipart::new(body, boundary), Vec::new());
    while let Some(field) = form.next_field().await.map_err(cause).map_err(unreadable)? {
        if field.name() == Some("file") {
            let path = path.clone().or_else(|| field.file_name().map(String::from));
            let field = field.inspect(|_| unparsed.store(0, Ordering::Relaxed)).map_err(cause);
            written.push(receive(begin(path).await?, field, false).await?);
        }
    }
    if written.is_empty() {
        return Err(Fault::bad_request("the form has no field named file"));
    }
    Ok(json(StatusCode::OK, &written))
}

/// multer's own words for a stream's error leave out what it was.
fn cause(error: multer::Error) -> String {
    match error {
        multer::Error::StreamReadFailed(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

async fn receive<E: std::fmt::Display>(
    mut upload: Upload,
    mut body: impl Stream<Item = Result<bytes::Bytes, E>> + Unpin,
    gzip: bool,
) -> Result<Value, Fault> {
    let mut decoder = gzip.then(|| GzDecoder::new(Vec::new()));
    loop {
        let Some(chunk) = body.try_next().await.map_err(unreadable)? else { break };
        let Some(decoder) = &mut decoder else {
            upload.write(&chunk).await?;
            continue;
        };
        for step in chunk.chunks(GZIP_STEP) {
            decoder.write_all(step).map_err(unreadable)?;
            upload.write(&std::mem::take(decoder.get_mut())).await?;
        }
    }
    if let Some(decoder) = decoder {
        upload.write(&decoder.finish().map_err(unreadable)?).await?;
    }
    let info = upload.finish().await?;
    Ok(json!({ "name": name_of(&info.path), "type": "file", "path": info.path }))
}
