//! Statistics, and tables in Markdown.

use std::time::Duration;

/// The value under which `share` of `samples` lie.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "an index"
)]
pub fn percentile(samples: &[Duration], share: f64) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[((sorted.len() as f64 * share).ceil() as usize).clamp(1, sorted.len()) - 1]
}

pub fn median(samples: &[Duration]) -> Duration {
    percentile(samples, 0.5)
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// A number to about three significant digits.
pub fn figure(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let decimals = [100.0, 10.0, 0.1]
        .iter()
        .filter(|&&bound| value < bound)
        .count();
    format!("{value:.decimals$}")
}

/// Prints a table whose first row is its header.
pub fn table(title: &str, rows: &[Vec<String>]) {
    let widths: Vec<_> = (0..rows[0].len())
        .map(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |row: &[String]| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        println!("| {} |", cells.join(" | "));
    };
    println!("\n{title}\n");
    line(&rows[0]);
    line(
        &widths
            .iter()
            .map(|&width| "-".repeat(width))
            .collect::<Vec<_>>(),
    );
    rows[1..].iter().for_each(|row| line(row));
    println!();
}

/// The median of several runs, with the least and the most.
pub fn with_spread(runs: &[f64]) -> String {
    let mut sorted = runs.to_vec();
    sorted.sort_by(f64::total_cmp);
    let [least, median, most] =
        [0, sorted.len() / 2, sorted.len() - 1].map(|it| figure(sorted[it]));
    if least == most {
        median
    } else {
        format!("{median} ({least} to {most})")
    }
}

/// Named figures, each measured once in every run.
#[derive(Default)]
pub struct Rows(Vec<(String, Vec<f64>)>);

impl Rows {
    pub fn add(&mut self, name: &str, value: f64) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, runs)) => runs.push(value),
            None => self.0.push((name.into(), vec![value])),
        }
    }

    pub fn print(&self, title: &str) {
        let header = vec![String::new(), "Median (least to most)".into()];
        let rows = self
            .0
            .iter()
            .map(|(name, runs)| vec![name.clone(), with_spread(runs)]);
        table(title, &[header].into_iter().chain(rows).collect::<Vec<_>>());
    }
}
