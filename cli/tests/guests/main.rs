//! Tests on real Linux guests. Without hardware KVM, this program moves to the emulated host.
//!
//! Those marked `long` are run by `scripts/test --long`.

mod cli;
mod clones;
mod cpu_state;
mod diffs;
mod disks;
mod eval;
mod exec;
mod files;
mod http;
mod images;
mod in_flight;
mod lifecycle;
mod lineage;
mod machines;
mod mounts;
mod moving;
mod network;
mod ports;
mod rig;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod workspaces;
mod world;
