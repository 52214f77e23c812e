//! A snapshot as one stream of bytes, and moving that stream between hosts.
//!
//! The host that has the store makes a pack with [`Outgoing`] and takes one with [`Incoming`].
//! [`push`] and [`pull`] need no store. They carry a pack to and from a [`Remote`], and leave out
//! the layers that the other side has. All calls block. `docs/formats.md` describes the bytes.

mod blob;
mod error;
mod head;
mod incoming;
mod label;
pub mod limits;
mod outgoing;
mod outline;
mod received;
mod remote;
mod stream;

pub use error::PackError;
pub use incoming::{Header, Incoming, Unpacked};
pub use label::held;
pub use offshoot_registry::Digest;
pub use outgoing::Outgoing;
pub use outline::Outline;
pub use received::Received;
pub use remote::{Moved, Remote, pull, push};

/// A SHA-256, in hexadecimal, that stands for a snapshot's contents in its store. It reads no pages.
pub fn content_hash(snapshot: &offshoot_store::Published) -> String {
    Digest::of(snapshot.fingerprint()).hex().into()
}
