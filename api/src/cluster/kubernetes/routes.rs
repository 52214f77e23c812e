//! The routes that change tenants, keys and secrets. A node checks the request, Kubernetes keeps it, and the
//! reply comes once the nodes have it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use offshoot::node::{HeldSandbox, HeldTag};
use offshoot::{Error, Tag};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use warp::http::StatusCode;

use super::settings::{SECRET_LABEL, secret_of, tenant_of};
use super::{Kubernetes, call, resource, unless_conflict};
use crate::cluster::Cluster;
use crate::cluster::tenants::hash_of_key;
use crate::e2b::random;
use crate::http::reply::{json, no_content};
use crate::http::{ApiError, Outcome, Request};
use crate::types::{self, DeleteTenantQuery, NewKey, QuotaUse, SecretRequest, TenantRequest};
use crate::v1::network::read_secret;
use crate::v1::node::{SecretSettings, Settings};

const MAX_TENANTS: usize = 1024;
const MAX_KEYS: usize = 256;
const MAX_SECRETS: usize = 4096;

/// The fields that a request sets.
fn fields_of(request: &TenantRequest) -> Map<String, Value> {
    let mut fields = json!(request).as_object().cloned().unwrap_or_default();
    fields.remove("name");
    for object in fields.values_mut().filter_map(Value::as_object_mut) {
        object.retain(|_, value| !value.is_null());
    }
    fields.retain(|name, value| !value.is_null() && (name != "network" || *value != json!({})));
    fields
}

async fn check(cluster: &Arc<Cluster>, settings: Settings) -> Result<(), ApiError> {
    let cluster = cluster.administrator();
    cluster.nodes[cluster.any_node()?].call("POST", "settings/check", &settings).await
}

async fn check_tenant(cluster: &Arc<Cluster>, resource: &DynamicObject) -> Result<(), ApiError> {
    let mut resource = resource.clone();
    resource.metadata.uid.get_or_insert_default();
    check(
        cluster,
        Settings { tenants: tenant_of(&resource).into_iter().collect(), ..Settings::default() },
    )
    .await
}

impl Cluster {
    /// As a node has them, with what they take on all nodes. A tenant sees only itself.
    pub async fn describe_tenants(self: &Arc<Self>) -> Result<Vec<types::Tenant>, ApiError> {
        let administrator = self.administrator();
        self.read_reports().await;
        let reply = self.nodes[self.any_node()?].ask("GET", "/v1/tenants".into()).await?;
        let mut all: Vec<types::Tenant> = reply.json().await?;
        all.retain_mut(|shown| {
            let scope = shown.name.parse().ok().and_then(|name| administrator.tenant(&name));
            let Some(used) = scope.and_then(|it| Some(it.tenancy.as_ref()?.usage.total())) else {
                return false;
            };
            shown.used = QuotaUse {
                sandboxes: used.sandboxes,
                memory_mib: used.memory_mib,
                store_mib: used.store_mib,
            };
            true
        });
        Ok(all)
    }

    pub async fn show_tenant(self: &Arc<Self>, name: &Tag, status: StatusCode) -> Outcome {
        let found = self.describe_tenants().await?.into_iter().find(|it| it.name == name.as_str());
        Ok(json(status, &found.ok_or_else(|| Error::TenantNotFound(name.clone()))?))
    }

    async fn is_empty(&self) -> Result<bool, ApiError> {
        let began = Instant::now();
        let sandboxes = self.gather::<HeldSandbox>("/v1/node/sandboxes").await?;
        let tags = self.gather::<HeldTag>("/v1/node/tags").await?;
        self.ensure_absent("a thing of this tenant's", began)?;
        Ok(sandboxes.iter().all(|(_, all)| all.is_empty())
            && tags.iter().all(|(_, all)| all.is_empty()))
    }
}

