//! A row's outcome as an SVG: for each figure, bars from zero to the medians, with a line over each range.

use super::contender::{GROUP_COMMIT, PENSTOCK};
use super::figures::{Figure, rounded};
use super::results::Outcome;

const WIDTH: u32 = 760;
const BARS_LEFT: f64 = 190.0;
const BAR_WIDTH_MAX: f64 = 470.0;
const LINE_HEIGHT: u32 = 24;

fn text(x: f64, y: u32, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y}\" {attributes}>{words}</text>\n")
}

pub fn draw(outcome: &Outcome) -> String {
    let mut figures = Vec::from_iter(outcome.verdicts.iter().map(|verdict| verdict.figure));
    if figures.is_empty() {
        figures.extend(outcome.standings.first().and_then(|standing| standing.figures.keys().next()));
    }
    let (mut marks, mut y) = (String::new(), 0);
    for figure in figures {
        y += LINE_HEIGHT + 6;
        marks += &panel(outcome, figure, &mut y);
    }
    y += 10;
    for line in [&outcome.settings, &outcome.machine].into_iter().chain(&outcome.notes) {
        y += 16;
        marks += &text(12.0, y, r##"font-size="11" fill="#555""##, line);
    }
    let height = y + 12;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{marks}</svg>\n"
    )
}

/// Moves `y` down to its last line.
fn panel(outcome: &Outcome, figure: Figure, y: &mut u32) -> String {
    let better = if figure.is_more_better() { "more" } else { "less" };
    let mut marks =
        text(12.0, *y, r#"font-weight="bold""#, &format!("{} ({better} is better)", figure.label()));
    let bars = outcome
        .standings
        .iter()
        .filter_map(|standing| Some((&standing.name, standing.figures.get(&figure)?)));
    // The slowest of a thousand reads would dwarf every bar.
    let bars = Vec::from_iter(bars.map(|(name, spread)| match spread.p99 {
        Some(_) => (name, [spread.median; 3]),
        None => (name, [spread.median, spread.min, spread.max]),
    }));
    let scale = BAR_WIDTH_MAX / bars.iter().map(|(_, [.., max])| *max).fold(f64::MIN_POSITIVE, f64::max);
    for (name, values) in bars {
        *y += LINE_HEIGHT;
        let [median, min, max] = values.map(|value| value * scale);
        let colour = match name.as_str() {
            GROUP_COMMIT => "#d5d9de",
            name if name == PENSTOCK || outcome.verdicts.is_empty() => "#2b7bba",
            _ => "#9aa3ad",
        };
        let (top, middle, from, to) = (*y - 13, *y - 4, BARS_LEFT + min, BARS_LEFT + max);
        marks += &text(BARS_LEFT - 8.0, *y, r#"text-anchor="end""#, name);
        marks += &format!(
            "<rect x=\"{BARS_LEFT}\" y=\"{top}\" width=\"{median:.1}\" height=\"18\" fill=\"{colour}\"/>\n"
        );
        marks += &format!("<path d=\"M{from:.1} {middle}H{to:.1}\" stroke=\"black\"/>\n");
        marks += &text(to + 6.0, *y, "", &rounded(values[0]));
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::Standing;

    #[test]
    fn bars_are_to_scale_and_names_stay_text() {
        let standing = |(name, speed)| Standing::new(name, "", &[(Figure::EventsPerSecond, speed)]);
        let svg = draw(&Outcome {
            standings: [("a<b", 1000.0), ("c", 500.0)].map(standing).into(),
            ..Outcome::default()
        });
        for part in [r#"width="470.0""#, r#"width="235.0""#, ">a&lt;b<", ">1,000<"] {
            assert!(svg.contains(part), "{part} in {svg}");
        }
    }
}
