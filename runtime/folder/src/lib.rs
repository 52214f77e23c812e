//! Host folders that guests mount.
//!
//! [`Allowed`] says which host paths a request may name. A [`Folder`] answers one guest's calls on
//! one of them. The guest is untrusted: the host follows no symbolic link for it, and opens nothing
//! for it but regular files and folders.

mod allowed;
mod beneath;
mod folder;
mod handles;

pub use allowed::{Allowed, PathError};
pub use folder::Folder;
pub use handles::OpenFiles;