impl Kubernetes {
    pub async fn create_tenant(&self, cluster: &Arc<Cluster>, request: &mut Request) -> Outcome {
        let request: TenantRequest = request.json().await?;
        let name =
            request.name.as_ref().ok_or_else(|| ApiError::invalid_body("missing field `name`"))?;
        let (name, spec): (Tag, _) = (name.parse()?, json!({ "spec": fields_of(&request) }));
        if self.settings().tenants.len() >= MAX_TENANTS {
            return Err(ApiError::invalid_input(format!(
                "a cluster has at most {MAX_TENANTS} tenants"
            )));
        }
        let new = DynamicObject::new(name.as_str(), &resource("Tenant")).data(spec);
        check_tenant(cluster, &new).await?;
        let created =
            unless_conflict(call(self.tenants.create(&PostParams::default(), &new)).await)?;
        created.ok_or_else(|| Error::TenantExists(name.clone()))?;
        self.spread_settings(cluster).await?;
        cluster.show_tenant(&name, StatusCode::CREATED).await
    }

    async fn tenant(&self, name: &Tag) -> Result<DynamicObject, ApiError> {
        let found = call(self.tenants.get_opt(name.as_str())).await?;
        Ok(found.ok_or_else(|| Error::TenantNotFound(name.clone()))?)
    }

