//! A runtime as a node of a cluster: what it holds, and its part in copies and moves.

mod leaving;
mod parcel;
mod sandboxes;
mod settings;
mod snapshots;

use std::io::Read;

use offshoot_pack::{Incoming, limits};

pub use self::parcel::Parcel;
use self::parcel::{Arrival, Contents};
pub use self::settings::{clock_ms, new_authority_key};
use super::Runtime;
use crate::model::node::Load;
use crate::model::{Result, Tag};
use crate::root::Root;
use crate::support::blocking;

/// Only gateways use it. Each tenant's runtime is a node of its own.
#[derive(Debug, Clone)]
pub struct Node(Root);

impl Runtime {
    #[doc(hidden)]
    pub fn as_node(&self) -> Node {
        Node(self.root().clone())
    }
}

impl Node {
    pub fn load(&self) -> Result<Load> {
        Ok(self.0.services()?.admission.load())
    }

    /// The digests of the layers that a parcel for this node may leave out.
    pub async fn layers(&self) -> Result<Vec<String>> {
        let services = self.0.services()?;
        let held = blocking(move || Ok(services.received.held(&services.store))).await?;
        Ok(held.iter().map(ToString::to_string).collect())
    }

    /// Takes in another node's parcel, and returns when that is durable. It returns false, and has
    /// done nothing, if a layer that was left out has gone since [`Self::layers`]. `input` may block.
    pub async fn take_in(&self, input: impl Read + Send + 'static) -> Result<bool> {
        let (node, services) = (self.clone(), self.0.services()?);
        let arrival = blocking({
            let services = services.clone();
            move || Arrival::read(&services, input)
        });
        let Some(Arrival { contents, states }) = arrival.await? else { return Ok(false) };
        let keep = async move {
            match contents {
                Contents::Snapshot { tag, record } => node.keep_copy(tag, *record, states).await,
                Contents::Sandbox(sandbox) => node.keep_sandbox(*sandbox, states).await,
            }
        };
        services.run_to_the_end(keep).await.map(|()| true)
    }
}

/// Returns the tag of the pack that starts with these bytes. The error says whether more bytes could help.
pub fn tag_of_pack(start: &[u8]) -> Result<Tag, bool> {
    let may_be_cut_off = start.len() as u64 <= 2 * limits::TABLE_BYTES + limits::MACHINE_BYTES;
    Incoming::open(start).map(|pack| pack.header().tag.clone()).map_err(|_| may_be_cut_off)
}
