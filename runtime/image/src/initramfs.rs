//! The archive that a kernel starts from, as a file in memory.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use cpio::newc::{Builder, trailer};
use offshoot_agent::early::MODULES;
use rustix::fs::{MemfdFlags, memfd_create};

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

pub fn write(modules: Option<&Path>, programs: &[(&str, &[u8])]) -> io::Result<File> {
    let mut archive = BufWriter::new(File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?));
    let mut add = |name: &str, mode, bytes: &[u8]| {
        let mut entry = Builder::new(name).mode(mode).write(&mut archive, bytes.len() as u32);
        entry.write_all(bytes)?;
        entry.finish().map(drop)
    };
    for (name, bytes) in programs {
        add(name, PROGRAM, bytes)?;
    }
    add(MODULES, FOLDER, &[])?;
    for module in modules.map(fs::read_dir).transpose()?.into_iter().flatten() {
        let module = module?;
        let name = format!("{MODULES}/{}", module.file_name().display());
        add(&name, PROGRAM, &fs::read(module.path())?)?;
    }
    Ok(trailer(archive)?.into_inner()?)
}
