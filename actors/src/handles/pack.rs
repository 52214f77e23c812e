//! A snapshot as one stream of bytes, which another home can take in.

use std::fmt;
use std::io::{Read, Write};
use std::time::SystemTime;

use offshoot_pack::{Header, Incoming, Outgoing};
use offshoot_store::Record;

use super::{Runtime, Snapshot};
use crate::guest::check_agent;
use crate::model::{Error, Result, Tag, lift, unix_seconds};
use crate::snapshot::Presence;
use crate::support::blocking;

/// A snapshot that is ready to be written out. It keeps its layers, even if the tag is deleted.
pub struct Pack(Outgoing);

impl fmt::Debug for Pack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pack").field("size", &self.size()).finish()
    }
}

impl Pack {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// Writes it. `out` may block, since it is used on a thread of its own.
    pub async fn write_to(self, out: impl Write + Send + 'static) -> Result<()> {
        blocking(move || self.0.write(out).map_err(lift)).await
    }
}

/// How a pack is taken in.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct UnpackOptions {
    tag: Option<Tag>,
    replace: bool,
}

impl UnpackOptions {
    /// The tag that it gets, in place of the one that it was packed with.
    pub fn tag(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Whether to take the place of a snapshot that has the tag. That one stays if the pack is refused.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }
}

impl Snapshot {
    /// Prepares a pack of its RAM, disk and machine, without its mounts. A restricted egress policy
    /// travels as [`Egress::None`](crate::Egress::None).
    pub async fn pack(&self) -> Result<Pack> {
        self.prepare_pack(None).await
    }

    /// Like [`Self::pack`], with words for whoever unpacks it.
    pub async fn pack_described(&self, description: impl Into<String>) -> Result<Pack> {
        self.prepare_pack(Some(description.into())).await
    }

    async fn prepare_pack(&self, description: Option<String>) -> Result<Pack> {
        let (tag, (mut record, contents)) = (self.tag(), self.actor.contents().await?);
        record.description = description.or(record.description);
        let services = self.root.services()?;
        let prepare =
            move || Outgoing::prepare(&services.store, &tag, &record, &contents).map_err(lift);
        blocking(prepare).await.map(Pack)
    }
}

impl Runtime {
    /// Makes a snapshot of a pack. If that is damaged, or this host cannot run it, nothing changes.
    /// `input` may block, since it is used on a thread of its own.
    pub async fn unpack(
        &self,
        input: impl Read + Send + 'static,
        options: UnpackOptions,
    ) -> Result<Snapshot> {
        let (incoming, tag) = self.open_pack(input, &options).await?;
        let services = self.root().services()?;
        let unpacked = blocking(move || incoming.read(&services.store).map_err(lift)).await?;
        let destination = self.root().claim_tag(tag, options.replace).await?;
        // Tags mean other snapshots here, so it has no parent, and is the parent of none that came before.
        let record = Record {
            parent: None,
            created_at_unix: unix_seconds(SystemTime::now()),
            ..unpacked.record
        };
        Ok(Snapshot::new(self.root(), destination.store(record, unpacked.contents).await?))
    }

    /// Reads only the head of a pack, and refuses what [`Self::unpack`] would refuse at that point.
    pub async fn check_pack(
        &self,
        input: impl Read + Send + 'static,
        options: &UnpackOptions,
    ) -> Result<()> {
        self.open_pack(input, options).await.map(drop)
    }

    /// The tag is not held yet, so a sender that has gone does not stand in the way of its next try.
    async fn open_pack<R: Read + Send + 'static>(
        &self,
        input: R,
        options: &UnpackOptions,
    ) -> Result<(Incoming<R>, Tag)> {
        let incoming = blocking(move || {
            let incoming = Incoming::open(input).map_err(lift)?;
            check_runs(&incoming.header()).map(|()| incoming)
        });
        let incoming = incoming.await?;
        let tag = options.tag.clone().unwrap_or_else(|| incoming.header().tag.clone());
        let is_tenants = self.root().services()?.tenancy.is_some();
        let holder = self.root().snapshot(&tag).await.ok();
        // A tenant's own snapshot may have the tag of a shared one.
        let holder = holder.filter(|holder| !(is_tenants && holder.view.borrow().info.shared));
        match holder.filter(|holder| holder.presence() == Presence::Holding).map(|it| it.owner()) {
            Some(Some(owner)) => Err(owner.refusal(tag)),
            Some(None) if !options.replace => Err(Error::TagExists(tag)),
            _ => Ok((incoming, tag)),
        }
    }

    /// The digests of the layers that a pack for this home may leave out, in order.
    pub async fn layer_digests(&self) -> Result<Vec<String>> {
        let services = self.root().services()?;
        let held = blocking(move || Ok(offshoot_pack::held(&services.store))).await?;
        let mut digests: Vec<_> = held.iter().map(ToString::to_string).collect();
        digests.sort();
        Ok(digests)
    }
}

pub(super) fn check_runs(header: &Header<'_>) -> Result<()> {
    let machine =
        || offshoot_vmm::probe::check_saved(header.machine).map_err(|why| why.to_string());
    let lost = check_agent(header.record).and_then(|()| machine()).map_err(|why| {
        Error::InvalidInput(format!("this host cannot run snapshot {}: {why}", header.tag))
    })?;
    if !lost.is_empty() {
        tracing::warn!(
            "the guest of snapshot {} counts on mitigations that this host lacks ({}); it runs, but \
             its kernel is less well guarded against its own programs until it is built again here",
            header.tag,
            lost.join(", ")
        );
    }
    Ok(())
}
