//! A guest's way to the network.
//!
//! A [`Link`] is a network namespace that holds one TAP and no route out. All TCP and DNS that the
//! guest sends ends at sockets of this process, which asks the [`Policy`] and makes the connection
//! itself. So a fault closes the network, and the host's firewall and routes are never touched.

mod address;
mod dns;
pub mod fake_ip;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gate;
mod handshake;
pub mod history;
mod link;
mod meter;
mod names;
mod namespace;
mod policy;
mod proxy;
mod pump;
mod redirect;
mod relay;
mod secrets;
mod settings;
mod traffic;
pub mod uplink;

pub use gate::Gate;
pub use link::{Link, LinkError, OnConnect};
pub use policy::{InvalidRule, Policy, Rule};
pub use proxy::Proxy;
pub use secrets::{Authority, Secret, Secrets, Vault, VaultError, host_roots_pem, placeholder};
pub use settings::{InvalidSetting, Route, Settings};
pub use traffic::Traffic;
