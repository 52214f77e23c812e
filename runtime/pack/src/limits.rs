//! What a pack may hold. Its head states all of these, so a refusal reads no layer.

use offshoot_store::PAGE;

use crate::PackError;
use crate::head::Table;

/// Layers in the RAM, and in the disk.
pub const LAYERS: u64 = offshoot_store::MAX_DEPTH as u64;
pub const VCPUS: u64 = 8;
pub const MEMORY_PAGES: u64 = (256 << 30) / PAGE;
pub const DISK_PAGES: u64 = (1 << 40) / PAGE;
/// In all layers together. Each is kept in memory.
pub const EXTENTS: u64 = 1 << 22;
pub const MACHINE_BYTES: u64 = 4 << 20;
pub const TABLE_BYTES: u64 = 256 << 10;
pub const DESCRIPTION_BYTES: u64 = 4096;

/// Holes in a layer take no room, but take time to verify. The store leaves up to this many after a
/// page of data.
const HOLES_PER_PAGE: u64 = 512;
const SPARE_HOLES: u64 = (4 << 30) / PAGE;

pub(crate) fn at_most(what: &'static str, found: u64, most: u64) -> Result<(), PackError> {
    if found > most { Err(PackError::Limit { what, found, most }) } else { Ok(()) }
}

pub(crate) fn check(table: &Table) -> Result<(), PackError> {
    let Table { record, memory, disk, layers, .. } = table;
    at_most("vCPUs", record.vcpus.into(), VCPUS)?;
    at_most("pages of RAM", memory.pages, MEMORY_PAGES)?;
    at_most("pages of disk", disk.pages, DISK_PAGES)?;
    at_most("layers of RAM", memory.layers.len() as u64, LAYERS)?;
    at_most("layers of disk", disk.layers.len() as u64, LAYERS)?;
    let description = record.description.as_ref().map_or(0, String::len);
    at_most("bytes of description", description as u64, DESCRIPTION_BYTES)?;
    if record.vcpus == 0 || memory.pages == 0 {
        return Err(PackError::damaged("its machine has no vCPU or no RAM"));
    }

    let (mut extents, mut stored, mut solid) = (0u64, 0, 0);
    for entry in layers {
        extents = extents.saturating_add(entry.extents);
        at_most("extents", extents, EXTENTS)?;
        at_most("pages in one layer", entry.stored, table.room_for(&entry.digest))?;
        at_most("pages of data in one layer", entry.solid, entry.stored)?;
        // zstd adds far less than this to what it cannot shrink.
        let plain = entry.plain_bound();
        at_most("bytes in one layer", entry.size, plain + plain / 64 + 1024)?;
        (stored, solid) = (stored + entry.stored, solid + entry.solid);
    }
    at_most("pages of holes", stored - solid, solid * HOLES_PER_PAGE + SPARE_HOLES)
}
