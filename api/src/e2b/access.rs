//! Who may call what.
//!
//! | What | Takes |
//! |---|---|
//! | The control plane | The daemon's token or a tenant's, or for a template's files a URL that it has signed |
//! | Commands, files and code | The sandbox's access token, or for a file a URL signed with that |
//! | Contexts | Either of the sandbox's tokens, since the SDK sends only the traffic token there |
//! | The guest's own ports | The sandbox's id, which cannot be guessed, and its traffic token if it is private |

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use warp::http::{HeaderMap, StatusCode};

use super::control::is_signed_upload;
use super::sandbox::E2bSandbox;
use super::{CODE_PORT, Call, E2bError, ENVD_PORT, Target, header};
use crate::Token;
use crate::http::Request;
use crate::http::guard;

pub const ACCESS_TOKEN: &str = "x-access-token";
pub const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

#[derive(Deserialize)]
struct Signature {
    #[serde(default)]
    path: String,
    #[serde(default)]
    username: String,
    signature: Option<String>,
    signature_expiration: Option<u32>,
}

/// So many random bytes, in hexadecimal.
pub fn random<const BYTES: usize>() -> String {
    let mut bytes = [0u8; BYTES];
    getrandom(&mut bytes[..], GetRandomFlags::empty()).expect("so few bytes are always given");
    bytes.map(|byte| format!("{byte:02x}")).concat()
}

/// Gives the sandbox and the port, or `None` for the control plane.
pub async fn admit(
    call: &Call<'_>,
    target: &Target,
    request: &mut Request,
) -> Result<Option<(E2bSandbox, u16)>, E2bError> {
    let (id, port) = match target {
        Target::Control if is_signed_upload(call, request) => return Ok(None),
        Target::Control => return admit_to_control(call.token, request).map(|()| None),
        Target::Signed => return signer(call.registry.all().await?, call, request).map(Some),
        Target::Inside { id, port } => (id, *port),
    };
    let found = call.registry.get(id).await?;
    let has = |name, token: &str| header(&request.headers, name).is_some_and(|it| same(it, token));
    let (access, traffic) = (
        has(ACCESS_TOKEN, &found.tokens.access_token),
        has(TRAFFIC_TOKEN, &found.tokens.traffic_token),
    );
    let (admitted, needed) = match port {
        0 => return Err(E2bError::bad_request("the port is not a number from 1 to 65535")),
        ENVD_PORT if !access && call.path == "/files" => {
            return signer(vec![found], call, request).map(Some);
        }
        ENVD_PORT | CODE_PORT => {
            guard::refuse_pages(&request.headers)?;
            let is_context = port == CODE_PORT && call.path.starts_with("/contexts");
            (access || (traffic && is_context), "X-Access-Token")
        }
        _ => (traffic || !found.notes.terms.private, "E2B-Traffic-Access-Token"),
    };
    if !admitted {
        return Err(unauthorized(format!("missing or invalid {needed} for sandbox {id}")));
    }
    Ok(Some((found, port)))
}

/// Whether a request that has no key names a sandbox of this registry, or has one of its signatures.
pub async fn is_meant(call: &Call<'_>, target: &Target, request: &mut Request) -> bool {
    match target {
        Target::Control => is_signed_upload(call, request),
        Target::Signed => {
            call.registry.all().await.is_ok_and(|all| signer(all, call, request).is_ok())
        }
        Target::Inside { id, .. } => call.registry.get(id).await.is_ok(),
    }
}

/// What a request to the control plane offers as a tenant's key.
pub fn offered_key(headers: &HeaderMap) -> Option<&[u8]> {
    let Some(key) = headers.get("x-api-key") else { return guard::bearer(headers) };
    Some(key.as_bytes().strip_prefix(b"e2b_").unwrap_or(key.as_bytes()))
}

pub fn admit_to_control(token: Option<&Token>, request: &Request) -> Result<(), E2bError> {
    let (Some(token), Some(key)) = (token, request.headers.get("x-api-key")) else {
        return Ok(guard::admit(token, &request.headers)?);
    };
    guard::refuse_pages(&request.headers)?;
    // Some releases of the SDKs refuse a key that lacks this prefix.
    let unprefixed = key.as_bytes().strip_prefix(b"e2b_");
    if !token.matches(key.as_bytes()) && !unprefixed.is_some_and(|key| token.matches(key)) {
        return Err(unauthorized("E2B_API_KEY must be the daemon's token, or a tenant's".into()));
    }
    Ok(())
}

/// A page may follow such a URL: it cannot make one.
fn signer(
    candidates: Vec<E2bSandbox>,
    call: &Call<'_>,
    request: &Request,
) -> Result<(E2bSandbox, u16), E2bError> {
    let Signature { path, username, signature, signature_expiration: expiry } = request.query()?;
    let signature = signature.ok_or_else(|| {
        unauthorized("missing or invalid X-Access-Token, and no signature".into())
    })?;
    let operation = if call.method == "GET" { "read" } else { "write" };
    let until = expiry.map(|seconds| format!(":{seconds}")).unwrap_or_default();
    let has_signed = |found: &E2bSandbox| {
        let text = format!("{path}:{operation}:{username}:{}{until}", found.tokens.access_token);
        same(&signature, &format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(text))))
    };
    let found = candidates.into_iter().find(has_signed);
    let found = found.ok_or_else(|| unauthorized("the URL's signature is invalid".into()))?;
    let end = expiry.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()));
    if end.is_some_and(|end| end < SystemTime::now()) {
        return Err(unauthorized("the URL's signature has expired".into()));
    }
    Ok((found, ENVD_PORT))
}

pub fn same(offered: &str, secret: &str) -> bool {
    offered.as_bytes().ct_eq(secret.as_bytes()).into()
}

fn unauthorized(why: String) -> E2bError {
    E2bError::Other(StatusCode::UNAUTHORIZED, why)
}
