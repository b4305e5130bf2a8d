//! The custom resource `ServiceCIDRPool`.

use std::sync::LazyLock;

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use trimtab_common::{Collection, conditions::Condition};

/// Address space from which Trimtab adds ServiceCIDRs when the Service range fills up. Deleting a pool
/// leaves the ServiceCIDRs that it has added.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "trimtab.dev",
    version = "v1alpha1",
    kind = "ServiceCIDRPool",
    plural = "servicecidrpools",
    status = "ServiceCIDRPoolStatus",
    doc = "Address space from which Trimtab adds ServiceCIDRs when the Service range fills up.",
    validation = Rule::new("size(self.metadata.name) <= 63").message("the name is used as a label value, so it has at most 63 characters"),
    printcolumn(name = "CIDR", type_ = "string", json_path = ".spec.cidr"),
    printcolumn(name = "Block", type_ = "integer", json_path = ".spec.blockPrefixLength"),
    printcolumn(name = "Grow at %", type_ = "integer", json_path = ".spec.growAtPercent"),
    printcolumn(name = "Blocks", type_ = "integer", json_path = ".status.blocks"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("!isCIDR(self.cidr) || self.blockPrefixLength >= cidr(self.cidr).prefixLength()")
        .message(Message::Expression("'a /%d block is larger than the pool %s: raise blockPrefixLength'.format([self.blockPrefixLength, self.cidr])".into())),
    validation = Rule::new("!isCIDR(self.cidr) || (cidr(self.cidr).ip().family() == 4 ? self.blockPrefixLength <= 30 : self.blockPrefixLength >= 64)")
        .message(Message::Expression("'blockPrefixLength is %d, but must be at most 30 for IPv4, and at least 65 for IPv6'.format([self.blockPrefixLength])".into()))
)]
pub struct ServiceCIDRPoolSpec {
    /// The space to take blocks from, IPv4 or IPv6, such as 10.100.0.0/16. Whatever in it is another
    /// ServiceCIDR, a Node's address or a Node's Pod range is passed over.
    #[schemars(length(max = 64))]
    #[x_kube(
        validation = Rule::new("isCIDR(self)")
            .message(Message::Expression("'%s is not a range such as 10.100.0.0/16'.format([self])".into())),
        validation = Rule::new("!isCIDR(self) || cidr(self) == cidr(self).masked()")
            .message(Message::Expression("'%s has host bits set: give the first address of the range'.format([self])".into()))
    )]
    pub cidr: String,

    /// The size of each ServiceCIDR that is added: at most 30 for IPv4, from 65 to 126 for IPv6.
    #[schemars(range(min = 1, max = 126))]
    pub block_prefix_length: i32,

    /// Blocks are added while the addresses in use are this share, or more, of all live ranges of the
    /// pool's family.
    #[serde(default = "default_percent")]
    #[schemars(range(min = 1, max = 100))]
    pub grow_at_percent: i32,
}

fn default_percent() -> i32 {
    80
}

/// What Trimtab has made of the pool.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceCIDRPoolStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// How many ServiceCIDRs this pool has added that still exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<i64>,

    /// Ready is true while the pool could add a block. Exhausted is present, and true, when none is free.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
}

pub static POOLS: LazyLock<Collection> = LazyLock::new(Collection::of::<ServiceCIDRPool>);
