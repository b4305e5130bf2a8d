//! What Endpoints and slices have in common: ports, and the reference to a Pod.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::LazyLock,
};

use trimtab_common::{
    Key, Text, proto,
    proto::{Encoder, Malformed},
};

use super::{
    Shared,
    interning::{intern, non_empty},
};

/// The numbers of the fields that [`Target::texts`] gives.
const TARGET_FIELDS: [u32; 6] = [1, 2, 3, 4, 5, 7];

static POD: LazyLock<Text> = LazyLock::new(|| "Pod".into());

/// A port of either kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Port {
    pub name: Text,
    pub number: Option<i32>,
    pub protocol: Text,
    pub app_protocol: Option<Text>,
}

/// A set of ports. It is kept sorted, so the order in which they were stored does not count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ports(Shared<Vec<Port>>);

/// The two kinds number a port's fields differently.
#[derive(Clone, Copy)]
pub(super) struct PortLayout {
    pub number: u32,
    pub protocol: u32,
}

impl Port {
    pub(super) fn decode(message: &[u8], layout: PortLayout) -> Result<Self, Malformed> {
        Ok(Self {
            name: proto::string_at(message, 1)?.into(),
            number: proto::find(message, layout.number)?
                .map(|number| number.int32())
                .transpose()?,
            protocol: proto::string_at(message, layout.protocol)?.into(),
            app_protocol: proto::find(message, 4)?
                .map(|field| field.str().map(Text::from))
                .transpose()?,
        })
    }

    pub(super) fn encode(&self, layout: PortLayout, out: &mut Encoder) {
        out.str(1, &self.name);
        out.int(layout.number, self.number);
        out.str(layout.protocol, &self.protocol);
        out.optional(4, self.app_protocol.as_deref());
    }
}

impl FromIterator<Port> for Ports {
    fn from_iter<I: IntoIterator<Item = Port>>(ports: I) -> Self {
        let mut ports: Vec<_> = ports.into_iter().collect();
        ports.sort();
        Self(Shared::new(ports))
    }
}

impl std::ops::Deref for Ports {
    type Target = [Port];

    fn deref(&self) -> &[Port] {
        &self.0
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |port: &Port| {
            let app = port
                .app_protocol
                .as_ref()
                .map(|app| format!("/{app}"))
                .unwrap_or_default();
            let described = format!(
                "{}:{}/{}{app}",
                port.name,
                port.number.unwrap_or(0),
                port.protocol
            );
            described.trim_start_matches(':').to_owned()
        };
        let ports: Vec<_> = self.iter().map(describe).collect();
        if ports.is_empty() {
            f.write_str("no ports")
        } else {
            f.write_str(&ports.join(","))
        }
    }
}

/// A `targetRef`. It has no resourceVersion, so one can be neither written nor compared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Target {
    pub api_version: Option<Text>,
    pub kind: Option<Text>,
    pub namespace: Option<Text>,
    pub name: Option<Text>,
    pub uid: Option<Text>,
    pub field_path: Option<Text>,
}

impl Hash for Target {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.uid, &self.name).hash(state);
    }
}

impl Target {
    /// The reference to a Pod.
    pub fn pod(key: &Key, uid: &str) -> Shared<Self> {
        let namespace = Some(key.namespace.clone());
        let name = Some(key.name.clone());
        Shared::new(Self {
            kind: Some(POD.clone()),
            namespace,
            name,
            uid: non_empty(uid),
            ..Self::default()
        })
    }

    /// Shares what it can with `like`, which may be all of it.
    pub(super) fn decode(
        message: &[u8],
        like: Option<&Shared<Self>>,
    ) -> Result<Shared<Self>, Malformed> {
        let mut texts = [None; TARGET_FIELDS.len()];
        for field in proto::fields(message) {
            let field = field?;
            if let Some(slot) = TARGET_FIELDS
                .iter()
                .position(|number| *number == field.number)
            {
                texts[slot] = Some(field.str()?).filter(|text| !text.is_empty());
            }
        }
        let known = like.map(|like| like.texts()).unwrap_or_default();
        if let Some(same) = like
            && known.map(|text| text.map(|it| &**it)) == texts
        {
            return Ok(same.clone());
        }
        let [kind, namespace, name, uid, api_version, field_path] =
            std::array::from_fn(|slot| texts[slot].map(|text| intern(text, known[slot])));
        Ok(Shared::new(Self {
            api_version,
            kind,
            namespace,
            name,
            uid,
            field_path,
        }))
    }

    pub(super) fn encode(&self, out: &mut Encoder) {
        for (number, text) in TARGET_FIELDS.into_iter().zip(self.texts()) {
            out.optional(number, text.map(|it| &**it));
        }
    }

    fn texts(&self) -> [Option<&Text>; TARGET_FIELDS.len()] {
        let Self {
            api_version,
            kind,
            namespace,
            name,
            uid,
            field_path,
        } = self;
        [kind, namespace, name, uid, api_version, field_path].map(Option::as_ref)
    }
}
