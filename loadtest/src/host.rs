//! What this host can run, and the way to the emulated host for the rest.

use std::env;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::daemon::{RECIPE, succeed};
use crate::report::{Report, Rig};

pub struct Host {
    pub offshoot: PathBuf,
    /// Whether this is the inside of the emulated host.
    pub is_emulated: bool,
    has_kvm: bool,
    boots_linux: bool,
}

impl Host {
    pub fn probe(offshoot: Option<PathBuf>) -> Result<Self> {
        let offshoot = offshoot.unwrap_or(env::current_exe()?.with_file_name("offshoot"));
        Ok(Self {
            offshoot: offshoot.canonicalize().with_context(|| {
                format!("cannot find {}; build it, or name it with --offshoot", offshoot.display())
            })?,
            is_emulated: env::var_os(offshoot_image::EMULATED).is_some(),
            has_kvm: File::options().read(true).write(true).open("/dev/kvm").is_ok(),
            boots_linux: offshoot::check_kvm().is_ok(),
        })
    }

    pub fn runs(&self, rig: Rig) -> bool {
        self.is_emulated || if rig == Rig::Native { self.has_kvm } else { self.boots_linux }
    }

    /// Returns if the rig runs here, and else runs this program again in the emulated host.
    pub fn move_to_kvm(&self, rig: Rig) -> Result<()> {
        if self.runs(rig) { Ok(()) } else { self.move_to_emulated_host() }
    }

    pub fn move_to_emulated_host(&self) -> Result<()> {
        if self.is_emulated { Ok(()) } else { Err(self.again_inside(None)?.exec().into()) }
    }

    /// Puts the Linux guest's image in the cache, so that a daemon need only boot it.
    pub fn prepare_image(&self) -> Result<()> {
        let mut prepare = Command::new(&self.offshoot);
        succeed(prepare.args(["build", "--prepare", RECIPE]).stdout(Stdio::null()))
    }

    pub fn measure_emulated(&self, rig: Rig, firecracker: Option<&Path>) -> Result<Report> {
        let mut command = self.again_inside(firecracker)?;
        command.args(["--inside", &rig.to_string().to_lowercase()]);
        let output = command.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the {rig} rig failed in the emulated host");
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The client has to be beside the VMMs, to see their memory and to be on an equal footing with all.
    fn again_inside(&self, firecracker: Option<&Path>) -> Result<Command> {
        self.prepare_image()?;
        let (this, firecracker) =
            (env::current_exe()?, firecracker.map(Path::canonicalize).transpose()?);
        let mut emulate = Command::new(&self.offshoot);
        emulate.arg("emulate").env("TMPDIR", "/tmp");
        let programs = [&this, &self.offshoot].into_iter().chain(&firecracker);
        let shared = |dir: &&Path| !["/usr", "/opt"].iter().any(|seen| dir.starts_with(seen));
        for dir in programs.filter_map(|program| program.parent()).filter(shared) {
            emulate.arg("--allow-path").arg(dir);
        }
        emulate.arg("--").arg(this).args(env::args_os().skip(1));
        Ok(emulate)
    }
}
