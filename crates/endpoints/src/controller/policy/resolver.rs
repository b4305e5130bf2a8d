//! Looks up the names in policies, one family at a time.
//!
//! All lookups share one thread of their own. Thousands of silent names keep it busy with retries, and on the
//! controller's thread they would starve the watches.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use hickory_resolver::{
    TokioResolver,
    net::{DnsError, NetError},
    proto::rr::RecordType,
};
use parking_lot::Mutex;
use tokio::{runtime, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::text::one_line;

use crate::{controller::thread, model::Family, plan::policy::observed::LookupFailure};

/// How long `/etc/resolv.conf` and `/etc/hosts` are taken to be unchanged.
const CONFIGURATION_LASTS: Duration = Duration::from_secs(1);

/// Clones share the thread and the system's configuration.
#[derive(Clone)]
pub struct Resolver {
    thread: runtime::Handle,
    configured: Arc<Mutex<Option<(Instant, TokioResolver)>>>,
}

impl Resolver {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            thread: thread::start("lookups")?,
            configured: Arc::default(),
        })
    }

    /// The addresses are in ascending order.
    pub async fn look_up(&self, name: &str, family: Family) -> Result<Vec<IpAddr>, LookupFailure> {
        let kind = match family {
            Family::V4 => RecordType::A,
            Family::V6 => RecordType::AAAA,
        };
        let resolver = self.clone();
        let asked = name.to_owned();
        let lookup = async move { resolver.configured()?.lookup(asked, kind).await };
        let outcome = AbortOnDropHandle::new(self.thread.spawn(lookup)).await;
        let answer = outcome
            .unwrap_or_else(|error| Err(io::Error::from(error).into()))
            .map_err(|error| failure(name, &error))?;
        let records = answer.answers().iter();
        let mut addresses: Vec<_> = records.filter_map(|it| it.data.ip_addr()).collect();
        // `::ffff:a.b.c.d` would slip an IPv4 address past the ranges.
        addresses.retain(|ip| Family::of(ip.to_canonical()) == family);
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }

    fn configured(&self) -> Result<TokioResolver, NetError> {
        let mut current = self.configured.lock();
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
