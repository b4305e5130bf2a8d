//! What matters of a Node.

use std::net::SocketAddr;

use trimtab_common::{Text, proto, proto::Malformed};

use super::{NodeFault, interning::non_empty, names, parse_ip};

/// For a Node whose status names no port.
const KUBELET_PORT: u16 = 10250;

/// A Node. Its heartbeats leave the record equal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Its name.
    pub name: Text,
    /// Its zone label, if not empty.
    pub zone: Option<Text>,
    /// Allocatable CPU.
    pub millicores: u64,
    /// Whether its CPU counts for topology hints: it is Ready, and not of the control plane.
    pub counted: bool,
    /// What is wrong, if its condition `Ready` says that something is.
    pub fault: Option<NodeFault>,
    /// Where its kubelet listens: at its first internal address, or else its first external one.
    pub kubelet: Option<SocketAddr>,
}

impl Node {
    /// Reads a `core/v1` Node.
    pub fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut node = Self::default();
        let mut control_plane = false;
        for field in proto::fields(proto::message_at(message, 1)?) {
            let field = field?;
            match field.number {
                1 => node.name = field.str()?.into(),
                11 => match field.pair()? {
                    (names::ZONE, zone) => node.zone = non_empty(zone),
                    (
                        "node-role.kubernetes.io/control-plane" | "node-role.kubernetes.io/master",
                        _,
                    ) => {
                        control_plane = true;
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        let status = proto::message_at(message, 3)?;
        node.kubelet = kubelet_address(status)?;
        for field in proto::fields(status) {
            let field = field?;
            match field.number {
                2 if proto::string_at(field.bytes()?, 1)? == "cpu" => {
                    node.millicores =
                        millis(proto::string_at(proto::message_at(field.bytes()?, 2)?, 1)?)
                            .unwrap_or(0);
                }
                4 => match field.pair()? {
                    ("Ready", "True") => node.counted = !control_plane,
                    ("Ready", "False") => node.fault = Some(NodeFault::NotReady),
                    ("Ready", "Unknown") => {
                        let since = proto::find(field.bytes()?, 4)?
                            .map_or(Ok(None), |time| time.seconds())?;
                        node.fault = Some(NodeFault::Unknown(since));
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        Ok(node)
    }
}

fn kubelet_address(status: &[u8]) -> Result<Option<SocketAddr>, Malformed> {
    let mut internal = None;
    let mut external = None;
    let mut port = None;
    for field in proto::fields(status) {
        let field = field?;
        match field.number {
            5 => match field.pair()? {
                ("InternalIP", ip) => internal = internal.or(parse_ip(ip).ok()),
                ("ExternalIP", ip) => external = external.or(parse_ip(ip).ok()),
                _ => {}
            },
            6 => {
                let endpoint = proto::message_at(field.bytes()?, 1)?;
                let number = proto::find(endpoint, 1)?.map_or(Ok(0), |it| it.int32())?;
                port = u16::try_from(number).ok().filter(|it| *it != 0);
            }
            _ => {}
        }
    }
    let port = port.unwrap_or(KUBELET_PORT);
    Ok(internal.or(external).map(|ip| SocketAddr::new(ip, port)))
}

/// Thousandths of a quantity. The server has already rounded a Node's to those.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
fn millis(quantity: &str) -> Option<u64> {
    let units = [
        ("m", 1e-3),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("Ki", 1024.0),
        ("Mi", 1_048_576.0),
        ("", 1.0),
    ];
    let value = units.iter().find_map(|(suffix, scale)| {
        Some(quantity.strip_suffix(suffix)?.parse::<f64>().ok()? * scale)
    })?;
    // Capped, so that the sum over any cluster fits.
    Some(((value * 1000.0).round() as u64).min(1 << 40))
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_quantities() {
        for (text, millis) in [
            ("4", 4000),
            ("3920m", 3920),
            ("1.5", 1500),
            ("1k", 1_000_000),
            ("1e3", 1_000_000),
            ("-1", 0),
        ] {
            assert_eq!(super::millis(text), Some(millis), "{text}");
        }
        assert_eq!(super::millis("many"), None);
    }
}
