//! The alerts and the dashboard, against what a real Prometheus scrapes.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use trimtab_lab::{fixtures::*, network::http_get};

use super::*;

fn alerts() -> Vec<Value> {
    let file: Value = serde_yaml::from_str(&read("monitoring/alerts.yaml")).unwrap();
    items(&file["groups"])
        .flat_map(|group| items(&group["rules"]))
        .cloned()
        .collect()
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_promtool_test() {
    let runbook = read("docs/runbook.md");
    let tests = read("monitoring/alerts.test.yaml");
    for alert in alerts() {
        let name = text(&alert["alert"]);
        assert_eq!(
            alert["annotations"]["runbook"],
            format!("docs/runbook.md#{}", name.to_lowercase())
        );
        assert!(
            runbook.contains(&format!("### {name}\n"))
                && tests.contains(&format!("alertname=\"{name}\"")),
            "{name}"
        );
    }
    assert_eq!(runbook.matches("### ").count(), alerts().len());
}

/// The queries of the alerts and the dashboard, with Grafana's variables filled in.
fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let targets = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["targets"]))
        .cloned();
    let mut queries: Vec<_> = targets
        .chain(alerts())
        .map(|it| text(&it["expr"]).replace("$__rate_interval", "1m"))
        .collect();
    for variable in items(&dashboard["templating"]["list"])
        .filter(|it| it["type"] == "query")
        .collect::<Vec<_>>()
        .iter()
        .rev()
    {
        let arguments = text(&variable["query"])
            .trim_start_matches("label_values(")
            .trim_end_matches(')');
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        queries.push(format!("count by ({label}) ({series})"));
        let name = format!("${}", text(&variable["name"]));
        queries
            .iter_mut()
            .for_each(|query| *query = query.replace(&name, text(&variable["allValue"])));
    }
    queries
}

/// The series that a query names: each metric with its matchers, and the labels that it is grouped by.
fn named_by(query: &str) -> Vec<String> {
    let grouping = query
        .split("by (")
        .skip(1)
        .flat_map(|rest| rest.split(')').next().unwrap().split(", "));
    let grouping: Vec<_> = grouping.map(|label| format!("{label}!=\"\"")).collect();
    let mut series = Vec::new();
    for word in query
        .replace(", ", ",")
        .split(['(', ')', '[', ' '])
        .filter(|it| it.contains('{') || it.starts_with("trimtab_"))
    {
        let (metric, matchers) = word
            .trim_end_matches('}')
            .split_once('{')
            .unwrap_or((word, ""));
        // A status code has no series until the server has given it.
        let matchers = matchers.split_terminator(',').map(|it| {
            if it.starts_with("code=~") {
                "code!=\"\""
            } else {
                it
            }
        });
        series.push(format!(
            "{metric}{{{}}}",
            matchers
                .chain(grouping.iter().map(|it| &**it))
                .collect::<Vec<_>>()
                .join(",")
        ));
    }
    series
}

#[test]
fn every_query_names_series_that_exist_and_no_series_names_a_service() {
    in_private_network(|| {
        let cluster = suite::cluster();
        let running = suite::exercise(&cluster, &tools::target_dir().join("debug"));
        // The labels that a ServiceMonitor would give.
        let job = |(name, controller): (&&str, &Controller)| json!({ "job_name": format!("trimtab-{name}"), "static_configs": [{ "targets": [controller.address], "labels": { "namespace": "trimtab" } }] });
        let config = json!({
            "global": { "scrape_interval": "1s" },
            "rule_files": [tools::workspace().join("monitoring/alerts.yaml")],
            "scrape_configs": CONTROLLERS.iter().zip(&running).map(job).collect::<Vec<_>>(),
        });
        let folder = scratch_dir();
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new(tools::find("prometheus"));
        let prometheus = Child::spawn(
            command
                .current_dir(&folder)
                .arg("--web.listen-address=127.0.0.1:9090"),
        );
        let ask = |query: &str| {
            let url = format!(
                "http://127.0.0.1:9090/api/v1/query?query={}",
                utf8_percent_encode(query, NON_ALPHANUMERIC)
            );
            let answer: Value = serde_json::from_str(&http_get(&url)?.1).ok()?;
            answer["data"]["result"].as_array().cloned()
        };
        prometheus.wait_until("scrape all four", || {
            ask("count_over_time(trimtab_ready[1m]) > 1")
                .is_some_and(|up| up.len() == suite::CONTROLLERS.len())
        });

        for query in queries() {
            assert!(
                ask(&query).is_some() && !named_by(&query).is_empty(),
                "{query}"
            );
            for series in named_by(&query) {
                assert!(
                    ask(&series).is_some_and(|found| !found.is_empty()),
                    "no {series} for {query}"
                );
            }
        }
        assert_eq!(
            ask(r#"{exported_namespace!=""} or {exported_job!=""}"#),
            Some(vec![])
        );

        let count = || {
            running.each_ref().map(|it| {
                it.metrics()
                    .lines()
                    .filter(|line| !line.starts_with("trimtab_api_"))
                    .count()
            })
        };
        let before = count();
        let many = cluster.new_namespace("many");
        for name in (0..20).map(|number| format!("app-{number}")) {
            many.create(SERVICE, service(&name));
            many.create(POD, pod(&name, &name, "n1", "10.1.0.2"));
            eventually(|| many.published(&name).len(), 1);
        }
        assert_eq!(count(), before);
    });
}
