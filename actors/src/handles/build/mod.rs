//! Making a first snapshot: from a recipe, or from the user's own kernel and root.

mod log;
mod options;
mod services;
mod trust;
mod warm;

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offshoot_agent::protocol::{Interpreter, Warm};
use offshoot_folder::Allowed;
use offshoot_image::upload::{Prepared, Source};
use offshoot_image::{Cache, ImageError, Kernel, Observer, OwnKernel, Role, open_ext4};
use offshoot_vmm::MAX_VCPUS;
use tokio::sync::Semaphore;

use self::log::{CancelOnDrop, Log};
pub use self::options::BuildOptions;
use self::warm::Warming;
use super::{Runtime, Sandbox, Snapshot, check_kvm};
use crate::guest::{BootFiles, OpenedAccess, Origin, Plan, Root, StartPoint, rehearse};
use crate::model::{Access, Cpu, Egress, Error, Mount, Recipe, Result, SpawnOptions, Tag, lift};
use crate::root::BatchRequest;
use crate::snapshot::Destination;
use crate::support::blocking;

const PROGRAMS: &[(&str, &[u8])] = &[("init", offshoot_payload::AGENT)];
const MEMORY_MIB: std::ops::RangeInclusive<u32> = 128..=262_144;
/// Each image that is being prepared takes a thread, and spawns need those too.
const MAX_BUILDS: usize = 16;
static BUILDS: Semaphore = Semaphore::const_new(MAX_BUILDS);

/// A guest that boots from the user's own files. By default it has 2 vCPUs and 512 MiB.
#[derive(Debug, Clone)]
#[must_use]
pub struct BootOptions {
    kernel: PathBuf,
    root: PathBuf,
    vcpus: u8,
    memory_mib: u32,
    cpu: Cpu,
    mounts: Vec<Mount>,
    replace: bool,
}

impl BootOptions {
    /// An ELF or a bzImage, and an ext4 file, which is copied and never written. Both must be under
    /// one of [`Config::allowed_paths`](crate::Config::allowed_paths).
    pub fn new(kernel: impl Into<PathBuf>, root: impl Into<PathBuf>) -> Self {
        let (kernel, root) = (kernel.into(), root.into());
        Self {
            kernel,
            root,
            vcpus: 2,
            memory_mib: 512,
            cpu: Cpu::Host,
            mounts: Vec::new(),
            replace: false,
        }
    }

    /// From 1 to 8.
    pub fn vcpus(self, vcpus: u8) -> Self {
        Self { vcpus, ..self }
    }

    /// The guest's RAM, at least 128 MiB.
    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    /// The CPU that the guest is shown, which is the host's own by default.
    pub fn cpu(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
    }

    /// Host folders that the snapshot's children have, unless their spawn says otherwise.
    pub fn mounts(self, mounts: impl IntoIterator<Item = Mount>) -> Self {
        Self { mounts: mounts.into_iter().collect(), ..self }
    }

    /// Whether to take the place of a snapshot that has the tag. That one stays if the boot fails.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    fn check(&self) -> Result<()> {
        let Self { vcpus, memory_mib, .. } = self;
        let why = if !(1..=MAX_VCPUS).contains(vcpus) {
            format!("vcpus must be between 1 and {MAX_VCPUS}, not {vcpus}")
        } else if !MEMORY_MIB.contains(memory_mib) {
            let (least, most) = MEMORY_MIB.into_inner();
            format!("the RAM must be between {least} and {most} MiB, not {memory_mib}")
        } else {
            return Ok(());
        };
        Err(Error::InvalidInput(why))
    }

    fn open(&self, allowed: &Allowed, cache: &Cache, probe_kvm: bool) -> Result<BootFiles> {
        let kernel = read_allowed(&self.kernel, allowed, cache, OwnKernel::from_file)?;
        let root = Root::File(read_allowed(&self.root, allowed, cache, open_ext4)?);
        if probe_kvm {
            check_kvm()?;
        }
        if kernel.is_debians()
            && let Err(error) = Kernel::fetch(cache, &|step| tracing::info!("{step}"))
        {
            tracing::warn!("cannot get the modules of Debian's kernel: {error}");
        }
        let initramfs = kernel.initramfs(cache, PROGRAMS).map_err(lift)?;
        let debian = kernel.same_in(cache).map_err(lift)?;
        let modules = debian.map(|debian| open(&debian.modules())).transpose()?;
        let Self { vcpus, memory_mib, cpu, .. } = *self;
        Ok(BootFiles {
            kernel: kernel.into_elf(),
            initramfs,
            modules,
            root,
            vcpus,
            memory_mib,
            cpu,
        })
    }
}

