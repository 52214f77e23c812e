//! A blocking, streaming client for the OCI distribution protocol.
//!
//! A [`Reference`] names an image. Its [`Repository`] gets and puts manifests and blobs, logs in as
//! Docker would, and checks all that it reads against its [`Digest`]. A request that fails for a
//! passing reason is repeated, and a download that is cut goes on from where it was.

mod auth;
mod credentials;
mod digest;
mod download;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod http;
mod reference;
mod repository;
mod retry;
mod session;

pub use digest::{Digest, Hasher, Verified};
pub use download::{Download, content_range};
pub use error::RegistryError;
pub use http::agent;
pub use reference::Reference;
pub use repository::{MAX_MANIFEST_LEN, Manifest, Repository, media_type};
pub use retry::{Failure, Outlook, Retries};
pub use ureq;
