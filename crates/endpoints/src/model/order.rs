//! The order in which kube-controller-manager writes an Endpoints' ports and subsets.
//!
//! It compares in order, so after a hand-back it would rewrite every object that had another. Its order
//! is by a hash of each value as Go's debug printer spells it.

use std::fmt::{self, Write};

use k8s_openapi::apimachinery::pkg::version::Info;
use md5::{Digest, Md5};
use trimtab_common::Text;

use super::{Address, Port, Subset};

/// The hash by which a release of Kubernetes orders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Up to 1.34.
    #[default]
    Md5,
    /// From 1.35: FNV-1a of 128 bits.
    Fnv,
}

impl Order {
    /// That of the release which an API server's `/version` names.
    pub fn of(version: &Info) -> Self {
        // Hosted clusters add a plus sign.
        match version.minor.trim_end_matches('+').parse::<u32>() {
            Ok(35..) => Self::Fnv,
            _ => Self::Md5,
        }
    }

    /// `ports` in this order.
    pub fn ports(self, ports: &[Port]) -> Vec<&Port> {
        let mut ordered: Vec<_> = ports.iter().collect();
        ordered.sort_by_cached_key(|port| {
            self.digest(|out| format_port(port, out.text("(v1.EndpointPort)")))
        });
        ordered
    }

    /// Puts `subsets` in this order.
    pub fn sort_subsets(self, subsets: &mut [Subset]) {
        subsets.sort_by_cached_key(|subset| self.digest(|out| format_subset(subset, self, out)));
    }

    fn digest(self, format: impl FnOnce(&mut GoDebugText) -> fmt::Result) -> [u8; 16] {
        const FNV_OFFSET_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const FNV_PRIME: u128 = (1 << 88) + 0x13b;
        let mut text = GoDebugText(String::new());
        let _ = format(&mut text);
        match self {
            Self::Md5 => Md5::digest(text.0).into(),
            Self::Fnv => text
                .0
                .bytes()
                .fold(FNV_OFFSET_BASIS, |hash, byte| {
                    (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME)
                })
                .to_be_bytes(),
        }
    }
}

/// `ports` in the order of Kubernetes 1.34.
pub fn ports(ports: &[Port]) -> Vec<&Port> {
    Order::Md5.ports(ports)
}

/// Puts `subsets` in the order of Kubernetes 1.34.
pub fn sort_subsets(subsets: &mut [Subset]) {
    Order::Md5.sort_subsets(subsets);
}

struct GoDebugText(String);

impl Write for GoDebugText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_str(text)
    }
}

impl GoDebugText {
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.push_str(text);
        self
    }

    fn list<T>(
        &mut self,
        items: &[T],
        format: impl Fn(&T, &mut Self) -> fmt::Result,
    ) -> fmt::Result {
        for (position, item) in items.iter().enumerate() {
            format(item, self.text(if position == 0 { "[" } else { " " }))?;
        }
        self.write_str(if items.is_empty() { "<nil>" } else { "]" })
    }
}

fn format_subset(subset: &Subset, order: Order, out: &mut GoDebugText) -> fmt::Result {
    out.text("(v1.EndpointSubset){Addresses:([]v1.EndpointAddress)")
        .list(&subset.ready, format_address)?;
    out.text(" NotReadyAddresses:([]v1.EndpointAddress)")
        .list(&subset.unready, format_address)?;
    out.text(" Ports:([]v1.EndpointPort)")
        .list(&order.ports(&subset.ports), |port, out| {
            format_port(port, out)
        })?;
    out.write_str("}")
}

fn format_port(port: &Port, out: &mut GoDebugText) -> fmt::Result {
    let number = port.number.unwrap_or(0);
    let app = port.app_protocol.as_deref().unwrap_or("<nil>");
    write!(out, "{{Name:(string){} Port:(int32){number} ", port.name)?;
    write!(
        out,
        "Protocol:(v1.Protocol){} AppProtocol:(*string){app}}}",
        port.protocol
    )
}

fn format_address(address: &Address, out: &mut GoDebugText) -> fmt::Result {
    let node = address.node.as_deref().unwrap_or("<nil>");
    write!(
        out,
        "{{IP:(string){} Hostname:(string){} ",
        address.ip,
        plain(address.hostname.as_ref())
    )?;
    write!(
        out,
        "NodeName:(*string){node} TargetRef:(*v1.ObjectReference)"
    )?;
    let Some(target) = &address.target else {
        return out.write_str("<nil>}");
    };
    let [kind, namespace, name, uid, version, path] = [
        &target.kind,
        &target.namespace,
        &target.name,
        &target.uid,
        &target.api_version,
        &target.field_path,
    ]
    .map(|it| plain(it.as_ref()));
    write!(
        out,
        "{{Kind:(string){kind} Namespace:(string){namespace} Name:(string){name} UID:(types.UID){uid} "
    )?;
    write!(
        out,
        "APIVersion:(string){version} ResourceVersion:(string) FieldPath:(string){path}}}}}"
    )
}

fn plain(text: Option<&Text>) -> &str {
    text.map_or("", |text| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fnv_gives_the_published_value() {
        let digest = Order::Fnv.digest(|out| out.write_str("a"));
        assert_eq!(
            u128::from_be_bytes(digest),
            0xd228_cb69_6f1a_8caf_7891_2b70_4e4a_8964
        );
    }

    #[test]
    fn the_hash_follows_the_servers_release() {
        for (minor, order) in [
            ("34", Order::Md5),
            ("34+", Order::Md5),
            ("35", Order::Fnv),
            ("36+", Order::Fnv),
        ] {
            let version = Info {
                minor: minor.into(),
                ..Info::default()
            };
            assert_eq!(Order::of(&version), order);
        }
    }

    #[test]
    fn a_port_hashes_as_upstreams_does() {
        let port = Port {
            name: "http".into(),
            number: Some(80),
            protocol: "TCP".into(),
            app_protocol: None,
        };
        assert_eq!(
            Order::Md5.digest(|out| format_port(&port, out.text("(v1.EndpointPort)")))[..4],
            [0xa0, 0xaf, 0xc9, 0x28]
        );
    }
}
