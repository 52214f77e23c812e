//! What the host and the guest agent share: the [`protocol`], its [`frame`]s, and the layout of
//! the initramfs that the agent starts from ([`early`]).

pub mod early;
pub mod frame;
pub mod protocol;
