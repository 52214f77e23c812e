//! What happens to every request at a gateway: it is logged, admitted, and routed.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};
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

pub struct Dispatcher {
    pub cluster: Arc<Cluster>,
    pub token: Token,
    pub sign_ins: SignIns,
    pub audit: Option<AuditLog>,
    pub console: ConsoleFiles,
    pub serves_tls: bool,
    /// One for each request that may be in flight.
    pub turns: Semaphore,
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
        let admitted = if for_e2b.is_none() { self.admit(path, &mut request) } else { Ok(()) };
        let mut call = Forwarded::new(method, path, request);
        let response = match for_e2b {
            Some(target) => {
                let render = target.error_form(path, &call.request);
                self.answer_e2b(target, path, &mut call).await.unwrap_or_else(render)
            }
            None => {
                let answered = async { admitted.map(|()| self.answer_v1(path, &mut call))?.await };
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
    /// A one-time link is known only to the node that made it, so that node admits all sign-ins.
    fn admit(&self, path: &str, request: &mut Request) -> Result<(), ApiError> {
        if [v1::HEALTH_PATH, sign_in::PATH].contains(&path) {
            return Ok(());
        }
        guard::refuse_pages(&request.headers)?;
        self.sign_ins.resolve(path, &mut request.headers)?;
        guard::admit(Some(&self.token), &request.headers)
    }

    /// As on a daemon, requests that hang must not keep anyone from seeing that, or from ending them.
    fn turn(&self, method: &str, path: &str) -> Result<Option<SemaphorePermit<'_>>, ApiError> {
        if method == "DELETE" || [v1::HEALTH_PATH, "/metrics", "/v1/nodes"].contains(&path) {
            return Ok(None);
        }
        let full = |_| ApiError::busy("too many requests are in flight at this gateway");
        self.turns.try_acquire().map(Some).map_err(full)
    }

    async fn answer_v1(&self, path: &str, call: &mut Forwarded) -> Outcome {
        let _turn = self.turn(&call.head.method, path)?;
        Box::pin(self.cluster.route(path, call)).await
    }

    /// The nodes admit what goes to a sandbox, since only they know its tokens.
    async fn answer_e2b(
        &self,
        target: Target,
        path: &str,
        call: &mut Forwarded,
    ) -> Result<Response, E2bError> {
        match target {
            Target::Inside { id, .. } => Ok(self.cluster.pass_to_e2b_sandbox(&id, call).await?),
            Target::Signed => Ok(self.cluster.pass_to_signer(call).await?),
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
                if !super::e2b::is_upload(&call.head.method, path) {
                    e2b::admit_to_control(Some(&self.token), &call.request)?;
                }
                let _turn = self.turn(&call.head.method, path)?;
                Box::pin(self.cluster.route_e2b(path, call)).await
            }
        }
    }
}
