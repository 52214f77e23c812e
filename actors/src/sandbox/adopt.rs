//! Taking over the sandboxes that an earlier runtime of the home left running.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use offshoot_agent::protocol::{Refresh, Request, WallClock};
use offshoot_folder::Allowed;
use offshoot_store::{Contents, StoreError, Unswept};
use offshoot_vmm::VmmError;
use offshoot_vmm::client::{Events, Vmm};
use offshoot_vmm::protocol::Freeze;
use tokio::sync::watch;

use super::actor::Beginning;
use super::branch::Lineage;
use super::channel::Channel;
use super::entry::{Entry, FallbackEntry, GuestEntry};
use super::guest::Setting;
use super::mounts::{Bequest, Mounts};
use super::restart::Fallback;
use super::standing::Standing;
use super::start::{Ready, entropy};
use crate::access::{Access, Grant};
use crate::error::{Result, lift};
use crate::ledger::{ENTRY, Filed, Ledger, SOCKET};
use crate::root::Nursery;
use crate::{Error, Sandbox, SandboxInfo, SandboxStatus};

/// A guest that is stuck must not hold up the others for long.
const MOUNT_LIMIT: Duration = Duration::from_secs(30);

type Contact = (Vmm, Events, Option<Freeze>, Filed);

/// A sandbox that waits for its actor.
pub struct Adoptee {
    file: Filed,
    entry: Entry,
    grant: Grant,
    fallback: Option<Fallback>,
    /// Or why it has none.
    guest: Result<Box<Ready>, String>,
}

/// Reclaims their layers, and ends the VMMs that no entry names. Also gives the files that are of no use.
pub async fn find(
    ledger: &Arc<Ledger>,
    store: &mut Unswept,
    allowed: &Arc<Allowed>,
) -> Result<(Vec<Adoptee>, Vec<Filed>)> {
    let (mut entries, mut others) = (Vec::new(), HashMap::new());
    for file in ledger.files()? {
        match file.name.ends_with(ENTRY).then(|| Entry::parse(&file.read()?)) {
            Some(Ok(entry)) => entries.push((file, entry)),
            Some(Err(error @ Error::Busy(_))) => return Err(error),
            damaged => {
                damaged
                    .and_then(Result::err)
                    .inspect(|error| tracing::warn!("cannot adopt {}: {error}", file.name));
                others.insert(file.name.clone(), file);
            }
        }
    }
    let contacts = entries.iter().map(|(_, entry)| {
        let socket = entry.guest.as_ref().and_then(|guest| others.remove(&guest.socket));
        contact(entry, socket, ledger)
    });
    let (contacts, mut adoptees) = (join_all(contacts).await, Vec::new());
    for ((file, mut entry), contact) in entries.into_iter().zip(contacts) {
        // What was not synced may not have outlived the host.
        let fallback = entry.fallback.take().filter(|_| entry.boot_id == ledger.boot_id);
        let fallback = fallback.and_then(|fallback| reclaim_fallback(store, fallback).ok());
        let guest = contact?.and_then(|contact| reclaim(store, entry.guest.take(), contact));
        let grant = reopen(&entry, allowed).await?;
        adoptees.push(Adoptee { file, entry, grant, fallback, guest });
    }
    join_all(adoptees.iter_mut().map(Adoptee::mount)).await;
    for socket in others.values().filter(|file| file.name.ends_with(SOCKET)) {
        if let Ok(control) = socket.connect().await {
            Vmm::dismiss(control).await;
        }
    }
    Ok((adoptees, others.into_values().collect()))
}

/// The inner error is why it has no VMM. After the outer one, it may have.
async fn contact(
    entry: &Entry,
    socket: Option<Filed>,
    ledger: &Ledger,
) -> Result<Result<Contact, String>> {
    let Some((guest, socket)) = entry.guest.as_ref().zip(socket) else {
        return Ok(Err(entry.error.clone().unwrap_or("it ended with an earlier daemon".into())));
    };
    let adopted = match entry.boot_id == ledger.boot_id {
        true => Vmm::adopt(guest.pid, socket.connect()).await,
        false => Err(VmmError::Stopped("the host has restarted".into())),
    };
    match adopted {
        Ok((vmm, events, freeze)) => Ok(Ok((vmm, events, freeze, socket))),
        Err(VmmError::Stopped(why)) => {
            socket.delete();
            Ok(Err(why))
        }
        Err(error) => Err(lift(error)),
    }
}

