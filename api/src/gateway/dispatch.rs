//! What happens to every request: it is logged, admitted, counted, and passed to its API.

use std::sync::Arc;

use warp::Reply;
use warp::http::header::USER_AGENT;
use warp::reply::{Response, with_header};

use super::console::{self, ConsoleFiles};
use super::scopes::{Scope, Scopes};
use crate::http::audit::{AuditLog, Audited};
use crate::http::server::Responder;
use crate::http::sign_in::SignIns;
use crate::http::{ApiError, Request, guard, reply};
use crate::types::ErrorCode;
use crate::v1::node::{Expectation, FromGateway, TENANT, TimedUse, USE, misdirected, to_header};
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
        let FromGateway { expectation, tenant, use_elsewhere } =
            FromGateway::take(&mut request.headers, self.token.as_ref());
        let named = match self.scopes.named(tenant.as_ref()).await {
            Ok(named) => named,
            Err(error) => {
                request.discard();
                return error.into_response();
            }
        };
        let (node, own) = (
            &self.scopes.administrator.v1,
            &named.as_ref().unwrap_or(&self.scopes.administrator).v1,
        );
        use_elsewhere.into_iter().for_each(|used| own.runtime.as_node().set_use_elsewhere(used));
        let answer = |request| Box::pin(self.answer(named.clone(), method, path, request));
        let mut response = match expectation {
            None => answer(request).await,
            Some(Expectation::Sandbox(id)) => own.answer_for_sandbox(&id, answer(request)).await,
            Some(Expectation::Snapshot(tag)) => {
                node.answer_for_snapshot(own, &tag, answer(request)).await
            }
            Some(Expectation::Signer) => self.name_signer(method, path, request).await,
        };
        if let Some(used) = own.runtime.as_node().tenant_use() {
            response.headers_mut().insert(USE, to_header(&TimedUse::now(used)));
        }
        response
    }
}

impl Dispatcher {
    async fn name_signer(&self, method: &str, path: &str, mut request: Request) -> Response {
        let Some(target) = e2b::Target::of(path, &request.headers) else { return misdirected() };
        let call =
            e2b::Call { registry: &self.scopes.administrator.e2b, token: None, method, path };
        if e2b::is_meant(&call, &target, &mut request).await {
            return reply::no_content();
        }
        let found = self.scopes.of_tenant(Some(&target), (method, path), &mut request).await;
        match found.and_then(|(scope, _)| scope.tenant.clone()) {
            Some(tenant) => {
                with_header(reply::no_content(), TENANT, tenant.name().as_str()).into_response()
            }
            None => misdirected(),
        }
    }

    /// `named` is the tenant's scope that a cluster's gateway has named.
    async fn answer(
        &self,
        named: Option<Arc<Scope>>,
        method: &str,
        path: &str,
        mut request: Request,
    ) -> Response {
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
        let found = match named {
            Some(scope) => Some(self.scopes.with_key(scope, for_e2b.as_ref(), &request)),
            None => self.scopes.of_tenant(for_e2b.as_ref(), (method, path), &mut request).await,
        };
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
                Ok(()) if key.is_some() && path.starts_with(v1::node::PREFIX) => {
                    request.discard();
                    let why = "only the administrator may act as a gateway";
                    ApiError::new(ErrorCode::Forbidden, why).into_response()
                }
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
