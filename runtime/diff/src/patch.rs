//! Patches that `git apply` takes. Git knows only regular files, their executable bit, and links.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use offshoot_agent::protocol::compare::Facts;
use sha1::{Digest, Sha1};

use crate::histogram::{Hunk, hunks};
use crate::text::{is_binary, lines};

const CONTEXT: usize = 3;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BINARY_LINE: usize = 52;

/// A file as git sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Blob<'a> {
    mode: u32,
    bytes: &'a [u8],
}

impl<'a> Blob<'a> {
    /// `contents` are those of a regular file. Returns `None` for what git does not know.
    pub fn new(facts: &'a Facts, contents: &'a [u8]) -> Option<Self> {
        if facts.is_link() {
            return Some(Self { mode: 0o120_000, bytes: &facts.target });
        }
        let mode = if facts.is_executable() { 0o100_755 } else { 0o100_644 };
        facts.is_file().then_some(Self { mode, bytes: contents })
    }

    fn id(blob: Option<Self>) -> String {
        let Some(Self { bytes, .. }) = blob else { return "0".repeat(40) };
        let hasher = Sha1::new_with_prefix(format!("blob {}\0", bytes.len()));
        format!("{:x}", hasher.chain_update(bytes).finalize())
    }
}

/// Git refuses a whole patch that names anything in a repository's own folder.
pub fn may_name(path: &[u8]) -> bool {
    !path.split(|byte| *byte == b'/').any(|name| name.eq_ignore_ascii_case(b".git"))
}

/// Appends the patch of one file, whose path is relative.
pub fn append(patch: &mut Vec<u8>, path: &[u8], old: Option<Blob>, new: Option<Blob>) {
    let is_retyped = old.zip(new).is_some_and(|(old, new)| old.mode >> 12 != new.mode >> 12);
    if is_retyped {
        append(patch, path, old, None);
        append(patch, path, None, new);
    } else if old != new {
        write_file(patch, path, old, new).expect("memory can be written");
    }
}

fn write_file(
    out: &mut Vec<u8>,
    path: &[u8],
    old: Option<Blob>,
    new: Option<Blob>,
) -> io::Result<()> {
    let [a, b] = ["a/", "b/"].map(|side| quoted(&[side.as_bytes(), path].concat()));
    writeln!(out, "diff --git {a} {b}")?;
    let modes = (old.map(|old| old.mode), new.map(|new| new.mode));
    match modes {
        (None, Some(mode)) => writeln!(out, "new file mode {mode:o}")?,
        (Some(mode), None) => writeln!(out, "deleted file mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
        }
        _ => {}
    }
    let [before, after] = [old, new].map(|blob| blob.map_or(&[][..], |blob| blob.bytes));
    if before == after && old.is_some() == new.is_some() {
        return Ok(());
    }
    let kept_mode = modes.0.filter(|_| modes.0 == modes.1).map(|mode| format!(" {mode:o}"));
    writeln!(out, "index {}..{}{}", Blob::id(old), Blob::id(new), kept_mode.unwrap_or_default())?;
    if is_binary(before) || is_binary(after) {
        writeln!(out, "GIT binary patch")?;
        return write_literal(out, after);
    }
    if before != after {
        let [a, b] = [(old, &a), (new, &b)].map(|(it, name)| it.map_or("/dev/null", |_| name));
        writeln!(out, "--- {a}\n+++ {b}")?;
        write_hunks(out, &lines(before), &lines(after))?;
    }
    Ok(())
}

/// As a string of C, unless it is plain.
fn quoted(name: &[u8]) -> String {
    let spelt = name.iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    let spelt: String = spelt.collect();
    if spelt.contains(['\\', ' ']) { format!("\"{spelt}\"") } else { spelt }
}

fn write_hunks(out: &mut Vec<u8>, old: &[&[u8]], new: &[&[u8]]) -> io::Result<()> {
    for group in hunks(old, new).chunk_by(|a, b| b.old.start - a.old.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (lead, trail) = (CONTEXT.min(first.old.start), CONTEXT.min(old.len() - last.old.end));
        let place = |start: usize, end: usize| {
            let (start, count) = (start - lead, end - start + lead + trail);
            format!("{},{count}", start + usize::from(count > 0))
        };
        let (from, to) =
            (place(first.old.start, last.old.end), place(first.new.start, last.new.end));
        writeln!(out, "@@ -{from} +{to} @@")?;
        let mut done = first.old.start - lead;
        for Hunk { old: removed, new: added } in group {
            write_lines(out, b' ', &old[done..removed.start]);
            write_lines(out, b'-', &old[removed.clone()]);
            write_lines(out, b'+', &new[added.clone()]);
            done = removed.end;
        }
        write_lines(out, b' ', &old[done..][..trail]);
    }
    Ok(())
}

fn write_lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend(*line);
        if !line.ends_with(b"\n") {
            out.extend(b"\n\\ No newline at end of file\n");
        }
    }
}

/// Each line has its count of deflated bytes as a letter, and then those in base 85.
fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflated.write_all(bytes)?;
    writeln!(out, "literal {}", bytes.len())?;
    for line in deflated.finish()?.chunks(BINARY_LINE) {
        out.push(BASE85[9 + line.len()]);
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let digit =
                |place| BASE85[(u32::from_be_bytes(padded) / 85u32.pow(place) % 85) as usize];
            out.extend((0..5).rev().map(digit));
        }
        out.push(b'\n');
    }
    writeln!(out)
}
