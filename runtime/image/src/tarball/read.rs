//! Reading ustar, GNU and PAX archives in bounded memory.

use std::io::{self, Read, Seek};

use tar::{EntryType, Header};

use super::{BLOCK, Entry, Inode, Kind, XATTR, malformed, number, sparse};

/// What Go's reader, and so Docker, allows.
const MAX_EXTENSION: u64 = 1 << 20;
const MAX_EXTENSIONS: usize = 16;

pub(super) type Records = Vec<(Vec<u8>, Vec<u8>)>;

/// Gives one entry after another. Reading from it gives the stored bytes of the last one.
pub struct Reader<R> {
    source: R,
    left: u64,
    padding: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source, left: 0, padding: 0 }
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let mut records = Records::new();
        for _ in 0..MAX_EXTENSIONS {
            let Some(header) = self.header()? else { return Ok(None) };
            self.expect(header.entry_size()?);
            match header.entry_type() {
                EntryType::XHeader => parse_records(&self.extension()?, &mut records)?,
                EntryType::GNULongName => records.push((b"path".into(), self.long_name()?)),
                EntryType::GNULongLink => records.push((b"linkpath".into(), self.long_name()?)),
                EntryType::XGlobalHeader => drop(self.extension()?),
                _ => return self.entry(&header, &records).map(Some),
            }
        }
        Err(malformed("an entry has too many extended headers"))
    }

    fn expect(&mut self, len: u64) {
        (self.left, self.padding) = (len, len.wrapping_neg() % BLOCK);
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        io::copy(self, &mut io::sink())?;
        // Some tools end a layer right after its last byte of data.
        io::copy(&mut (&mut self.source).take(self.padding), &mut io::sink())?;
        let mut block = Vec::with_capacity(BLOCK as usize);
        (&mut self.source).take(BLOCK).read_to_end(&mut block)?;
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let not_a_header = || malformed("a header is damaged, or this is no tar");
        if block.len() < BLOCK as usize {
            return Err(not_a_header());
        }
        let header = Header::from_byte_slice(&block).clone();
        let mut summed = header.clone();
        summed.set_cksum();
        if header.cksum().ok() != summed.cksum().ok() {
            return Err(not_a_header());
        }
        Ok(Some(header))
    }

    fn extension(&mut self) -> io::Result<Vec<u8>> {
        if self.left > MAX_EXTENSION {
            return Err(malformed("an extended header is over the limit of 1 MiB"));
        }
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn long_name(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.extension()?.into_iter().take_while(|&byte| byte != 0).collect())
    }

    fn entry(&mut self, header: &Header, records: &Records) -> io::Result<Entry> {
        let record = |key: &str| find(records, key);
        let path = record("GNU.sparse.name").or(record("path"));
        let path = path.map_or_else(|| header.path_bytes().into(), Vec::from);
        let link = || match record("linkpath") {
            Some(link) => link.to_vec(),
            None => header.link_name_bytes().unwrap_or_default().into(),
        };
        // A field that is left blank is zero.
        let field = |key, raw: &[u8], parsed: io::Result<u64>| match record(key) {
            Some(text) => number(text),
            None if raw.iter().all(|byte| b"\0 ".contains(byte)) => Ok(0),
            None => parsed,
        };
        let id = |id| u32::try_from(id).map_err(|_| malformed("an owner's id is too large"));
        let old = header.as_old();

        let mut extents = Vec::new();
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular if path.ends_with(b"/") => Kind::Folder,
            EntryType::Symlink => Kind::Symlink(link()),
            EntryType::Link => Kind::HardLink(link()),
            EntryType::Fifo => Kind::Fifo,
            kind @ (EntryType::Char | EntryType::Block) => Kind::Device {
                block: kind == EntryType::Block,
                major: header.device_major()?.unwrap_or(0),
                minor: header.device_minor()?.unwrap_or(0),
            },
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let stored = record("size").map_or(Ok(self.left), number)?;
                self.expect(stored);
                let map = match header.entry_type() {
                    EntryType::GNUSparse => Some(sparse::gnu(header, &mut self.source)?),
                    _ => sparse::pax(records, self)?,
                };
                let map = map.unwrap_or(sparse::Map { size: stored, extents: vec![(0, stored)] });
                map.check(self.left)?;
                extents = map.extents;
                Kind::File { size: map.size }
            }
            other => return Err(malformed(&format!("an entry has the type {other:?}"))),
        };
        if !matches!(kind, Kind::File { .. }) {
            self.expect(0);
        }
        // Times before 1970 become 1970, and fractions are dropped.
        let mtime = match record("mtime") {
            Some(text) => number(text.split(|&byte| byte == b'.').next().unwrap_or_default()),
            None => header.mtime(),
        };
        let xattr = |(key, value): &(Vec<u8>, Vec<u8>)| {
            Some((key.strip_prefix(XATTR)?.to_vec(), value.clone()))
        };
        let inode = Inode {
            kind,
            mode: field("mode", &old.mode, header.mode().map(u64::from))? as u32 & 0o7777,
            uid: id(field("uid", &old.uid, header.uid())?)?,
            gid: id(field("gid", &old.gid, header.gid())?)?,
            mtime: mtime.ok().filter(|&time| time < 1 << 33).unwrap_or(0),
            xattrs: records.iter().filter_map(xattr).collect(),
        };
        Ok(Entry { path, inode, extents })
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Passes the stored bytes without reading them, and gives their offset and length.
    pub fn locate(&mut self) -> io::Result<(u64, u64)> {
        let place = (self.source.stream_position()?, self.left);
        let len = i64::try_from(self.left).map_err(|_| malformed("a size is too large"))?;
        self.left = 0;
        self.source.seek_relative(len).map(|()| place)
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (&mut self.source).take(self.left).read(buffer)?;
        if len == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(malformed("it is cut short"));
        }
        self.left -= len as u64;
        Ok(len)
    }
}

pub(super) fn find<'a>(records: &'a Records, key: &str) -> Option<&'a [u8]> {
    let (_, value) = records.iter().rfind(|(name, _)| name == key.as_bytes())?;
    (!value.is_empty()).then_some(value)
}

/// Each is `LENGTH KEY=VALUE\n`, where the length counts itself.
fn parse_records(mut bytes: &[u8], records: &mut Records) -> io::Result<()> {
    while bytes.first().is_some_and(|&byte| byte != 0) {
        let mut next = || {
            let space = bytes.iter().position(|&byte| byte == b' ')?;
            let (record, rest) = bytes.split_at_checked(number(&bytes[..space]).ok()? as usize)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            bytes = rest;
            Some((pair[..equals].to_vec(), pair[equals + 1..].to_vec()))
        };
        records.push(next().ok_or_else(|| malformed("an extended header is damaged"))?);
    }
    Ok(())
}
