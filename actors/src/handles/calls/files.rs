//! A guest's files, from outside. The image needs no tools for any of this.

use std::time::{Duration, SystemTime};

use offshoot_agent::protocol::files::{self, Action, Entry};
use offshoot_agent::protocol::{Input, Reply, Request};
use rustix::fs::FileType;

use super::{Peer, accepted};
use crate::guest::{Channel, within};
use crate::handles::Sandbox;
use crate::model::{Error, Result};

/// How long the guest may take over one step, such as removing a large tree.
pub(super) const STEP_LIMIT: Duration = Duration::from_secs(300);
const MAX_PATH: usize = 4096;
const MAX_MODE: u32 = 0o7777;

/// The files of one sandbox. By default they are reached as its root. A relative path starts at the image's
/// working directory.
#[derive(Debug, Clone)]
pub struct Files {
    pub(super) sandbox: Sandbox,
    owner: Option<String>,
    pub(super) user: Option<String>,
}

/// What a path leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Dir,
    /// A socket, a pipe, a device, or a link that leads nowhere.
    Other,
}

/// What is known of a file. For a symbolic link, all but its path and target describe what it leads to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its absolute path.
    pub path: String,
    /// What it is.
    pub kind: FileKind,
    /// Its permission bits.
    pub mode: u32,
    /// In bytes.
    pub size: u64,
    /// When its contents last changed.
    pub modified: SystemTime,
    /// Its user, by name or else by number.
    pub owner: String,
    /// Its group, likewise.
    pub group: String,
    /// What it points to, if it is a symbolic link.
    pub link_target: Option<String>,
}

/// Bytes on their way out of a guest, which sends no more than is taken.
#[derive(Debug)]
pub struct Download {
    info: FileInfo,
    /// `None` after the end.
    channel: Option<Channel>,
    peer: Peer,
}

/// Bytes on their way into a guest. If this is dropped before it is finished, the old file stays.
#[derive(Debug)]
#[must_use]
pub struct Upload {
    channel: Channel,
    peer: Peer,
}

impl Sandbox {
    /// Its files.
    pub fn files(&self) -> Files {
        Files { sandbox: self.clone(), owner: None, user: None }
    }
}

impl Files {
    /// Who owns new files and folders, as `user` or `user:group`. The default is the image's user.
    #[must_use]
    pub fn owner(self, user: impl Into<String>) -> Self {
        Self { owner: Some(user.into()), ..self }
    }

    /// Acts with the rights of this `user` or `user:group`, who then owns what is made. A refusal is
    /// [`Error::PermissionDenied`]. An older snapshot gives [`Error::AgentTooOld`].
    #[must_use]
    pub fn as_user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// A whole file. [`Self::download`] suits one that may be large.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let (mut download, mut bytes) = (self.download(path).await?, Vec::new());
        while let Some(chunk) = download.next().await? {
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// Creates or replaces a file, and makes its folders.
    pub async fn write(&self, path: &str, bytes: impl AsRef<[u8]>) -> Result<FileInfo> {
        let mut upload = self.upload(path, None).await?;
        upload.write(bytes.as_ref()).await?;
        upload.finish().await
    }

    /// Streams a file out.
    pub async fn download(&self, path: &str) -> Result<Download> {
        self.start_download(path, Action::Read).await
    }

    /// Streams a file or a tree out as a tar, whose one top entry has its name.
    pub async fn download_tar(&self, path: &str) -> Result<Download> {
        self.start_download(path, Action::Pack).await
    }

    /// Streams a file in. Without a mode it keeps the one that it has, or gets 644.
    pub async fn upload(&self, path: &str, mode: Option<u32>) -> Result<Upload> {
        if let Some(mode) = mode.filter(|mode| *mode > MAX_MODE) {
            return Err(Error::InvalidInput(format!(
                "the mode {mode:o} is more than {MAX_MODE:o}"
            )));
        }
        self.start_upload(path, Action::Write(mode)).await
    }

    /// Streams a tar into a folder, which is made if it is missing. Each file is replaced whole.
    pub async fn upload_tar(&self, dir: &str) -> Result<Upload> {
        self.start_upload(dir, Action::Unpack).await
    }

    /// Looks at a path.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        only_entry(self.ask(path, Action::Stat).await?, &self.sandbox)
    }

    /// Looks at the path that is left when every link in this one has been followed. An older
    /// snapshot gives [`Error::AgentTooOld`].
    pub async fn resolve(&self, path: &str) -> Result<FileInfo> {
        only_entry(self.ask(path, Action::Resolve).await?, &self.sandbox)
    }

