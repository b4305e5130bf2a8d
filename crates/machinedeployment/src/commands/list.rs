//! Reads every object of a kind once.

use trimtab_common::{
    Api, ApiError,
    watch::{Event, Source},
};

/// A kind that is not served has no objects. Where that matters, its CRD shows it.
pub async fn list<T: 'static>(api: &Api, source: Source<T>) -> Result<Vec<T>, ApiError> {
    let mut all = Vec::new();
    let keep = |event| {
        if let Event::InitApply(object) = event {
            all.push(object);
        }
    };
    match source.list(api, keep).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(all),
    }
}
