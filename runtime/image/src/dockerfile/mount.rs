//! `RUN --mount`: what a step sees at a path for as long as it runs.

use std::fs::File;
use std::io;
use std::path::Path;

use offshoot_registry::Digest;

use super::copy::{Source, put_item};
use super::files::{self, Files, Selection};
use crate::jail::MOUNTED;
use crate::stage::Trees;
use crate::tarball::{Inode, Kind};
use crate::tree::Tree;
use crate::{Cache, compression};

/// The kind of the cache's entries that each hold a cache mount, as one compressed tar.
pub const KIND: &str = "mount";

pub struct Mount {
    /// An absolute path.
    pub target: String,
    pub is_read_only: bool,
    pub contents: Contents,
}

pub enum Contents {
    /// A copy, so that what the step writes there is dropped.
    Bind(Source),
    /// Kept between builds. The folder starts as `empty`.
    Cache {
        id: String,
        /// The cache's.
        scope: String,
        empty: Inode,
    },
    Temporary,
}

/// The options of one `--mount`, checked.
#[derive(Default)]
pub struct Options {
    pub kind: String,
    pub target: String,
    pub source: String,
    pub from: Option<String>,
    pub id: Option<String>,
    pub is_read_only: Option<bool>,
    pub mode: Option<u32>,
    pub uid: u32,
    pub gid: u32,
}

impl Options {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pairs = text.split(',').map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
        let pairs: Vec<_> = pairs.map(|(key, value)| (key.to_lowercase(), value)).collect();
        let kind = pairs.iter().rfind(|(key, _)| key == "type").map_or("bind", |(_, kind)| kind);
        if !["bind", "cache", "tmpfs"].contains(&kind) {
            return Err(format!("--mount=type={kind} is not supported; bind, cache and tmpfs are"));
        }
        let mut options = Self { kind: kind.into(), ..Self::default() };
        for (key, value) in &pairs {
            let invalid = || format!("{value:?} cannot be the {key} of a mount");
            let switch = || value.to_lowercase().parse::<bool>().map_err(|_| invalid());
            let number = |radix| u32::from_str_radix(value, radix).map_err(|_| invalid());
            match (key.as_str(), kind) {
                ("type", _) | ("sharing", "cache") | ("size", "tmpfs") => {}
                ("target" | "dst" | "destination", _) => options.target = (*value).into(),
                ("ro" | "readonly", _) => options.is_read_only = Some(switch()?),
                ("rw" | "readwrite", _) => options.is_read_only = Some(!switch()?),
                ("source" | "src", "bind") => options.source = (*value).into(),
                ("from", "bind") => options.from = Some((*value).into()),
                ("id", "cache") => options.id = Some((*value).into()),
                ("mode", "cache") => options.mode = Some(number(8)? & 0o7777),
                ("uid", "cache") => options.uid = number(10)?,
                ("gid", "cache") => options.gid = number(10)?,
                _ => return Err(format!("a {kind} mount does not support the option {key:?}")),
            }
        }
        if options.target.is_empty() { Err("a mount needs a target".into()) } else { Ok(options) }
    }
}

impl Mount {
    /// What is in a cache mount does not count, as in Docker.
    pub fn inputs(&self) -> String {
        let contents = match &self.contents {
            Contents::Bind(source) => source.inputs(),
            Contents::Cache { .. } => "cache".into(),
            Contents::Temporary => "tmpfs".into(),
        };
        format!("{:?}", (&self.target, self.is_read_only, contents))
    }

    /// The key of the cache's entry that it is kept in, if it is kept.
    pub fn key(&self) -> Option<Digest> {
        let Contents::Cache { id, scope, empty } = &self.contents else { return None };
        Some(Digest::of(format!("{scope}{:?}", (id, empty.uid, empty.gid, empty.mode)).as_bytes()))
    }

    /// Puts what is to be mounted in an empty tree, at [`MOUNTED`].
    pub fn fill(&self, tree: &mut Tree, trees: &Trees, cache: &Cache) -> io::Result<()> {
        let mut copy = |from: &dyn Files, selection: &Selection| {
            let top = Path::new(MOUNTED);
            selection
                .items
                .iter()
                .try_for_each(|it| put_item(tree, top, from, it, it.inode.clone()))
        };
        match &self.contents {
            Contents::Bind(Source::Local { context, selection, .. }) => copy(&**context, selection),
            Contents::Bind(Source::Stage { stage, pattern }) => {
                let from = &trees[stage.key()];
                let missing = || io::Error::other(format!("{pattern} is not in {}", stage.name));
                copy(from, &files::take(from, pattern.as_ref())?.ok_or_else(missing)?)
            }
            Contents::Cache { empty, .. } => {
                let path = cache.path(KIND, self.key().expect("a cache is kept").hex());
                match File::open(path) {
                    Ok(kept) => tree.apply_root(compression::decode(kept)?),
                    Err(_) => tree.make_folder(MOUNTED.as_bytes(), empty),
                }
            }
            Contents::Bind(Source::Text { .. }) | Contents::Temporary => {
                tree.make_folder(MOUNTED.as_bytes(), &Inode::new(Kind::Folder, 0o1777))
            }
        }
    }
}
