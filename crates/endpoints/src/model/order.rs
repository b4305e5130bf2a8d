//! The order in which kube-controller-manager 1.34 writes an Endpoints' ports and subsets.
//!
//! It compares in order, so after a hand-back it would rewrite every object that had another. Its order
//! is by the MD5 of each value as Go's debug printer spells it.

use std::fmt::{self, Write};

use md5::{Digest, Md5};
use trimtab_common::Text;

use super::{Address, Port, Subset};

/// `ports` in upstream's order.
pub fn ports(ports: &[Port]) -> Vec<&Port> {
    let mut ordered: Vec<_> = ports.iter().collect();
    ordered
        .sort_by_cached_key(|port| digest(|out| spell_port(port, out.text("(v1.EndpointPort)"))));
    ordered
}

/// Puts `subsets` in upstream's order.
pub fn sort_subsets(subsets: &mut [Subset]) {
    subsets.sort_by_cached_key(|subset| digest(|out| spell_subset(subset, out)));
}

struct Spelling(Md5);

impl Write for Spelling {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.update(text);
        Ok(())
    }
}

impl Spelling {
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.update(text);
        self
    }

    fn list<T>(
        &mut self,
        items: &[T],
        spell: impl Fn(&T, &mut Self) -> fmt::Result,
    ) -> fmt::Result {
        for (position, item) in items.iter().enumerate() {
            spell(item, self.text(if position == 0 { "[" } else { " " }))?;
        }
        self.write_str(if items.is_empty() { "<nil>" } else { "]" })
    }
}

fn digest(spell: impl FnOnce(&mut Spelling) -> fmt::Result) -> [u8; 16] {
    let mut spelling = Spelling(Md5::new());
    let _ = spell(&mut spelling);
    spelling.0.finalize().into()
}

fn spell_subset(subset: &Subset, out: &mut Spelling) -> fmt::Result {
    out.text("(v1.EndpointSubset){Addresses:([]v1.EndpointAddress)")
        .list(&subset.ready, spell_address)?;
    out.text(" NotReadyAddresses:([]v1.EndpointAddress)")
        .list(&subset.unready, spell_address)?;
    out.text(" Ports:([]v1.EndpointPort)")
        .list(&ports(&subset.ports), |port, out| spell_port(port, out))?;
    out.write_str("}")
}

fn spell_port(port: &Port, out: &mut Spelling) -> fmt::Result {
    let (number, app) = (
        port.number.unwrap_or(0),
        port.app_protocol.as_deref().unwrap_or("<nil>"),
    );
    write!(out, "{{Name:(string){} Port:(int32){number} ", port.name)?;
    write!(
        out,
        "Protocol:(v1.Protocol){} AppProtocol:(*string){app}}}",
        port.protocol
    )
}

fn spell_address(address: &Address, out: &mut Spelling) -> fmt::Result {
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
    fn a_port_hashes_as_upstreams_does() {
        let port = Port {
            name: "http".into(),
            number: Some(80),
            protocol: "TCP".into(),
            app_protocol: None,
        };
        assert_eq!(
            digest(|out| spell_port(&port, out.text("(v1.EndpointPort)")))[..4],
            [0xa0, 0xaf, 0xc9, 0x28]
        );
    }
}
