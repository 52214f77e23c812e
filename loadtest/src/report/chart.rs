//! The figures that compare Offshoot with something else, as bars. Each figure has its own scale.

use super::{Figure, Report, number};
use crate::contender::server::OFFSHOOT;
use crate::floor::FLOOR;

const WIDTH: usize = 860;
const MARGIN: usize = 16;
const BARS_AT: usize = 430;
const LONGEST_BAR: f64 = 320.0;
const ROW: usize = 17;
const GAP: usize = 9;

impl Report {
    pub fn chart(&self) -> String {
        let (mut body, mut y) = (String::new(), MARGIN);
        for section in &self.rigs {
            y += ROW;
            let title = section.title();
            body += &text(
                MARGIN,
                y,
                r#" font-weight="bold" font-size="14""#,
                &format!("{title}. Shorter is better."),
            );
            y += GAP;
            let compared = |figure: &&Figure| {
                figure.series[0].of == OFFSHOOT && figure.ratios.iter().any(|r| r.at_most.is_some())
            };
            for figure in section.figures.iter().filter(compared) {
                body += &bars(figure, y);
                y += figure.series.len() * ROW + GAP;
            }
        }
        let height = y + MARGIN;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n"
        )
    }
}

fn bars(figure: &Figure, top: usize) -> String {
    let longest =
        figure.series.iter().map(|series| series.median).fold(f64::MIN_POSITIVE, f64::max);
    let mut drawn = text(MARGIN, top + ROW - 4, "", &figure.name);
    for (y, series) in (top..).step_by(ROW).zip(&figure.series) {
        let colour = match series.of.as_str() {
            OFFSHOOT => "#1a7f4b",
            FLOOR => "#c9ced3",
            _ => "#77828c",
        };
        let (width, height) = ((series.median / longest * LONGEST_BAR).ceil() as usize, ROW - 3);
        drawn += &text(BARS_AT - 6, y + ROW - 4, r#" text-anchor="end""#, &series.of);
        drawn += &format!(
            "<rect x=\"{BARS_AT}\" y=\"{}\" width=\"{width}\" height=\"{height}\" fill=\"{colour}\"/>\n",
            y + 2
        );
        let amount = format!("{} {}", number(series.median), figure.unit);
        drawn += &text(BARS_AT + width + 6, y + ROW - 4, "", &amount);
    }
    drawn
}

fn text(x: usize, y: usize, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x}\" y=\"{y}\"{attributes}>{words}</text>\n")
}
