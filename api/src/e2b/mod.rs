//! E2B's APIs, for its own SDKs, on the gateway's port.
//!
//! [`control`] stands in for E2B's cloud, and takes the daemon's token. [`inside`] stands in for the
//! services that E2B runs in a sandbox, and takes that sandbox's own. Both translate to the runtime's
//! handles. What E2B knows of a sandbox and the runtime does not is in [`sandbox`].

mod access;
mod control;
mod error;
mod inside;
mod registry;
mod sandbox;

use std::sync::Arc;

use tokio::sync::SemaphorePermit;
use warp::http::HeaderMap;
use warp::reply::Response;

pub(crate) use self::access::{admit_to_control, is_meant, random};
pub(crate) use self::control::{Name, merge_pages, segments_of};
pub(crate) use self::error::E2bError;
use self::error::Outcome;
pub(crate) use self::registry::Registry;
pub(crate) use self::sandbox::without_secret;
use crate::Token;
use crate::http::{ApiError, Request, guard};

/// The SDKs choose their features by it.
const ENVD_VERSION: &str = "0.6.4";
const ENVD_PORT: u16 = 49983;
const CODE_PORT: u16 = 49999;
/// How the paths of E2B's cloud start, after any version. None of the gateway's own does.
const CONTROL_ROOTS: [&str; 7] =
    ["sandboxes", "snapshots", "templates", "default-templates", "volumes", "secrets", "unstable"];

/// Whom a request is for.
pub(crate) enum Target {
    Control,
    /// A port of a sandbox, which the host name or else the headers give.
    Inside {
        id: String,
        port: u16,
    },
    /// A file of whichever sandbox has signed the URL.
    Signed,
}

impl Target {
    /// Whether a sandbox's id or a signed URL may admit the request.
    pub(crate) fn may_need_no_key(&self, method: &str) -> bool {
        !matches!(self, Self::Control) || method == "PUT"
    }

    /// What a request for `target`, or else for the `/v1` API, offers as a tenant's key.
    pub(crate) fn offered_key<'a>(
        target: Option<&Self>,
        headers: &'a HeaderMap,
    ) -> Option<&'a str> {
        let offered = match target {
            None => guard::bearer(headers),
            Some(Self::Control) => access::offered_key(headers),
            Some(_) => None,
        };
        str::from_utf8(offered?).ok()
    }

    /// Returns how the request's sender expects an error to be written.
    pub(crate) fn error_form(&self, path: &str, request: &Request) -> fn(E2bError) -> Response {
        match self {
            Self::Control => E2bError::for_control,
            Self::Inside { port: ENVD_PORT, .. } if inside::is_stream(path, request) => {
                inside::failed_stream
            }
            Self::Inside { port: ENVD_PORT, .. } if inside::is_rpc(path) => E2bError::for_rpc,
            _ => E2bError::for_inside,
        }
    }

    /// `None` for a request that is not E2B's.
    pub(crate) fn of(path: &str, headers: &HeaderMap) -> Option<Self> {
        let by_host = || {
            let (port, id) = header(headers, "host")?.split_once('.')?.0.split_once('-')?;
            let id = id.starts_with("sb-").then(|| id.into())?;
            Some(Self::Inside { id, port: port.parse().ok()? })
        };
        let by_headers = || {
            let id = header(headers, "e2b-sandbox-id")?.into();
            let port = header(headers, "e2b-sandbox-port");
            Some(Self::Inside {
                id,
                port: port.map_or(ENVD_PORT, |port| port.parse().unwrap_or(0)),
            })
        };
        let unversioned = path.strip_prefix("/v2").or(path.strip_prefix("/v3")).unwrap_or(path);
        by_host().or_else(by_headers).or_else(|| match unversioned.split('/').nth(1)? {
            "files" if path == "/files" => Some(Self::Signed),
            root => CONTROL_ROOTS.contains(&root).then_some(Self::Control),
        })
    }
}

/// A path for the log. The end of a sandbox's id is a secret.
pub(crate) fn redacted(path: &str) -> String {
    let is_id = |part: &str| part.starts_with("sb-") && part.matches('-').count() > 2;
    let shown = |part| if is_id(part) { sandbox::without_secret(part) } else { part };
    path.split('/').map(shown).collect::<Vec<_>>().join("/")
}

/// A request, and who is to answer it.
pub(crate) struct Call<'a> {
    pub registry: &'a Arc<Registry>,
    pub token: Option<&'a Token>,
    pub method: &'a str,
    pub path: &'a str,
}

/// `turn` is taken once the caller is known.
pub(crate) async fn answer<'a>(
    call: Call<'_>,
    target: Target,
    mut request: Request,
    turn: impl FnOnce() -> Result<Option<SemaphorePermit<'a>>, ApiError>,
) -> Response {
    let render = target.error_form(call.path, &request);
    let outcome = async {
        let admitted = access::admit(&call, &target, &mut request).await?;
        let outcome = async {
            // A guest's own server may be slow for ever, so its visitors have other turns.
            let is_visit =
                matches!(admitted, Some((_, port)) if ![ENVD_PORT, CODE_PORT].contains(&port));
            let _turn = if is_visit { None } else { turn()? };
            // A visitor's URL is passed on as it came.
            if !is_visit {
                request.check_url(call.path)?;
            }
            match admitted {
                None => control::route(&call, &mut request).await,
                Some((found, port)) => inside::route(&call, found, port, &mut request).await,
            }
        };
        let outcome: Outcome = outcome.await;
        request.discard();
        outcome
    };
    outcome.await.unwrap_or_else(render)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gets_no_ids_secret() {
        assert_eq!(redacted("/v2/sandboxes/sb-1-2-secret/connect"), "/v2/sandboxes/sb-1-2/connect");
        assert_eq!(redacted("/v1/sandboxes/sb-1-2/exec"), "/v1/sandboxes/sb-1-2/exec");
    }

    #[test]
    fn only_e2bs_names_and_paths_are_taken_from_the_gateway() {
        let target = |host: &str, path| {
            let headers = HeaderMap::from_iter([("host".parse().unwrap(), host.parse().unwrap())]);
            match Target::of(path, &headers) {
                Some(Target::Inside { id, port }) => format!("{id}:{port}"),
                Some(Target::Control) => "control".into(),
                Some(Target::Signed) => "signed".into(),
                None => "gateway".into(),
            }
        };

        assert_eq!(target("80-sb-1-2-ab.e2b.test:8889", "/v1/sandboxes"), "sb-1-2-ab:80");
        assert_eq!(target("api.e2b.test", "/v2/sandboxes"), "control");
        assert_eq!(target("127.0.0.1:8889", "/v2/anything"), "gateway");
        assert_eq!(target("127.0.0.1:8889", "/files"), "signed");
        assert_eq!(target("10-0-0-1.hosts.test", "/v1/sandboxes"), "gateway");
    }
}