    /// What is in a folder, in the order of the names.
    pub async fn list(&self, dir: &str) -> Result<Vec<FileInfo>> {
        match self.ask(dir, Action::List).await? {
            Reply::Entries(entries) => Ok(entries.into_iter().map(describe).collect()),
            _ => Err(self.sandbox.wrong_reply()),
        }
    }

    /// Makes a folder and its parents, unless it is there.
    pub async fn make_dir(&self, dir: &str) -> Result<FileInfo> {
        only_entry(self.ask(dir, Action::MakeDir).await?, &self.sandbox)
    }

    /// Moves a file or a folder within one file system.
    pub async fn rename(&self, from: &str, to: &str) -> Result<FileInfo> {
        only_entry(self.ask(from, Action::Rename(checked(to)?)).await?, &self.sandbox)
    }

    /// Removes a file, or a folder with all that is in it.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.ask(path, Action::Remove).await.map(drop)
    }

    fn request(&self, path: &str, action: Action) -> Result<Request> {
        let request = files::Request { path: checked(path)?, user: self.owner.clone(), action };
        Ok(match self.user.clone() {
            Some(user) => Request::FilesAs(user, request),
            None => Request::Files(request),
        })
    }

    async fn ask(&self, path: &str, action: Action) -> Result<Reply> {
        Ok(self.sandbox.call(self.request(path, action)?, STEP_LIMIT).await?.reply)
    }

    async fn start_download(&self, path: &str, action: Action) -> Result<Download> {
        let (answer, channel, peer) =
            self.sandbox.open(&self.request(path, action)?, STEP_LIMIT).await?;
        Ok(Download {
            info: only_entry(answer.reply, &self.sandbox)?,
            channel: Some(channel),
            peer,
        })
    }

    async fn start_upload(&self, path: &str, action: Action) -> Result<Upload> {
        let (_, channel, peer) =
            self.sandbox.open(&self.request(path, action)?, STEP_LIMIT).await?;
        Ok(Upload { channel, peer })
    }
}

impl Download {
    /// What is being read.
    pub fn info(&self) -> &FileInfo {
        &self.info
    }

    /// The next bytes, or `None` once all have come.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(channel) = &mut self.channel else { return Ok(None) };
        match accepted(
            self.peer.explain(within(STEP_LIMIT, channel.receiver.receive()).await).await?,
        )? {
            Reply::Stdout(bytes) => Ok(Some(bytes)),
            Reply::Done => {
                self.channel = None;
                self.peer.open.close();
                Ok(None)
            }
            _ => Err(self.peer.sandbox.wrong_reply()),
        }
    }
}

impl Upload {
    /// Waits until the guest has room for these bytes.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(1 << 20) {
            if within(STEP_LIMIT, self.channel.sender.send_bytes(part)).await.is_err() {
                return self.outcome().await.and(Err(self.peer.sandbox.wrong_reply()));
            }
        }
        Ok(())
    }

    /// Puts the file in its place.
    pub async fn finish(mut self) -> Result<FileInfo> {
        let _ = within(STEP_LIMIT, self.channel.sender.send(&Input::End)).await;
        self.outcome().await
    }

    /// An agent that has stopped reading has said why.
    async fn outcome(&mut self) -> Result<FileInfo> {
        let reply =
            self.peer.explain(within(STEP_LIMIT, self.channel.receiver.receive()).await).await?;
        only_entry(accepted(reply)?, &self.peer.sandbox)
    }
}

pub(in crate::handles) fn checked(path: &str) -> Result<String> {
    let why = match path.len() {
        0 => "it is empty",
        MAX_PATH.. => "it is too long",
        _ if path.contains('\0') => "it has a NUL character",
        _ => return Ok(path.into()),
    };
    Err(Error::InvalidInput(format!(
        "invalid path {:?}: {why}",
        path.chars().take(200).collect::<String>()
    )))
}

fn only_entry(reply: Reply, sandbox: &Sandbox) -> Result<FileInfo> {
    let entry = if let Reply::Entries(mut entries) = reply { entries.pop() } else { None };
    entry.map(describe).ok_or_else(|| sandbox.wrong_reply())
}

fn describe(entry: Entry) -> FileInfo {
    let Entry { path, mode, size, modified, owner, group, link_target } = entry;
    let kind = match FileType::from_raw_mode(mode) {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Dir,
        _ => FileKind::Other,
    };
    let modified = SystemTime::UNIX_EPOCH.checked_add(modified).unwrap_or(SystemTime::UNIX_EPOCH);
    FileInfo { path, kind, mode: mode & MAX_MODE, size, modified, owner, group, link_target }
}
