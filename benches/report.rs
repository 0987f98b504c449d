//! The figures as tables and as a chart.

use std::collections::BTreeMap;

/// One proxy in one scenario, with each figure once for each round.
pub struct Row {
    pub scenario: &'static str,
    pub proxy: &'static str,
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
pub const START: &str = "Start ms";

impl Row {
    pub fn note(&mut self, figure: &'static str, value: f64) {
        self.figures.entry(figure).or_default().push(value);
    }

    fn cell(&self, figure: &str) -> String {
        let Some(values) = self.figures.get(figure) else { return String::new() };
        let ([low, median, high], digits) = (
            quartiles(values),
            match figure {
                RATIO | TRIPS => 2,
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
        let nginx = rows.iter().find(|row| row.scenario == rows[index].scenario && row.proxy == "nginx");
        let pairs = rows[index].figures[CPU].iter().zip(&nginx.unwrap_or(&rows[0]).figures[CPU]);
        let ratios = pairs.map(|(own, other)| own / other).collect();
        rows[index].figures.insert(RATIO, ratios);
    }
}

fn quartiles(values: &[f64]) -> [f64; 3] {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

/// Medians, with the lower and upper quartile of the rounds.
pub fn print(rows: &[Row]) {
    let columns = [CPU, RATIO, RATE, LIST, P50, P99, TRIPS, IDLE, PEAK, START].into_iter();
    let columns = Vec::from_iter(columns.filter(|column| rows.iter().any(|row| row.figures.contains_key(column))));
    println!("\n| Work | Proxy | {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len() + 2));
    for row in rows {
        let cells = Vec::from_iter(columns.iter().map(|column| row.cell(column)));
        println!("| {} | {} | {} |", row.scenario, row.proxy, cells.join(" | "));
    }
}

/// A bar for each row that nginx has a counterpart of.
pub fn chart(rows: &[Row]) -> String {
    let is_compared = |row: &&Row| rows.iter().any(|other| other.scenario == row.scenario && other.proxy == "nginx");
    let bars = Vec::from_iter(rows.iter().filter(is_compared).map(|row| (row, quartiles(&row.figures[RATIO])[1])));
    let scale = 380.0 / bars.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='700' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-weight='bold'>CPU for a call, as a multiple of nginx's (less is better)</text>\n",
        40 + bars.len() / 4 * 76
    );
    for (index, (row, ratio)) in bars.into_iter().enumerate() {
        let (y, width, colour) =
            (35 + index * 16 + index / 4 * 12, ratio * scale, ["#999", "#bbb", "#ddd", "#1f6feb"][index % 4]);
        if index % 4 == 0 {
            svg += &format!("<text x='10' y='{}'>{}</text>\n", y + 11, row.scenario);
        }
        svg += &format!("<rect x='170' y='{y}' width='{width:.0}' height='14' fill='{colour}'/>");
        svg += &format!("<text x='{:.0}' y='{}'>{} {ratio:.2}</text>\n", width + 175.0, y + 11, row.proxy);
    }
    svg + "</svg>\n"
}
