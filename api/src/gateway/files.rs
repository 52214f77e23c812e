//! The routes for a sandbox's files. Bodies are passed on a piece at a time.

use futures_util::stream;
use offshoot::{Download, Error, FileInfo, FileKind, Sandbox, Upload};
use warp::Reply;
use warp::http::StatusCode;
use warp::reply::with_header;

use super::refusal::{Outcome, Refusal, json};
use super::request::Request;
use super::snapshots::unix_seconds;
use crate::types::{self, FileQuery, MODE_HEADER};

pub async fn route(
    sandbox: &Sandbox,
    rest: &[&str],
    method: &str,
    request: &mut Request,
) -> Outcome {
    let FileQuery { path, mode, user, to } = request.query()?;
    let files = user.into_iter().fold(sandbox.files(), offshoot::Files::owner);
    let info = match (rest, method) {
        (["files"], "GET") => {
            return send(files.download(&path).await?, "application/octet-stream");
        }
        (["archive"], "GET") => return send(files.download_tar(&path).await?, "application/x-tar"),
        (["files"], "PUT") => {
            receive(files.upload(&path, mode.map(octal).transpose()?).await?, request).await?
        }
        (["archive"], _) => receive(files.upload_tar(&path).await?, request).await?,
        (["files"], _) => {
            files.remove(&path).await?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        ([_, "list"], _) => {
            let entries = files.list(&path).await?.into_iter().map(describe);
            return Ok(json(StatusCode::OK, &entries.collect::<Vec<_>>()));
        }
        ([_, "mkdir"], _) => files.make_dir(&path).await?,
        ([_, "move"], _) => {
            let to = to.ok_or_else(|| Refusal::bad_request("invalid query: missing field `to`"))?;
            files.rename(&path, &to).await?
        }
        _ => files.stat(&path).await?,
    };
    Ok(json(StatusCode::OK, &describe(info)))
}

fn octal(text: String) -> Result<u32, Refusal> {
    u32::from_str_radix(text.trim_start_matches("0o"), 8)
        .map_err(|_| Refusal::bad_request(format!("the mode {text:?} is not octal, like 644")))
}

/// If the guest fails half way, the body is cut off without its last chunk.
fn send(download: Download, content_type: &str) -> Outcome {
    let mode = format!("{:o}", download.info().mode);
    let chunks = stream::try_unfold(download, async |mut download| {
        Ok::<_, Error>(download.next().await?.map(|chunk| (chunk, download)))
    });
    let reply = with_header(warp::reply::stream(chunks), "content-type", content_type);
    Ok(with_header(reply, MODE_HEADER, mode).into_response())
}

async fn receive(mut upload: Upload, request: &mut Request) -> Result<FileInfo, Refusal> {
    while let Some(chunk) = request.chunk().await? {
        upload.write(&chunk).await?;
    }
    Ok(upload.finish().await?)
}

fn describe(info: FileInfo) -> types::FileInfo {
    types::FileInfo {
        kind: match info.kind {
            FileKind::File => types::FileKind::File,
            FileKind::Dir => types::FileKind::Dir,
            _ => types::FileKind::Other,
        },
        mode: format!("{:o}", info.mode),
        modified_unix: unix_seconds(info.modified),
        path: info.path,
        size: info.size,
        owner: info.owner,
        group: info.group,
        link_target: info.link_target,
    }
}
