//! The owner's half of a twin's work.

use std::io;
use std::os::fd::OwnedFd;

use tokio::net::UnixStream;

use super::{pagemap, pair, receive, send};
use crate::error::{Context, Result};
use crate::protocol::Written;
use crate::wire::Attached;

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
        let listed = tokio::task::spawn_blocking(move || {
            pagemap::read(twin.as_raw_pid() as u32, address, pages)
        });
        let anonymous = listed.await.doing(WRITE)?.doing("list the changed RAM")?.written;
        send(&mut writer, &anonymous, Attached::default()).await.map_err(ended).doing(WRITE)?;
        let report = receive::<std::result::Result<_, String>>(&mut reader).await;
        report.map_err(ended).doing(WRITE)?.0.doing(WRITE)
    }
}
