//! Tenants, their keys, and the snapshots that they share.

use ureq::http::Method;

use super::{Client, Result, escape};
use crate::types::{NewKey, ShareRequest, Snapshot, Tenant, TenantRequest};

impl Client {
    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        self.get("/v1/tenants")
    }

    pub fn tenant(&self, name: &str) -> Result<Tenant> {
        self.get(&tenant_path(name, ""))
    }

    pub fn create_tenant(&self, request: &TenantRequest) -> Result<Tenant> {
        self.post("/v1/tenants", request)
    }

    pub fn update_tenant(&self, name: &str, request: &TenantRequest) -> Result<Tenant> {
        self.exchange(Method::PATCH, &tenant_path(name, ""), request)
    }

    pub fn delete_tenant(&self, name: &str, force: bool) -> Result<()> {
        self.succeed(Method::DELETE, &tenant_path(name, &format!("?force={force}")), &[]).map(drop)
    }

    pub fn create_key(&self, name: &str) -> Result<NewKey> {
        self.post(&tenant_path(name, "/keys"), &())
    }

    pub fn revoke_key(&self, name: &str, id: &str) -> Result<()> {
        let path = tenant_path(name, &format!("/keys/{}", escape(id)));
        self.succeed(Method::DELETE, &path, &[]).map(drop)
    }

    pub fn set_shared(&self, tag: &str, shared: bool) -> Result<Snapshot> {
        self.exchange(
            Method::PATCH,
            &format!("/v1/snapshots/{}", escape(tag)),
            &ShareRequest { shared },
        )
    }
}

fn tenant_path(name: &str, rest: &str) -> String {
    format!("/v1/tenants/{}{rest}", escape(name))
}
