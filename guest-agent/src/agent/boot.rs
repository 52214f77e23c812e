//! From the initramfs into the image.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;

use offshoot_agent::early;
use rustix::fs::Mode;
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, setrlimit, umask};

use crate::system;

const OPEN_FILES: Rlimit = Rlimit { current: Some(65_536), maximum: Some(1 << 20) };

pub fn enter_image() -> io::Result<()> {
    early::load_drivers()?;
    // Neither reads nor a background initialiser should dirty the disk of every child.
    // The disk is saved only with the RAM, so a file that replaces another need not be written at once.
    early::mount(
        system::modules::divide_disk().map_err(early::doing("divide the disk"))?,
        early::NEW_ROOT,
        "ext4",
        MountFlags::NOATIME,
        c"noinit_itable,discard,noauto_da_alloc",
    )?;
    early::switch_root()?;

    // The boot complains of hardware that no microVM has. Errors after it are worth a line.
    fs::write("/proc/sys/kernel/printk", "4")?;

    umask(Mode::empty());
    DirBuilder::new().recursive(true).mode(0o1777).create("/tmp")?;
    umask(Mode::from_raw_mode(0o022));
    system::set_up();
    crate::network::set_up().map_err(early::doing("set the network up"))?;
    Ok(setrlimit(Resource::Nofile, OPEN_FILES)?)
}
