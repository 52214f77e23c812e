//! Which lines of two texts differ, by the histogram algorithm.
//!
//! Where lines repeat there are several right answers, and a merge depends on the choice. This makes
//! git's choices, which no library was found to do. `tests/git.rs` holds it to that.

use std::collections::HashMap;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, Interner, Token};

/// A line that occurs more often than this says too little about where it belongs.
const MAX_OCCURRENCES: usize = 64;
/// The search can take quadratic time. After so many steps, Myers's algorithm does the rest.
const MAX_STEPS: usize = 20_000_000;

/// Lines of the old text, and those of the new one that take their place.
#[derive(Debug, Clone)]
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

enum Anchor {
    /// Equal lines, at which the rest is split in two.
    Run(Hunk),
    NothingInCommon,
    OnlyFrequentLines,
}

/// A text, and for each line whether the other text lacks it. One more `false` ends the marks.
struct Side {
    lines: Vec<Token>,
    changed: Vec<bool>,
}

pub fn hunks(old: &[&[u8]], new: &[&[u8]]) -> Vec<Hunk> {
    let mut interner = Interner::new(old.len());
    let [mut old, mut new] = [old, new].map(|text| Side {
        lines: text.iter().map(|line| interner.intern(*line)).collect(),
        changed: vec![false; text.len() + 1],
    });
    mark(&mut old, &mut new);
    old.compact(&new);
    new.compact(&old);

    let (mut hunks, mut at) = (Vec::new(), (0, 0));
    while at.0 <= old.lines.len() {
        let hunk = Hunk { old: old.group_at(at.0), new: new.group_at(at.1) };
        at = (hunk.old.end + 1, hunk.new.end + 1);
        hunks.extend((hunk.old.len() + hunk.new.len() > 0).then_some(hunk));
    }
    hunks
}

fn mark(old: &mut Side, new: &mut Side) {
    let (mut waiting, mut steps) =
        (vec![Hunk { old: 0..old.lines.len(), new: 0..new.lines.len() }], 0);
    while let Some(part) = waiting.pop() {
        let (before, after) = (&old.lines[part.old.clone()], &new.lines[part.new.clone()]);
        match find_anchor(before, after, &mut steps) {
            Anchor::Run(run) => {
                let (a, b) = (part.old.start, part.new.start);
                waiting.push(Hunk {
                    old: a + run.old.end..part.old.end,
                    new: b + run.new.end..part.new.end,
                });
                waiting.push(Hunk { old: a..a + run.old.start, new: b..b + run.new.start });
            }
            Anchor::NothingInCommon => {
                old.changed[part.old].fill(true);
                new.changed[part.new].fill(true);
            }
            Anchor::OnlyFrequentLines => {
                let mut input = imara_diff::InternedInput::default();
                input.update_before(before.iter().map(|line| line.0));
                input.update_after(after.iter().map(|line| line.0));
                let diff = Diff::compute(Algorithm::Myers, &input);
                (0..)
                    .zip(&mut old.changed[part.old])
                    .for_each(|(at, it)| *it = diff.is_removed(at));
                (0..).zip(&mut new.changed[part.new]).for_each(|(at, it)| *it = diff.is_added(at));
            }
        }
    }
}

/// Prefers the run that has the rarest line, or a longer one.
fn find_anchor(old: &[Token], new: &[Token], steps: &mut usize) -> Anchor {
    let mut places = HashMap::<_, Vec<_>>::new();
    old.iter().enumerate().for_each(|(at, line)| places.entry(line).or_default().push(at));
    *steps += old.len() + new.len();

    let (mut best, mut rarest, mut has_common) = (None::<Hunk>, MAX_OCCURRENCES + 1, false);
    let mut at = 0;
    while at < new.len() {
        let (found, mut next, mut covered) = (places.get(&new[at]), at + 1, 0);
        has_common |= found.is_some();
        for &place in found.filter(|found| found.len() <= rarest).into_iter().flatten() {
            if *steps > MAX_STEPS {
                return Anchor::OnlyFrequentLines;
            } else if place < covered {
                continue;
            }
            let is_equal = |(a, b): &(&Token, &Token)| a == b;
            let back =
                old[..place].iter().rev().zip(new[..at].iter().rev()).take_while(is_equal).count();
            let on = old[place..].iter().zip(&new[at..]).take_while(is_equal).count();
            let run = Hunk { old: place - back..place + on, new: at - back..at + on };
            let rarity =
                old[run.old.clone()].iter().map(|line| places[line].len()).min().unwrap_or(0);
            *steps += run.old.len();
            covered = run.old.end;
            next = next.max(run.new.end);
            if rarity < rarest || run.old.len() > best.as_ref().map_or(1, |best| best.old.len()) {
                best = Some(run);
                rarest = rarity;
            }
        }
        at = next;
    }
    match best {
        Some(run) if rarest <= MAX_OCCURRENCES => Anchor::Run(run),
        _ if has_common => Anchor::OnlyFrequentLines,
        _ => Anchor::NothingInCommon,
    }
}

impl Side {
    /// The changed lines around the gap before this line, of which there may be none.
    fn group_at(&self, at: usize) -> Range<usize> {
        let back = self.changed[..at].iter().rev().take_while(|it| **it).count();
        at - back..at + self.changed[at..].iter().take_while(|it| **it).count()
    }

    /// Slides each group of changes to join its neighbours, and then down as far as it goes, unless on the
    /// way it faces a change of the other text.
    fn compact(&mut self, other: &Self) {
        let (mut group, mut facing) = (self.group_at(0), other.group_at(0));
        loop {
            let (mut len, mut faces_change) = (0, false);
            while group.len() != len {
                len = group.len();
                while self.slide_up(&mut group) {
                    facing = other.group_at(facing.start - 1);
                }
                faces_change = !facing.is_empty();
                while self.slide_down(&mut group) {
                    facing = other.group_at(facing.end + 1);
                    faces_change |= !facing.is_empty();
                }
            }
            while faces_change && facing.is_empty() && self.slide_up(&mut group) {
                facing = other.group_at(facing.start - 1);
            }
            if group.end == self.lines.len() {
                return;
            }
            group = self.group_at(group.end + 1);
            facing = other.group_at(facing.end + 1);
        }
    }

    fn slide_up(&mut self, group: &mut Range<usize>) -> bool {
        let slides = group.start > 0 && self.lines[group.start - 1] == self.lines[group.end - 1];
        if slides {
            self.changed.swap(group.start - 1, group.end - 1);
            let joined = self.changed[..group.start].iter().rev().take_while(|it| **it).count();
            *group = group.start - joined..group.end - 1;
        }
        slides
    }

    fn slide_down(&mut self, group: &mut Range<usize>) -> bool {
        let slides = self.lines.get(group.end) == Some(&self.lines[group.start]);
        if slides {
            self.changed.swap(group.start, group.end);
            let joined = self.changed[group.end..].iter().take_while(|it| **it).count();
            *group = group.start + 1..group.end + joined;
        }
        slides
    }
}
