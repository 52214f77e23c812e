//! An image's disk outside any store: a folder of layers, which it shares with other images by hard
//! links. A store takes each of those layers once, however many of its snapshots stand on it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use crate::envelope::Format;
use crate::layer::{Index, Remembered};
use crate::writer::{import, write_image_changes, zero_runs};
use crate::{Draft, Extent, Layer, PAGE, Stack, Store, StoreError, View};

/// The most layers that an image's disk may have.
pub const MAX_IMAGE_LAYERS: usize = 9;
const DISK: Format = Format { kind: "disk", version: 1 };

/// The folder must stay for as long as this value is used.
#[derive(Debug, Clone)]
pub struct ImageDisk {
    dir: PathBuf,
    shape: Shape,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Shape {
    pages: u64,
    /// The checksum of each layer's index, the bottom one first.
    layers: Vec<u64>,
}

impl ImageDisk {
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let path = dir.join("disk");
        let shape = serde_json::from_slice(&DISK.read(&path, None)?);
        Ok(Self {
            dir: dir.into(),
            shape: shape.map_err(|error| StoreError::damaged(&path, error))?,
        })
    }

    /// Saves the raw disk `file` in `dir`, as the layers of `below` and one more with what differs.
    pub fn create(dir: &Path, below: Option<&Self>, file: &File) -> Result<Self, StoreError> {
        let pages = file.metadata().map_err(StoreError::io("read a disk for", dir))?.len() / PAGE;
        let layers = below.map_or(Ok(Vec::new()), |below| below.link_layers(dir))?;
        let mut disk = Self { dir: dir.into(), shape: Shape { pages, layers } };
        let parent = disk.view()?;

        let (pages_path, index_path) = disk.paths(disk.depth());
        let layer = File::options().read(true).write(true).create_new(true).open(&pages_path);
        let index = layer.and_then(|layer| {
            let extents = write_image_changes(&layer, file, &parent)?;
            Index::of(&layer, extents.into())
        });
        let index = index.map_err(StoreError::io("write", &pages_path))?;
        disk.shape.layers.push(index.write(&index_path)?);
        disk.write_shape()?;
        Ok(disk)
    }

    /// Makes `dir` a folder of the same disk, which takes no more space.
    pub fn link_into(&self, dir: &Path) -> Result<(), StoreError> {
        self.link_layers(dir)?;
        Self { dir: dir.into(), shape: self.shape.clone() }.write_shape()
    }

    pub fn depth(&self) -> usize {
        self.shape.layers.len()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.shape.pages * PAGE
    }

    /// Writes the whole disk as one sparse file.
    pub fn write_to(&self, path: &Path) -> Result<(), StoreError> {
        let view = self.view()?;
        let written = File::create(path).and_then(|file| write_out(&view, &file));
        written.map_err(StoreError::io("write", path))
    }

    fn paths(&self, layer: usize) -> (PathBuf, PathBuf) {
        (self.dir.join(format!("{layer}.pages")), self.dir.join(format!("{layer}.index")))
    }

    fn write_shape(&self) -> Result<(), StoreError> {
        let body = serde_json::to_vec(&self.shape).expect("a shape has only numbers");
        DISK.write(&self.dir.join("disk"), &body).map(drop)
    }

    fn link_layers(&self, dir: &Path) -> Result<Vec<u64>, StoreError> {
        for path in (0..self.depth()).flat_map(|layer| <[_; 2]>::from(self.paths(layer))) {
            let link = dir.join(path.file_name().unwrap_or_default());
            fs::hard_link(&path, &link).map_err(StoreError::io("link", &path))?;
        }
        Ok(self.shape.layers.clone())
    }

    fn open_layer(&self, layer: usize) -> Result<(File, Index), StoreError> {
        let (pages, index) = self.paths(layer);
        let index = Index::read(&index, Some(self.shape.layers[layer]))?;
        Ok((File::open(&pages).map_err(StoreError::io("open", &pages))?, index))
    }

    fn view(&self) -> Result<View, StoreError> {
        let mut view = View::zeros(self.shape.pages);
        for layer in 0..self.depth() {
            let (file, index) = self.open_layer(layer)?;
            view.push(Arc::new(file), &index.extents);
        }
        Ok(view)
    }
}

impl Store {
    /// The disk as a stack of this store, which does not need the image's folder.
    pub fn import_image(&self, disk: &ImageDisk) -> Result<Stack, StoreError> {
        // A build that waits here then finds the layers that the one before it has brought.
        let mut imported = self.imported.lock().unwrap();
        let mut stack = Stack::zeros(disk.shape.pages);
        for (number, &checksum) in disk.shape.layers.iter().enumerate() {
            let (file, index) = disk.open_layer(number)?;
            let file = Arc::new(file);
            let layer = match self.find_equal(
                &mut imported,
                checksum,
                &file,
                &index.extents,
                stack.pages,
            ) {
                Some(layer) => layer,
                None => {
                    let layer =
                        self.import_layer(&disk.paths(number).0, &file, &index, stack.pages)?;
                    imported.push(Arc::downgrade(&layer));
                    layer
                }
            };
            stack.push(layer);
        }
        stack.set_image_layers(disk.depth());
        Ok(stack)
    }

