//! A tree as one tar: each name once, after its folder, and never under a symlink.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use super::spool::BLOCK;
use super::{ROOT, Tree};
use crate::slice::Slice;
use crate::tarball::{Inode, Kind, Writer};

/// ext4 keeps a shorter target in the inode.
const INLINE_SYMLINK: usize = 60;

pub struct Item<'a> {
    /// Starts with `.`, which is the root.
    pub path: &'a [u8],
    /// A hard link, for each name of an inode after its first.
    pub inode: Inode,
    contents: Slice<'a>,
    blocks: u64,
}

/// What a tree takes in ext4, without the file system's own tables.
#[derive(Default)]
pub struct Usage {
    pub entries: u64,
    pub bytes: u64,
}

impl Tree {
    pub fn visit(&self, mut see: impl FnMut(Item) -> io::Result<()>) -> io::Result<()> {
        let mut first_names = HashMap::<_, Vec<u8>>::new();
        let mut show = |path: &[u8], place| {
            let (mut inode, mut blocks) = self.spool.load(place)?;
            if let Some(first) = first_names.get(&place) {
                (inode.kind, blocks) = (Kind::HardLink(first.clone()), 0);
                inode.xattrs.clear();
            } else if self.linked.contains(&place) {
                first_names.insert(place, path.into());
            }
            see(Item { path, contents: self.spool.contents(place, &inode), inode, blocks })
        };
        let mut path = b".".to_vec();
        show(&path, self.root)?;
        let mut open = vec![(self.children(ROOT), path.len())];
        while let Some((children, len)) = open.last_mut() {
            let Some(((_, name), node)) = children.next() else {
                open.pop();
                continue;
            };
            path.truncate(*len);
            path.push(b'/');
            path.extend_from_slice(name);
            show(&path, node.place)?;
            open.extend(node.folder.map(|folder| (self.children(folder.get()), path.len())));
        }
        Ok(())
    }

    /// `adjust` may change each inode, and says whether to write it.
    pub fn export(&self, out: impl Write, adjust: impl Fn(&mut Inode) -> bool) -> io::Result<()> {
        let mut tar = Writer(BufWriter::with_capacity(128 << 10, out));
        self.visit(|mut item| match adjust(&mut item.inode) {
            true => tar.add(item.path, &item.inode, item.contents),
            false => Ok(()),
        })?;
        tar.finish()
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let mut usage = Usage::default();
        self.visit(|Item { path, inode, blocks, .. }| {
            let has_block = match &inode.kind {
                Kind::Symlink(target) => target.len() >= INLINE_SYMLINK,
                kind => *kind == Kind::Folder,
            };
            let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            let blocks = blocks + u64::from(has_block) + u64::from(!inode.xattrs.is_empty());
            usage.entries += 1;
            usage.bytes += blocks * BLOCK + name.len() as u64 + 12;
            Ok(())
        })?;
        Ok(usage)
    }
}
