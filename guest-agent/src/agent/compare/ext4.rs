//! From the blocks in which two disks differ to the inodes that may differ.
//!
//! This is what makes a diff's time follow the changes, and not the size of the image. The offsets are
//! those of the kernel's `Documentation/filesystems/ext4`. A block has the size of a page.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use offshoot_agent::protocol::compare::Inode;
use xxhash_rust::xxh3::xxh3_64;

use crate::system::modules::root_device;

const BLOCK: usize = 4096;
const BLOCKS_PER_GROUP: u64 = 8 * BLOCK as u64;
const MAGIC: u64 = 0xEF53;
const EXTENT_MAGIC: u64 = 0xF30A;
const MAX_EXTENT_DEPTH: u64 = 5;
/// An extent's length has this added if its blocks have not been written.
const UNWRITTEN: u64 = 0x8000;
const ROOT_INODE: u32 = 2;

const INCOMPAT_META_BG: u64 = 0x10;
const INCOMPAT_64BIT: u64 = 0x80;
const RO_COMPAT_BIGALLOC: u64 = 0x200;
const INODE_UNINIT: u64 = 0x1;
const BLOCK_UNINIT: u64 = 0x2;
const EXTENTS_FL: u64 = 0x8_0000;

pub struct FileSystem {
    device: File,
    uuid: Vec<u8>,
    inode_size: usize,
    inodes_per_group: u32,
    /// The inodes before this one, but for the root's, are the file system's own.
    first_inode: u32,
    /// The superblock and the groups' descriptors.
    head_blocks: u64,
    groups: Vec<Group>,
}

struct Group {
    block_bitmap: u64,
    inode_bitmap: u64,
    table: Range<u64>,
    flags: u64,
}

/// The changed blocks, and those of them whose owner is not known yet.
struct Changed {
    all: Vec<Range<u64>>,
    unexplained: BTreeSet<u64>,
}

impl Changed {
    fn within(&self, blocks: Range<u64>) -> impl Iterator<Item = u64> + use<'_> {
        let Range { start, end } = blocks;
        let later = &self.all[self.all.partition_point(|run| run.end <= start)..];
        let runs = later.iter().take_while(move |run| run.start < end);
        runs.flat_map(move |run| run.start.max(start)..run.end.min(end))
    }

    /// Notes that these blocks have an owner. Returns whether any of them has changed.
    fn explain(&mut self, blocks: Range<u64>) -> bool {
        let found = Vec::from_iter(self.within(blocks));
        for block in &found {
            self.unexplained.remove(block);
        }
        !found.is_empty()
    }
}

impl FileSystem {
    /// `None` if a user's own root is laid out in a way that is not read here.
    pub fn of_root() -> io::Result<Option<Self>> {
        Self::open(File::open(root_device())?)
    }

    fn open(device: File) -> io::Result<Option<Self>> {
        let first = read(&device, 0..1)?;
        let field = |at, len| number(&first[1024..], at, len);
        let (incompat, inode_size) = (field(0x60, 4), field(0x58, 2) as usize);
        let descriptor_size = if incompat & INCOMPAT_64BIT == 0 { 32 } else { field(0xFE, 2) };
        let inodes_per_group = field(0x28, 4);
        let is_known = field(0x38, 2) == MAGIC
            && (field(0x18, 4), field(0x20, 4)) == (2, BLOCKS_PER_GROUP)
            && incompat & INCOMPAT_META_BG == 0
            && field(0x64, 4) & RO_COMPAT_BIGALLOC == 0
            && (128..=BLOCK).contains(&inode_size)
            && (1..=BLOCKS_PER_GROUP).contains(&inodes_per_group)
            && descriptor_size >= 32;
        if !is_known {
            return Ok(None);
        }
        let count = field(0, 4) / inodes_per_group;
        let head_blocks = 1 + (count * descriptor_size).div_ceil(BLOCK as u64);
        let table_blocks = (inodes_per_group * inode_size as u64).div_ceil(BLOCK as u64);
        let descriptors = read(&device, 1..head_blocks)?;
        let groups = descriptors.chunks_exact(descriptor_size as usize).map(|it| {
            let block = |at| number(it, at, 4) | number(it, at + 0x20, 4) << 32;
            let (table, flags) = (block(8)..block(8) + table_blocks, number(it, 0x12, 2));
            Group { block_bitmap: block(0), inode_bitmap: block(4), table, flags }
        });
        Ok(Some(Self {
            uuid: first[1024 + 0x68..][..16].into(),
            inodes_per_group: inodes_per_group as u32,
            first_inode: field(0x54, 4) as u32,
            groups: groups.take(count as usize).collect(),
            device,
            inode_size,
            head_blocks,
        }))
    }

    pub fn layout(&self) -> u64 {
        let tables = Vec::from_iter(self.groups.iter().map(|group| &group.table));
        xxh3_64(format!("{:?}", (&self.uuid, self.inode_size, tables)).as_bytes())
    }

