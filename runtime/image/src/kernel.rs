//! Debian's cloud kernel as an ELF, with the modules that boot it, and for guests all the others.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::cache::Entry;
use crate::{Cache, ImageError, Progress, compression, debian, initramfs, modules, own_kernel};

const SUITE: &str = "bookworm";
const PACKAGE: &str = "linux-image-6.12-cloud-amd64";
const MODULES_DISK: &str = "modules.ext4";

const GUEST_CMDLINE: &str = concat!(
    "console=ttyS0 8250.nr_uarts=1 loglevel=3 pci=off no_timer_check tsc=reliable cryptomgr.notests ",
    // A reboot or a panic becomes a triple fault, which ends the VMM.
    "reboot=t panic=-1 ",
    // Each of these would wake hundreds of idle children every second or two.
    "nowatchdog psi=0 deferred_probe_timeout=0 sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=60 ",
    // Debian clears every page and buffer that the kernel allocates, which slows file work by a tenth.
    "init_on_alloc=0 ",
    // Otherwise each CPU keeps up to an eighth of the RAM after it is freed, and that is not reported.
    "sysctl.vm.percpu_pagelist_high_fraction=256",
);

/// The kernel's command line in a guest.
pub fn guest_cmdline(emulated: bool) -> String {
    // An emulated CPU does not speculate.
    [GUEST_CMDLINE, if emulated { " mitigations=off" } else { "" }].concat()
}

/// What the kernel is booted as.
#[derive(Debug, Clone, Copy)]
pub enum Role {
    Guest,
    EmulatedHost,
}

impl Role {
    const ALL: [Self; 2] = [Self::Guest, Self::EmulatedHost];

    fn folder(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::EmulatedHost => "emulated-host",
        }
    }

    /// Drivers that the 6.12 cloud kernel has built in, and other kernels have as modules.
    fn often_built_in(self) -> &'static [&'static str] {
        match self {
            Self::Guest => &[],
            Self::EmulatedHost => &["virtio_pci", "virtio_console", "virtiofs"],
        }
    }

    fn modules(self) -> &'static [&'static str] {
        match self {
            Self::Guest => &[
                "virtio_mmio",
                "virtio_blk",
                "virtio_net",
                "virtio_balloon",
                "vmw_vsock_virtio_transport",
                "tcp_diag",
            ],
            Self::EmulatedHost => {
                &["virtio_blk", "kvm_amd", "tun", "veth", "nft_chain_nat", "nft_redir"]
            }
        }
    }
}

/// It stays in the cache for as long as this value lives.
pub struct Kernel {
    dir: Entry,
}

impl Kernel {
    pub fn fetch(cache: &Cache, progress: Progress) -> Result<Self, ImageError> {
        Self::fetch_package(PACKAGE, cache, progress)
    }

    /// Another of Debian 12's kernels, for the emulated host.
    pub fn fetch_package(
        package: &str,
        cache: &Cache,
        progress: Progress,
    ) -> Result<Self, ImageError> {
        let dir = cache.entry("kernel", inputs(package), |entry, scratch| {
            progress("Fetching the Linux kernel from Debian");
            // The rest of its dependencies would make an initramfs, and boot it.
            let is_kernel = |name: &str| name.starts_with("linux-") && name.contains("amd64");
            debian::extract(SUITE, &[package], is_kernel, scratch, cache)?;
            let folder =
                unpack(scratch, entry).map_err(|error| ImageError::Kernel(error.to_string()))?;
            if package == PACKAGE {
                modules::write(&folder, &entry.join(MODULES_DISK), cache, scratch, progress)?;
            }
            Ok(())
        })?;
        dir.describe(package);
        Ok(Self { dir })
    }

    pub(crate) fn is_cached(cache: &Cache) -> bool {
        cache.path("kernel", &Cache::key(inputs(PACKAGE))).exists()
    }