    /// A key is revoked whatever else is wrong with the tenant, so only new limits are checked.
    async fn change_tenant(
        &self,
        cluster: &Arc<Cluster>,
        name: &Tag,
        changes_limits: bool,
        change: impl Fn(&mut Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        loop {
            let mut resource = self.tenant(name).await?;
            change(&mut resource.data["spec"])?;
            if changes_limits {
                check_tenant(cluster, &resource).await?;
            }
            let written =
                call(self.tenants.replace(name.as_str(), &PostParams::default(), &resource)).await;
            if unless_conflict(written)?.is_some() {
                return self.spread_settings(cluster).await;
            }
        }
    }

    pub async fn update_tenant(
        &self,
        cluster: &Arc<Cluster>,
        name: &Tag,
        request: &mut Request,
    ) -> Outcome {
        let request: TenantRequest = request.json().await?;
        if request.name.as_ref().is_some_and(|new| new != name.as_str()) {
            return Err(ApiError::invalid_input("a tenant cannot be renamed"));
        }
        let change = |spec: &mut Value| {
            fields_of(&request).into_iter().for_each(|(field, value)| spec[field] = value);
            Ok(())
        };
        self.change_tenant(cluster, name, true, change).await?;
        cluster.show_tenant(name, StatusCode::OK).await
    }

    pub async fn delete_tenant(
        &self,
        cluster: &Arc<Cluster>,
        name: &Tag,
        request: &Request,
    ) -> Outcome {
        let DeleteTenantQuery { force } = request.query()?;
        self.spread_settings(cluster).await?;
        let scope = cluster.tenant(name).ok_or_else(|| Error::TenantNotFound(name.clone()))?;
        if !force && !scope.is_empty().await? {
            return Err(Error::TenantNotEmpty(name.clone()).into());
        }
        call(self.tenants.delete_opt(name.as_str(), &DeleteParams::default())).await?;
        self.spread_settings(cluster).await.map(|()| no_content())
    }

    pub async fn create_key(&self, cluster: &Arc<Cluster>, name: &Tag) -> Outcome {
        let (id, token) = (format!("key-{}", random::<6>()), random::<32>());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let add = |spec: &mut Value| {
            let mut keys = spec["keys"].as_array().cloned().unwrap_or_default();
            if keys.len() >= MAX_KEYS {
                return Err(ApiError::invalid_input(format!(
                    "a tenant has at most {MAX_KEYS} keys"
                )));
            }
            keys.push(json!({ "id": id, "sha256": hash_of_key(&token), "created_at_unix": now }));
            spec["keys"] = keys.into();
            Ok(())
        };
        self.change_tenant(cluster, name, false, add).await?;
        Ok(json(StatusCode::CREATED, &NewKey { id, token }))
    }

    pub async fn delete_key(&self, cluster: &Arc<Cluster>, name: &Tag, id: &str) -> Outcome {
        let remove = |spec: &mut Value| {
            let found = spec["keys"]
                .as_array_mut()
                .and_then(|all| all.extract_if(.., |key| key["id"] == id).next());
            Ok(found
                .map(drop)
                .ok_or_else(|| Error::NotFound(format!("tenant {name} has no key {id:?}")))?)
        };
        self.change_tenant(cluster, name, false, remove).await.map(|()| no_content())
    }

    /// The objects of the caller's secrets, with the secrets' names.
    async fn secrets_of(&self, scope: &Cluster) -> Result<Vec<(String, Secret)>, ApiError> {
        let all = call(self.secrets.list(&ListParams::default().labels(SECRET_LABEL))).await?;
        let (settings, tenant) =
            (self.settings(), scope.tenancy.as_ref().map(|it| it.name.clone()));
        let own =
            |object: &Secret| secret_of(object, &settings.tenants).filter(|it| it.tenant == tenant);
        Ok(all.into_iter().filter_map(|object| Some((own(&object)?.name, object))).collect())
    }

    pub async fn set_secret(
        &self,
        scope: &Arc<Cluster>,
        name: &str,
        request: &mut Request,
    ) -> Outcome {
        let SecretRequest { value, hosts } = read_secret(request).await?;
        let mut data =
            vec![("name", name.into()), ("value", value.clone()), ("hosts", hosts.join("\n"))];
        data.extend(scope.tenancy.as_ref().map(|it| ("tenant", it.name.to_string())));
        let secret =
            SecretSettings { tenant: None, name: name.into(), value, hosts, updated_at_unix: 0 };
        check(scope, Settings { secrets: vec![secret], ..Settings::default() }).await?;
        loop {
            let mut all = self.secrets_of(scope).await?;
            // Of two objects for one secret, the last counts.
            let old = all.iter().rposition(|(other, _)| other == name).map(|at| all.remove(at).1);
            if all.len() >= MAX_SECRETS {
                return Err(ApiError::invalid_input(format!(
                    "there can be at most {MAX_SECRETS} secrets"
                )));
            }
            let mut object = old.unwrap_or_else(|| new_secret(scope, name));
            object.data = Some(
                data.iter()
                    .map(|(key, text)| (key.to_string(), ByteString(text.clone().into())))
                    .collect(),
            );
            let written = match object.resource_version() {
                Some(_) => {
                    call(self.secrets.replace(&object.name_any(), &PostParams::default(), &object))
                        .await
                }
                None => call(self.secrets.create(&PostParams::default(), &object)).await,
            };
            match written {
                // Another request has set it meanwhile.
                Err(error)
                    if error.status == StatusCode::CONFLICT
                        && self.secrets_of(scope).await?.iter().any(|it| it.0 == name) => {}
                written => break written.map(drop)?,
            }
        }
        self.spread_settings(&scope.administrator()).await?;
        let reply = scope.nodes[scope.any_node()?].ask("GET", "/v1/secrets".into()).await?;
        let shown =
            reply.json::<Vec<types::Secret>>().await?.into_iter().find(|it| it.name == name);
        Ok(json(StatusCode::OK, &shown.ok_or_else(|| Error::SecretNotFound(name.into()))?))
    }

    pub async fn delete_secret(&self, scope: &Arc<Cluster>, name: &str) -> Outcome {
        let mut all = self.secrets_of(scope).await?;
        all.retain(|(other, _)| other == name);
        all.first().ok_or_else(|| Error::SecretNotFound(name.into()))?;
        for (_, object) in all {
            call(self.secrets.delete_opt(&object.name_any(), &DeleteParams::default())).await?;
        }
        self.spread_settings(&scope.administrator()).await.map(|()| no_content())
    }
}

/// A secret's name may have capitals and underscores, which an object's may not. A tenant's goes with its tenant.
fn new_secret(scope: &Cluster, name: &str) -> Secret {
    let (mut object, uid) = (Secret::default(), scope.tenancy.as_ref().map_or("", |it| &it.uid));
    let hash = format!("{:x}", Sha256::digest(format!("{uid}/{name}")));
    object.metadata.name = Some(format!("offshoot-secret-{}", &hash[..24]));
    object.labels_mut().insert(SECRET_LABEL.into(), "true".into());
    object.owner_references_mut().extend(scope.tenancy.as_ref().map(|tenancy| OwnerReference {
        api_version: resource("Tenant").api_version,
        kind: "Tenant".into(),
        name: tenancy.name.to_string(),
        uid: tenancy.uid.clone(),
        ..OwnerReference::default()
    }));
    object
}
