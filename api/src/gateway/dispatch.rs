//! What happens to every request: it is logged, admitted, counted, and passed to its API.

use std::sync::Arc;

use warp::http::header::USER_AGENT;
use warp::reply::Response;

use super::console::{self, ConsoleFiles};
use super::scopes::{Scope, Scopes};
use crate::http::audit::{AuditLog, Audited};
use crate::http::server::Responder;
use crate::http::sign_in::SignIns;
use crate::http::{ApiError, Request, guard, reply};
use crate::v1::node::{Expectation, misdirected};
use crate::{Token, e2b, v1};

pub struct Dispatcher {
    pub scopes: Scopes,
    pub token: Option<Token>,
    pub audit: Option<AuditLog>,
    pub sign_ins: Arc<SignIns>,
    pub console: ConsoleFiles,
}

impl Responder for Dispatcher {
    async fn respond(&self, method: &str, path: &str, mut request: Request) -> Response {
        let Scope { v1: node, e2b: registry, .. } = &*self.scopes.administrator;
        match Expectation::take(&mut request.headers, self.token.as_ref()) {
            None => self.answer(method, path, request).await,
            Some(Expectation::Sandbox(id)) => {
                node.answer_for_sandbox(&id, Box::pin(self.answer(method, path, request))).await
            }
            Some(Expectation::Snapshot(tag)) => {
                node.answer_for_snapshot(&tag, Box::pin(self.answer(method, path, request))).await
            }
            Some(Expectation::Signer) => {
                let call = e2b::Call { registry, token: None, method, path };
                let is_meant = e2b::is_meant(&call, &e2b::Target::Signed, &mut request).await;
                if is_meant { reply::no_content() } else { misdirected() }
            }
        }
    }
}

impl Dispatcher {
    async fn answer(&self, method: &str, path: &str, mut request: Request) -> Response {
        let (for_e2b, administrator) =
            (e2b::Target::of(path, &request.headers), &self.scopes.administrator);
        if for_e2b.is_none() && path == v1::HEALTH_PATH {
            return administrator.v1.answer(method, path, request).await;
        }
        if let Some(file) =
            console::answer(self.console, method, path).filter(|_| for_e2b.is_none())
        {
            request.discard();
            return file;
        }
        // A gateway asks each second.
        let is_poll = method == "GET" && path.starts_with(v1::node::PREFIX);
        let mut audited = self.audit.as_ref().filter(|_| !is_poll).map(|log| {
            let agent = request.headers.get(USER_AGENT).and_then(|value| value.to_str().ok());
            let redacted = for_e2b.as_ref().map(|_| e2b::redacted(path));
            Audited::begin(log, method, redacted.as_deref().unwrap_or(path), agent.unwrap_or(""))
        });
        let signed_in = match for_e2b {
            Some(_) => Ok(()),
            None => guard::refuse_pages(&request.headers)
                .and_then(|()| self.sign_ins.resolve(path, &mut request.headers)),
        };
        let found = self.scopes.of_tenant(for_e2b.as_ref(), (method, path), &mut request).await;
        let (scope, key) = found.unwrap_or_else(|| (Arc::clone(administrator), None));
        let (token, tenant) = (key.as_ref().or(self.token.as_ref()), scope.tenant.as_ref());
        if let Some(audited) = &mut audited {
            audited.tenant = tenant.map(|tenant| tenant.name().clone());
        }

        let memory = Arc::clone(&request.memory);
        let response = match for_e2b {
            Some(target) => {
                let call = e2b::Call { registry: &scope.e2b, token, method, path };
                e2b::answer(call, target, request, || scope.turn(method, path)).await
            }
            None => match signed_in.and_then(|()| guard::admit(token, &request.headers)) {
                Ok(()) => answer_v1(&scope, method, path, request).await,
                Err(error) => error.into_response(),
            },
        };
        let response = reply::within_budget(response, &memory).await;
        let response = response.unwrap_or_else(ApiError::into_response);
        scope.v1.metrics.answered(response.status());
        if let Some(tenant) = tenant {
            administrator.v1.metrics.answered_tenant(tenant.name(), response.status());
        }
        if let Some(audited) = &mut audited {
            audited.status = response.status().as_u16();
        }
        response
    }
}

async fn answer_v1(scope: &Scope, method: &str, path: &str, request: Request) -> Response {
    match scope.turn(method, path) {
        Ok(_turn) => scope.v1.answer(method, path, request).await,
        Err(error) => {
            request.discard();
            error.into_response()
        }
    }
}
