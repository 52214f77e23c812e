//! A runtime's tenants. Each has a runtime of its own, in a folder of the home.

mod tenant;

use std::collections::BTreeMap;
use std::sync::RwLock;

use futures_util::future::join_all;

pub use self::tenant::Tenant;
pub(super) use self::tenant::checked;
use self::tenant::hash;
use super::Runtime;
use crate::model::{Error, Result, Tag, TenantLimits};
use crate::records::{TenantFolder, TenantRecord};
use crate::support::blocking;

const MAX_TENANTS: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Tenants {
    by_name: RwLock<BTreeMap<Tag, Tenant>>,
    /// Held while one is made or deleted, and while all end.
    changing: tokio::sync::Mutex<()>,
}

impl Runtime {
    /// Makes a tenant, which has no key yet.
    pub async fn create_tenant(&self, name: Tag, limits: TenantLimits) -> Result<Tenant> {
        self.ensure_administrator("make tenants")?;
        let (runtime, services) = (self.clone(), self.root().services()?);
        let allowed = services.allowed();
        let record = TenantRecord::new(blocking(move || checked(limits, &allowed)).await?);
        let create = async move {
            let _alone = runtime.tenant_list().changing.lock().await;
            if runtime.tenants().len() >= MAX_TENANTS {
                return Err(Error::InvalidInput(format!(
                    "a home has at most {MAX_TENANTS} tenants"
                )));
            }
            let folder = TenantFolder::of(&runtime.config().home, &name);
            if folder.0.exists() {
                return Err(Error::TenantExists(name));
            }
            let made = folder.clone();
            blocking(move || made.create(&record)).await?;
            let opened = runtime.open_tenant(name).await;
            if opened.is_err() {
                let _ = blocking(move || folder.remove()).await;
            }
            opened
        };
        services.run_to_the_end(create).await
    }

    /// All its tenants, in the order of their names.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.tenant_list().by_name.read().unwrap().values().cloned().collect()
    }

    /// The tenant that has this name.
    pub fn tenant(&self, name: &Tag) -> Result<Tenant> {
        let found = self.tenant_list().by_name.read().unwrap().get(name).cloned();
        found.ok_or_else(|| Error::TenantNotFound(name.clone()))
    }

    /// The tenant that has a key with this token.
    pub fn tenant_with_key(&self, token: &str) -> Option<Tenant> {
        let (all, sha256) = (self.tenant_list().by_name.read().unwrap(), hash(token));
        all.values().find(|tenant| tenant.has_key(&sha256)).cloned()
    }

    /// Deletes a tenant, with its keys and secrets. Without `force`, it must have no sandbox, workspace
    /// or snapshot. With it, those are deleted too.
    pub async fn delete_tenant(&self, name: &Tag, force: bool) -> Result<()> {
        self.ensure_administrator("delete tenants")?;
        let (runtime, name) = (self.clone(), name.clone());
        let delete = async move {
            let Tenants { by_name, changing } = runtime.tenant_list();
            let _alone = changing.lock().await;
            let tenant = runtime.tenant(&name)?;
            if !force && !tenant.is_empty().await? {
                return Err(Error::TenantNotEmpty(name));
            }
            by_name.write().unwrap().remove(&name);
            tenant.destroy().await
        };
        self.root().services()?.run_to_the_end(delete).await
    }

    /// Fails with [`Error::Forbidden`] in a tenant's runtime.
    #[doc(hidden)]
    pub fn ensure_administrator(&self, to: &str) -> Result<()> {
        self.root().services()?.ensure_administrator(to)
    }

    /// Fails with [`Error::Forbidden`] in the runtime of a tenant that may not build.
    #[doc(hidden)]
    pub fn ensure_may_build(&self) -> Result<()> {
        match &self.root().services()?.tenancy {
            Some(tenancy) if !tenancy.limits().may_build => Err(Error::Forbidden(format!(
                "tenant {} may not build; the administrator can grant that, or share a snapshot",
                tenancy.name
            ))),
            _ => Ok(()),
        }
    }

    /// A tenant that cannot be opened is left as it is, and must not cost the others their sandboxes.
    pub(super) async fn open_tenants(&self, names: Vec<Tag>) {
        let open = async |name: Tag| {
            if let Err(error) = self.open_tenant(name.clone()).await {
                tracing::error!("tenant {name} is not served: {error}");
            }
        };
        join_all(names.into_iter().map(open)).await;
    }

    async fn open_tenant(&self, name: Tag) -> Result<Tenant> {
        let tenant = Tenant::open(self, name.clone()).await?;
        self.tenant_list().by_name.write().unwrap().insert(name, tenant.clone());
        Ok(tenant)
    }

    /// Returns the first error.
    pub(super) async fn end_tenants(&self, stops: bool) -> Result<()> {
        let (_alone, all) = (self.tenant_list().changing.lock().await, self.tenants());
        let ends = all.iter().map(|tenant| tenant.runtime().end_own(stops));
        join_all(ends).await.into_iter().collect()
    }
}
