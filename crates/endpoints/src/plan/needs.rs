//! Which kinds the chosen controllers read.

use super::Controller;

/// Which kinds, besides Services, the chosen controllers read.
pub struct NeededKinds<'a>(pub &'a [Controller]);

impl NeededKinds<'_> {
    pub fn pods(&self) -> bool {
        self.0
            .iter()
            .any(|controller| *controller != Controller::Mirror)
    }

    pub fn nodes(&self) -> bool {
        self.0.contains(&Controller::Slices)
    }

    /// A policy's choice is stored in its slices, so it is kept where those are.
    pub fn policies(&self) -> bool {
        self.0.contains(&Controller::Slices)
    }

    pub fn endpoints(&self) -> bool {
        self.0
            .iter()
            .any(|controller| *controller != Controller::Slices)
    }

    pub fn slices(&self) -> bool {
        self.0
            .iter()
            .any(|controller| *controller != Controller::Endpoints)
    }
}
