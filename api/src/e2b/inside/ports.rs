//! HTTP and WebSockets to a guest's own ports, each request through a tunnel of its own.

use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use offshoot::Sandbox;
use warp::Reply;
use warp::http::StatusCode;
use warp::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};

use crate::e2b::access::{ACCESS_TOKEN, TRAFFIC_TOKEN};
use crate::e2b::{E2bError, Outcome};
use crate::http::Request;
use crate::http::relay::{join_upgraded, strip_connection};

/// The size of the buffers towards the guest, and so the most that the head of its reply has.
const BUFFER: usize = 64 << 10;
/// They are meant for the daemon.
const OURS: [&str; 5] = [TRAFFIC_TOKEN, "e2b-sandbox-id", "e2b-sandbox-port", "expect", "te"];

pub async fn forward(
    sandbox: &Sandbox,
    port: u16,
    method: &str,
    path: &str,
    request: &mut Request,
) -> Outcome {
    let failed = |error: hyper::Error| {
        E2bError::Other(StatusCode::BAD_GATEWAY, format!("port {port} did not speak HTTP: {error}"))
    };
    let tunnel = TokioIo::new(sandbox.connect(port).await?);
    let (mut sender, connection) =
        http1::Builder::new().max_buf_size(BUFFER).handshake(tunnel).await.map_err(failed)?;
    tokio::spawn(connection.with_upgrades());

    let mut headers = request.headers.clone();
    let client = request.takeover.take().filter(|_| headers.contains_key(UPGRADE));
    // With these, the request comes from the SDK, and the access token is not the guest's own.
    if headers.contains_key("e2b-sandbox-id") {
        headers.remove(ACCESS_TOKEN);
    }
    for name in OURS {
        headers.remove(name);
    }
    if client.is_none() {
        strip_connection(&mut headers);
    }
    let has_body = headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING);
    let body = match has_body {
        true => {
            StreamBody::new(request.take_body().into_stream().map_ok(Frame::data)).boxed_unsync()
        }
        false => http_body_util::Empty::new().map_err(|never| match never {}).boxed_unsync(),
    };
    let uri = match request.query.as_str() {
        "" => path.into(),
        query => format!("{path}?{query}"),
    };
    let inward = hyper::Request::builder().method(method).uri(uri).body(body);
    let mut inward = inward.map_err(|error| E2bError::bad_request(error.to_string()))?;
    *inward.headers_mut() = headers;

    let mut answer = sender.send_request(inward).await.map_err(failed)?;
    let (status, mut headers) = (answer.status(), std::mem::take(answer.headers_mut()));
    let body = match client.filter(|_| status == StatusCode::SWITCHING_PROTOCOLS) {
        Some(client) => {
            tokio::spawn(join_upgraded(client, hyper::upgrade::on(answer)));
            stream::empty().left_stream()
        }
        None => {
            strip_connection(&mut headers);
            headers.remove(TRANSFER_ENCODING);
            answer.into_body().into_data_stream().right_stream()
        }
    };
    let mut response = warp::reply::stream(body).into_response();
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}
