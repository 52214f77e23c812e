//! Tests on real Linux guests. Without hardware KVM, this program moves to the emulated host.
//!
//! Those marked `long` are run by `scripts/test --long`.

mod access;
mod adoption;
mod cli;
mod clones;
mod cluster;
mod comparing;
mod costs;
mod cpu_state;
mod diffs;
mod disks;
mod durability;
mod e2b;
mod embedding;
mod eval;
mod exec;
mod faults;
mod files;
mod hosts;
mod http;
mod images;
mod in_flight;
mod jobs;
mod lifecycle;
mod limits;
mod lineage;
mod linux;
mod machines;
mod managing;
mod memory;
mod mounts;
mod moving;
mod network;
mod node;
mod overload;
mod pods;
mod policy_changes;
mod pool;
mod ports;
mod proxy;
mod random_merges;
mod recovery;
mod requests;
mod rig;
mod secrets;
mod streams;
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod suspending;
mod tenants;
mod upgrade;
mod walls;
mod workspaces;
mod world;
