//! Landlock rules that allow nothing. Each VMM has a domain of its own, so its siblings are outside it.

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreated, RulesetStatus, Scope,
};

use crate::error::{Context, Result};

/// Linux 6.12's, which is the first to cover signals. An older kernel enforces the part that it knows.
const WANTED: ABI = ABI::V6;

pub struct Domain(RulesetCreated);

impl Domain {
    pub fn new() -> Result<Self> {
        let rules = Ruleset::default()
            .handle_access(AccessFs::from_all(WANTED))
            .and_then(|rules| rules.handle_access(AccessNet::from_all(WANTED)))
            .and_then(|rules| rules.scope(Scope::from_all(WANTED)))
            .and_then(Ruleset::create);
        rules.map(Self).doing("make Landlock's rules")
    }

    /// Confines this thread, and all that it starts.
    pub fn enter(self) -> Result<RulesetStatus> {
        Ok(self.0.restrict_self().doing("jail the VMM with Landlock")?.ruleset)
    }
}
