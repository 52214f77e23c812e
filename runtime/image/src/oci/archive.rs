//! Images in a tar: an OCI layout, or either layout of `docker save`. Nothing is extracted.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use offshoot_registry::{Digest, Verified};
use serde::Deserialize;

use super::manifest::{self, Descriptor, Document, check_document_size, check_layer_count, parse};
use crate::slice::Slice;
use crate::tarball::{Kind, Reader};
use crate::{Cache, ImageError, Progress, compression, limits};

const MAX_MEMBERS: usize = 100_000;
const MAX_NAME: usize = 512;
const MAX_LINKS: usize = 8;
const NAME_KEYS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

enum Member {
    Data { offset: u64, len: u64 },
    Link(String),
}

pub struct Archive {
    name: String,
    file: File,
    members: HashMap<String, Member>,
}

/// An image's configuration, and for each layer its member and the digest that this should have.
pub type Contents = (Vec<u8>, Vec<(String, Option<Digest>)>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl Archive {
    pub fn open(
        name: &str,
        path: &Path,
        cache: &Cache,
        progress: Progress,
    ) -> Result<Self, ImageError> {
        let open = || {
            if !fs::metadata(path)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let mut file = File::open(path)?;
            let mut start = Vec::new();
            Slice { file: &file, offset: 0, len: 8 }.read_to_end(&mut start)?;
            if compression::is_compressed(&start) {
                progress(&format!("Decompressing {}", path.display()));
                fs::create_dir_all(cache.dir())?;
                let mut plain = tempfile::tempfile_in(cache.dir())?;
                let mut decoded = compression::decode(file)?.take(limits::UNPACKED_BYTES);
                if io::copy(&mut decoded, &mut plain)? == limits::UNPACKED_BYTES {
                    return Err(io::Error::other(limits::too_large()));
                }
                plain.rewind()?;
                file = plain;
            }
            Ok(Self { name: name.into(), members: index(&file)?, file })
        };
        open().map_err(ImageError::image(name))
    }

    /// `wanted` chooses among several images. Either layout is read, but `docker` says which first.
    pub fn contents(&self, docker: bool, wanted: Option<&str>) -> Result<Contents, ImageError> {
        match ["manifest.json", "index.json"].map(|name| self.members.contains_key(name)) {
            [true, has_index] if docker || !has_index => self.saved(wanted),
            [_, true] => self.layout(wanted),
            _ => Err(self.refuse(
                "it has neither index.json nor manifest.json; make it with `docker save`, not \
                 `docker export`",
            )),
        }
    }

    pub fn member(&self, name: &str) -> Result<Slice<'_>, ImageError> {
        let mut next = &normal(name);
        for _ in 0..MAX_LINKS {
            match self.members.get(next) {
                Some(&Member::Data { offset, len }) => {
                    return Ok(Slice { file: &self.file, offset, len });
                }
                Some(Member::Link(target)) => next = target,
                None => break,
            }
        }
        Err(self.refuse(format!("it does not hold {name:?}")))
    }

    fn saved(&self, wanted: Option<&str>) -> Result<Contents, ImageError> {
        let images: Vec<Saved> =
            parse(&self.name, "manifest.json", &self.read("manifest.json", None)?)?;
        let named =
            images.into_iter().map(|image| (image.repo_tags.clone().unwrap_or_default(), image));
        let image = self.choose(named.collect(), wanted)?.swap_remove(0);
        let layers = image.layers.unwrap_or_default();
        check_layer_count(&self.name, layers.len())?;
        // The configuration is named after its digest in both layouts. It has those of the layers.
        let hex =
            image.config.rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".json");
        let config = self.read(&image.config, format!("sha256:{hex}").parse().ok())?;
        Ok((config, layers.into_iter().map(|name| (name, None)).collect()))
    }

    fn layout(&self, wanted: Option<&str>) -> Result<Contents, ImageError> {
        let path = |blob: &Descriptor| format!("blobs/sha256/{}", blob.digest.hex());
        let fetch = |blob: &Descriptor| self.read(&path(blob), Some(blob.digest.clone()));
        let mut top: Document = parse(&self.name, "index.json", &self.read("index.json", None)?)?;
        let named = top.manifests.unwrap_or_default().into_iter().map(|item| {
            let names = NAME_KEYS.iter().filter_map(|key| item.annotations.as_ref()?.get(*key));
            (names.cloned().collect(), item)
        });
        top.manifests = Some(self.choose(named.collect(), wanted)?);
        let manifest = manifest::resolve(&self.name, top, fetch)?;
        let layers = manifest.layers.iter().map(|layer| (path(layer), Some(layer.digest.clone())));
        Ok((fetch(&manifest.config)?, layers.collect()))
    }

    /// The items that have the wanted name, or all if they share their names. There is at least one.
    fn choose<T>(
        &self,
        mut items: Vec<(Vec<String>, T)>,
        wanted: Option<&str>,
    ) -> Result<Vec<T>, ImageError> {
        let all: Vec<_> =
            items.iter().filter_map(|(names, _)| names.first().cloned()).take(30).collect();
        if let Some(wanted) = wanted {
            let full = |name: &str| name.parse::<offshoot_registry::Reference>().ok();
            let is_wanted = |name: &String| {
                name == wanted || full(name).is_some_and(|it| Some(it) == full(wanted))
            };
            items.retain(|(names, _)| names.iter().any(is_wanted));
        }
        if items.is_empty() || (wanted.is_none() && all.iter().any(|name| *name != all[0])) {
            let all = all.join(", ");
            return Err(self.refuse(format!("its images are [{all}]; choose one as FILE:NAME")));
        }
        Ok(items.into_iter().map(|(_, item)| item).collect())
    }

    fn read(&self, name: &str, digest: Option<Digest>) -> Result<Vec<u8>, ImageError> {
        let (mut member, mut bytes) = (self.member(name)?, Vec::new());
        check_document_size(&self.name, member.len)?;
        let read = match digest {
            Some(digest) => Verified::new(member, digest, None).read_to_end(&mut bytes),
            None => member.read_to_end(&mut bytes),
        };
        read.map(|_| bytes).map_err(ImageError::image(&self.name))
    }

    fn refuse(&self, problem: impl ToString) -> ImageError {
        ImageError::image(&self.name)(problem)
    }
}

fn index(file: &File) -> io::Result<HashMap<String, Member>> {
    let (mut reader, mut members) = (Reader::new(BufReader::new(file)), HashMap::new());
    let end = file.metadata()?.len();
    for _ in 0..MAX_MEMBERS {
        let Some(entry) = reader.next_entry()? else { return Ok(members) };
        let (offset, len) = reader.locate()?;
        if offset + len > end {
            return Err(io::Error::other("it is cut short"));
        }
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME)]).into_owned()
        };
        let name = text(&entry.path);
        let member = match &entry.inode.kind {
            Kind::File { .. } => Member::Data { offset, len },
            Kind::Symlink(target) => Member::Link(normal(&format!("{name}/../{}", text(target)))),
            Kind::HardLink(target) => Member::Link(normal(&text(target))),
            _ => continue,
        };
        members.insert(normal(&name), member);
    }
    Err(io::Error::other(format!("it has over {MAX_MEMBERS} members, so it is no image archive")))
}

fn normal(name: &str) -> String {
    String::from_utf8_lossy(&crate::tree::clean(name.as_bytes()).join(&b'/')).into()
}
