//! The guest's side of its link: a fixed address, routes that come and go, and a name server.
//!
//! The guest sends nothing until a program does, since its first frame is what gets it a link.

mod inherited;

use std::ffi::CStr;
use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use offshoot_agent::protocol::{GATEWAY, GUEST_ADDRESS};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::sys::check;

const DEVICE: &CStr = c"eth0";

/// A kernel of the user's own may have no driver.
static HAS_DEVICE: AtomicBool = AtomicBool::new(false);
static ONLINE: AtomicBool = AtomicBool::new(false);

pub fn set_up() -> io::Result<()> {
    if !Path::new("/sys/class/net/eth0").exists() {
        return Ok(());
    }
    HAS_DEVICE.store(true, Ordering::SeqCst);
    // Nothing of IPv6 leaves a link. A kernel without it has no such file.
    let _ = fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");

    let socket = control_socket()?;
    let configure = |call, ifr_ifru| {
        let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
        request.ifr_name.iter_mut().zip(DEVICE.to_bytes()).for_each(|(to, from)| *to = *from as _);
        // SAFETY: each of these calls reads one `ifreq`.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), call, &request) })
    };
    let with = |address| libc::__c_anonymous_ifr_ifru { ifru_addr: socket_address(address) };
    configure(libc::SIOCSIFADDR, with(GUEST_ADDRESS))?;
    // With no subnet, even the gateway is unreachable once the routes are gone.
    configure(libc::SIOCSIFNETMASK, with(Ipv4Addr::BROADCAST))?;
    configure(
        libc::SIOCSIFFLAGS,
        libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 },
    )?;

    // An image's own may be a link into a /run that is empty here.
    let _ = fs::remove_file("/etc/resolv.conf");
    fs::create_dir_all("/etc")?;
    fs::write("/etc/resolv.conf", format!("nameserver {GATEWAY}\n"))
}

pub fn refresh(online: bool, was_linked: bool) -> io::Result<()> {
    if !HAS_DEVICE.load(Ordering::SeqCst) {
        return Ok(());
    }
    // What the guest's root has made of its network is no reason to fail a spawn.
    if ONLINE.swap(online, Ordering::SeqCst) != online {
        let socket = control_socket()?;
        let mut routes = [route(GATEWAY, None), route(Ipv4Addr::UNSPECIFIED, Some(GATEWAY))];
        if !online {
            routes.reverse();
        }
        for route in routes {
            let call = if online { libc::SIOCADDRT } else { libc::SIOCDELRT };
            // SAFETY: the call reads one `rtentry`, and the static name that it points to.
            unsafe { libc::ioctl(socket.as_raw_fd(), call, &route) };
        }
    }
    if was_linked {
        let _ = inherited::end_connections();
    }
    Ok(())
}

fn control_socket() -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?)
}

/// To one address on the wire, or to all through a gateway.
fn route(to: Ipv4Addr, gateway: Option<Ipv4Addr>) -> libc::rtentry {
    // SAFETY: all zeros make a valid `rtentry`.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(to);
    route.rt_gateway = socket_address(gateway.unwrap_or(Ipv4Addr::UNSPECIFIED));
    route.rt_genmask = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_flags =
        libc::RTF_UP | if gateway.is_some() { libc::RTF_GATEWAY } else { libc::RTF_HOST };
    route.rt_dev = DEVICE.as_ptr().cast_mut();
    route
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as _));
    libc::sockaddr { sa_family: libc::AF_INET as _, sa_data }
}