    pub fn elf(&self) -> PathBuf {
        self.dir.join("vmlinux")
    }

    /// An ext4 file of all its modules, which goes on a guest's disk behind the root.
    pub fn modules(&self) -> PathBuf {
        self.dir.join(MODULES_DISK)
    }

    /// An archive of the role's modules and of `programs`, one of which is called `init`.
    pub fn initramfs(&self, role: Role, programs: &[(&str, &[u8])]) -> Result<File, ImageError> {
        let modules = self.dir.join(role.folder());
        initramfs::write(Some(&modules), programs)
            .map_err(ImageError::io("make an initramfs from", &modules))
    }
}

/// All that a kernel's entry in the cache depends on.
fn inputs(package: &str) -> impl std::fmt::Debug {
    (SUITE, package, Role::ALL.map(Role::modules), MODULES_DISK)
}

/// Writes the ELF and each role's modules. Returns the package's folder of modules.
fn unpack(package: &Path, entry: &Path) -> io::Result<PathBuf> {
    let mut files = HashMap::new();
    index(package, &mut files)?;
    let image = files.iter().find(|(name, _)| name.starts_with("vmlinuz_"));
    let image = fs::read(image.ok_or_else(|| io::Error::other("it has no vmlinuz"))?.1)?;
    let payload = payload(&image).ok_or_else(|| io::Error::other("its vmlinuz is no bzImage"))?;
    io::copy(&mut own_kernel::unpack(payload)?, &mut File::create(entry.join("vmlinux"))?)?;

    for role in Role::ALL {
        let dir = entry.join(role.folder());
        fs::create_dir(&dir)?;
        let mut placed = Vec::new();
        let drivers = role.often_built_in().iter().filter(|name| module(name, &files).is_some());
        for name in drivers.chain(role.modules()) {
            place_module(name, &files, &dir, &mut placed)?;
        }
    }
    let folder = files.get("modules.order").and_then(|file| file.parent());
    folder.map(PathBuf::from).ok_or_else(|| io::Error::other("it has no modules.order"))
}

/// Finds every file by its name. The kernel takes `-` and `_` in a module's name as the same.
fn index(dir: &Path, files: &mut HashMap<String, PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            index(&entry.path(), files)?;
        } else if entry.file_type()?.is_file() {
            files.insert(entry.file_name().to_string_lossy().replace('-', "_"), entry.path());
        }
    }
    Ok(())
}

/// The compressed ELF in a bzImage, by the fields of its setup header.
pub(crate) fn payload(image: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTORS: usize = 0x1F1;
    const PAYLOAD_OFFSET: usize = 0x248;
    let offset = u32::from_le_bytes(*image.get(PAYLOAD_OFFSET..)?.first_chunk()?);
    image.get((usize::from(image[SETUP_SECTORS]) + 1) * 512 + offset as usize..)
}

fn module<'a>(name: &str, files: &'a HashMap<String, PathBuf>) -> Option<&'a PathBuf> {
    files.get(&format!("{name}.ko.xz")).or_else(|| files.get(&format!("{name}.ko")))
}

/// Writes a module after all that it depends on, numbered in that order.
fn place_module(
    name: &str,
    files: &HashMap<String, PathBuf>,
    dir: &Path,
    placed: &mut Vec<String>,
) -> io::Result<()> {
    let name = name.replace('-', "_");
    if placed.contains(&name) {
        return Ok(());
    }
    let path = module(&name, files);
    let path = path.ok_or_else(|| io::Error::other(format!("it has no module {name}")))?;
    let mut module = Vec::new();
    compression::decode(File::open(path)?)?.read_to_end(&mut module)?;

    let depends = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    for needed in String::from_utf8_lossy(depends.unwrap_or_default()).split_terminator(',') {
        place_module(needed, files, dir, placed)?;
    }
    fs::write(dir.join(format!("{:02}-{name}.ko", placed.len())), module)?;
    placed.push(name);
    Ok(())
}