impl Runtime {
    /// Builds a recipe's image if the cache lacks it, boots it, and saves the warm guest as `tag`.
    pub async fn build(&self, recipe: &Recipe, tag: Tag) -> Result<Snapshot> {
        self.build_with(recipe, tag, BuildOptions::default()).await
    }

    /// Like [`Self::build`], with options.
    pub async fn build_with(
        &self,
        recipe: &Recipe,
        tag: Tag,
        options: BuildOptions,
    ) -> Result<Snapshot> {
        let options =
            BuildOptions { detect_python: options.detect_python || recipe.takes_python, ..options };
        self.build_from(Source::Recipe(recipe.keys.clone().into()), tag, options).await
    }

    /// Builds a folder that comes as a tar, which may be compressed with gzip, zstd or xz. Its top has
    /// a `recipe.toml`, or else a `Dockerfile`. No other file of this host is read, so the tar may be a
    /// stranger's. It is read on a thread of its own.
    pub async fn build_context(
        &self,
        tar: impl Read + Send + 'static,
        tag: Tag,
        options: BuildOptions,
    ) -> Result<Snapshot> {
        let source = Source::Context { tar: Box::new(tar), dockerfile: options.dockerfile.clone() };
        self.build_from(source, tag, options).await
    }

    async fn build_from(
        &self,
        source: Source<'static>,
        tag: Tag,
        options: BuildOptions,
    ) -> Result<Snapshot> {
        self.ensure_may_build()?;
        let destination = self.root().claim_tag(tag, options.replace).await?;
        let log = CancelOnDrop(Log::new(options.audience.clone()));
        if BUILDS.available_permits() == 0 {
            log.0.step(&format!("Waiting for one of {MAX_BUILDS} other builds"));
        }
        let turn = BUILDS.acquire().await;
        let (cache, observer) = (self.cache().clone(), Arc::clone(&log.0));
        let (files, warming, egress) = blocking(move || {
            let _turn = turn;
            prepare(source, options, &cache, &observer)
        })
        .await?;
        log.0.step("Booting and warming the guest");
        self.boot_into(destination, files, warming, egress, Access::default()).await
    }

    /// Boots the user's own kernel and root, and saves the guest as `tag` when it is ready. If the
    /// root has `python3`, eval works.
    pub async fn boot(&self, options: BootOptions, tag: Tag) -> Result<Snapshot> {
        self.ensure_may_build()?;
        options.check()?;
        let destination = self.root().claim_tag(tag, options.replace).await?;
        let access = Access { mounts: options.mounts.clone(), ..Access::default() };
        let (allowed, cache) = (self.root().services()?.allowed(), self.cache().clone());
        let probe_kvm = self.config().probe_kvm;
        let files = blocking(move || options.open(&allowed, &cache, probe_kvm)).await?;
        let warm = Warm { env: Vec::new(), interpreter: None, cwd: None, user: None };
        let warming =
            Warming { warm, services: Vec::new(), takes_python: true, is_linux: probe_kvm };
        self.boot_into(destination, files, warming, Egress::Public, access).await
    }

