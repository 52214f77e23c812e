//! Host folders, as FUSE mounts whose server is this agent.
//!
//! The agent keeps all the state of a mount, and asks the host by path. So a child inherits its open
//! files with its memory, and needs only a new connection.

mod abi;
mod host;
mod nodes;
mod server;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use offshoot_agent::early::{self, doing};
use offshoot_agent::protocol::Reply;
use offshoot_agent::protocol::folder::Mount;
use rustix::mount::{MountFlags, UnmountFlags, unmount};

use self::host::Host;
use self::server::Server;
use crate::caller::Caller;

static MOUNTED: Mutex<Vec<(Mount, Arc<Host>)>> = Mutex::new(Vec::new());

/// From now on, the mount's calls go to this caller.
pub fn serve(mount: Mount, mut caller: Caller) {
    let known = MOUNTED
        .lock()
        .unwrap()
        .iter()
        .find(|(other, _)| *other == mount)
        .map(|(_, host)| Arc::clone(host));
    // One that the guest has unmounted is mounted again.
    match known.filter(|host| !host.is_closed()).map_or_else(|| attach(mount), Ok) {
        Ok(host) => {
            caller.send(&Reply::Done);
            host.connect(caller.into_connection());
        }
        Err(error) => caller.conclude(Err(error)),
    }
}

fn attach(mount: Mount) -> io::Result<Arc<Host>> {
    let device = File::options()
        .read(true)
        .write(true)
        .open("/dev/fuse")
        .map_err(doing("open /dev/fuse"))?;
    let options =
        format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", device.as_raw_fd());
    let mut flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
    flags.set(MountFlags::RDONLY, mount.read_only);
    early::mount("a host folder", &mount.at, "fuse.offshoot", flags, &CString::new(options)?)?;

    let host = Arc::new(Host::default());
    let server = Server::new(Arc::clone(&host));
    std::thread::Builder::new().spawn(move || server.run(&device))?;
    let mut mounted = MOUNTED.lock().unwrap();
    mounted.retain(|(other, _)| *other != mount);
    mounted.push((mount, Arc::clone(&host)));
    Ok(host)
}

/// Unmounts the others. Calls on them fail, since no host will come for them.
pub fn keep_only(kept: &[Mount]) {
    for (mount, host) in MOUNTED.lock().unwrap().extract_if(.., |(mount, _)| !kept.contains(mount))
    {
        if !host.is_closed() {
            host.close();
            let _ = unmount(mount.at, UnmountFlags::FORCE | UnmountFlags::DETACH);
        }
    }
}
