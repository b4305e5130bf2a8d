//! A deployment's replicas, surge and allowed unavailability, as numbers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub replicas: usize,
    pub surge: usize,
    pub unavailable: usize,
}

impl Bounds {
    pub fn most(self) -> usize {
        if self.replicas == 0 {
            0
        } else {
            self.replicas + self.surge
        }
    }

    pub fn least_available(self) -> usize {
        self.replicas.saturating_sub(self.unavailable)
    }
}
