//! The owner's half of a twin's work.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use offshoot_store::PAGE;
use rustix::process::Pid;
use tokio::net::UnixStream;

use super::{pair, receive, send};
use crate::error::{Context, Result};
use crate::protocol::Written;
use crate::wire::Attached;

/// Bits of a `/proc/PID/pagemap` entry.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_PAGE: u64 = 1 << 61;
const ENTRIES_PER_READ: u64 = 8192;

/// The process that writes a captured guest's RAM. It does not need the guest to live on.
pub struct Twin {
    report: UnixStream,
    pages: u64,
}

impl Twin {
    /// Also gives the twin's end.
    pub(super) fn expect(pages: u64) -> io::Result<(Self, OwnedFd)> {
        let (report, theirs) = pair()?;
        rustix::net::sockopt::set_socket_passcred(&report, true)?;
        Ok((Self { report, pages }, theirs))
    }

    pub async fn written(self) -> Result<Written> {
        const WRITE: &str = "write the changed RAM";
        let ended = |_| "its process ended unexpectedly";
        let ((mut reader, mut writer), pages) = (self.report.into_split(), self.pages);
        let (address, with) = receive::<u64>(&mut reader).await.map_err(ended).doing(WRITE)?;
        let twin = with.sender.ok_or("its process is not known").doing(WRITE)?;
        let listed =
            tokio::task::spawn_blocking(move || anonymous_pages(twin, address / PAGE, pages));
        let anonymous = listed.await.doing(WRITE)?.doing("list the changed RAM")?;
        send(&mut writer, &anonymous, Attached::default()).await.map_err(ended).doing(WRITE)?;
        let report = receive::<std::result::Result<_, String>>(&mut reader).await;
        report.map_err(ended).doing(WRITE)?.0.doing(WRITE)
    }
}

fn anonymous_pages(twin: Pid, base: u64, pages: u64) -> io::Result<Vec<Range<u64>>> {
    let pagemap = File::open(format!("/proc/{twin}/pagemap"))?;

    let mut ranges: Vec<Range<u64>> = Vec::new();
    let mut buffer = vec![0; ENTRIES_PER_READ as usize * 8];
    for first in (0..pages).step_by(ENTRIES_PER_READ as usize) {
        let bytes = &mut buffer[..ENTRIES_PER_READ.min(pages - first) as usize * 8];
        pagemap.read_exact_at(bytes, (base + first) * 8)?;
        for (page, entry) in (first..).zip(bytes.as_chunks().0) {
            let entry = u64::from_ne_bytes(*entry);
            if entry & (PRESENT | SWAPPED) == 0 || entry & FILE_PAGE != 0 {
                continue;
            }
            match ranges.last_mut() {
                Some(last) if last.end == page => last.end += 1,
                _ => ranges.push(page..page + 1),
            }
        }
    }
    Ok(ranges)
}
