//! Carries a plan's changes out.

use k8s_openapi::api::core::v1::ObjectReference;
use trimtab_common::{ApiError, Collection, Write, Writer, events::Event, write::Body};

use super::metrics;
use crate::{
    model::{
        Endpoints, Meta, Slice,
        collections::{ENDPOINTS, SLICES},
        names,
        order::Order,
    },
    plan::{Change, Controller, Edit, Step, Verb, reason::Reason},
};

/// The source of a controller's Events, as upstream names it.
pub fn component(controller: Controller) -> &'static str {
    match controller {
        Controller::Slices => "endpoint-slice-controller",
        Controller::Endpoints => "endpoint-controller",
        Controller::Mirror => "endpoint-slice-mirroring-controller",
    }
}

/// Makes the changes in order. One that is refused does not stop the others, except that nothing is
/// deleted after it: what that held may have been meant to move.
pub async fn carry_out(
    controller: Controller,
    changes: Vec<Change>,
    trigger: Option<i64>,
    order: Order,
    subject: &ObjectReference,
    writer: &Writer,
) -> Result<(), ApiError> {
    let time = trigger
        .and_then(|seconds| jiff::Timestamp::from_second(seconds).ok())
        .map(|time| time.to_string());
    let stamp = |meta: &mut Meta| {
        if controller != Controller::Mirror {
            meta.annotations = meta
                .annotations
                .with(&[(names::TRIGGER_TIME, time.as_deref())]);
        }
    };
    let mut failure = None;
    let mut incomplete = false;
    for Change { edit, reason } in changes {
        // The plan has not been checked against the API server, as it now must be.
        if writer.has_gained_rival() {
            return Err(ApiError::Deposed);
        }
        let verb = edit.verb();
        if verb == Verb::Delete && incomplete {
            continue;
        }
        let write = match edit {
            Edit::Endpoints(step) => to_write(&ENDPOINTS, step, reason, order, stamp),
            Edit::Slice(step) => to_write(&SLICES, step, reason, order, stamp),
        };
        let Err(error) = writer.write(write.routine()).await else {
            metrics::count_change(controller, verb.as_str(), writer.is_dry_run());
            continue;
        };
        incomplete = true;
        match error.code() {
            // The namespace will take the Service with it, so there is no point in trying again.
            _ if error.is_namespace_terminating() => {}
            Some(400 | 403 | 413 | 422 | 500) => {
                let event = Event::warning(
                    subject.clone(),
                    failure_reason(controller, verb).as_str(),
                    format!("cannot {}: {error}", verb.as_str()),
                );
                writer.record(event.from_component(component(controller)));
                failure = Some(error);
            }
            _ => return Err(error),
        }
    }
    failure.map_or(Ok(()), Err)
}

fn failure_reason(controller: Controller, verb: Verb) -> Reason {
    match (controller, verb) {
        (Controller::Endpoints, Verb::Create) => Reason::FailedToCreateEndpoint,
        (Controller::Endpoints, _) => Reason::FailedToUpdateEndpoint,
        _ => Reason::FailedToUpdateEndpointSlices,
    }
}

trait Stored {
    fn meta(&self) -> &Meta;
    fn into_body(self, order: Order, stamp: impl Fn(&mut Meta)) -> Body;
}

impl Stored for Endpoints {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn into_body(mut self, order: Order, stamp: impl Fn(&mut Meta)) -> Body {
        stamp(&mut self.meta);
        Body::Protobuf(self.encode(order))
    }
}

impl Stored for Slice {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn into_body(mut self, _: Order, stamp: impl Fn(&mut Meta)) -> Body {
        stamp(&mut self.meta);
        Body::Protobuf(self.encode())
    }
}

fn to_write<T: Stored>(
    kind: &Collection,
    step: Step<T>,
    reason: String,
    order: Order,
    stamp: impl Fn(&mut Meta),
) -> Write {
    match step {
        Step::Create(new) => Write::create(
            kind,
            &new.meta().key.clone(),
            new.into_body(order, stamp),
            reason,
        ),
        Step::Update(old, new) => {
            Write::update(kind, &old.meta().key, new.into_body(order, stamp), reason)
        }
        Step::Delete(old) => Write::delete(
            kind,
            &old.meta().key,
            &old.meta().uid,
            Some(&old.meta().revision),
            reason,
        ),
    }
}
