//! Which policies get their addresses checked, when there are more than the controller has places for.

/// Each address has one check in flight at most, and a place of its own, so none ever waits for another.
pub const MOST_CHECKED: usize = 4096;

/// What is said of an address that has no place.
pub fn none_for(subject: impl std::fmt::Display) -> String {
    format!(
        "{subject} is not checked: older policies take all of the controller's {MOST_CHECKED} checks"
    )
}

/// One version of a policy. The order of the fields is that of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub is_trial: bool,
    /// In Unix seconds.
    pub created: i64,
    /// Among those of one age, whoever has its places keeps them.
    pub is_short: bool,
    pub wanted: usize,
}

/// How many places each claim gets.
pub fn allot(claims: &[Claim]) -> Vec<usize> {
    let mut order: Vec<_> = (0..claims.len()).collect();
    order.sort_by_key(|&position| claims[position]);
    let mut places = vec![0; claims.len()];
    let mut free = MOST_CHECKED;
    for position in order {
        places[position] = claims[position].wanted.min(free);
        free -= places[position];
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_force_comes_first_and_then_what_is_older() {
        let claim = |is_trial, created, wanted| Claim {
            is_trial,
            created,
            is_short: false,
            wanted,
        };
        for (claims, expected) in [
            ([claim(false, 2, 10), claim(false, 1, 20)], [10, 20]),
            ([claim(false, 2, 4096), claim(false, 1, 1)], [4095, 1]),
            ([claim(true, 1, 100), claim(false, 2, 4090)], [6, 4090]),
        ] {
            assert_eq!(allot(&claims), expected);
        }
    }
}
