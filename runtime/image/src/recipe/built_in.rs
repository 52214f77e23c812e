//! The recipes of `recipes/`, which the program carries. See `build.rs`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

pub const ALL: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

#[derive(Debug)]
pub struct BuiltIn {
    pub name: &'static str,
    pub text: &'static str,
    /// The path, mode and contents of each.
    files: &'static [(&'static str, u32, &'static [u8])],
}

impl BuiltIn {
    /// Its folder, for the time of a build. `None` if it has no files.
    pub fn unpack(&self) -> io::Result<Option<TempDir>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let folder = tempfile::tempdir()?;
        for (name, mode, contents) in self.files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(&path, contents)?;
            fs::set_permissions(path, Permissions::from_mode(*mode))?;
        }
        Ok(Some(folder))
    }
}
