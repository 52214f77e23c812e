//! A release file, which says under the archive's signature which index is the current one.

use std::time::SystemTime;

use super::mirror::{Listed, Source};
use super::signature;
use crate::ImageError;

const INDEXES: [&str; 2] = ["main/binary-amd64/Packages.xz", "main/binary-amd64/Packages.gz"];
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// Where the source's list of packages is, and its hash.
pub fn index_of(source: &Source) -> Result<Listed, ImageError> {
    let url = format!("{}/dists/{}/InRelease", source.url, source.suite);
    let signed = signature::verify(&source.release()?)?;
    signed.and_then(|text| parse(&text, &source.suite)).map_err(|why| source.refusal(&url, why))
}

pub(super) fn parse(text: &str, suite: &str) -> Result<Listed, String> {
    let field = |name: &str| {
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    };
    // A mirror could otherwise hold back fixes, with a file that is truly signed.
    if ![field("Codename"), field("Suite")].contains(&Some(suite)) {
        return Err(format!("it is for {}", field("Codename").unwrap_or("no release")));
    }
    if let Some(date) = field("Valid-Until")
        && time(date).is_none_or(|end| end < SystemTime::now())
    {
        return Err(format!("it expired on {date}, so the mirror is stale or this clock is wrong"));
    }

    let hashes = text.lines().skip_while(|line| *line != "SHA256:").skip(1);
    let hashes = hashes.take_while(|line| line.starts_with(' '));
    let files = hashes.filter_map(|line| {
        let mut words = line.split_whitespace();
        Listed::new(words.next()?, words.next()?, words.next()?)
    });
    let rank = |file: Listed| Some((INDEXES.iter().position(|path| *path == file.path)?, file));
    let (_, index) = files
        .filter_map(rank)
        .min_by_key(|(rank, _)| *rank)
        .ok_or("it lists no packages for amd64")?;
    // The name by hash stays right while a mirror is being updated.
    let path = match field("Acquire-By-Hash") {
        Some("yes") => format!("main/binary-amd64/by-hash/SHA256/{}", index.digest.hex()),
        _ => index.path,
    };
    Ok(Listed { path: format!("dists/{suite}/{path}"), ..index })
}

/// Of a date such as `Mon, 04 Jan 2027 01:13:00 UTC`. The format allows no other zone.
fn time(date: &str) -> Option<SystemTime> {
    let [_, day, month, year, clock, _] = date.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let month = MONTHS.iter().position(|name| *name == month)? + 1;
    humantime::parse_rfc3339(&format!("{year}-{month:02}-{day:0>2}T{clock}Z")).ok()
}
