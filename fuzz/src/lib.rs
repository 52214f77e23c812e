//! What several targets share.

const BLOCK: usize = 512;
const CHECKSUM: std::ops::Range<usize> = 148..156;
const MAGIC_AT: usize = 257;

/// Makes the checksum of each tar header right, as a stranger could and a fuzzer seldom would.
pub fn sealed(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for header in bytes.chunks_exact_mut(BLOCK).filter(|it| it[MAGIC_AT..].starts_with(b"ustar")) {
        header[CHECKSUM].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[CHECKSUM].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
    bytes
}
