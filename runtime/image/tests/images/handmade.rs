//! Layers and image archives, written entry by entry.

use std::io::Write;

use offshoot_registry::{Digest, media_type};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::rig::{Rig, on};

pub const MTIME: u64 = 0x5000_0000;

pub struct Tar(Builder<Vec<u8>>);

impl Tar {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    /// The name is written as it is, whatever it is.
    pub fn entry(
        mut self,
        name: &[u8],
        kind: EntryType,
        data: &[u8],
        change: impl Fn(&mut Header),
    ) -> Self {
        if name.len() > 100 {
            self = self.entry(b"long", EntryType::GNULongName, name, (|_| ()) as fn(&mut Header));
        }
        let (mut header, name) = (Header::new_gnu(), &name[..name.len().min(100)]);
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_mode(0o755);
        header.set_mtime(MTIME);
        change(&mut header);
        header.set_cksum();
        self.0.append(&header, data).unwrap();
        self
    }

    pub fn file(self, name: &str, data: impl AsRef<[u8]>) -> Self {
        self.entry(name.as_bytes(), EntryType::Regular, data.as_ref(), |_| ())
    }

    pub fn folder(self, name: &str) -> Self {
        self.entry(name.as_bytes(), EntryType::Directory, b"", |_| ())
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(name.as_bytes(), EntryType::Symlink, b"", |it| {
            it.set_link_name_literal(target).unwrap()
        })
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        self.entry(name.as_bytes(), EntryType::Link, b"", |it| {
            it.set_link_name_literal(target).unwrap()
        })
    }

    /// For the next entry.
    pub fn pax(mut self, records: &[(&str, &[u8])]) -> Self {
        self.0.append_pax_extensions(records.iter().copied()).unwrap();
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

/// A root with a shell.
pub fn busybox() -> Tar {
    let program = std::fs::read("/bin/busybox").expect("run `scripts/setup busybox-static`");
    let names = crate::rig::output(std::process::Command::new("/bin/busybox").arg("--list"));
    let names = names.lines().filter(|name| *name != "busybox");
    let tar =
        Tar::new().file("bin/busybox", program).file("etc/passwd", "root:x:0:0::/root:/bin/sh\n");
    names.fold(tar, |tar, name| tar.symlink(&format!("bin/{name}"), "busybox"))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// An OCI layout.
#[derive(Default)]
pub struct Layout(pub Vec<(String, Vec<u8>)>);

impl Layout {
    pub fn blob(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let (digest, size) = (Digest::of(&bytes), bytes.len());
        self.0.push((format!("blobs/sha256/{}", digest.hex()), bytes));
        json!({"mediaType": kind, "digest": digest, "size": size})
    }

    /// `config` replaces keys of a plain one.
    pub fn image(&mut self, layers: Vec<Vec<u8>>, config: Value) -> Value {
        let diff_ids: Vec<_> = layers.iter().map(|layer| Digest::of(layer)).collect();
        let mut whole = json!({"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": diff_ids}});
        whole.as_object_mut().unwrap().extend(config.as_object().unwrap().clone());
        let layers = layers
            .into_iter()
            .map(|layer| self.blob("application/vnd.oci.image.layer.v1.tar", layer));
        let layers: Vec<_> = layers.collect();
        let config =
            self.blob("application/vnd.oci.image.config.v1+json", whole.to_string().into());
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        self.blob(media_type::OCI_MANIFEST, manifest.to_string().into())
    }

    pub fn archive(&self, manifests: &[Value]) -> Vec<u8> {
        let index = json!({"schemaVersion": 2, "manifests": manifests}).to_string();
        let tar = Tar::new()
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .file("index.json", index);
        self.0.iter().fold(tar, |tar, (name, bytes)| tar.file(name, bytes)).bytes()
    }
}

impl Rig {
    /// Writes an image in the recipe's folder, and gives the recipe for it.
    pub fn image_with(&self, layers: Vec<Vec<u8>>, config: Value) -> String {
        let mut layout = Layout::default();
        let manifest = layout.image(layers, config);
        self.write("image.tar", layout.archive(&[manifest]));
        on("oci-archive:image.tar")
    }

    pub fn image<const N: usize>(&self, layers: [Tar; N]) -> String {
        self.image_with(layers.map(Tar::bytes).into(), json!({}))
    }
}
