//! The handle to one tenant: its limits and its keys.

use std::fmt;
use std::sync::{Arc, Mutex, RwLock};
use std::time::SystemTime;

use futures_util::future::join_all;
use offshoot_folder::Allowed;
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};

use crate::guest::Tenancy;
use crate::handles::Runtime;
use crate::lifecycle::SandboxMsg;
use crate::model::{Config, Error, KeyInfo, Result, Tag, TenantInfo, TenantLimits, lift};
use crate::records::{KeyRecord, TenantFolder, TenantRecord};
use crate::root::{Root, RootMsg};
use crate::support::blocking;

const MAX_KEYS: usize = 256;
const MAX_FOLDERS: usize = 64;
/// A tenant may have this part of the runtime's most BRANCHes in flight, besides those.
const BRANCH_DIVISOR: usize = 4;

/// One of those who share a home. It has its own sandboxes, tags, workspaces, secrets and events.
///
/// This handle is the administrator's. Code that acts for the tenant gets only [`Self::runtime`].
#[derive(Clone)]
pub struct Tenant(Arc<Inner>);

struct Inner {
    runtime: Runtime,
    tenancy: Arc<Tenancy>,
    folder: TenantFolder,
    keys: RwLock<Vec<KeyRecord>>,
    uid: RwLock<Option<String>>,
    /// Held while the record is changed.
    writing: Mutex<()>,
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tenant").field(self.name()).finish()
    }
}

/// A new tenant is not equal to a deleted one of the same name.
impl PartialEq for Tenant {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Tenant {
    pub(super) async fn open(owner: &Runtime, name: Tag) -> Result<Self> {
        let (host, folder) = (owner.config(), TenantFolder::of(&owner.config().home, &name));
        let reader = folder.clone();
        let TenantRecord { limits, keys, uid, .. } = blocking(move || reader.read()).await?;
        let max_branches = host.max_branches.div_ceil(BRANCH_DIVISOR);
        let config = Config { home: folder.0.clone(), max_branches, ..host.clone() };
        let tenancy = Tenancy::new(name, limits);
        let root = Root::start_for_tenant(&config, owner.root(), Arc::clone(&tenancy)).await?;
        let (runtime, keys) = (Runtime::new(root, config)?, RwLock::new(keys));
        Ok(Self(Arc::new(Inner {
            runtime,
            tenancy,
            folder,
            keys,
            uid: uid.into(),
            writing: Mutex::new(()),
        })))
    }

    /// Its name.
    pub fn name(&self) -> &Tag {
        &self.0.tenancy.name
    }

    /// A runtime that has only the tenant's own things and the shared snapshots, and holds it to its
    /// limits. It ends with the administrator's.
    pub fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// What is known of it now.
    pub fn info(&self) -> TenantInfo {
        let Inner { tenancy, keys, .. } = &*self.0;
        TenantInfo {
            name: self.name().clone(),
            limits: TenantLimits::clone(&tenancy.limits()),
            sandboxes: tenancy.sandboxes.used(),
            memory_mib: tenancy.memory_mib.used(),
            store_mib: tenancy.stored.used_mib(),
            keys: keys.read().unwrap().iter().map(|key| key.info.clone()).collect(),
        }
    }

    /// Changes its limits. A narrower egress cuts connections at once. The others end nothing, and hold
    /// for what it asks from now on.
    pub async fn update(
        &self,
        change: impl FnOnce(&mut TenantLimits) + Send + 'static,
    ) -> Result<()> {
        let (tenant, services) = (self.clone(), self.runtime().root().services()?);
        let allowed = Arc::clone(&services.host_allowed);
        let update = async move {
            let change = move |record: &mut TenantRecord| {
                change(&mut record.limits);
                record.limits = checked(record.limits.clone(), &allowed)?;
                Ok(())
            };
            tenant.change(change).await?;
            let all = tenant.runtime().root().ask(RootMsg::EverySandbox).await?;
            join_all(all.iter().map(|sandbox| sandbox.mailbox.ask(SandboxMsg::NarrowNetwork)))
                .await;
            Ok(())
        };
        services.run_to_the_end(update).await
    }

