//! Firecracker, with Offshoot's kernel, image and agent.
//!
//! The comparison favours it. Its children have no jailer, seccomp filter, log, network device, disk of
//! their own or refresh, and they track dirty pages only if they are to be branched.

mod agent;
mod process;
mod rollout;
pub mod tap;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use offshoot_agent::protocol::{READY_PORT, Warm};
use serde_json::json;
use tempfile::TempDir;

use self::agent::Agent;
use self::process::Process;
use super::{Branched, Child, Children, Contender, Rollout, in_parallel};
use crate::daemon::{MEMORY_MIB, succeed};

pub const FIRECRACKER: &str = "Firecracker";
/// Relative, so that each process has its own.
const VSOCK: &str = "vsock";

/// What a guest boots from.
pub struct Guest {
    pub kernel: PathBuf,
    /// The initramfs and the root, which is copied.
    pub linux: Option<(PathBuf, PathBuf)>,
    pub warm: Box<dyn Fn() -> Warm + Sync>,
}

pub struct Firecracker {
    /// Holds a copy of the program, and the snapshot.
    dir: TempDir,
    threads: usize,
}

impl Firecracker {
    /// Boots the guest, warms it and saves it. With a TAP, it can have one child.
    pub fn prepare(
        program: &Path,
        guest: &Guest,
        tap: Option<&str>,
        threads: usize,
    ) -> Result<Self> {
        let prepared = Self { dir: tempfile::tempdir()?, threads };
        let own = |name: &str| prepared.path(name);
        // In the emulated host, a program in a shared folder is read again at each start.
        fs::copy(program, own("firecracker"))?;
        let process = prepared.start()?;
        process
            .call("PUT /machine-config", &json!({ "vcpu_count": 1, "mem_size_mib": MEMORY_MIB }))?;
        let boot = json!({
            "kernel_image_path": guest.kernel,
            "initrd_path": guest.linux.as_ref().map(|(initramfs, _)| initramfs),
            "boot_args": offshoot_image::guest_cmdline(std::env::var_os(offshoot_image::EMULATED).is_some()),
        });
        process.call("PUT /boot-source", &boot)?;
        if let Some((_, root)) = &guest.linux {
            succeed(Command::new("cp").arg("--sparse=always").arg(root).arg(own("root")))?;
            let drive =
                json!({ "drive_id": "root", "path_on_host": own("root"), "is_root_device": false });
            process.call("PUT /drives/root", &drive)?;
        }
        if let Some(tap) = tap {
            process.call(
                "PUT /network-interfaces/eth0",
                &json!({ "iface_id": "eth0", "host_dev_name": tap }),
            )?;
        }
        process.call("PUT /vsock", &json!({ "guest_cid": 3, "uds_path": VSOCK }))?;
        let ready = UnixListener::bind(process.path(&format!("{VSOCK}_{READY_PORT}")))?;
        process.call("PUT /actions", &json!({ "action_type": "InstanceStart" }))?;
        process.wait_for(&ready).context("Firecracker's guest did not boot")?;

        Agent::connect(&process.path(VSOCK))?.warm((guest.warm)())?;
        process.call("PATCH /vm", &json!({ "state": "Paused" }))?;
        let files = json!({ "snapshot_path": own("state"), "mem_file_path": own("memory") });
        process.call("PUT /snapshot/create", &files)?;
        drop(process);
        Ok(prepared)
    }

    fn start(&self) -> Result<Process> {
        Process::start(&self.dir.path().join("firecracker"), self.dir.path())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn restore(&self, track_dirty_pages: bool) -> Result<Restored> {
        self.load(&self.path("state"), &self.path("memory"), track_dirty_pages)
    }

    fn load(&self, state: &Path, memory: &Path, track_dirty_pages: bool) -> Result<Restored> {
        let process = self.start()?;
        let load = json!({
            "snapshot_path": state,
            "mem_backend": { "backend_type": "File", "backend_path": memory },
            "track_dirty_pages": track_dirty_pages,
            "resume_vm": true,
        });
        process.call("PUT /snapshot/load", &load)?;
        Ok(Restored { process, agent: Mutex::new(None) })
    }
}

impl Contender for Firecracker {
    fn name(&self) -> &'static str {
        FIRECRACKER
    }

    fn spawn(&self, count: usize) -> Result<Children<'_>> {
        let restore = |_| Ok(Box::new(self.restore(false)?) as _);
        in_parallel(self.threads.min(count), 0..count, restore).map(Children)
    }

    fn source(&self) -> Result<Box<dyn Child + '_>> {
        Ok(Box::new(self.restore(true)?))
    }

    fn rollout(&self) -> Result<Box<dyn Rollout + '_>> {
        Ok(Box::new(rollout::InPlace::new(self)?))
    }
}

struct Restored {
    process: Process,
    /// Kept from one call to the next, as Offshoot does.
    agent: Mutex<Option<Agent>>,
}

impl Restored {
    /// Writes the changed pages into `memory`, which is made if it is missing. Returns the pause.
    fn save_diff(&self, state: &Path, memory: &Path) -> Result<Duration> {
        // A snapshot ends the source's connections.
        *self.agent.lock().unwrap() = None;
        let diff =
            json!({ "snapshot_type": "Diff", "snapshot_path": state, "mem_file_path": memory });
        let paused = Instant::now();
        self.process.call("PATCH /vm", &json!({ "state": "Paused" }))?;
        self.process.call("PUT /snapshot/create", &diff)?;
        self.process.call("PATCH /vm", &json!({ "state": "Resumed" }))?;
        Ok(paused.elapsed())
    }
}

impl Child for Restored {
    fn eval(&self, code: &str) -> Result<String> {
        match &mut *self.agent.lock().unwrap() {
            Some(agent) => agent,
            none => none.insert(Agent::connect(&self.process.path(VSOCK))?),
        }
        .eval(code)
    }

    fn branch(&self) -> Result<Branched> {
        let file = self.process.path("diff");
        let pause = self.save_diff(&self.process.path("state"), &file)?;
        let bytes = fs::metadata(&file)?.blocks() * 512;
        fs::remove_file(file)?;
        Ok(Branched { pause, bytes })
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.pid())
    }
}
