//! Looks up the names in policies, one family at a time. A lookup that waits holds no thread.

use std::{net::IpAddr, sync::Arc, time::Duration};

use hickory_resolver::{
    TokioResolver,
    net::{DnsError, NetError},
    proto::rr::RecordType,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_common::text::one_line;

use crate::{model::Family, plan::policy::observed::LookupFailure};

/// How long `/etc/resolv.conf` and `/etc/hosts` are taken to be unchanged.
const CONFIGURATION_LASTS: Duration = Duration::from_secs(1);

/// Clones share the system's configuration.
#[derive(Clone, Default)]
pub struct Resolver(Arc<Mutex<Option<(Instant, TokioResolver)>>>);

impl Resolver {
    /// The addresses are in ascending order.
    pub async fn look_up(&self, name: &str, family: Family) -> Result<Vec<IpAddr>, LookupFailure> {
        let kind = match family {
            Family::V4 => RecordType::A,
            Family::V6 => RecordType::AAAA,
        };
        let lookup = async { self.configured()?.lookup(name, kind).await };
        let answer = lookup.await.map_err(|error| failure(name, &error))?;
        let records = answer.answers().iter();
        let mut addresses: Vec<_> = records.filter_map(|it| it.data.ip_addr()).collect();
        // `::ffff:a.b.c.d` would slip an IPv4 address past the ranges.
        addresses.retain(|ip| Family::of(ip.to_canonical()) == family);
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }

    fn configured(&self) -> Result<TokioResolver, NetError> {
        let mut current = self.0.lock();
        if let Some((read, resolver)) = &*current
            && read.elapsed() < CONFIGURATION_LASTS
        {
            return Ok(resolver.clone());
        }
        let mut builder = TokioResolver::builder_tokio()?;
        builder.options_mut().cache_size = 0;
        let resolver = builder.build()?;
        *current = Some((Instant::now(), resolver.clone()));
        Ok(resolver)
    }
}

fn failure(name: &str, error: &NetError) -> LookupFailure {
    let cause = match error {
        _ if error.is_nx_domain() => "there is no such name".into(),
        NetError::Dns(DnsError::NoRecordsFound(_)) => {
            "it has no address of the Service's IP family".into()
        }
        other => one_line(&other.to_string()),
    };
    LookupFailure {
        message: format!("cannot resolve {name}: {cause}"),
        has_no_record: error.is_no_records_found() && !error.is_nx_domain(),
    }
}
