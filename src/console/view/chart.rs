//! Lays out a chart of stacked bars, one for each hour. `overview.html` draws it.
//!
//! Heights are in pixels and widths are percentages, so the chart fits any screen and its text keeps its size.

use super::time::Timestamp;
use crate::activity::{Counts, Verdict};

/// The height of the tallest bar that fits, which is also where the bars stand.
const HEIGHT: f64 = 200.0;
/// One refusal among a million calls is still drawn.
const MIN_SEGMENT_HEIGHT: f64 = 2.0;
/// How much of an hour's width its bar takes.
const BAR_SHARE: f64 = 0.72;
const MAX_GRID_STEPS: u64 = 4;

pub(in crate::console) struct Chart {
    pub bars: Vec<Bar>,
    /// Each line's count and its distance from the top.
    pub grid: Vec<(u64, f64)>,
    pub total: Counts,
}

pub(in crate::console) struct Bar {
    pub start: Timestamp,
    pub counts: Counts,
    pub x: f64,
    pub width: f64,
    pub segments: Vec<Segment>,
}

pub(in crate::console) struct Segment {
    pub verdict: Verdict,
    pub y: f64,
    pub height: f64,
}

impl Chart {
    /// `hours` has the start of each hour and its counts, oldest first.
    pub(in crate::console) fn of(hours: &[(u64, Counts)]) -> Self {
        let most = hours.iter().map(|(_, counts)| counts.calls()).max().unwrap_or(0).max(1);
        let step = round_step(most);
        let steps = most.div_ceil(step);
        let scale = HEIGHT / (steps * step) as f64;
        let slot = 100.0 / hours.len() as f64;
        let bar = |(index, &(start, counts)): (usize, &(u64, Counts))| Bar {
            start: Timestamp(start),
            counts,
            x: slot * (index as f64 + (1.0 - BAR_SHARE) / 2.0),
            width: slot * BAR_SHARE,
            segments: stack(counts, scale),
        };
        Self {
            bars: hours.iter().enumerate().map(bar).collect(),
            grid: (0..=steps).map(|line| (line * step, HEIGHT - (line * step) as f64 * scale)).collect(),
            total: hours.iter().fold(Counts::default(), |total, (_, counts)| total.plus(*counts)),
        }
    }
}

/// The least of 1, 2, 5, 10, 20 and so on with which the grid reaches `most`.
fn round_step(most: u64) -> u64 {
    let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    steps.find(|step| most.div_ceil(*step) <= MAX_GRID_STEPS).unwrap_or(most)
}

fn stack(counts: Counts, scale: f64) -> Vec<Segment> {
    let mut y = HEIGHT;
    let present = Verdict::ALL.into_iter().filter(|verdict| counts.of(*verdict) > 0);
    let segment = |verdict| {
        let height = (counts.of(verdict) as f64 * scale).max(MIN_SEGMENT_HEIGHT);
        y -= height;
        Segment { verdict, y, height }
    };
    present.map(segment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_has_round_numbers_and_a_single_refusal_is_drawn() {
        let chart = Chart::of(&[(0, Counts::default()), (1, Counts { served: 1000, refused: 1, failed: 0 })]);
        assert_eq!(Vec::from_iter(chart.grid.iter().map(|(count, _)| *count)), [0, 500, 1000, 1500]);
        assert!(chart.bars[0].segments.is_empty());
        let pixels = chart.bars[1].segments.iter().map(|segment| (segment.y.round(), segment.height.round()));
        assert_eq!(Vec::from_iter(pixels), [(67.0, 133.0), (65.0, 2.0)]);
        assert_eq!(Chart::of(&[(0, Counts::default())]).grid, [(0, HEIGHT), (1, 0.0)]);
    }
}
