//! Making a bare kernel look like the outer host.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use offshoot_agent::early::{self, NEW_ROOT, doing};
use offshoot_emulate_init::{CARRIED, CARRIED_PATH, Job, Source};
use rustix::fs::inotify;
use rustix::mount::{MountFlags, mount_bind};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_settime};

const SCRATCH_DISK: &str = "/dev/vda";
const KEPT_DISK: &str = "/dev/vdb";
/// As systemd sets it.
const OPEN_FILES: Rlimit = Rlimit { current: Some(1024), maximum: Some(512 << 10) };

/// Loads the drivers, and opens the port that leads out.
pub fn open_wire() -> io::Result<File> {
    early::load_drivers()?;
    hold_vms().map_err(doing("make a VM"))?;
    start_cpus().map_err(doing("start the CPUs"))?;

    // The driver adds the port in the background.
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watch, "/dev", inotify::WatchFlags::CREATE)?;
    loop {
        let mut devices = fs::read_dir("/dev")?.flatten();
        if let Some(port) = devices.find(|d| d.file_name().as_encoded_bytes().starts_with(b"vport"))
        {
            return File::options()
                .read(true)
                .write(true)
                .open(port.path())
                .map_err(doing("open the wire"));
        }
        rustix::io::read(&watch, &mut [0; 4096])?;
    }
}

/// KVM patches its own code when the first VM, the first vCPU without an APIC or the first with one
/// that is off appears, and again when the last goes. QEMU can go on running a patch's breakpoint on
/// another CPU, which is a panic. So one of each is made now, is never run, and stays for good.
fn hold_vms() -> io::Result<()> {
    const CREATE_VM: libc::Ioctl = 0xAE01;
    const CREATE_VCPU: libc::Ioctl = 0xAE41;
    const CREATE_IRQCHIP: libc::Ioctl = 0xAE60;
    // SAFETY: these calls take a number, and give a new descriptor or zero.
    let call = |fd, request| match unsafe { libc::ioctl(fd, request, 0usize) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    };
    let kvm = File::options().read(true).write(true).open("/dev/kvm")?;
    let (bare, with_apic) = (call(kvm.as_raw_fd(), CREATE_VM)?, call(kvm.as_raw_fd(), CREATE_VM)?);
    call(with_apic, CREATE_IRQCHIP)?;
    call(bare, CREATE_VCPU).and(call(with_apic, CREATE_VCPU)).map(drop)
}

/// While a PCI device's address changes, QEMU can send another CPU's write to the wrong device. If that
/// is the end of a timer interrupt, the CPU never gets another. So the kernel boots on one CPU.
fn start_cpus() -> io::Result<()> {
    early::mount("sysfs", "/sys", "sysfs", MountFlags::empty(), c"")?;
    let (mut others, switch) =
        (CpuSet::new(), |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/online"));
    for cpu in (1..).take_while(|cpu| Path::new(&switch(*cpu)).exists()) {
        fs::write(switch(cpu), "1")?;
        others.set(cpu);
    }
    // QEMU rewrites CPU 0's virtualization flags from other threads without a lock, which crashes
    // a host that runs a guest there. Every process inherits this.
    Ok(sched_setaffinity(None, &others)?)
}

pub fn set_date(since_epoch: Duration) -> io::Result<()> {
    Ok(clock_settime(ClockId::Realtime, since_epoch.try_into().map_err(io::Error::other)?)?)
}

pub fn enter(job: &Job) -> io::Result<()> {
    set_date(job.since_epoch)?;
    let carried = File::open(Path::new("/").join(CARRIED)).ok();
    early::mount(SCRATCH_DISK, NEW_ROOT, "ext4", MountFlags::NOATIME, c"discard")?;
    early::switch_root()?;
    for dir in ["/tmp", "/var/tmp"] {
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o1777))?;
    }

    for (number, (at, source)) in job.mounts.iter().enumerate() {
        match source {
            Source::Share { tag, writable } => {
                let flags = if *writable { MountFlags::empty() } else { MountFlags::RDONLY };
                early::mount(tag, at, "virtiofs", flags, c"")?;
            }
            Source::Disk => early::mount(KEPT_DISK, at, "ext4", MountFlags::NOATIME, c"discard")?,
            Source::Scratch => {
                let empty = format!("/.scratch/{number}");
                fs::create_dir_all(&empty)?;
                fs::create_dir_all(at)
                    .and_then(|()| Ok(mount_bind(&empty, at)?))
                    .map_err(doing(format_args!("mount {}", at.display())))?;
            }
        }
    }
    for (path, target) in &job.links {
        // A link that lies in a share is already there.
        let _ = fs::create_dir_all(Path::new(path).parent().unwrap_or(Path::new("/")));
        let _ = symlink(target, path);
    }
    if let Some(mut program) = carried {
        io::copy(
            &mut program,
            &mut File::options().write(true).create_new(true).mode(0o755).open(CARRIED_PATH)?,
        )?;
    }

    // Polling for a guest's wake-up only takes time from the other emulated CPUs.
    fs::write("/sys/module/kvm/parameters/halt_poll_ns", "0")?;
    for device in ["/dev/kvm", "/dev/net/tun", "/dev/fuse"] {
        fs::set_permissions(device, Permissions::from_mode(0o666))?;
    }
    rustix::system::sethostname(b"offshoot-emulated")?;
    Ok(setrlimit(Resource::Nofile, OPEN_FILES)?)
}
