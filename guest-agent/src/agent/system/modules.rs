//! The kernel's modules, which load when something first needs them.
//!
//! They are a file system of their own, on the disk behind the root, so they take no RAM until
//! they are read. The kernel runs this program as its `modprobe`, so an image needs none.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use offshoot_agent::early::{self, MODULES_START, doing};
use rustix::fs::{CWD, FileType, Mode, SeekFrom, makedev, mknodat, seek};
use rustix::io::Errno;
use rustix::mount::MountFlags;

use crate::sys::check;

const DISK: &str = "/dev/vda";
const ROOT_PARTITION: &str = "/dev/vda1";
const MODULES_PARTITION: &str = "/dev/vda2";
/// `MODULE_INIT_COMPRESSED_FILE`, by which the kernel unpacks a module itself.
const COMPRESSED: libc::c_int = 4;

/// Tells the kernel where the root ends, if modules follow it. Returns the root's device.
pub fn divide_disk() -> io::Result<&'static str> {
    let Some(start) = std::env::var(MODULES_START).ok().and_then(|start| start.parse().ok()) else {
        return Ok(DISK);
    };
    let disk = File::open(DISK)?;
    add_partition(&disk, 1, 0, start)?;
    add_partition(&disk, 2, start, seek(&disk, SeekFrom::End(0))?)?;
    Ok(ROOT_PARTITION)
}

pub fn root_device() -> &'static str {
    if Path::new(ROOT_PARTITION).exists() { ROOT_PARTITION } else { DISK }
}

/// Nothing is written to the disk. The layouts are those of `linux/blkpg.h`.
fn add_partition(disk: &File, number: libc::c_int, start: u64, end: u64) -> io::Result<()> {
    const BLKPG: libc::Ioctl = 0x1269;
    const ADD_PARTITION: libc::c_int = 1;
    #[repr(C)]
    struct Partition {
        start: u64,
        len: u64,
        number: libc::c_int,
        names: [u8; 128],
    }
    #[repr(C)]
    struct Request<'a> {
        operation: libc::c_int,
        flags: libc::c_int,
        len: libc::c_int,
        partition: &'a Partition,
    }
    let partition = &Partition { start, len: end - start, number, names: [0; _] };
    let len = size_of::<Partition>() as libc::c_int;
    let request = Request { operation: ADD_PARTITION, flags: 0, len, partition };
    // SAFETY: the call reads the request and its partition, which both outlive it.
    check(unsafe { libc::ioctl(disk.as_raw_fd(), BLKPG, &raw const request) })
}

fn folder() -> PathBuf {
    Path::new("/lib/modules").join(&*rustix::system::uname().release().to_string_lossy())
}

pub fn set_up() -> io::Result<()> {
    if !Path::new(MODULES_PARTITION).exists() {
        return Ok(());
    }
    let folder = folder();
    // A root that has this kernel installed may have more modules than Debian's.
    if !folder.join("modules.dep").exists() {
        let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
        early::mount(MODULES_PARTITION, &folder, "ext4", flags, c"")?;
    }
    fs::write("/proc/sys/kernel/modprobe", "/proc/1/exe")?;
    let devices = fs::read_to_string(folder.join("modules.devname"))?;
    devices.lines().filter_map(parse_device).try_for_each(make_device)
}

/// Reads a line such as `tun net/tun c10:200`.
fn parse_device(line: &str) -> Option<(&str, u64)> {
    let [_module, name, number] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let (major, minor) = number.strip_prefix('c')?.split_once(':')?;
    Some((name, makedev(major.parse().ok()?, minor.parse().ok()?)))
}

/// Opening such a device is what loads its module.
fn make_device((name, number): (&str, u64)) -> io::Result<()> {
    let path = Path::new("/dev").join(name);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), number) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    super::set_mode(path, if name == "net/tun" { 0o666 } else { 0o600 })
}

/// Answers the kernel, which asks for a module by its name or by an alias such as `fs-overlay`.
pub fn load(wanted: &str) -> io::Result<()> {
    let folder = folder();
    let dependencies = fs::read_to_string(folder.join("modules.dep"))?;
    let load_files = |files: Vec<&str>| files.iter().try_for_each(|file| insert(&folder, file));
    if let Some(files) = files_for(wanted, &dependencies) {
        return load_files(files);
    }
    let aliases = fs::read_to_string(folder.join("modules.alias"))?;
    // Some of an alias's modules may be for another CPU, so one that loads is enough.
    providers(wanted, &aliases)
        .filter_map(|module| files_for(module, &dependencies))
        .map(load_files)
        .fold(Err(io::Error::other(format!("no module provides {wanted}"))), Result::or)
}

/// The kernel takes `-` and `_` in a module's name as the same.
fn module_name(file: &str) -> String {
    let name = file.rsplit_once('/').map_or(file, |(_, name)| name);
    name.split_once(".ko").map_or(name, |(stem, _)| stem).replace('-', "_")
}

/// Returns the module's file, after those that it needs in the order in which they load.
fn files_for<'a>(module: &str, dependencies: &'a str) -> Option<Vec<&'a str>> {
    let module = module.replace('-', "_");
    let mut entries = dependencies.lines().filter_map(|line| line.split_once(':'));
    let (file, needed) = entries.find(|(file, _)| module_name(file) == module)?;
    Some(needed.split_whitespace().rev().chain([file]).collect())
}

/// Returns the modules of the lines `alias PATTERN MODULE` that match.
fn providers<'a>(wanted: &str, aliases: &'a str) -> impl Iterator<Item = &'a str> {
    let wanted = CString::new(wanted).unwrap_or_default();
    let matches = move |pattern: &str| {
        // SAFETY: both strings end in a NUL, and outlive the call.
        CString::new(pattern).is_ok_and(|pattern| unsafe {
            libc::fnmatch(pattern.as_ptr(), wanted.as_ptr(), 0) == 0
        })
    };
    let entries = aliases.lines().filter_map(|line| line.strip_prefix("alias ")?.rsplit_once(' '));
    entries.filter(move |(pattern, _)| matches(pattern)).map(|(_, module)| module)
}

fn insert(folder: &Path, file: &str) -> io::Result<()> {
    // The kernel would unpack it before finding that it is there.
    let state = fs::read_to_string(format!("/sys/module/{}/initstate", module_name(file)));
    if state.is_ok_and(|state| state == "live\n") {
        return Ok(());
    }
    let flags = if file.ends_with(".ko") { 0 } else { COMPRESSED };
    match rustix::system::finit_module(File::open(folder.join(file))?, c"", flags) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(doing(format_args!("load {file}"))(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_loads_after_all_that_it_needs() {
        let dependencies = "md/dm-mod.ko.xz:\nmd/dm-zero.ko.xz: md/dm-mod.ko.xz dax.ko.xz\n";

        for name in ["dm_zero", "dm-zero"] {
            let files = files_for(name, dependencies).unwrap();
            assert_eq!(files, ["dax.ko.xz", "md/dm-mod.ko.xz", "md/dm-zero.ko.xz"]);
        }
        assert_eq!(files_for("dm", dependencies), None);
    }

    #[test]
    fn an_alias_may_be_a_pattern_and_have_several_modules() {
        let aliases = "# Aliases\nalias block-major-7-* loop\nalias crc fast\nalias crc slow\n";
        let found = |wanted| providers(wanted, aliases).collect::<Vec<_>>();

        assert_eq!(found("block-major-7-12"), ["loop"]);
        assert_eq!(found("crc"), ["fast", "slow"]);
        assert_eq!(found("block-major-70-1"), [""; 0]);
    }
}
