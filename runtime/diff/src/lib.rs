//! The parts of a diff and a merge that need no guest: the [`patch`] of a file, the [`plan`] of a merge,
//! and combining the edits to a [`text`].

mod histogram;
pub mod patch;
pub mod path;
pub mod plan;
pub mod text;

use std::collections::BTreeMap;

use offshoot_agent::protocol::compare::Facts;

/// What is at a path in two trees. It differs, and is there in at least one.
#[derive(Debug, Clone)]
pub struct Change {
    pub before: Option<Facts>,
    pub after: Option<Facts>,
}

/// By their paths, so each folder comes before what it holds.
pub type Changes = BTreeMap<Vec<u8>, Change>;
