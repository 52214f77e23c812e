//! What the host and the guest agent share: the [`protocol`], its [`frame`]s, the layout of the
//! initramfs that the agent starts from ([`early`]), and copying a [`tree`] of files.

pub mod early;
pub mod frame;
pub mod protocol;
pub mod tree;
