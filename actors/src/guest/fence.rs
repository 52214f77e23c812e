//! How long a node's sandboxes that have `restart` may run. After that, another node may start them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offshoot_vmm::fence::Fence;

use crate::model::{Error, Result, SandboxId};

pub struct NodeFence {
    fence: Fence,
    path: PathBuf,
}

impl NodeFence {
    pub fn create(home: &Path) -> Result<Arc<Self>> {
        let path = home.join("fence");
        Ok(Arc::new(Self { fence: Fence::create(&path).map_err(failed)?, path }))
    }

    pub fn set(&self, deadline_ms: u64) -> Result<()> {
        self.fence.set(deadline_ms).map_err(failed)
    }

    /// A VMM must not be able to write it.
    pub fn open_for_vmm(&self) -> Result<File> {
        File::open(&self.path).map_err(failed)
    }

    pub fn ensure_may_run(&self, id: &SandboxId) -> Result<()> {
        if self.has_passed() {
            return Err(Error::Busy(format!(
                "sandbox {id} has `restart`, and stands still until its node's lease is renewed"
            )));
        }
        Ok(())
    }

    pub fn has_passed(&self) -> bool {
        self.fence.has_passed()
    }
}

fn failed(error: std::io::Error) -> Error {
    Error::Storage(format!("cannot use the file `fence` in the home: {error}"))
}
