//! Taking up the sandboxes that an earlier runtime of the home left, running or not.
//!
//! A record says what was acknowledged, so it decides. A VMM that no record names was being started
//! or ended, and is ended. Nothing is ended until all has been read, so an error harms no sandbox.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use offshoot_agent::protocol::Request;
use offshoot_folder::Allowed;
use offshoot_store::{Contents, StoreError, Unswept};
use offshoot_vmm::VmmError;
use offshoot_vmm::client::{Events, Vmm};
use offshoot_vmm::protocol::Freeze;

use super::{InitialState, Status};
use crate::guest::{
    Ancestor, Channel, Mounts, OpenedAccess, ReadyGuest, StartPoint, refresh_in_place,
};
use crate::model::{Access, Error, Result, SandboxId, lift};
use crate::records::{
    AncestorRecord, GuestRecord, RecordedState, Records, RestartPointRecord, SandboxRecord,
    SocketFile,
};

/// A guest that is stuck must not hold up the others for long.
const MOUNT_LIMIT: Duration = Duration::from_secs(30);

pub struct Recovered {
    pub sandboxes: Vec<InitialState>,
    /// The sockets of VMMs that have ended or are to end.
    pub leftovers: Vec<SocketFile>,
}

struct Contact {
    vmm: Vmm,
    events: Events,
    freeze: Option<Freeze>,
}

/// Reclaims their layers from `store`.
pub async fn recover(
    records: &Records,
    mut found: Vec<SandboxRecord>,
    store: &mut Unswept,
    allowed: &Arc<Allowed>,
) -> Result<Recovered> {
    let sockets = records.sockets.list()?.into_iter();
    let mut sockets: HashMap<_, _> = sockets.map(|socket| (socket.name.clone(), socket)).collect();
    let with_guests = found.iter().filter_map(|record| {
        let guest = record.guest.as_ref()?;
        let (socket, is_same_boot) =
            (sockets.get(&guest.socket), record.boot_id == records.boot_id);
        Some(async move { (record.profile.id.clone(), contact(guest, socket, is_same_boot).await) })
    });
    let mut contacts: HashMap<_, _> = join_all(with_guests).await.into_iter().collect();

    // These come first, since a guest's record may be older than the index of a layer that they share.
    let reclaim = |record: &mut SandboxRecord| Some(store.reclaim_saved(record.saved.take()?));
    let saved_states: Vec<_> = found.iter_mut().map(reclaim).collect();

    let kept = reclaim_ancestors(records, &found, store)?;

    let mut sandboxes = Vec::with_capacity(found.len());
    for (mut record, saved) in found.into_iter().zip(saved_states) {
        let guest = match record.guest.take().zip(contacts.remove(&record.profile.id)) {
            Some((guest, contact)) => match contact? {
                Ok(contact) => adopt(store, guest, contact, &mut sockets)?,
                Err(why) => Err(Some(why)),
            },
            None => Err(record.error.take()),
        };
        // What was not synced may not have outlived the host.
        let point = record.restart_point.take().filter(|_| record.boot_id == records.boot_id);
        let point = point.map(|point| unless_lost(reclaim_restart_point(store, point)));
        let restart_point = point.transpose()?.and_then(Result::ok);
        saved.iter().for_each(offshoot_store::Saved::pin);
        let ancestors = record.ancestors.iter().filter_map(|name| kept.get(name).cloned());
        sandboxes.push(InitialState {
            ancestors: ancestors.inspect(|ancestor| ancestor.pin()).collect(),
            status: status_of(&record, guest.as_ref().err(), restart_point.is_some()),
            profile: record.profile,
            revision: Some(record.revision),
            access: None,
            permit: None,
            guest: guest.ok(),
            restart_point,
            saved,
        });
    }
    let adopted = sandboxes.iter_mut().filter(|sandbox| sandbox.guest.is_some());
    let opened = join_all(adopted.map(|sandbox| reopen_access(sandbox, allowed))).await;
    opened.into_iter().collect::<Result<()>>()?;
    Ok(Recovered { sandboxes, leftovers: sockets.into_values().collect() })
}

impl Recovered {
    /// Ends the VMMs that no record names, or whose layers are lost.
    pub async fn end_leftovers(&mut self) {
        for socket in self.leftovers.drain(..) {
            if let Ok(control) = socket.connect().await {
                Vmm::dismiss(control).await;
            }
        }
    }
}

/// `missing` is `None` if it has a guest, and else holds the reason, where one is known.
fn status_of(record: &SandboxRecord, missing: Option<&Option<String>>, restarts: bool) -> Status {
    let profile = &record.profile;
    let reason = match (record.state, missing) {
        (_, None) => return Status::Running,
        (RecordedState::Suspended, _) => return Status::Suspended,
        (RecordedState::Stopped, _) => return Status::Stopped,
        (RecordedState::Running, Some(None)) if profile.workspace.is_some() => {
            return Status::Stopped;
        }
        (RecordedState::Running, Some(reason)) => profile.damage.as_ref().or(reason.as_ref()),
    };
    let reason = reason.map_or("it ended with an earlier daemon", String::as_str).to_owned();
    if restarts { Status::Restarting(reason) } else { Status::Failed(reason) }
}

