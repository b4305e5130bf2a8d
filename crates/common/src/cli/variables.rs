//! Which `TRIMTAB_*` variables are settings, which belong to somebody else, and which are misspelt.

use std::{collections::BTreeMap, ffi::OsString};

use clap::{Arg, Command};

use super::trimmed;

const PREFIX: &str = "TRIMTAB_";

/// The flags that not every binary has. One shell or one `ConfigMap` may hold the variables of all four.
const FLAGS_OF_SOME_BINARY: &[&str] = &[
    // trimtab-endpoints
    "batch-period",
    "controllers",
    "external-cidr",
    "max-endpoints-per-slice",
    "mirroring-max-endpoints-per-subset",
    "node-check",
    "node-outage-guard",
    "node-outage-timeout",
    "resync-period",
    "services",
    "workers",
    // trimtab-apiserver-endpoints
    "address",
    "advertise-address",
    "apiserver-count",
    "client-ca-file",
    "health-checks",
    "reconciler",
    "requestheader-allowed-names",
    "requestheader-client-ca-file",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-username-headers",
    "secure-port",
    // trimtab-servicecidr-bootstrap
    "once",
    "service-cluster-ip-range",
    "timeout",
    // trimtab-machinedeployment
    "additional-sync-machine-annotations",
    "additional-sync-machine-labels",
    "namespace",
    "prometheus-url",
    "upstream-manager",
    "watch-filter",
];

/// The variable of the flag `--long`.
pub fn name_of(long: &str) -> String {
    format!("{PREFIX}{}", long.to_uppercase().replace('-', "_"))
}

/// The trimmed value of each variable that sets a flag of `command`. An empty variable counts as unset.
/// One that no binary knows is an error: to pass over `TRIMTAB_DRYRUN` would be to write.
pub fn settings(
    command: &Command,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<BTreeMap<String, OsString>, String> {
    let own: Vec<_> = command
        .get_arguments()
        .filter_map(Arg::get_long)
        .map(name_of)
        .collect();
    let others: Vec<_> = FLAGS_OF_SOME_BINARY.iter().copied().map(name_of).collect();
    let mut settings = BTreeMap::new();
    for (name, value) in environment {
        let name = name.to_string_lossy().into_owned();
        let value = trimmed(&value);
        let usual_form = name.trim().to_uppercase().replace('-', "_");
        let is_of_tests = name.starts_with("TRIMTAB_TEST_") || name.starts_with("TRIMTAB_LAB_");
        if !usual_form.starts_with(PREFIX)
            || value.is_empty()
            || is_of_tests
            || is_service_link(&name, &value.to_string_lossy())
        {
            continue;
        }
        if own.contains(&name) {
            settings.insert(name, value);
        } else if !others.contains(&name) {
            return Err(match nearest(&usual_form, own.iter().chain(&others)) {
                Some(meant) => format!("unknown variable {name:?}: did you mean {meant}?"),
                None => {
                    format!("unknown variable {name:?}: unset it, or see --help for the variables")
                }
            });
        }
    }
    Ok(settings)
}

/// Whether it is one of those that the kubelet sets for each Service, whose name may begin with `trimtab`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_of_a_port = |three: &[&str]| matches!(three, ["PORT", number, "TCP" | "UDP" | "SCTP"] if number.parse::<u16>().is_ok());
    let is_url = matches!(value.split_once("://"), Some(("tcp" | "udp" | "sctp", _)));
    words.ends_with(&["SERVICE", "HOST"])
        || words.windows(2).any(|two| two == ["SERVICE", "PORT"])
        || words.windows(3).any(is_of_a_port)
        || words.ends_with(&["PORT"]) && is_url
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    const LEAST_LIKENESS: f64 = 0.4;
    let typed = &name[PREFIX.len()..];
    let likeness = |other: &str| match &other[PREFIX.len()..] {
        // A controller's name may have been put before it.
        flag if typed.ends_with(&format!("_{flag}")) => 1.0,
        flag => strsim::normalized_damerau_levenshtein(typed, flag),
    };
    known
        .filter(|it| likeness(it) >= LEAST_LIKENESS)
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_settings(name: &str, value: &str) -> Result<usize, String> {
        let command = Command::new("trimtab")
            .args(["dry-run", "secure-port"].map(|it| Arg::new(it).long(it)));
        settings(&command, [(name.into(), value.into())]).map(|it| it.len())
    }

    #[test]
    fn a_misspelt_variable_is_refused_with_the_one_that_was_meant() {
        for (name, advice) in [
            ("TRIMTAB_DRYRUN", "TRIMTAB_DRY_RUN?"),
            ("TRIMTAB_DRY-RUN", "TRIMTAB_DRY_RUN?"),
            ("trimtab_dry_run", "TRIMTAB_DRY_RUN?"),
            ("TRIMTAB_ENDPOINTS_DRY_RUN", "TRIMTAB_DRY_RUN?"),
            ("TRIMTAB_SECUR_PORT", "TRIMTAB_SECURE_PORT?"),
            ("TRIMTAB_SERVICE", "TRIMTAB_SERVICES?"),
            ("TRIMTAB_", "see --help"),
            ("TRIMTAB_ÉLAN", "see --help"),
        ] {
            let refusal = count_settings(name, "s3cret").unwrap_err();
            assert!(
                refusal.contains(name) && refusal.contains(advice),
                "{refusal}"
            );
            assert!(!refusal.contains("s3cret"));
        }
    }

    #[test]
    fn what_belongs_to_somebody_else_is_passed_over() {
        assert_eq!(count_settings("TRIMTAB_SECURE_PORT", "443"), Ok(1));
        for (name, value) in [
            ("TRIMTAB_WATCH_FILTER", "a"),
            ("TRIMTAB_TEST_SEED", "1"),
            ("TRIMTAB_LAB_PRIVATE_NETWORK", "1"),
            ("TRIMTAB_DRYRUN", ""),
            ("TRIMTAB_SERVICE_HOST", "10.96.0.9"),
            ("TRIMTAB_ENDPOINTS_SERVICE_PORT", "8080"),
            ("TRIMTAB_ENDPOINTS_SERVICE_PORT_HTTP_METRICS", "8080"),
            ("TRIMTAB_ENDPOINTS_PORT", "tcp://10.96.0.9:8080"),
            ("TRIMTAB_ENDPOINTS_PORT_8080_TCP", "tcp://10.96.0.9:8080"),
            ("TRIMTAB_ENDPOINTS_PORT_53_UDP_ADDR", "10.96.0.9"),
            // For a Service called trimtab-secure.
            ("TRIMTAB_SECURE_PORT", "tcp://10.96.0.9:443"),
        ] {
            assert_eq!(count_settings(name, value), Ok(0), "{name}");
        }
    }
}
