//! Whose request this is. The administrator and each tenant have APIs of their own, over their own runtime.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use offshoot::{Runtime, Tag, Tenant};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::http::sign_in::SignIns;
use crate::http::{ApiError, Request};
use crate::types::Accel;
use crate::{Token, e2b, v1};

/// A tenant may have this part of the daemon's most requests in flight, besides the administrator's.
const REQUEST_DIVISOR: u32 = 4;

#[derive(Clone)]
pub struct Settings {
    pub accel: Accel,
    pub chaos: bool,
    pub serves_tls: bool,
    pub max_requests: u32,
    pub sign_ins: Arc<SignIns>,
}

pub struct Scope {
    pub tenant: Option<Tenant>,
    pub v1: Arc<v1::Api>,
    pub e2b: Arc<e2b::Registry>,
    max_requests: u32,
    /// One for each request that may be in flight.
    turns: Semaphore,
}

impl Scope {
    async fn open(runtime: &Runtime, tenant: Option<Tenant>, settings: Settings) -> Arc<Self> {
        let Settings { accel, chaos, serves_tls, max_requests, sign_ins } = settings;
        Arc::new(Self {
            v1: v1::Api::open(runtime.clone(), tenant.clone(), accel, chaos, sign_ins).await,
            e2b: e2b::Registry::open(runtime.clone(), serves_tls).await,
            tenant,
            max_requests,
            turns: Semaphore::new(max_requests as usize),
        })
    }

    /// Requests that hang must not keep anyone from seeing that, or from ending their sandboxes or
    /// the daemon. So those requests need no turn, and neither do those by which a cluster's gateway sees that it lives.
    pub fn turn(&self, method: &str, path: &str) -> Result<Option<SemaphorePermit<'_>>, ApiError> {
        let is_gateways = path.starts_with(v1::node::PREFIX);
        if method == "DELETE" || is_gateways || ["/metrics", "/v1/stop"].contains(&path) {
            return Ok(None);
        }
        self.turns.try_acquire().map(Some).map_err(|_| {
            let most = self.max_requests;
            ApiError::busy(format!("too many requests are in flight: the most is {most}"))
        })
    }
}

pub struct Scopes {
    runtime: Runtime,
    settings: Settings,
    pub administrator: Arc<Scope>,
    /// Each is opened at its first request.
    tenants: Mutex<HashMap<Tag, Arc<Scope>>>,
}

impl Scopes {
    pub async fn open(runtime: Runtime, settings: Settings) -> Self {
        let administrator = Scope::open(&runtime, None, settings.clone()).await;
        Self { runtime, settings, administrator, tenants: Mutex::default() }
    }

    /// Returns the tenant's scope, and the key if that is what has led to it. Every other request is for
    /// the administrator's scope to admit or refuse.
    pub async fn of_tenant(
        &self,
        target: Option<&e2b::Target>,
        (method, path): (&str, &str),
        request: &mut Request,
    ) -> Option<(Arc<Scope>, Option<Token>)> {
        if let Some((tenant, key)) = self.offered_key(target, request) {
            return Some((self.scope(tenant).await, Some(key)));
        }
        // These carry no key, but a sandbox's id or a signature.
        let target = target.filter(|target| target.may_need_no_key(method))?;
        for tenant in self.runtime.tenants() {
            let scope = self.scope(tenant).await;
            let call = e2b::Call { registry: &scope.e2b, token: None, method, path };
            if e2b::is_meant(&call, target, request).await {
                return Some((scope, None));
            }
        }
        None
    }

    /// The scope of the tenant that a cluster's gateway has named, if it has named one.
    pub async fn named(&self, tenant: Option<&Tag>) -> Result<Option<Arc<Scope>>, ApiError> {
        let Some(name) = tenant else { return Ok(None) };
        Ok(Some(self.scope(self.runtime.tenant(name)?).await))
    }

    /// Like [`Self::of_tenant`], for a scope that a gateway has named. Another tenant's key does not open it.
    pub fn with_key(
        &self,
        scope: Arc<Scope>,
        target: Option<&e2b::Target>,
        request: &Request,
    ) -> (Arc<Scope>, Option<Token>) {
        let own =
            self.offered_key(target, request).filter(|(it, _)| Some(it) == scope.tenant.as_ref());
        (scope, own.map(|(_, key)| key))
    }

    fn offered_key(
        &self,
        target: Option<&e2b::Target>,
        request: &Request,
    ) -> Option<(Tenant, Token)> {
        let key = e2b::Target::offered_key(target, &request.headers)?;
        Some((self.runtime.tenant_with_key(key)?, Token::new(key).ok()?))
    }

    async fn scope(&self, tenant: Tenant) -> Arc<Scope> {
        let is_its = |scope: &&Arc<Scope>| scope.tenant.as_ref() == Some(&tenant);
        if let Some(scope) = self.tenants.lock().unwrap().get(tenant.name()).filter(is_its) {
            return Arc::clone(scope);
        }
        let max_requests = self.settings.max_requests.div_ceil(REQUEST_DIVISOR);
        let settings = Settings { max_requests, ..self.settings.clone() };
        let new = Scope::open(tenant.runtime(), Some(tenant.clone()), settings).await;
        let mut all = self.tenants.lock().unwrap();
        all.retain(|name, scope| self.runtime.tenant(name).ok() == scope.tenant);
        if self.runtime.tenant(tenant.name()).ok().as_ref() != Some(&tenant) {
            // It was deleted just now, and its runtime will say that it has ended.
            return new;
        }
        Arc::clone(all.entry(tenant.name().clone()).or_insert(new))
    }
}