    /// Makes a key, and returns its token, which cannot be had again.
    pub async fn create_key(&self) -> Result<(KeyInfo, String)> {
        let (id, token) = (format!("key-{}", random::<6>()?), random::<32>()?);
        let key =
            KeyRecord { info: KeyInfo { id, created_at: SystemTime::now() }, sha256: hash(&token) };
        let info = key.info.clone();
        let add = move |record: &mut TenantRecord| {
            if record.keys.len() >= MAX_KEYS {
                return Err(Error::InvalidInput(format!("a tenant has at most {MAX_KEYS} keys")));
            }
            record.keys.push(key);
            Ok(())
        };
        self.change(add).await.map(|()| (info, token))
    }

    /// From now on its token opens nothing. Requests and streams that it has begun go on.
    pub async fn revoke_key(&self, id: &str) -> Result<()> {
        let (id, name) = (id.to_owned(), self.name().clone());
        self.change(move |record| {
            let found = record.keys.extract_if(.., |key| key.info.id == id).next();
            found
                .map(drop)
                .ok_or_else(|| Error::NotFound(format!("tenant {name} has no key {id:?}")))
        })
        .await
    }

    /// That of the Kubernetes resource which it stands for, if any.
    #[doc(hidden)]
    pub fn uid(&self) -> Option<String> {
        self.0.uid.read().unwrap().clone()
    }

    /// Has it stand for a Kubernetes resource, with that one's keys. Each is an id, a time and a SHA-256.
    #[doc(hidden)]
    pub async fn stand_for(
        &self,
        uid: String,
        keys: Vec<(String, SystemTime, String)>,
    ) -> Result<()> {
        let record =
            |(id, created_at, sha256)| KeyRecord { info: KeyInfo { id, created_at }, sha256 };
        self.change(move |own| {
            own.uid = Some(uid);
            own.keys = keys.into_iter().map(record).collect();
            Ok(())
        })
        .await
    }

    /// The time that this takes tells only of a hash.
    pub(super) fn has_key(&self, sha256: &str) -> bool {
        self.0.keys.read().unwrap().iter().any(|key| key.sha256 == sha256)
    }

    /// A change takes effect only once it is durable.
    async fn change(
        &self,
        change: impl FnOnce(&mut TenantRecord) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let tenant = self.clone();
        blocking(move || {
            let Inner { runtime, tenancy, folder, keys, uid, writing } = &*tenant.0;
            let _alone = writing.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            // Once it is deleted, the folder may be another's.
            runtime.root().services()?;
            let mut record = TenantRecord::new(TenantLimits::clone(&tenancy.limits()));
            record.keys = keys.read().unwrap().clone();
            record.uid = uid.read().unwrap().clone();
            change(&mut record)?;
            folder.write(&record)?;
            tenancy.set_limits(record.limits);
            *keys.write().unwrap() = record.keys;
            *uid.write().unwrap() = record.uid;
            Ok(())
        })
        .await
    }

    pub(super) async fn is_empty(&self) -> Result<bool> {
        let snapshots = self.runtime().snapshots().await?;
        Ok(self.runtime().root().ask(RootMsg::EverySandbox).await?.is_empty()
            && snapshots.iter().all(|snapshot| snapshot.info().shared))
    }

    pub(super) async fn destroy(self) -> Result<()> {
        // A shutdown would first save the workspaces.
        let all = self.runtime().root().ask(RootMsg::EverySandbox).await.unwrap_or_default();
        join_all(all.iter().map(|sandbox| sandbox.ask(SandboxMsg::Delete))).await;
        self.runtime().shutdown().await;
        blocking(move || {
            let _alone = self.0.writing.lock();
            self.0.folder.remove()
        })
        .await
    }
}

/// Its folders become real paths, so that no link that a guest makes later can move them.
pub fn checked(mut limits: TenantLimits, allowed: &Allowed) -> Result<TenantLimits> {
    limits.check()?;
    if limits.folders.len() > MAX_FOLDERS {
        return Err(Error::InvalidInput(format!("there are more than {MAX_FOLDERS} folders")));
    }
    for folder in &mut limits.folders {
        *folder = allowed.real_folder(folder).map_err(lift)?;
    }
    Ok(limits)
}

/// A token has 256 random bits, so a slow hash would add nothing.
pub(super) fn hash(token: &str) -> String {
    format!("{:x}", Sha256::digest(token))
}

fn random<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0u8; BYTES];
    getrandom(&mut bytes[..], GetRandomFlags::empty())
        .map_err(|error| Error::Storage(format!("cannot get entropy for a key: {error}")))?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}
