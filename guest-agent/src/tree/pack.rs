//! From a file or a tree to a tar.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tar::{Builder, Header, HeaderMode};

use crate::early::doing;
use crate::protocol::CHUNK;

/// Writes what `path` leads to, as `name`. Links inside a tree stay links. Sockets, pipes and devices
/// are left out.
pub fn pack(path: &Path, name: &Path, output: impl Write) -> io::Result<()> {
    let mut archive = Builder::new(BufWriter::with_capacity(CHUNK, output));
    let mut waiting = vec![(path.to_owned(), name.to_owned())];
    let mut look: fn(&Path) -> io::Result<Metadata> = |path| fs::metadata(path);
    while let Some((path, name)) = waiting.pop() {
        let added = look(&path).and_then(|metadata| {
            add(&mut archive, &path, &name, &metadata)?;
            for entry in
                metadata.is_dir().then(|| fs::read_dir(&path)).transpose()?.into_iter().flatten()
            {
                let entry = entry?;
                waiting.push((entry.path(), name.join(entry.file_name())));
            }
            Ok(())
        });
        added.map_err(doing(format_args!("copy {}", path.display())))?;
        look = |path| fs::symlink_metadata(path);
    }
    archive.into_inner()?.flush()
}

fn add(
    archive: &mut Builder<impl Write>,
    path: &Path,
    name: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(metadata, HeaderMode::Complete);
    header.set_mode(metadata.mode() & 0o7777);
    header.set_mtime(metadata.mtime().max(0) as u64);
    if metadata.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(path)?)
    } else if metadata.is_dir() {
        archive.append_data(&mut header, name, io::empty())
    } else if metadata.is_file() {
        archive.append_data(&mut header, name, Promised(File::open(path)?.take(metadata.len())))
    } else {
        Ok(())
    }
}

/// Exactly the bytes that a header has announced.
struct Promised(io::Take<File>);

impl Read for Promised {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 => Err(io::Error::other("it shrank while it was read")),
            len => Ok(len),
        }
    }
}