    /// The inodes in use that lie in these blocks, or own any of them. The blocks are in rising order.
    pub fn inodes_of(&self, blocks: Vec<Range<u64>>) -> io::Result<Vec<Inode>> {
        let mut changed = Changed { all: blocks, unexplained: BTreeSet::new() };
        changed.unexplained = self.allocated(&changed)?;
        changed.explain(0..self.head_blocks);
        for group in &self.groups {
            changed.explain(group.block_bitmap..group.block_bitmap + 1);
            changed.explain(group.inode_bitmap..group.inode_bitmap + 1);
            changed.explain(group.table.clone());
        }

        let mut found = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            // The first block has the journal's inode, if there is one.
            let first = (index == 0).then_some(group.table.start);
            for block in BTreeSet::from_iter(changed.within(group.table.clone()).chain(first)) {
                found.extend(self.inodes_in(index, block..block + 1, &mut changed)?);
            }
        }
        // A write to a page that was mapped and dirty before the fork leaves its inode as it was.
        if !changed.unexplained.is_empty() {
            for (index, group) in self.groups.iter().enumerate() {
                let all = self.inodes_in(index, group.table.clone(), &mut changed)?;
                found.extend(all.into_iter().filter(|inode| inode.has_changed_blocks));
            }
        }
        found.retain(|inode| inode.number == ROOT_INODE || inode.number >= self.first_inode);
        Ok(found)
    }

    fn allocated(&self, changed: &Changed) -> io::Result<BTreeSet<u64>> {
        let mut allocated = BTreeSet::new();
        for (first, group) in (0..).step_by(BLOCKS_PER_GROUP as usize).zip(&self.groups) {
            let mut blocks = changed.within(first..first + BLOCKS_PER_GROUP).peekable();
            if group.flags & BLOCK_UNINIT == 0 && blocks.peek().is_some() {
                let bitmap = read(&self.device, group.block_bitmap..group.block_bitmap + 1)?;
                allocated.extend(blocks.filter(|block| is_set(&bitmap, (block - first) as usize)));
            }
        }
        Ok(allocated)
    }

    /// Those that are in use in this part of a group's table.
    fn inodes_in(
        &self,
        index: usize,
        part: Range<u64>,
        changed: &mut Changed,
    ) -> io::Result<Vec<Inode>> {
        let group = &self.groups[index];
        if group.flags & INODE_UNINIT != 0 {
            return Ok(Vec::new());
        }
        let bitmap = read(&self.device, group.inode_bitmap..group.inode_bitmap + 1)?;
        let skipped = (part.start - group.table.start) as usize * (BLOCK / self.inode_size);
        let (table, places) = (read(&self.device, part)?, skipped..self.inodes_per_group as usize);
        let mut found = Vec::new();
        for (place, bytes) in places.zip(table.chunks_exact(self.inode_size)) {
            if !is_set(&bitmap, place) {
                continue;
            }
            let attributes = number(bytes, 0x68, 4) | number(bytes, 0x76, 2) << 32;
            changed.explain(attributes..attributes + 1);
            let has_changed_blocks = match number(bytes, 0x20, 4) & EXTENTS_FL {
                // The blocks of an ext2 file are not looked up.
                0 => number(bytes, 0x1C, 4) > 0,
                _ => self.explain_extents(&bytes[0x28..0x64], MAX_EXTENT_DEPTH, changed)?,
            };
            let number = index as u32 * self.inodes_per_group + place as u32 + 1;
            found.push(Inode { number, checksum: xxh3_64(bytes), has_changed_blocks });
        }
        Ok(found)
    }

    /// Returns whether any block at or under this node of an extent tree has changed.
    fn explain_extents(&self, node: &[u8], most: u64, changed: &mut Changed) -> io::Result<bool> {
        let depth = number(node, 6, 2);
        if number(node, 0, 2) != EXTENT_MAGIC || depth > most {
            return Ok(true);
        }
        let mut has_changed = false;
        for entry in node[12..].chunks_exact(12).take(number(node, 2, 2) as usize) {
            if depth == 0 {
                let (len, first) = (number(entry, 4, 2), number(entry, 8, 4));
                let len = if len > UNWRITTEN { len - UNWRITTEN } else { len };
                let first = first | number(entry, 6, 2) << 32;
                has_changed |= changed.explain(first..first + len);
            } else {
                let child = number(entry, 4, 6);
                has_changed |= changed.explain(child..child + 1);
                let child = read(&self.device, child..child + 1)?;
                has_changed |= self.explain_extents(&child, depth - 1, changed)?;
            }
        }
        Ok(has_changed)
    }
}

fn read(device: &File, blocks: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (blocks.end - blocks.start) as usize * BLOCK];
    device.read_exact_at(&mut bytes, blocks.start * BLOCK as u64).map(|()| bytes)
}

/// A little-endian field. One past the end of a short descriptor is zero.
fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    let field = bytes.get(at..at + len).unwrap_or_default();
    field.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap[bit / 8] >> (bit % 8) & 1 == 1
}
