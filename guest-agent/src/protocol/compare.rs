//! Requests by which the host compares the files of two guests, and merges them.
//!
//! They see only the root file system, and follow no symbolic link. A path is absolute.

use std::ops::Range;

use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf as Bytes;

const TYPE_BITS: u32 = 0o170_000;
pub const PERMISSION_BITS: u32 = 0o7777;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Only for a guest that is thrown away. It stops all programs, takes this name so that the files
    /// which hold a guest's name do not differ, and writes all files to the disk. Answered by
    /// [`Reply::Frozen`].
    Freeze { hostname: String },
    /// Follows the links in a user's path, as far as that exists. Answered by [`Reply::Path`].
    Resolve(String),
    /// Finds the inodes that these blocks of a frozen disk hold, or belong to. Answered by
    /// [`Reply::Inodes`].
    Inodes(Vec<Range<u64>>),
    /// Finds all paths of these inodes. Without `searches`, it leaves out the inodes for which it would
    /// have to read every folder. Answered by [`Reply::Paths`].
    Paths { inodes: Vec<u32>, searches: bool },
    /// Answered by [`Reply::Nodes`], for as many of the first paths as fit a frame.
    Look { paths: Vec<Bytes>, with_digests: bool },
    /// Answered by so many bytes of each file as `Stdout`, and `Done`.
    Read(Vec<(Bytes, u64)>),
    /// Makes all of these edits, which are in the order of their paths, or none. It is answered by `Done`.
    /// Then the contents of the new files follow as `Input`, and are answered by [`Reply::Stale`].
    Apply { edits: Vec<Edit>, contents: Vec<(u32, u64)> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Two disks with the same layout keep each inode in the same block. A disk without one has to be
    /// compared file by file.
    Frozen {
        layout: Option<u64>,
    },
    Path(Bytes),
    Inodes(Vec<Inode>),
    Paths(Vec<(u32, Bytes)>),
    Nodes(Vec<Option<Node>>),
    /// The paths that are no longer as their edits expect. If there are any, nothing was changed.
    Stale(Vec<Bytes>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Inode {
    pub number: u32,
    /// Of its bytes in the table.
    pub checksum: u64,
    /// Whether any of the blocks that were named may be its own.
    pub has_changed_blocks: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub facts: Facts,
    /// The names in a folder, each with its inode.
    pub children: Vec<(Bytes, u32)>,
}

/// All that counts of a file. Its times do not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// `st_mode`, with the file's type.
    pub mode: u32,
    pub owner: (u32, u32),
    /// Of a regular file. For a device, this is its number.
    pub size: u64,
    /// Of a symbolic link.
    pub target: Bytes,
    /// Of a regular file's contents, if that was asked for.
    pub digest: Option<u128>,
}

impl Facts {
    pub fn file_type(&self) -> u32 {
        self.mode & TYPE_BITS
    }

    pub fn is_folder(&self) -> bool {
        self.file_type() == libc::S_IFDIR
    }

    pub fn is_file(&self) -> bool {
        self.file_type() == libc::S_IFREG
    }

    pub fn is_link(&self) -> bool {
        self.file_type() == libc::S_IFLNK
    }

    pub fn is_executable(&self) -> bool {
        self.is_file() && self.mode & libc::S_IXUSR != 0
    }

    /// Whether they differ at most in their permissions and owners.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        self.file_type() == other.file_type()
            && (self.size, &self.target, self.digest) == (other.size, &other.target, other.digest)
    }
}

/// A change to one path. A folder that goes must be empty by then. A regular file keeps its contents
/// unless [`Request::Apply`] lists the edit's index, with the length of its new ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub path: Bytes,
    pub old: Option<Facts>,
    pub new: Option<Facts>,
}
