//! What matters of a Node.

use std::net::IpAddr;

use ipnet::IpNet;
use trimtab_common::{Collection, Key, proto, watch::Source};

/// What a block must keep clear of on one Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub key: Key,
    /// Its addresses and its Pod ranges.
    pub occupied: Vec<IpNet>,
}

impl Node {
    pub fn source() -> Source<Self> {
        Source::protobuf(
            Collection::of::<k8s_openapi::api::core::v1::Node>(),
            |message| {
                let mut occupied = Vec::new();
                for field in proto::fields(proto::message_at(message, 2)?) {
                    let field = field?;
                    if matches!(field.number, 1 | 7) {
                        occupied.extend(field.str()?.parse::<IpNet>());
                    }
                }
                for field in proto::fields(proto::message_at(message, 3)?) {
                    let field = field?;
                    if field.number == 5 {
                        occupied.extend(
                            field
                                .pair()?
                                .1
                                .parse()
                                .map(|ip: IpAddr| IpNet::from(ip.to_canonical())),
                        );
                    }
                }
                Ok(Self {
                    key: Key::global(proto::string_at(proto::message_at(message, 1)?, 1)?),
                    occupied,
                })
            },
        )
    }
}
