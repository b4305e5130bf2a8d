//! Delay against the rate of change, as a table and a chart.

use plotters::prelude::*;
use trimtab_lab::tools;

use super::{population::Population, stage::*};
use crate::report::*;

const PODS: usize = 6000;
const RATES: [u32; 5] = [5, 10, 20, 40, 80];
const SECONDS: u32 = 8;
const CHART: &str = "docs/images/delay.svg";
const CONTENDERS: [(Contender, RGBColor); 3] = [
    (Contender::Stock, RGBColor(213, 94, 0)),
    (Contender::Lifted, RGBColor(120, 120, 120)),
    (Contender::Trimtab, RGBColor(0, 114, 178)),
];

/// For each contender and rate, each run's median in ms.
type Delays = [[Vec<f64>; RATES.len()]; CONTENDERS.len()];

pub fn run(runs: u32) -> anyhow::Result<()> {
    let mut stage = Stage::new(Population::typical(PODS))?;
    let mut table = Runs::default();
    let mut delays = Delays::default();
    for _ in 0..runs {
        for ((contender, _), of_contender) in CONTENDERS.into_iter().zip(&mut delays) {
            eprintln!("Measuring {}...", contender.name());
            let controller = stage.start(contender);
            for (rate, of_rate) in RATES.into_iter().zip(of_contender) {
                let pods = stage.pick((rate * SECONDS) as usize);
                let delay = millis(median(&stage.churn(pods, rate, Stage::flip)));
                table.add(contender.name(), &format!("{rate} a second"), delay);
                of_rate.push(delay);
                stage.wait_quiet(&controller);
            }
        }
    }
    table.print(&format!(
        "Median delay, ms: {PODS} Pods, {SECONDS} s at each rate"
    ));
    draw(&delays)?;
    println!("Drew {CHART}.");
    Ok(())
}

fn draw(delays: &Delays) -> anyhow::Result<()> {
    let path = tools::workspace().join(CHART);
    let page = SVGBackend::new(&path, (720, 400)).into_drawing_area();
    page.fill(&WHITE)?;
    let rates = (4.0..100.0)
        .log_scale()
        .with_key_points(RATES.map(f64::from).to_vec());
    let mut chart = ChartBuilder::on(&page)
        .caption(
            "From a Pod's change to its EndpointSlice: median, and the range over the runs",
            ("sans-serif", 18),
        )
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(70)
        .build_cartesian_2d(rates, (1.0..30_000.0).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_desc("Readiness changes a second")
        .y_desc("Delay, ms")
        .x_label_formatter(&|it| format!("{it:.0}"))
        .y_label_formatter(&|it| format!("{it:.0}"))
        .draw()?;
    for ((contender, colour), of_contender) in CONTENDERS.into_iter().zip(delays) {
        let style = colour.stroke_width(2);
        let points = || {
            RATES
                .into_iter()
                .map(f64::from)
                .zip(of_contender.iter().map(|runs| spread(runs)))
        };
        chart.draw_series(points().map(|(rate, [least, median, most])| {
            ErrorBar::new_vertical(rate, least, median, most, style, 6)
        }))?;
        chart
            .draw_series(LineSeries::new(
                points().map(|(rate, [_, median, _])| (rate, median)),
                style,
            ))?
            .label(contender.name())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(page.present()?)
}
