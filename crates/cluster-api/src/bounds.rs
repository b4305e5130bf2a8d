//! A deployment's replicas, surge and allowed unavailability, as numbers.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{DeploymentSpec, conditions::Reason, problem::Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub replicas: usize,
    pub surge: usize,
    pub unavailable: usize,
}

impl Bounds {
    pub fn of(spec: &DeploymentSpec) -> Result<Self, Problem> {
        let replicas = spec.group.wanted();
        if spec.is_on_delete() {
            return Ok(Self {
                replicas,
                surge: 0,
                unavailable: 0,
            });
        }
        let given = &spec.rollout.strategy.rolling_update;
        let zero = IntOrString::Int(0);
        let surge = given.max_surge.as_ref().unwrap_or(&IntOrString::Int(1));
        let unavailable = given.max_unavailable.as_ref().unwrap_or(&zero);
        if (surge, unavailable) == (&zero, &zero) {
            return Err(Problem::new(
                Reason::InvalidSpec,
                "maxSurge and maxUnavailable cannot both be 0: no Machine could ever be replaced",
            ));
        }
        let surge = amount("maxSurge", surge, replicas, true)?;
        let unavailable = amount("maxUnavailable", unavailable, replicas, false)?;
        Ok(Self {
            replicas,
            surge,
            unavailable: unavailable.max(usize::from(surge == 0)).min(replicas),
        })
    }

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

/// A number, or a percentage of `total`.
pub fn amount(
    field: &str,
    value: &IntOrString,
    total: usize,
    round_up: bool,
) -> Result<usize, Problem> {
    let amount = match value {
        IntOrString::Int(number) => usize::try_from(*number).ok(),
        IntOrString::String(text) => text
            .strip_suffix('%')
            .and_then(|it| it.parse::<u32>().ok())
            .map(|percent| {
                let hundredths = total * percent as usize;
                if round_up {
                    hundredths.div_ceil(100)
                } else {
                    hundredths / 100
                }
            }),
    };
    let invalid = || {
        Problem::new(
            Reason::InvalidSpec,
            format!(
                "{field} is {}: give a whole number, or a percentage such as 25%",
                serde_json::json!(value)
            ),
        )
    };
    amount.map(|amount| amount.min(1 << 31)).ok_or_else(invalid)
}
