//! Whether kube-controller-manager still runs the same controller, and what Trimtab writes meanwhile.

use std::time::Duration;

use super::Controller;
use crate::model::Meta;

/// The controller's name in kube-controller-manager's `--controllers`.
pub fn upstream_name(controller: Controller) -> &'static str {
    match controller {
        Controller::Slices => "endpointslice-controller",
        Controller::Endpoints => "endpoints-controller",
        Controller::Mirror => "endpointslice-mirroring-controller",
    }
}

/// How long a difference must stand uncorrected before upstream is taken to have stopped.
const RESUME_AFTER: Duration = Duration::from_secs(10);

/// Who has made a change to one of the objects that both would keep.
#[derive(Debug, PartialEq, Eq)]
pub enum Author {
    Upstream,
    Trimtab,
    Other,
}

pub fn author_of(old: Option<&Meta>, new: &Meta) -> Author {
    if new.upstream_wrote > old.and_then(|old| old.upstream_wrote) {
        Author::Upstream
    } else if new.trimtab_wrote > old.and_then(|old| old.trimtab_wrote) {
        Author::Trimtab
    } else {
        Author::Other
    }
}

/// What to do about a Service while upstream counts as running.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// Write only what upstream never would, and see after this long whether it has done the rest.
    HoldBack(Option<Duration>),
    /// Upstream has left its part undone for too long.
    Resume,
}

/// `left_undone_for` is how long upstream's part of the plan has been waiting, if there is any.
pub fn next(left_undone_for: Option<Duration>) -> Next {
    match left_undone_for {
        Some(waited) if waited >= RESUME_AFTER => Next::Resume,
        waited => Next::HoldBack(waited.map(|it| RESUME_AFTER.saturating_sub(it))),
    }
}

/// What to tell whoever runs the cluster.
pub fn advice(controller: Controller) -> String {
    let name = upstream_name(controller);
    format!(
        "kube-controller-manager still runs its {name}, so Trimtab holds back. Add -{name} to its --controllers flag"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimtab_resumes_once_upstream_has_left_a_change_undone_for_ten_seconds() {
        let seconds = |count| Some(Duration::from_secs(count));
        assert_eq!(next(None), Next::HoldBack(None));
        assert_eq!(next(seconds(3)), Next::HoldBack(seconds(7)));
        assert_eq!(next(seconds(10)), Next::Resume);
    }

    #[test]
    fn a_stamp_that_has_not_moved_is_no_evidence() {
        let stamped = |time| Meta {
            upstream_wrote: Some(time),
            ..Meta::default()
        };
        assert_eq!(author_of(Some(&stamped(1)), &stamped(2)), Author::Upstream);
        assert_eq!(author_of(Some(&stamped(2)), &stamped(2)), Author::Other);
    }
}
