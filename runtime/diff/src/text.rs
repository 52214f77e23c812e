//! Texts as lines, and combining two sets of edits to one.

use std::ops::Range;

use crate::histogram::{Hunk, hunks};

/// Git looks at as many bytes.
const SNIFFED: usize = 8000;

pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(SNIFFED)].contains(&0)
}

pub(crate) fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// One side's lines in place of some of the base's.
struct Replacement<'a> {
    old: Range<usize>,
    lines: &'a [&'a [u8]],
    is_ours: bool,
}

/// Returns the base with the edits of both sides, or `None` if those conflict or any is not text.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if [base, ours, theirs].into_iter().any(is_binary) {
        return None;
    }
    let [base, ours, theirs] = [base, ours, theirs].map(lines);
    let mut all = Vec::new();
    for (side, is_ours) in [(&ours, true), (&theirs, false)] {
        let replace = |Hunk { old, new }| Replacement { old, lines: &side[new], is_ours };
        all.extend(hunks(&base, side).into_iter().map(replace));
    }
    all.sort_by_key(|it| (it.old.start, it.old.end));

    let (mut merged, mut done, mut rest) = (Vec::new(), 0, &all[..]);
    while let Some(first) = rest.first() {
        let (mut span, mut count) = (first.old.clone(), 1);
        while let Some(next) = rest.get(count).filter(|next| next.old.start <= span.end) {
            span.end = span.end.max(next.old.end);
            count += 1;
        }
        merged.extend(&base[done..span.start]);
        done = span.end;
        merged.extend(combine(&base, span, rest.split_off(..count)?)?);
    }
    merged.extend(&base[done..]);
    Some(merged.concat())
}

/// The lines in place of a span of the base, in which each edit touches or overlaps another.
fn combine<'a>(
    base: &[&'a [u8]],
    span: Range<usize>,
    edits: &[Replacement<'a>],
) -> Option<Vec<&'a [u8]>> {
    let with = |wanted: &dyn Fn(&Replacement) -> bool| {
        let (mut lines, mut done) = (Vec::new(), span.start);
        for edit in edits.iter().filter(|edit| wanted(edit)) {
            lines.extend(base.get(done..edit.old.start)?.iter().chain(edit.lines));
            done = edit.old.end;
        }
        lines.extend(&base[done..span.end]);
        Some(lines)
    };
    let ours = with(&|edit| edit.is_ours);
    if ours == with(&|edit| !edit.is_ours) {
        return ours;
    }
    // Beside the other side's edit, a new line has no one right place, and both may have added it.
    let adds_lines = edits.iter().any(|edit| edit.lines.len() > edit.old.len());
    with(&|_| true).filter(|_| edits.len() == 1 || !adds_lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_whose_lines_all_repeat_or_alternate_merge_too() {
        let text = |line: &dyn Fn(usize) -> String| String::from_iter((0..20_000).map(line));
        let edits = [|at| format!("{}\n", at % 2), |at: usize| format!("{at}\n")];
        for line in edits {
            let (base, ours) =
                (text(&line), text(&|at| if at % 5 == 4 { "x\n".into() } else { line(at) }));
            let theirs = format!("top\n{base}");

            let merged = merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes());

            assert!(merged == Some(format!("top\n{ours}").into()));
        }
    }

    #[test]
    fn edits_to_different_lines_combine_and_others_conflict() {
        for (ours, theirs, merged) in [
            ("A b c d", "a b c D", Some("A b c D")),
            ("a B c d", "a b C d", Some("a B C d")),
            ("a c d", "a b C d", Some("a C d")),
            ("a x b c d", "a x b c D", Some("a x b c D")),
            ("a B c d", "a X c d", None),
            ("a c d", "a X c d", None),
            ("a x b c d", "a y b c d", None),
            ("a B x c d", "a b x c d", None),
            ("A b c d", "a b c \0", None),
        ] {
            let text = |words: &str| words.replace(' ', "\r\n").into_bytes();

            assert_eq!(merge(&text("a b c d"), &text(ours), &text(theirs)), merged.map(text));
        }
    }
}