/// The inner error is why it has no VMM. After the outer one, it may have.
async fn contact(
    guest: &GuestRecord,
    socket: Option<&SocketFile>,
    is_same_boot: bool,
) -> Result<Result<Contact, String>> {
    let adopted = match socket {
        _ if !is_same_boot => return Ok(Err("the host has restarted".into())),
        None => return Ok(Err("it ended with an earlier daemon".into())),
        Some(socket) => Vmm::adopt(guest.pid, socket.connect()).await,
    };
    match adopted {
        Ok((vmm, events, freeze)) => Ok(Ok(Contact { vmm, events, freeze })),
        Err(VmmError::Stopped(why)) => Ok(Err(why)),
        Err(error) => Err(lift(error)),
    }
}

/// A VMM that cannot be adopted keeps its socket among the leftovers.
fn adopt(
    store: &mut Unswept,
    guest: GuestRecord,
    Contact { vmm, events, freeze }: Contact,
    sockets: &mut HashMap<String, SocketFile>,
) -> Result<Result<Box<ReadyGuest>, Option<String>>> {
    let reclaim = || {
        let (memory, mut disk) =
            (store.reclaim_stack(&guest.memory)?, store.reclaim_stack(&guest.disk)?);
        // The earlier runtime may have died before it heard of a pause that it had asked for.
        let private_disk = match guest.next_disk.zip(freeze) {
            Some((next, freeze)) if freeze.next_disk == next.to_string() => {
                disk.push(store.reclaim_layer(&guest.private_disk, freeze.extents)?);
                next
            }
            _ => guest.private_disk,
        };
        Ok((Contents { memory, disk, machine: [].into() }, store.reclaim_draft(&private_disk)?))
    };
    let (contents, private_disk) = match unless_lost(reclaim())? {
        Ok(reclaimed) => reclaimed,
        Err(why) => return Ok(Err(Some(format!("its layers are lost: {why}")))),
    };
    Ok(Ok(Box::new(ReadyGuest {
        vmm,
        events,
        socket: sockets.remove(&guest.socket),
        channel: None,
        mounts: Mounts::default(),
        point: StartPoint { contents, vcpus: guest.vcpus, agent_protocol: guest.agent_protocol },
        private_disk,
        ancestors: Vec::new(),
        parent: guest.parent,
        memory_share: None,
    })))
}

fn reclaim_ancestors(
    records: &Records,
    found: &[SandboxRecord],
    store: &mut Unswept,
) -> Result<HashMap<String, Arc<Ancestor>>> {
    let named = found.iter().flat_map(|record| &record.ancestors).map(String::as_str);
    let mut described = Vec::from_iter(records.load_ancestors(&named.collect())?);
    // As with saved states, the newer account of a layer must come first.
    described.sort_by_key(|(_, record)| !record.is_durable());
    let mut kept = HashMap::new();
    for (name, AncestorRecord { lineage, point, .. }) in described {
        if let Ok(point) = unless_lost(reclaim_restart_point(store, point))? {
            kept.insert(name.clone(), Arc::new(Ancestor::found(name, point, lineage)));
        }
    }
    Ok(kept)
}

fn reclaim_restart_point(
    store: &mut Unswept,
    point: RestartPointRecord,
) -> Result<StartPoint, StoreError> {
    let (memory, disk) = (store.reclaim_stack(&point.memory)?, store.reclaim_stack(&point.disk)?);
    let contents = Contents { memory, disk, machine: point.machine };
    Ok(StartPoint { contents, vcpus: point.vcpus, agent_protocol: point.agent_protocol })
}

/// An error that may pass fails the start. Any other means that the layers are lost, and is the inner result.
fn unless_lost<T>(reclaimed: Result<T, StoreError>) -> Result<Result<T, StoreError>> {
    match reclaimed {
        Err(error) if error.may_pass() => Err(lift(error)),
        other => Ok(other),
    }
}

/// Folders that are no longer there, or no longer allowed, cost a running sandbox its mounts and not its life.
async fn reopen_access(sandbox: &mut InitialState, allowed: &Arc<Allowed>) -> Result<()> {
    let InitialState { guest: Some(guest), profile, access, .. } = sandbox else { return Ok(()) };
    let id = profile.id.clone();
    let (opened, has_lost_mounts) =
        match OpenedAccess::open(profile.access.clone(), allowed, None).await {
            Ok(opened) => (opened, false),
            Err(error) => {
                tracing::warn!(sandbox = %id, "it loses its mounts: {error}");
                let without = Access { mounts: Vec::new(), ..profile.access.clone() };
                Arc::make_mut(profile).access = without.clone();
                (OpenedAccess::open(without, allowed, None).await?, true)
            }
        };
    let attach = async {
        if has_lost_mounts {
            unmount_all(guest, &opened, &id).await?;
        }
        Mounts::attach(&guest.vmm, guest.point.agent_protocol, &opened, &Default::default()).await
    };
    match tokio::time::timeout(MOUNT_LIMIT, attach).await {
        Ok(Ok(mounts)) => guest.mounts = mounts,
        Ok(Err(error)) => tracing::warn!(sandbox = %id, "its mounts are not served: {error}"),
        Err(_) => tracing::warn!(sandbox = %id, "its agent does not ask for its mounts"),
    }
    *access = Some(opened);
    Ok(())
}

/// Otherwise the guest's calls on them would wait for ever.
async fn unmount_all(guest: &ReadyGuest, opened: &OpenedAccess, id: &SandboxId) -> Result<()> {
    let refresh = refresh_in_place(id, &opened.access)?;
    Channel::open(&guest.vmm, guest.point.agent_protocol)?
        .carry_out(&Request::Refresh(refresh), MOUNT_LIMIT)
        .await
        .map_err(Error::Guest)
}
