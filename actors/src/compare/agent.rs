//! What a comparison asks an agent. Its answers are untrusted, and are checked and bounded here.

use std::ops::Range;
use std::time::Duration;

use offshoot_agent::protocol::compare::{Bytes, Edit, Inode, Node, Reply, Request};
use offshoot_agent::protocol::{self, Input};
use offshoot_diff::path;

use crate::guest::{CallError, Channel, within};
use crate::model::{Error, Result};

/// How long a guest may take over one step, such as reading a batch of large files.
const STEP_LIMIT: Duration = Duration::from_secs(600);
const BATCH: usize = 1024;
/// The most that is held of what one guest says of its paths.
const MAX_LISTED_BYTES: usize = 256 << 20;
/// About what a node or a name takes beside its text.
const ENTRY_BYTES: usize = 128;

pub struct Agent {
    channel: Channel,
    listed_bytes: usize,
}

impl Agent {
    pub fn new(channel: Channel) -> Self {
        Self { channel, listed_bytes: 0 }
    }

    async fn send(&mut self, request: Request) -> Result<()> {
        let request = protocol::Request::Compare(request);
        within(STEP_LIMIT, self.channel.sender.send(&request)).await.map_err(broken)
    }

    async fn receive(&mut self) -> Result<protocol::Reply> {
        match within(STEP_LIMIT, self.channel.receiver.receive()).await.map_err(broken)? {
            protocol::Reply::Refused(why) => Err(Error::InvalidInput(why)),
            reply => Ok(reply),
        }
    }

    async fn ask(&mut self, request: Request) -> Result<Reply> {
        self.send(request).await?;
        let protocol::Reply::Compared(reply) = self.receive().await? else { return garbled() };
        Ok(reply)
    }

    /// Counts a path that is kept.
    pub fn count(&mut self, text: &[u8]) -> Result<()> {
        self.listed_bytes += text.len() + ENTRY_BYTES;
        if self.listed_bytes > MAX_LISTED_BYTES {
            return Err(Error::InvalidInput("too many files differ; name a narrower path".into()));
        }
        Ok(())
    }

    /// Returns its disk's layout.
    pub async fn freeze(&mut self, hostname: &str) -> Result<Option<u64>> {
        let reply = self.ask(Request::Freeze { hostname: hostname.into() }).await?;
        if let Reply::Frozen { layout } = reply { Ok(layout) } else { garbled() }
    }

    pub async fn resolve(&mut self, text: &str) -> Result<Vec<u8>> {
        match self.ask(Request::Resolve(text.into())).await? {
            Reply::Path(found) if path::is_plain(&found) => Ok(found.into_vec()),
            _ => garbled(),
        }
    }

    pub async fn inodes(&mut self, blocks: Vec<Range<u64>>) -> Result<Vec<Inode>> {
        let reply = self.ask(Request::Inodes(blocks)).await?;
        if let Reply::Inodes(inodes) = reply { Ok(inodes) } else { garbled() }
    }

    pub async fn paths(&mut self, inodes: Vec<u32>, searches: bool) -> Result<Vec<(u32, Bytes)>> {
        match self.ask(Request::Paths { inodes, searches }).await? {
            Reply::Paths(found) if found.iter().all(|(_, it)| path::is_plain(it)) => Ok(found),
            _ => garbled(),
        }
    }

    /// Returns what is at each path.
    pub async fn look(&mut self, all: &[Vec<u8>], with_digests: bool) -> Result<Vec<Option<Node>>> {
        let mut found = Vec::new();
        while let Some(batch) = all[found.len()..].chunks(BATCH).next() {
            let paths = batch.iter().cloned().map(Bytes::from).collect();
            let nodes = match self.ask(Request::Look { paths, with_digests }).await? {
                Reply::Nodes(nodes) if (1..=batch.len()).contains(&nodes.len()) => nodes,
                _ => return garbled(),
            };
            for Node { facts, children } in nodes.iter().flatten() {
                if !children.iter().all(|(name, _)| path::is_name(name)) {
                    return garbled();
                }
                let mut texts = children.iter().map(|(name, _)| name).chain([&facts.target]);
                texts.try_for_each(|text| self.count(text))?;
            }
            found.extend(nodes);
        }
        Ok(found)
    }

    /// Asks for these files, each with its length. Their bytes then come from [`Self::next_bytes`].
    pub async fn start_reading(&mut self, files: &[(&[u8], u64)]) -> Result<u64> {
        let named = files.iter().map(|(path, len)| (Bytes::from(*path), *len));
        self.send(Request::Read(named.collect())).await?;
        Ok(files.iter().fold(0, |sum, (_, len)| sum.saturating_add(*len)))
    }

    /// `left` counts the bytes that are still to come.
    pub async fn next_bytes(&mut self, left: &mut u64) -> Result<Option<Vec<u8>>> {
        match self.receive().await? {
            protocol::Reply::Stdout(bytes) if (1..=*left).contains(&(bytes.len() as u64)) => {
                *left -= bytes.len() as u64;
                Ok(Some(bytes))
            }
            protocol::Reply::Done if *left == 0 => Ok(None),
            _ => garbled(),
        }
    }

    /// Returns the bytes of these files, one after the other.
    pub async fn read(&mut self, files: &[(&[u8], u64)]) -> Result<Vec<u8>> {
        let (mut all, mut left) = (Vec::new(), self.start_reading(files).await?);
        while let Some(bytes) = self.next_bytes(&mut left).await? {
            all.extend(bytes);
        }
        Ok(all)
    }

    pub async fn start_applying(
        &mut self,
        edits: Vec<Edit>,
        contents: Vec<(u32, u64)>,
    ) -> Result<()> {
        self.send(Request::Apply { edits, contents }).await?;
        if let protocol::Reply::Done = self.receive().await? { Ok(()) } else { garbled() }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if within(STEP_LIMIT, self.channel.sender.send_bytes(bytes)).await.is_err() {
            // An agent that has stopped reading has said why.
            return self.receive().await.and(garbled());
        }
        Ok(())
    }

    /// Returns the paths that were stale.
    pub async fn finish_applying(&mut self) -> Result<Vec<Bytes>> {
        let _ = within(STEP_LIMIT, self.channel.sender.send(&Input::End)).await;
        match self.receive().await? {
            protocol::Reply::Compared(Reply::Stale(paths)) => Ok(paths),
            _ => garbled(),
        }
    }
}

fn broken(error: CallError) -> Error {
    Error::Guest(format!("cannot compare a guest's files: {error}"))
}

fn garbled<T>() -> Result<T> {
    Err(broken(CallError::Garbled("its reply does not fit the request".into())))
}
