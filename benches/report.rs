//! The figures as tables and as a chart.

use std::collections::BTreeMap;

use crate::proxy::Kind;

/// One proxy in one scenario, with each figure once for each round.
pub struct Row {
    pub scenario: &'static str,
    pub proxy: Kind,
    pub figures: BTreeMap<&'static str, Vec<f64>>,
}

pub const CPU: &str = "CPU µs a call";
const RATIO: &str = "CPU ratio";
pub const RATE: &str = "Calls a second";
pub const LIST: &str = "ms a list";
pub const P50: &str = "Added p50 µs";
pub const P99: &str = "Added p99 µs";
pub const TRIPS: &str = "Redis round trips";
pub const IDLE: &str = "Idle MiB";
pub const PEAK: &str = "Peak MiB";
pub const CALLS: &str = "Calls";
pub const OPENED: &str = "% that open a connection";
pub const FILE: &str = "Store file MiB";
pub const START: &str = "Start ms";

impl Row {
    pub fn new(scenario: &'static str, proxy: Kind) -> Self {
        Self { scenario, proxy, figures: BTreeMap::new() }
    }

    /// Notes by how much the latencies `with` the proxy exceed those `without` it, at two percentiles.
    pub fn note_added_latency(&mut self, with: &[f64], without: &[f64]) {
        for (figure, percent) in [(P50, 50), (P99, 99)] {
            self.note(figure, percentile(with, percent) - percentile(without, percent));
        }
    }

    pub fn note(&mut self, figure: &'static str, value: f64) {
        self.figures.entry(figure).or_default().push(value);
    }

    fn cell(&self, figure: &str) -> String {
        let Some(values) = self.figures.get(figure) else { return String::new() };
        let ([low, median, high], digits) = (
            quartiles(values),
            match figure {
                RATIO | TRIPS | OPENED => 2,
                IDLE | LIST => 1,
                _ => 0,
            },
        );
        match values.len() == 1 || figure == TRIPS {
            true => format!("{median:.digits$}"),
            false => format!("{median:.digits$} ({low:.digits$}–{high:.digits$})"),
        }
    }
}

/// Divides each row's CPU by that of nginx, or else of the first row, round by round. The machine's
/// speed changes more from one round to the next than within one.
pub fn compare(rows: &mut [Row]) {
    for index in 0..rows.len() {
        let nginx = rows.iter().find(|row| row.scenario == rows[index].scenario && row.proxy == Kind::Nginx);
        let pairs = rows[index].figures[CPU].iter().zip(&nginx.unwrap_or(&rows[0]).figures[CPU]);
        let ratios = pairs.map(|(own, other)| own / other).collect();
        rows[index].figures.insert(RATIO, ratios);
    }
}

fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

fn quartiles(values: &[f64]) -> [f64; 3] {
    [25, 50, 75].map(|percent| percentile(values, percent))
}

/// Medians, with the lower and upper quartile of the rounds.
pub fn print(rows: &[Row]) {
    let columns = [CALLS, CPU, RATIO, RATE, LIST, P50, P99, OPENED, TRIPS, IDLE, PEAK, FILE, START].into_iter();
    let columns = Vec::from_iter(columns.filter(|column| rows.iter().any(|row| row.figures.contains_key(column))));
    println!("\n| Work | Proxy | {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len() + 2));
    for row in rows {
        let cells = Vec::from_iter(columns.iter().map(|column| row.cell(column)));
        println!("| {} | {} | {} |", row.scenario, row.proxy.name(), cells.join(" | "));
    }
}

/// One for each proxy of a scenario, in the order of the rows.
const COLOURS: [&str; 5] = ["#999", "#bbb", "#ddd", "#1f6feb", "#8fb7f5"];

/// A bar for each row that nginx has a counterpart of.
pub fn chart(rows: &[Row]) -> String {
    let is_compared =
        |row: &&Row| rows.iter().any(|other| other.scenario == row.scenario && other.proxy == Kind::Nginx);
    let bars = Vec::from_iter(rows.iter().filter(is_compared).map(|row| (row, quartiles(&row.figures[RATIO])[1])));
    let scale = 380.0 / bars.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='740' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-weight='bold'>CPU for a call, as a multiple of nginx's (less is better)</text>\n",
        40 + bars.len() / COLOURS.len() * (16 * COLOURS.len() + 12)
    );
    for (index, (row, ratio)) in bars.into_iter().enumerate() {
        let y = 35 + index * 16 + index / COLOURS.len() * 12;
        let width = ratio * scale;
        let colour = COLOURS[index % COLOURS.len()];
        if row.proxy == Kind::Nginx {
            svg += &format!("<text x='10' y='{}'>{}</text>\n", y + 11, row.scenario);
        }
        svg += &format!("<rect x='170' y='{y}' width='{width:.0}' height='14' fill='{colour}'/>");
        svg += &format!("<text x='{:.0}' y='{}'>{} {ratio:.2}</text>\n", width + 175.0, y + 11, row.proxy.name());
    }
    svg + "</svg>\n"
}
