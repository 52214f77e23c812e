//! A folder on an HTTP server, in which snapshots share their layers.

use std::io::Read;

use offshoot_store::Tag;

use super::http::Url;
use super::{Shelf, Source};
use crate::PackError;
use crate::head::{Entry, Head};
use crate::stream::expect_end;

/// It has no folders inside, since a WebDAV server would not make them by itself.
pub struct Folder {
    url: Url,
    head: Url,
}

impl Folder {
    pub fn new(url: &Url, name: &Tag) -> Self {
        Self { url: url.clone(), head: url.join(&format!("{name}.head")) }
    }

    fn layer(&self, entry: &Entry) -> Url {
        self.url.join(&format!("{}.layer", entry.digest.hex()))
    }
}

impl Shelf for Folder {
    fn has(&self, entry: &Entry) -> Result<bool, PackError> {
        self.layer(entry).holds(entry.size)
    }

    fn put(&self, entry: &Entry, blob: &mut dyn Read) -> Result<(), PackError> {
        self.layer(entry).put(entry.size, blob)
    }

    fn put_head(&self, head: &Head) -> Result<(), PackError> {
        let bytes = head.encode();
        self.head.put(bytes.len() as u64, &mut &bytes[..])
    }
}

impl Source for Folder {
    fn head(&mut self) -> Result<Head, PackError> {
        let mut body = self.head.get()?;
        let head = Head::read(&mut body)?;
        expect_end(&mut body).map(|()| head)
    }

    fn blob(&mut self, entry: &Entry) -> Result<Box<dyn Read + '_>, PackError> {
        Ok(Box::new(self.layer(entry).get()?))
    }
}
