//! What happens to every request at a gateway: it is logged, admitted, and routed.

use std::sync::Arc;

use tokio::sync::SemaphorePermit;
use warp::http::HeaderValue;
use warp::http::header::USER_AGENT;
use warp::reply::Response;

use super::Cluster;
use super::forward::Forwarded;
use crate::e2b::{self, E2bError, Target};
use crate::gateway::{AuditLog, ConsoleFiles, console};
use crate::http::audit::Audited;
use crate::http::server::Responder;
use crate::http::sign_in::{self, SignIns};
use crate::http::{ApiError, Outcome, Request, guard};
use crate::{Token, v1};

/// A one-time link is known only to the node that made it, so that node admits all sign-ins.
const OPEN_PATHS: [&str; 2] = [v1::HEALTH_PATH, sign_in::PATH];

/// Whose request it is. The node checks a tenant's key again.
struct Caller {
    cluster: Arc<Cluster>,
    has_key: bool,
}

pub struct Dispatcher {
    pub cluster: Arc<Cluster>,
    pub token: Token,
    pub sign_ins: SignIns,
    pub audit: Option<AuditLog>,
    pub console: ConsoleFiles,
    pub serves_tls: bool,
}

impl Responder for Dispatcher {
    async fn respond(&self, method: &str, path: &str, mut request: Request) -> Response {
        let for_e2b = Target::of(path, &request.headers);
        if let Some(file) =
            console::answer(self.console, method, path).filter(|_| for_e2b.is_none())
        {
            request.discard();
            return file;
        }
        let is_probe = for_e2b.is_none() && path == v1::HEALTH_PATH;
        let mut audited = self.audit.as_ref().filter(|_| !is_probe).map(|log| {
            let agent = request.headers.get(USER_AGENT).and_then(|value| value.to_str().ok());
            let redacted = for_e2b.as_ref().map(|_| e2b::redacted(path));
            Audited::begin(log, method, redacted.as_deref().unwrap_or(path), agent.unwrap_or(""))
        });
        let signed_in = if for_e2b.is_none() { self.sign_in(path, &mut request) } else { Ok(()) };
        let mut call = Forwarded::new(method, path, request);
        let caller =
            async { signed_in.map(|()| self.caller(for_e2b.as_ref(), path, &call))?.await }.await;
        if let Some((audited, caller)) = audited.as_mut().zip(caller.as_ref().ok()) {
            audited.tenant = caller.cluster.tenancy.as_ref().map(|tenancy| tenancy.name.clone());
        }
        let response = match for_e2b {
            Some(target) => {
                let render = target.error_form(path, &call.request);
                let answered = async { self.answer_e2b(caller?, target, path, &mut call).await };
                answered.await.unwrap_or_else(render)
            }
            None => {
                let answered = async { self.answer_v1(caller?, path, &mut call).await };
                answered.await.unwrap_or_else(ApiError::into_response)
            }
        };
        call.request.discard();
        if let Some(audited) = &mut audited {
            audited.status = response.status().as_u16();
        }
        response
    }
}

impl Dispatcher {
    fn sign_in(&self, path: &str, request: &mut Request) -> Result<(), ApiError> {
        if OPEN_PATHS.contains(&path) {
            return Ok(());
        }
        guard::refuse_pages(&request.headers)?;
        self.sign_ins.resolve(path, &mut request.headers)
    }

    /// Every request that is no tenant's is the administrator's to admit or refuse.
    async fn caller(
        &self,
        target: Option<&Target>,
        path: &str,
        call: &Forwarded,
    ) -> Result<Caller, ApiError> {
        let administrator = || Caller { cluster: Arc::clone(&self.cluster), has_key: false };
        let is_open = target.is_none() && OPEN_PATHS.contains(&path);
        let Some(kubernetes) = self.cluster.options.kubernetes.as_ref().filter(|_| !is_open) else {
            return Ok(administrator());
        };
        let found = match (Target::offered_key(target, &call.head.headers), target) {
            (Some(key), _) if self.token.matches(key.as_bytes()) => None,
            (Some(key), _) => {
                let tenant = Box::pin(kubernetes.tenant_with_key(&self.cluster, key)).await?;
                tenant.map(|cluster| Caller { cluster, has_key: true })
            }
            (None, Some(target)) if target.may_need_no_key(&call.head.method) => {
                let tenant = Box::pin(self.cluster.tenant_of_keyless(target, call)).await;
                tenant.map(|cluster| Caller { cluster, has_key: false })
            }
            (None, _) => None,
        };
        Ok(found.unwrap_or_else(administrator))
    }

    async fn answer_v1(
        &self,
        Caller { cluster, has_key }: Caller,
        path: &str,
        call: &mut Forwarded,
    ) -> Outcome {
        if !has_key && !OPEN_PATHS.contains(&path) {
            guard::admit(Some(&self.token), &call.request.headers)?;
        }
        let _turn = cluster.turn(&call.head.method, path).await?;
        Box::pin(cluster.route(path, call)).await
    }

    /// The nodes admit what goes to a sandbox, since only they know its tokens.
    async fn answer_e2b(
        &self,
        Caller { cluster, has_key }: Caller,
        target: Target,
        path: &str,
        call: &mut Forwarded,
    ) -> Result<Response, E2bError> {
        match target {
            Target::Inside { id, .. } => Ok(cluster.pass_to_e2b_sandbox(&id, call).await?),
            Target::Signed => Ok(cluster.pass_to_signer(call).await?),
            Target::Control => {
                // A node makes the URLs for uploads, and they must lead to the gateway.
                let is_api = call
                    .head
                    .headers
                    .get("host")
                    .is_some_and(|it| it.as_bytes().starts_with(b"api."));
                let scheme = if self.serves_tls || is_api { "https" } else { "http" };
                call.head
                    .headers
                    .entry("x-forwarded-proto")
                    .or_insert(HeaderValue::from_static(scheme));
                if !has_key && !super::e2b::is_upload(&call.head.method, path) {
                    e2b::admit_to_control(Some(&self.token), &call.request)?;
                }
                let _turn = cluster.turn(&call.head.method, path).await?;
                Box::pin(cluster.route_e2b(path, call)).await
            }
        }
    }
}

impl Cluster {
    /// As on a daemon, requests that hang must not keep anyone from seeing that, or from ending them.
    async fn turn(
        &self,
        method: &str,
        path: &str,
    ) -> Result<Option<SemaphorePermit<'_>>, ApiError> {
        if [v1::HEALTH_PATH, "/metrics", "/v1/nodes"].contains(&path) {
            return Ok(None);
        }
        let full = |_| ApiError::busy("too many requests are in flight at this gateway");
        let turn =
            (method != "DELETE").then(|| self.turns.try_acquire().map_err(full)).transpose()?;
        self.wait_for_any().await;
        Ok(turn)
    }
}
