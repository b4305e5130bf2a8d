//! The metadata of the objects that we write.

use trimtab_common::{
    Key, Text, proto,
    proto::{Encoder, Field, Malformed},
    upstream::Program,
};

use super::{Labels, Shared, interning::non_empty, names};

/// Fields that we neither read nor compare, kept so that an update does not drop them: finalizers, say,
/// or something that a newer server has added.
#[derive(Clone, Debug, Default)]
pub struct Unknown(Option<Shared<Vec<u8>>>);

impl Unknown {
    pub(super) fn new(fields: Vec<u8>) -> Self {
        if fields.is_empty() {
            Self(None)
        } else {
            Self(Some(Shared::new(fields)))
        }
    }

    pub(super) fn encode(&self, out: &mut Encoder) {
        out.raw(self.0.as_deref().map_or(&[], Vec::as_slice));
    }
}

impl PartialEq for Unknown {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// An `ObjectMeta`, less its managedFields: an update that leaves those out leaves them alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    /// Namespace and name.
    pub key: Key,
    /// `generateName`
    pub name_prefix: Option<Text>,
    /// Empty until the object is created.
    pub uid: Text,
    /// `resourceVersion`
    pub revision: String,
    /// `labels`
    pub labels: Labels,
    /// `annotations`
    pub annotations: Labels,
    /// `ownerReferences`
    pub owners: Vec<Owner>,
    /// There is a `deletionTimestamp`.
    pub deleting: bool,
    /// When kube-controller-manager wrote the object, if nobody has since.
    pub upstream_wrote: Option<i64>,
    /// When Trimtab wrote the object, if nobody has since.
    pub trimtab_wrote: Option<i64>,
    /// Everything else.
    pub unknown: Unknown,
}

/// An `OwnerReference`.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "Kubernetes' own fields")]
pub struct Owner {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Text,
    pub controller: Option<bool>,
    pub block_deletion: Option<bool>,
}

impl Owner {
    /// The core object `kind`, as the controller that blocks deletion.
    pub fn controller(kind: &str, name: &Text, uid: &Text) -> Self {
        let name = name.clone();
        let uid = uid.clone();
        Self {
            api_version: "v1".into(),
            kind: kind.into(),
            name,
            uid,
            controller: Some(true),
            block_deletion: Some(true),
        }
    }

    fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let text = |number| proto::string_at(message, number).map(Text::from);
        let flag = |number| {
            proto::find(message, number)?
                .map(|field| field.bool())
                .transpose()
        };
        Ok(Self {
            kind: text(1)?,
            name: text(3)?,
            uid: text(4)?,
            api_version: text(5)?,
            controller: flag(6)?,
            block_deletion: flag(7)?,
        })
    }

    fn encode(&self, out: &mut Encoder) {
        out.str(1, &self.kind);
        out.str(3, &self.name);
        out.str(4, &self.uid);
        out.str(5, &self.api_version);
        out.int(6, self.controller);
        out.int(7, self.block_deletion);
    }
}

impl Meta {
    /// Whether `owner` is among the owners.
    pub fn is_owned_by(&self, owner: &Owner) -> bool {
        self.owners.iter().any(|own| {
            (&own.uid, &own.kind, &own.api_version) == (&owner.uid, &owner.kind, &owner.api_version)
        })
    }

    /// The backend, if the object was made from a policy.
    pub(crate) fn backend(&self) -> Option<&Text> {
        self.annotations.get(names::BACKEND)
    }

    pub(super) fn decode(message: &[u8]) -> Result<Self, Malformed> {
        let mut meta = Self::default();
        let mut labels = Vec::new();
        let mut annotations = Vec::new();
        let mut unknown = Vec::new();
        let mut writes = Vec::new();
        let mut created = None;
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                1 => meta.key.name = field.str()?.into(),
                2 => meta.name_prefix = non_empty(field.str()?),
                3 => meta.key.namespace = field.str()?.into(),
                5 => meta.uid = field.str()?.into(),
                6 => field.str()?.clone_into(&mut meta.revision),
                11 => labels.push(field.pair()?),
                12 => annotations.push(field.pair()?),
                13 => meta.owners.push(Owner::decode(field.bytes()?)?),
                17 => writes.push(decode_write(&field)?),
                number => {
                    if number == 8 {
                        created = field.seconds()?;
                    }
                    meta.deleting |= number == 9;
                    unknown.extend(field.raw);
                }
            }
        }
        // The server stamps the first write just before the creation. Anything older came from a backup.
        let newest = writes
            .iter()
            .filter_map(|(_, time)| *time)
            .max()
            .filter(|&time| Some(time + 2) >= created);
        let wrote = |is_writer: fn(&str) -> bool| {
            writes
                .iter()
                .find(|(manager, time)| *time == newest && is_writer(manager))
                .and(newest)
        };
        meta.owners.shrink_to_fit();
        Ok(Self {
            labels: labels.into_iter().collect(),
            annotations: annotations.into_iter().collect(),
            upstream_wrote: wrote(|manager| Program::ControllerManager.writes_as(manager)),
            trimtab_wrote: wrote(|manager| manager == crate::NAME),
            unknown: Unknown::new(unknown),
            ..meta
        })
    }

    pub(super) fn encode(&self, out: &mut Encoder) {
        out.str(1, &self.key.name);
        out.optional(2, self.name_prefix.as_deref());
        out.str(3, &self.key.namespace);
        out.str(5, &self.uid);
        out.str(6, &self.revision);
        self.labels.encode(11, out);
        self.annotations.encode(12, out);
        for owner in &self.owners {
            out.message(13, |out| owner.encode(out));
        }
        self.unknown.encode(out);
    }
}

/// The manager and the time of a managedFields entry.
fn decode_write<'a>(entry: &Field<'a>) -> Result<(&'a str, Option<i64>), Malformed> {
    let time = proto::find(entry.bytes()?, 4)?
        .map(|time| time.seconds())
        .transpose()?;
    Ok((
        proto::string_at(entry.bytes()?, 1)?,
        time.flatten().map(|time| time.min(i64::MAX - 2)),
    ))
}
