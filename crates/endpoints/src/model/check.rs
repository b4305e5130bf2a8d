//! A backend's check, of Pods or of outside hosts.

use anyhow::{Context, bail, ensure};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use trimtab_common::{
    Text,
    probe::{Probe, Schedule},
};

use super::{
    Pod,
    policy_resource::{CheckSpec, Scheme},
    ranges::{at_least, port, seconds},
};

/// The CRD counts characters, and each may take four bytes.
const LONGEST_TEXT: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub probe: Probe,
    pub port: CheckPort,
    pub schedule: Schedule,
    pub failure_threshold: usize,
    pub success_threshold: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CheckPort {
    Number(u16),
    Name(Text),
}

impl Check {
    pub(super) fn if_any(spec: Option<&CheckSpec>) -> anyhow::Result<Option<Self>> {
        spec.map(Self::from_spec).transpose().context("check")
    }

    fn from_spec(spec: &CheckSpec) -> anyhow::Result<Self> {
        let (probe, port) = match (&spec.tcp_socket, &spec.http_get, &spec.grpc) {
            (Some(tcp), None, None) => {
                let send = bounded("send", &tcp.send)?;
                let expect = bounded("expect", tcp.expect.as_deref().unwrap_or_default())?;
                // Every replica would pass, as after a template has left the field without a value.
                ensure!(
                    send.is_empty() || !expect.is_empty(),
                    "send needs expect, or any reply would pass"
                );
                (Probe::Tcp { send, expect }, &tcp.port)
            }
            (None, Some(get), None) => {
                let path = get.path.parse().ok().filter(|_| get.path.starts_with('/'));
                let path =
                    path.with_context(|| format!("{:?} is not the path of a URL", get.path))?;
                let tls = get.scheme == Scheme::Https;
                (Probe::Http { path, tls }, &get.port)
            }
            (None, None, Some(grpc)) => {
                let service = bounded("service", &grpc.service)?;
                (Probe::Grpc { service }, &grpc.port)
            }
            _ => bail!("it needs one of tcpSocket, httpGet and grpc"),
        };
        Ok(Self {
            probe,
            port: CheckPort::from_spec(port)?,
            schedule: Schedule {
                period: seconds("periodSeconds", spec.period_seconds, 1)?,
                deadline: seconds("timeoutSeconds", spec.timeout_seconds, 1)?,
            },
            failure_threshold: at_least("failureThreshold", spec.failure_threshold, 1)?,
            success_threshold: at_least("successThreshold", spec.success_threshold, 1)?,
        })
    }
}

impl CheckPort {
    fn from_spec(spec: &IntOrString) -> anyhow::Result<Self> {
        match spec {
            IntOrString::Int(number) => port(*number).map(Self::Number),
            // A port's name has a letter, so this is a number that a template has quoted.
            IntOrString::String(text) => match text.parse() {
                Ok(number) => port(number).map(Self::Number),
                Err(_) => Ok(Self::Name(text.as_str().into())),
            },
        }
    }

    /// Its number on `pod`, or on an outside host. The error is the name that is not there.
    pub fn on(&self, pod: Option<&Pod>) -> Result<u16, &Text> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Name(name) => {
                let mut ports = pod.into_iter().flat_map(|it| it.ports.iter());
                let own = ports.find(|it| it.name == *name && it.protocol == "TCP");
                own.and_then(|it| it.number.try_into().ok()).ok_or(name)
            }
        }
    }
}

fn bounded(field: &str, text: &str) -> anyhow::Result<String> {
    ensure!(
        text.len() <= LONGEST_TEXT,
        "{field} is longer than {LONGEST_TEXT} bytes"
    );
    Ok(text.into())
}