fn reclaim(
    store: &mut Unswept,
    entry: Option<GuestEntry>,
    (mut vmm, events, freeze, socket): Contact,
) -> Result<Box<Ready>, String> {
    match entry
        .ok_or_else(String::new)
        .and_then(|entry| Lineage::reclaim(store, entry, freeze).map_err(|error| error.to_string()))
    {
        Ok(lineage) => {
            let (socket, mounts) = (Some(socket), Mounts::default());
            Ok(Box::new(Ready {
                vmm,
                events,
                socket,
                channel: None,
                lineage,
                mounts,
                fallback: None,
            }))
        }
        Err(why) => {
            vmm.spare(false);
            socket.delete();
            Err(format!("its layers are lost: {why}"))
        }
    }
}

fn reclaim_fallback(store: &mut Unswept, entry: FallbackEntry) -> Result<Fallback, StoreError> {
    let (memory, disk) = (store.reclaim_stack(&entry.memory)?, store.reclaim_stack(&entry.disk)?);
    Ok(Fallback { contents: Contents { memory, disk, machine: entry.machine }, vcpus: entry.vcpus })
}

/// Folders that are no longer there, or no longer allowed, cost a sandbox its mounts and not its life.
async fn reopen(entry: &Entry, allowed: &Arc<Allowed>) -> Result<Grant> {
    match Grant::open(entry.access.clone(), allowed, None).await {
        Err(error) => {
            tracing::warn!(sandbox = %entry.id, "it loses its mounts: {error}");
            Grant::open(Access { mounts: Vec::new(), ..entry.access.clone() }, allowed, None).await
        }
        opened => opened,
    }
}

impl Adoptee {
    async fn mount(&mut self) {
        let Self { guest: Ok(ready), grant, entry, .. } = self else { return };
        let attach = async {
            if grant.folders.len() < entry.access.mounts.len() {
                unmount_all(&ready.vmm, grant, &entry.id).await?;
            }
            Mounts::attach(&ready.vmm, grant, &Bequest::default()).await
        };
        match tokio::time::timeout(MOUNT_LIMIT, attach).await {
            Ok(Ok(mounts)) => ready.mounts = mounts,
            Ok(Err(error)) => {
                tracing::warn!(sandbox = %entry.id, "its mounts are not served: {error}")
            }
            Err(_) => tracing::warn!(sandbox = %entry.id, "its agent does not ask for its mounts"),
        }
    }

    pub fn start(self, nursery: &Nursery) -> Result<Sandbox> {
        let Self { file, entry, grant, fallback, guest } = self;
        let Entry {
            id, snapshot_tag, created_at, branch_count, restarts, options, deadline, ..
        } = entry;
        let info = SandboxInfo {
            created_at,
            branch_count,
            restarts,
            status: if guest.is_ok() { SandboxStatus::Running } else { SandboxStatus::Failed },
            error: guest.as_ref().err().cloned(),
            pid: guest.as_ref().ok().map(|ready| ready.vmm.pid()),
            ..SandboxInfo::new(id.into(), snapshot_tag, &options, &grant.access)
        };
        let standing = watch::Sender::new(Standing { info, claimed: true, incarnation: 1 });
        let (nursery, entry) = (nursery.clone(), Some(Arc::new(file)));
        Sandbox::begin(
            Setting { nursery, grant, options, deadline, fallback, entry, standing },
            Beginning::Adopt(guest),
        )
    }
}

/// Otherwise the guest's calls on them would wait for ever.
async fn unmount_all(vmm: &Vmm, grant: &Grant, hostname: &str) -> Result<()> {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let refresh = Refresh {
        clock: WallClock { since_epoch, at: None },
        entropy: entropy()?,
        hostname: hostname.into(),
        reseed: false,
        env: Vec::new(),
        online: grant.gate.is_some(),
        was_linked: false,
        mounts: Vec::new(),
    };
    Channel::open(vmm)?
        .carry_out(&Request::Refresh(refresh), MOUNT_LIMIT)
        .await
        .map_err(Error::Guest)
}
