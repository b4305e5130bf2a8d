//! The Events of Clusters and deployments.

use k8s_openapi::api::core::v1::ObjectReference;
use trimtab_cluster_api::metrics::ROLLBACKS;
use trimtab_common::{Writer, events::Event};

use crate::plan::report::Notice;

pub(super) fn announce(
    writer: &Writer,
    about: &ObjectReference,
    notices: impl IntoIterator<Item = Notice>,
) {
    for notice in notices.into_iter().filter(|_| !writer.is_dry_run()) {
        writer.record(event(about.clone(), notice));
    }
}

fn event(about: ObjectReference, notice: Notice) -> Event {
    match notice {
        Notice::Allowed(why) => Event::normal(about, "RolloutAllowed", why),
        Notice::AllowedNow(why) => Event::normal(about, "RolloutAllowedNow", why),
        Notice::MachineTooOld(why) => Event::normal(about, "MachineTooOld", why),
        Notice::Released => Event::normal(about, "Released", "it is not guarded any more"),
        Notice::Trouble(it) => Event::warning(about, it.reason.to_string(), it.message),
        Notice::RolledBack(why) => {
            ROLLBACKS.inc();
            Event::warning(about, "RolledBack", why)
        }
    }
}
