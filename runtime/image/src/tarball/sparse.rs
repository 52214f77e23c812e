//! The four ways in which GNU tar says where a sparse file's data goes.

use std::io::{self, Read};

use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::read::{Records, find};
use super::{BLOCK, malformed, number};

const MAX_EXTENTS: usize = 1 << 18;

pub struct Map {
    pub size: u64,
    pub extents: Vec<(u64, u64)>,
}

impl Map {
    /// The extents must be in order, inside the file, and as long as what is stored.
    pub fn check(&self, stored: u64) -> io::Result<()> {
        let sums = self.extents.iter().try_fold((0, 0), |(end, total), &(offset, len)| {
            let next =
                offset.checked_add(len).filter(|&next| offset >= end && next <= self.size)?;
            Some((next, total + len))
        });
        sums.filter(|&(_, total)| total == stored).map(drop).ok_or_else(bad_map)
    }
}

fn bad_map() -> io::Error {
    malformed("the map of a sparse file is damaged, or too long")
}

/// The old form: in the header, and in blocks after it.
pub fn gnu(header: &Header, source: &mut impl Read) -> io::Result<Map> {
    let header = header.as_gnu().ok_or_else(bad_map)?;
    let mut extents = Vec::new();
    let mut add = |slots: &[GnuSparseHeader]| {
        for slot in slots.iter().filter(|slot| !slot.is_empty()) {
            extents.push((slot.offset()?, slot.length()?));
        }
        if extents.len() > MAX_EXTENTS { Err(bad_map()) } else { Ok(()) }
    };
    add(&header.sparse)?;
    let mut more = header.is_extended();
    while more {
        let mut block = GnuExtSparseHeader::new();
        source.read_exact(block.as_mut_bytes())?;
        add(block.sparse())?;
        more = block.is_extended();
    }
    Ok(Map { size: header.real_size()?, extents })
}

/// Versions 0.0 and 0.1 are in the records, and 1.0 comes before the data.
pub fn pax(records: &Records, data: &mut impl Read) -> io::Result<Option<Map>> {
    let size = find(records, "GNU.sparse.realsize").or(find(records, "GNU.sparse.size"));
    let Some(size) = size else { return Ok(None) };
    let numbers: Vec<u64> = if find(records, "GNU.sparse.major") == Some(b"1") {
        leading_numbers(data)?
    } else if let Some(map) = find(records, "GNU.sparse.map") {
        map.split(|&byte| byte == b',').map(number).collect::<io::Result<_>>()?
    } else {
        let is_part = |key: &[u8]| key == b"GNU.sparse.offset" || key == b"GNU.sparse.numbytes";
        let parts = records.iter().filter(|(key, _)| is_part(key));
        parts.map(|(_, value)| number(value)).collect::<io::Result<_>>()?
    };
    let extents = numbers.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
    Ok(Some(Map { size: number(size)?, extents }))
}

/// A count of pairs and then the pairs, a number to a line, padded to a block.
fn leading_numbers(data: &mut impl Read) -> io::Result<Vec<u64>> {
    let (mut numbers, mut digits) = (Vec::new(), Vec::new());
    loop {
        let mut block = [0; BLOCK as usize];
        data.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' && digits.len() <= 20 {
                digits.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut digits))?);
            if numbers[0] > MAX_EXTENTS as u64 {
                return Err(bad_map());
            }
            if numbers.len() as u64 == 1 + 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
    }
}
