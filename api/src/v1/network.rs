//! The routes for a sandbox's network, and for secrets.

use offshoot::{ConnectionInfo, ConnectionStatus, NetworkUpdate, SecretInfo};
use warp::http::StatusCode;

use super::options::egress;
use super::{Call, ignored, sandboxes, unix_seconds};
use crate::http::reply::{json, no_content};
use crate::http::request::{MAX_BODY, parse};
use crate::http::{self, ApiError, Outcome, Request};
use crate::types::{self, Network, SecretRequest};

pub async fn set_network(call: &mut Call) -> Outcome {
    let (sandbox, body) = (call.sandbox().await?, call.request.json_text(MAX_BODY).await?);
    let network: Network = parse(&body)?;
    let egress = egress(&network)?;
    if egress.is_none() && network.bandwidth_mbps.is_none() {
        return Err(ApiError::invalid_input("give egress, allow, deny or bandwidth_mbps"));
    }
    let update = egress.into_iter().fold(NetworkUpdate::default(), NetworkUpdate::egress);
    let update = network.bandwidth_mbps.into_iter().fold(update, NetworkUpdate::bandwidth_mbps);
    sandbox.set_network(update).await?;
    let warnings = ignored::in_body::<Network>(&body);
    Ok(json(StatusCode::OK, &types::Sandbox { warnings, ..sandboxes::describe(&sandbox) }))
}

pub async fn list_connections(call: &mut Call) -> Outcome {
    let connections = call.sandbox().await?.connections().await?.into_iter();
    http::json::list(StatusCode::OK, &call.request.memory, connections.map(describe_connection))
}

fn describe_connection(info: ConnectionInfo) -> types::Connection {
    let status = match info.status {
        ConnectionStatus::Open => "open",
        ConnectionStatus::Closed => "closed",
        ConnectionStatus::Cut => "cut",
        ConnectionStatus::Refused => "refused",
        ConnectionStatus::Resolved => "resolved",
        ConnectionStatus::NotFound => "not_found",
        _ => "failed",
    };
    types::Connection {
        kind: if info.port.is_some() { "connection" } else { "lookup" }.into(),
        at_unix: unix_seconds(info.at),
        host: info.host,
        address: info.address.map(|address| address.to_string()),
        port: info.port,
        status: status.into(),
        error: info.error,
        secrets: info.secrets,
        sent_bytes: info.sent_bytes,
        received_bytes: info.received_bytes,
    }
}

pub async fn list_secrets(call: &mut Call) -> Outcome {
    let secrets = call.runtime().secrets()?.into_iter().map(describe_secret);
    http::json::list(StatusCode::OK, &call.request.memory, secrets)
}

pub async fn read_secret(request: &mut Request) -> Result<SecretRequest, ApiError> {
    // The parser's own words may quote the value.
    let hide = |error: ApiError| {
        let message = "invalid body: a secret has `value`, a text, and `hosts`, a list of texts";
        ApiError { message: message.into(), ..error }
    };
    parse(&request.json_text(MAX_BODY).await?).map_err(hide)
}

pub async fn set_secret(call: &mut Call) -> Outcome {
    let SecretRequest { value, hosts } = read_secret(&mut call.request).await?;
    let secret = call.runtime().set_secret(call.param("secret"), value, hosts).await?;
    Ok(json(StatusCode::OK, &describe_secret(secret)))
}

pub async fn delete_secret(call: &mut Call) -> Outcome {
    call.runtime().delete_secret(call.param("secret")).await?;
    Ok(no_content())
}

fn describe_secret(info: SecretInfo) -> types::Secret {
    let SecretInfo { name, hosts, placeholder, updated_at, .. } = info;
    types::Secret { name, hosts, placeholder, updated_at_unix: unix_seconds(updated_at) }
}
