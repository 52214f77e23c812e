//! The host's ids that stand for an image's users. None of them is root, or the user who builds.

use std::process::Command;
use std::{env, fs};

use rustix::process::geteuid;

use crate::tools::run;
use crate::{ImageError, Lack};

/// How many an image may use.
pub const COUNT: u32 = 65_536;
/// For root, which seldom has a range. It is above those that useradd and systemd hand out.
const SPARE: u64 = 0x7000_0000;

/// A line of `/etc/subuid` or `/etc/subgid`.
struct Range {
    owner: String,
    first: u64,
    count: u64,
}

fn ranges(file: &str) -> Vec<Range> {
    let range = |line: &str| {
        let mut fields = line.trim().split(':');
        let owner = fields.next()?.into();
        Some(Range {
            owner,
            first: fields.next()?.parse().ok()?,
            count: fields.next()?.parse().ok()?,
        })
    };
    fs::read_to_string(file).unwrap_or_default().lines().filter_map(range).collect()
}

fn user_name() -> String {
    let uid = geteuid().as_raw().to_string();
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    let name = entry.and_then(|line| line.split(':').next()).map(String::from);
    name.or(env::var("USER").ok()).unwrap_or(uid)
}

/// The first id of this user's range in `file`.
fn first(file: &str) -> Result<u64, Lack> {
    let (name, uid, ranges) = (user_name(), geteuid().as_raw().to_string(), ranges(file));
    let is_ours = |range: &&Range| range.owner == name || range.owner == uid;
    let ours =
        ranges.iter().filter(is_ours).find(|range| range.first > 0 && range.count >= COUNT.into());
    ours.map(|range| range.first).or(geteuid().is_root().then_some(SPARE)).ok_or_else(|| {
        let first = ranges.iter().map(|range| range.first + range.count).fold(100_000, u64::max);
        let ids = format!("{first}-{}", first + u64::from(COUNT) - 1);
        Lack {
            problem: format!("the user {name} has no subordinate ids"),
            fix: format!("sudo usermod --add-subuids {ids} --add-subgids {ids} {name}"),
        }
    })
}

/// Packages own files as many users, so an ordinary one needs a range of ids to stand for them.
pub fn lack() -> Option<Lack> {
    first("/etc/subuid").and(first("/etc/subgid")).err()
}

/// Gives ids to the new user namespace of a process.
pub fn map(pid: u32) -> Result<(), ImageError> {
    let maps = [("/etc/subuid", "uid_map", "newuidmap"), ("/etc/subgid", "gid_map", "newgidmap")];
    for (file, map, helper) in maps {
        let line = format!("0 {} {COUNT}", first(file).map_err(ImageError::Lacks)?);
        if geteuid().is_root() {
            fs::write(format!("/proc/{pid}/{map}"), line).map_err(ImageError::Confine)?;
        } else {
            run(helper, Command::new(helper).arg(pid.to_string()).args(line.split(' ')))?;
        }
    }
    Ok(())
}
