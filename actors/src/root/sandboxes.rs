//! The root's registry of sandboxes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::{Batch, BatchRequest};
use crate::guest::Services;
use crate::lifecycle::{InitialState, MovedState, Notice, SandboxMsg, SandboxRef, Status};
use crate::model::{Error, Result, SandboxFilter, SandboxId, StateOwner, Tag};
use crate::support::Sender;

/// The most failed sandboxes that are kept for their errors and consoles.
const MAX_FAILED: usize = 256;

pub struct Sandboxes {
    services: Arc<Services>,
    notify: Sender<Notice>,
    by_id: BTreeMap<SandboxId, SandboxRef>,
    workspaces: BTreeMap<Tag, SandboxId>,
    /// The tags that are reserved for saved states, whether they are listed now or not.
    state_tags: HashMap<Tag, SandboxId>,
    /// The oldest is first.
    failed: VecDeque<SandboxId>,
}

impl Sandboxes {
    pub fn new(services: &Arc<Services>, notify: Sender<Notice>) -> Self {
        Self {
            services: Arc::clone(services),
            notify,
            by_id: BTreeMap::new(),
            workspaces: BTreeMap::new(),
            state_tags: HashMap::new(),
            failed: VecDeque::new(),
        }
    }

    pub fn add(&mut self, initial: InitialState) -> SandboxRef {
        let sandbox = SandboxRef::new(&self.services, &self.notify, initial);
        let (id, profile) = (&sandbox.id, sandbox.profile());
        self.workspaces.extend(profile.workspace.as_ref().map(|it| (it.name.clone(), id.clone())));
        self.state_tags.extend(profile.state_tag.clone().map(|tag| (tag, id.clone())));
        self.by_id.insert(id.clone(), sandbox.clone());
        sandbox
    }

    pub fn start(&mut self, request: &BatchRequest) -> Result<Batch> {
        if let Some(name) = request.workspace.as_ref().filter(|it| self.workspace(it).is_some()) {
            return Err(Error::WorkspaceExists(name.clone()));
        }
        let mut secrets = request.plan.options.secrets.iter().flatten();
        if let Some(name) = secrets.find(|name| self.services.vault.get(name).is_none()) {
            return Err(Error::SecretNotFound(name.clone()));
        }
        if let Some(tenancy) = &self.services.tenancy {
            request.plan.options.ttl.iter().try_for_each(|ttl| tenancy.check_ttl(Some(*ttl)))?;
            tenancy.store(&[])?;
        }
        let mut batch = Batch::default();
        for permit in self.services.admit(request.count)? {
            let access = request.plan.access.clone();
            let profile = request.new_profile(&self.services);
            let sandbox = self.add(InitialState::new(profile, access, permit));
            batch.start(sandbox, &request.plan);
        }
        Ok(batch)
    }

    pub fn take_in(&mut self, moved: MovedState) -> Result<SandboxRef> {
        let (id, workspace) = (&moved.profile.id, &moved.profile.workspace);
        if self.by_id.contains_key(id) {
            return Err(Error::Busy(format!("this node still has a copy of sandbox {id}")));
        }
        if let Some(taken) = workspace.as_ref().filter(|it| self.workspace(&it.name).is_some()) {
            return Err(Error::WorkspaceExists(taken.name.clone()));
        }
        Ok(self.add(InitialState::arriving(moved)))
    }

    pub fn held(&self, id: &SandboxId) -> Option<SandboxRef> {
        self.by_id.get(id).cloned()
    }

    pub fn remove(&mut self, id: &SandboxId) {
        let Some(profile) = self.by_id.remove(id).map(|sandbox| sandbox.profile()) else { return };
        profile.workspace.as_ref().map(|workspace| self.workspaces.remove(&workspace.name));
        profile.state_tag.as_ref().map(|tag| self.state_tags.remove(tag));
    }

    pub fn note_failure(&mut self, id: SandboxId) {
        let has_failed = |id: &SandboxId| {
            self.by_id.get(id).is_some_and(|sandbox| matches!(sandbox.status(), Status::Failed(_)))
        };
        self.failed.retain(|other| *other != id && has_failed(other));
        self.failed.push_back(id);
        if self.failed.len() > MAX_FAILED
            && let Some(oldest) = self.failed.pop_front().and_then(|id| self.by_id.get(&id))
        {
            oldest.mailbox.send(SandboxMsg::Evict);
        }
    }

    pub fn get(&self, id: &SandboxId) -> Option<SandboxRef> {
        self.by_id.get(id).filter(|sandbox| sandbox.view.borrow().is_visible()).cloned()
    }

    pub fn list(&self, filter: &SandboxFilter) -> Vec<SandboxRef> {
        let from = filter.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let later = self.by_id.range((from, Bound::Unbounded)).map(|(_, sandbox)| sandbox);
        let matching = later.filter(|sandbox| sandbox.view.borrow().matches(filter));
        matching.take(filter.limit.unwrap_or(usize::MAX)).cloned().collect()
    }

    /// Includes those that are still starting.
    pub fn all(&self) -> impl Iterator<Item = &SandboxRef> {
        self.by_id.values()
    }

    /// Returns the holder of the name, which may still be starting or already be ending.
    pub fn workspace(&self, name: &Tag) -> Option<SandboxRef> {
        self.by_id.get(self.workspaces.get(name)?).cloned()
    }

    pub fn workspaces(&self) -> Vec<SandboxRef> {
        let holders = self.workspaces.values().filter_map(|id| self.by_id.get(id));
        holders.filter(|sandbox| sandbox.view.borrow().exists()).cloned().collect()
    }

    pub fn owner_of(&self, state_tag: &Tag) -> Option<StateOwner> {
        let owner = self.by_id.get(self.state_tags.get(state_tag)?)?;
        (owner.status() != Status::Ended).then(|| owner.profile().state_owner())
    }
}

impl Drop for Sandboxes {
    fn drop(&mut self) {
        self.all().for_each(|sandbox| sandbox.mailbox.close());
    }
}