    /// A longer disk, on which the raw disk `image` follows as one more layer of an image.
    pub fn append_image(&self, mut disk: Stack, image: &File) -> Result<Stack, StoreError> {
        let (draft, file) = self.draft()?;
        let copied =
            import(&file, image).map_err(StoreError::io("copy an image to", &draft.0.pages));
        drop(file);
        let (mut extents, pages) = copied?;
        extents.iter_mut().for_each(|extent| extent.first += disk.pages);
        disk.pages += pages;
        disk.push(self.share(draft.finish(extents), disk.pages)?);
        disk.set_image_layers(disk.depth());
        Ok(disk)
    }

    /// The store's layer that equals this one, or else this one, for later ones to find.
    fn share(&self, layer: Arc<Layer>, pages: u64) -> Result<Arc<Layer>, StoreError> {
        let (checksum, (file, extents)) = (layer.persist(pages)?, layer.open(pages)?);
        let mut imported = self.imported.lock().unwrap();
        Ok(self.find_equal(&mut imported, checksum, &file, &extents, pages).unwrap_or_else(|| {
            imported.push(Arc::downgrade(&layer));
            layer
        }))
    }

    fn find_equal(
        &self,
        imported: &mut Vec<Weak<Layer>>,
        checksum: u64,
        file: &Arc<File>,
        extents: &[Extent],
        pages: u64,
    ) -> Option<Arc<Layer>> {
        imported.retain(|layer| layer.strong_count() > 0);
        let held = imported.iter().filter_map(Weak::upgrade).chain(self.layers());
        let mut alike = held.filter(|layer| layer.index_checksum() == Some(checksum));
        alike.find(|layer| holds(layer, file, extents, pages))
    }

    fn import_layer(
        &self,
        path: &Path,
        file: &Arc<File>,
        index: &Index,
        pages: u64,
    ) -> Result<Arc<Layer>, StoreError> {
        let (Draft(files), copy) = self.draft()?;
        let link = self.stage()?;
        let fill = || {
            // Another user could still write to a file of theirs.
            let is_ours = file.metadata()?.uid() == copy.metadata()?.uid();
            if is_ours && fs::hard_link(path, &link.0).is_ok() {
                fs::rename(&link.0, &files.pages)?;
            } else {
                write_out(&view_of(file, &index.extents, pages), &copy)?;
            }
            File::open(&files.pages)
        };
        let filled = fill().and_then(|file| file.sync_all().map(|()| file));
        let filled = filled.map_err(StoreError::io("write", &files.pages))?;
        let found = Index::of(&filled, Arc::clone(&index.extents));
        if found.map_err(StoreError::io("read", path))? != *index {
            let why = "its checksum does not match; remove it with `offshoot cache prune --all`";
            return Err(StoreError::damaged(path, why));
        }
        let checksum = index.write(&files.index())?;
        let layer = Layer::new(files, Remembered::Indexed(checksum));
        layer.mark_verified();
        Ok(layer)
    }
}

fn view_of(file: &Arc<File>, extents: &[Extent], pages: u64) -> View {
    let mut view = View::zeros(pages);
    view.push(Arc::clone(file), extents);
    view
}

/// Writes each page to its own offset in an empty file, which is how an image's layer holds them too.
fn write_out(view: &View, to: &File) -> io::Result<()> {
    to.set_len(view.map.pages() * PAGE)?;
    view.for_each_chunk(view.stored(), |first, bytes| {
        zero_runs(first, bytes)
            .filter(|(is_zero, ..)| !is_zero)
            .try_for_each(|(_, pages, bytes)| to.write_all_at(bytes, pages.start * PAGE))
    })
}

/// Whether `layer` has these very pages. Checksums only find damage, and a pack could forge one.
fn holds(layer: &Layer, file: &Arc<File>, extents: &[Extent], pages: u64) -> bool {
    let Ok((own, own_extents)) = layer.open(pages) else { return false };
    if *own_extents != *extents {
        return false;
    }
    let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino())).ok();
    if identity(&own).is_some_and(|own| Some(own) == identity(file)) {
        return true;
    }
    let (own, other) = (view_of(&own, extents, pages), view_of(file, extents, pages));
    let mut theirs = Vec::new();
    let compared = own.for_each_chunk(own.stored(), |first, ours| {
        theirs.resize(ours.len(), 0);
        other.read_at(&mut theirs, first * PAGE)?;
        if theirs == ours { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    });
    compared.is_ok()
}