    /// `access` is for the children. The guest that is warmed has `egress`, and no mounts.
    async fn boot_into(
        &self,
        destination: Destination,
        files: BootFiles,
        warming: Warming,
        egress: Egress,
        access: Access,
    ) -> Result<Snapshot> {
        let (root, services) = (self.root(), self.root().services()?);
        let settings =
            OpenedAccess::open(access, &services.allowed(), None).await?.access.to_settings();
        let own = Access { egress, ..Access::default() };
        let own = OpenedAccess::open(own, &services.allowed(), None).await?;
        let plan = Plan::new(Origin::Image(Arc::new(files)), SpawnOptions::default(), own);
        let request = BatchRequest::new(plan, 1);
        let plan = Arc::clone(&request.plan);
        let booted = root.start_sandboxes(request).await?;
        let sandbox = Sandbox::new(root, booted.first().clone());
        let captured = async {
            sandbox.warm(warming).await?;
            sandbox.capture().await
        };
        let captured = captured.await;
        booted.discard().await;
        let (record, contents) = captured?;
        let contents = rehearse(&services, &plan, StartPoint::new(&record, contents)).await;
        let contents = contents.map_err(|error| {
            Error::Build(format!("a child of the image does not work: {error}"))
        })?;
        let stored = destination.store(offshoot_store::Record { settings, ..record }, contents);
        Ok(Snapshot::new(root, stored.await?))
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path)
        .map_err(|error| Error::Build(format!("cannot open {}: {error}", path.display())))
}

/// The egress is that of the guest that is warmed.
fn prepare(
    source: Source<'_>,
    options: BuildOptions,
    cache: &Cache,
    log: &Log,
) -> Result<(BootFiles, Warming, Egress)> {
    check_kvm()?;
    let prepared = match (source, &options.image) {
        (Source::Recipe(keys), Some(id)) => {
            Prepared::find(keys.with(&options.overrides).map_err(lift)?, cache, id)
        }
        (source, _) => source.prepare(&options.overrides, cache, log),
    };
    // All of it is held until the files are open.
    let prepared = prepared.map_err(lift)?;
    let (keys, image) = (prepared.recipe, prepared.image);
    for warning in image.warnings(&keys) {
        log.step(&format!("{}{warning}", BuildOptions::WARNING));
    }
    // An empty list, unlike no egress, leaves the guest set up as its children will want it.
    let egress = if keys.warm_network() { Egress::Public } else { Egress::Allow(Vec::new()) };
    let takes_python = options.detect_python || keys.is_dockerfile();
    let services = image.services(&keys).map_err(lift)?;
    let files = BootFiles {
        kernel: open(&image.kernel.elf())?,
        initramfs: image.kernel.initramfs(Role::Guest, PROGRAMS).map_err(lift)?,
        modules: Some(open(&image.kernel.modules())?),
        root: Root::Image(image.disk),
        vcpus: keys.vcpus(),
        memory_mib: keys.memory_mib(),
        cpu: options.cpu.unwrap_or(keys.cpu()),
    };
    let interpreter =
        keys.interpreter().map(|(language, code)| Interpreter { language, warm_up: code.into() });
    let warm = Warm { env: image.env, interpreter, cwd: image.workdir, user: image.user };
    Ok((files, Warming { warm, services, takes_python, is_linux: true }, egress))
}

/// `read` gets the very file that was checked, by a name that cannot be swapped.
fn read_allowed<T>(
    path: &Path,
    allowed: &Allowed,
    cache: &Cache,
    read: impl FnOnce(&Path) -> Result<T, ImageError>,
) -> Result<T> {
    let inbox = Allowed::new(&[cache.inbox()], &[]).ok();
    let file = inbox.and_then(|inbox| inbox.file(path).ok()).map_or_else(|| allowed.file(path), Ok);
    let file = file.map_err(lift)?;
    read(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref()).map_err(|mut error| {
        if let ImageError::NotKernel { path: shown, .. } | ImageError::NotExt4 { path: shown, .. } =
            &mut error
        {
            *shown = path.into();
        }
        lift(error)
    })
}
