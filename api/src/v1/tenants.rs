//! The routes for tenants, their keys, and the snapshots that they share. A tenant can only see itself.

use std::path::PathBuf;
use std::time::Duration;

use offshoot::{Tag, Tenant, TenantInfo, TenantLimits};
use warp::http::StatusCode;

use super::options::{describe_egress, egress};
use super::{Call, snapshots, unix_seconds};
use crate::http::reply::{json, no_content};
use crate::http::{self, ApiError, Outcome};
use crate::types::{
    self, DeleteTenantQuery, Key, NewKey, Quota, QuotaUse, ShareRequest, TenantRequest,
};

pub async fn list_tenants(call: &mut Call) -> Outcome {
    let all = call.runtime().tenants().into_iter().chain(call.api.tenant.clone());
    http::json::list(StatusCode::OK, &call.request.memory, all.map(|it| describe(&it)))
}

pub async fn get_tenant(call: &mut Call) -> Outcome {
    let name: Tag = call.param("name").parse()?;
    let own = call.api.tenant.clone().filter(|own| *own.name() == name);
    let tenant = own.map_or_else(|| call.runtime().tenant(&name), Ok)?;
    Ok(json(StatusCode::OK, &describe(&tenant)))
}

pub async fn create_tenant(call: &mut Call) -> Outcome {
    call.runtime().ensure_administrator("make tenants")?;
    let mut request: TenantRequest = call.request.json().await?;
    let name = request.name.take().ok_or_else(|| ApiError::invalid_body("missing field `name`"))?;
    let mut limits = TenantLimits::default();
    change(request)?(&mut limits);
    let tenant = call.runtime().create_tenant(name.parse()?, limits).await?;
    Ok(json(StatusCode::CREATED, &describe(&tenant)))
}

pub async fn update_tenant(call: &mut Call) -> Outcome {
    let tenant = managed(call)?;
    let request: TenantRequest = call.request.json().await?;
    if request.name.as_ref().is_some_and(|name| name != tenant.name().as_str()) {
        return Err(ApiError::invalid_input("a tenant cannot be renamed"));
    }
    tenant.update(change(request)?).await?;
    Ok(json(StatusCode::OK, &describe(&tenant)))
}

pub async fn delete_tenant(call: &mut Call) -> Outcome {
    let DeleteTenantQuery { force } = call.request.query()?;
    call.runtime().delete_tenant(&call.param("name").parse()?, force).await?;
    Ok(no_content())
}

pub async fn create_key(call: &mut Call) -> Outcome {
    let (key, token) = managed(call)?.create_key().await?;
    Ok(json(StatusCode::CREATED, &NewKey { id: key.id, token }))
}

pub async fn delete_key(call: &mut Call) -> Outcome {
    managed(call)?.revoke_key(call.param("key")).await?;
    Ok(no_content())
}

pub async fn update_snapshot(call: &mut Call) -> Outcome {
    let ShareRequest { shared } = call.request.json().await?;
    let snapshot = call.snapshot().await?;
    snapshot.set_shared(shared).await?;
    Ok(json(StatusCode::OK, &snapshots::describe(&snapshot)))
}

/// Finds the tenant that the path names, for the administrator.
fn managed(call: &Call) -> Result<Tenant, ApiError> {
    call.runtime().ensure_administrator("change tenants and their keys")?;
    Ok(call.runtime().tenant(&call.param("name").parse()?)?)
}

/// The limits of a new tenant that is asked for with this body.
pub fn limits_of(body: serde_json::Value) -> Result<TenantLimits, ApiError> {
    let mut limits = TenantLimits::default();
    change(serde_json::from_value(body).map_err(ApiError::invalid_body)?)?(&mut limits);
    Ok(limits)
}

fn change(request: TenantRequest) -> Result<impl FnOnce(&mut TenantLimits) + Send, ApiError> {
    let network = request.network.unwrap_or_default();
    if network.bandwidth_mbps.is_some() {
        return Err(ApiError::invalid_input("network: a tenant has no limit on bandwidth"));
    }
    let egress = egress(&network)?;
    let ttl = |secs: u64| Some(Duration::from_secs(secs)).filter(|ttl| !ttl.is_zero());
    Ok(move |limits: &mut TenantLimits| {
        if let Some(Quota { sandboxes, memory_mib, store_mib }) = request.quota {
            (limits.sandboxes, limits.memory_mib, limits.store_mib) =
                (sandboxes, memory_mib, store_mib);
        }
        limits.default_ttl = request.default_ttl_secs.map_or(limits.default_ttl, ttl);
        limits.max_ttl = request.max_ttl_secs.map_or(limits.max_ttl, ttl);
        limits.may_build = request.may_build.unwrap_or(limits.may_build);
        if let Some(egress) = egress {
            limits.egress = egress;
        }
        if let Some(folders) = request.folders {
            limits.folders = folders.into_iter().map(PathBuf::from).collect();
        }
    })
}

fn describe(tenant: &Tenant) -> types::Tenant {
    let TenantInfo { name, limits, sandboxes, memory_mib, store_mib, keys, .. } = tenant.info();
    let keys = keys.into_iter();
    types::Tenant {
        name: name.to_string(),
        quota: Quota {
            sandboxes: limits.sandboxes,
            memory_mib: limits.memory_mib,
            store_mib: limits.store_mib,
        },
        used: QuotaUse { sandboxes, memory_mib, store_mib },
        default_ttl_secs: limits.default_ttl.map(|ttl| ttl.as_secs()),
        max_ttl_secs: limits.max_ttl.map(|ttl| ttl.as_secs()),
        network: describe_egress(limits.egress),
        folders: limits.folders.iter().map(|folder| folder.display().to_string()).collect(),
        may_build: limits.may_build,
        keys: keys
            .map(|it| Key { id: it.id, created_at_unix: unix_seconds(it.created_at) })
            .collect(),
    }
}
