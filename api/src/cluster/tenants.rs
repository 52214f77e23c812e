//! The tenants at a gateway. Each has a [`Cluster`] of its own over the same nodes, as it has a runtime
//! of its own on each of them. So no index, event or claim is ever shared between two tenants.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use offshoot::Tag;
use sha2::{Digest, Sha256};

use super::Cluster;
use super::usage::Usage;
use crate::v1::node::Settings;

pub struct Tenancy {
    pub name: Tag,
    pub uid: String,
    pub usage: Usage,
    administrator: Weak<Cluster>,
}

pub fn hash_of_key(key: &str) -> String {
    format!("{:x}", Sha256::digest(key))
}

impl Cluster {
    /// The administrator's cluster, which alone asks the nodes how they are.
    pub fn administrator(self: &Arc<Self>) -> Arc<Self> {
        let own = self.tenancy.as_ref().and_then(|tenancy| tenancy.administrator.upgrade());
        own.unwrap_or_else(|| Arc::clone(self))
    }

    /// This cluster, and those of its tenants.
    pub fn scopes(self: &Arc<Self>) -> Vec<Arc<Self>> {
        [self].into_iter().chain(self.tenants.read().unwrap().values()).cloned().collect()
    }

    pub fn tenant(&self, name: &Tag) -> Option<Arc<Self>> {
        self.tenants.read().unwrap().get(name).cloned()
    }

    /// The administrator's cluster, if this is a tenant's, has no such tag, and may use a shared one.
    pub fn sharer_of(self: &Arc<Self>, tag: &Tag) -> Option<Arc<Self>> {
        self.tenancy.as_ref().filter(|_| self.index().holders(tag).is_none())?;
        let administrator = self.administrator();
        let is_shared = administrator.index().holders(tag)?.latest()?.is_shared;
        is_shared.then_some(administrator)
    }

    /// Like [`Self::sharer_of`], but it first asks the nodes.
    pub async fn find_sharer(self: &Arc<Self>, tag: &Tag) -> Option<Arc<Self>> {
        self.tenancy.as_ref()?;
        self.administrator().find(tag).await.ok()?;
        self.sharer_of(tag)
    }

    /// Has a cluster for each of these tenants and for no other. The nodes have them already.
    pub async fn keep_tenants(self: &Arc<Self>, settings: &Settings) {
        let (mut tried, is_gone) = (Vec::new(), |name: &Tag, scope: &mut Arc<Self>| {
            settings.tenants.get(name).map(|it| &it.uid) != scope.tenancy.as_ref().map(|it| &it.uid)
        });
        {
            let mut tenants = self.tenants.write().unwrap();
            for (_, gone) in tenants.extract_if(.., is_gone) {
                gone.end();
                gone.nodes.iter().for_each(|(_, node)| node.disconnect());
            }
            for (name, wanted) in &settings.tenants {
                tenants.entry(name.clone()).or_insert_with(|| {
                    let tenancy = Tenancy {
                        name: name.clone(),
                        uid: wanted.uid.clone(),
                        usage: Usage::default(),
                        administrator: Arc::downgrade(self),
                    };
                    let store = self.store.as_ref().map(|store| store.of_tenant(&wanted.uid));
                    let scope =
                        Self::new(Arc::clone(&self.options), store, Some(Arc::new(tenancy)));
                    tried.extend(self.nodes.iter().map(|(_, node)| scope.add_member(&node.member)));
                    scope
                });
            }
        }
        join_all(tried).await;
    }
}
