//! Storage for RAM and disks.
//!
//! A [`Layer`] is an immutable, sparse set of pages. A [`Stack`] of layers is a whole RAM or disk,
//! read through a [`View`]. The [`Store`] publishes two stacks and a machine state under a [`Tag`],
//! or keeps them without one, as [`Saved`].
//! `docs/formats.md` describes the files.

mod bitmap;
mod checksum;
mod compare;
mod disk;
mod envelope;
mod error;
mod files;
mod image;
mod layer;
mod link;
mod manifest;
mod merge;
mod open;
mod page_map;
mod pins;
mod saved;
mod stack;
mod store;
mod tag;
mod usage;
mod view;
mod workspace;
mod writer;
mod writers;

pub use checksum::PartialChecksum;
pub use disk::{Frozen, PrivateDisk};
pub use error::StoreError;
pub use files::LayerId;
pub use image::{ImageDisk, MAX_IMAGE_LAYERS};
pub use layer::{Draft, Layer};
pub use manifest::Record;
pub use merge::{MAX_DEPTH, Merged};
pub use open::{Listed, StackDescription, Unswept};
pub use page_map::{Extent, PageMap, Place, Run};
pub use saved::{Saved, SavedDescription};
pub use stack::Stack;
pub use store::{Contents, Published, Store};
pub use tag::{InvalidTag, Tag};
pub use usage::{Usage, usage};
pub use view::View;
pub use workspace::{ListedWorkspace, Workspace, WorkspaceStatus};
pub use writer::{Change, import, unchanged, write_changes};
pub use writers::finds_writers;

/// The size of a page in bytes, for RAM and disks alike.
pub const PAGE: u64 = 4096;
