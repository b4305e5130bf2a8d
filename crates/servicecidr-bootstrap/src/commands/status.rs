//! `status`: how full each range and each family is.

use kube::ResourceExt;
use trimtab_common::{Api, conditions, table::table, watch::Event};

use crate::{
    ServiceCIDRPool, model,
    model::{Addresses, Family, POOLS, Range, conditions::ConditionType},
    plan::{usage, usage::Usage},
};

const BAR_WIDTH: u128 = 20;

pub async fn report(api: &Api) -> anyhow::Result<String> {
    model::check_served(api).await?;
    let mut ranges = Vec::new();
    Range::source()
        .list(api, |event| {
            if let Event::InitApply(range) = event {
                ranges.push(range);
            }
        })
        .await?;
    let addresses = Addresses::read(api).await?;
    let mut rows = Vec::new();
    for family in Family::BOTH {
        let mut of_family: Vec<_> = ranges
            .iter()
            .filter(|range| range.cidr(family).is_some())
            .collect();
        of_family.sort_by_key(|range| range.cidr(family));
        let live = usage::live(&of_family, family);
        let total = Usage::of_family(&of_family, &addresses, family);
        for range in &of_family {
            let state = match (range.deleted, range.is_live()) {
                (Some(_), _) => "Terminating",
                (None, true) => "Live",
                (None, false) => "NotReady",
            };
            let cidr = range
                .cidr(family)
                .map(|cidr| cidr.to_string())
                .unwrap_or_default();
            rows.push(row(
                &range.name,
                cidr,
                state,
                Usage::of_range(range, &live, &addresses, family).unwrap_or_default(),
            ));
        }
        if !of_family.is_empty() || total.orphaned > 0 {
            rows.push(row(
                &format!("(all live {family})"),
                String::new(),
                "",
                total,
            ));
        }
    }
    let mut report = table(
        [
            "RANGE", "CIDR", "STATE", "USED", "SIZE", "ORPHANED", "USAGE",
        ],
        rows,
    );
    let pools: Vec<ServiceCIDRPool> = match api.list(&POOLS).await {
        Err(error) if error.is_not_found() => Vec::new(),
        outcome => outcome?,
    };
    if !pools.is_empty() {
        let rows = pools.iter().map(|pool| {
            let spec = &pool.spec;
            let status = pool.status.clone().unwrap_or_default();
            let state = conditions::find(&status.conditions, ConditionType::Ready.as_str())
                .map_or("not seen by Trimtab yet", |ready| &ready.message)
                .to_owned();
            let blocks = format!(
                "{} of /{}",
                status.blocks.unwrap_or(0),
                spec.block_prefix_length
            );
            [
                pool.name_any(),
                spec.cidr.clone(),
                format!("{}%", spec.grow_at_percent),
                blocks,
                state,
            ]
        });
        report.extend([
            "\n\n",
            &table(["POOL", "CIDR", "GROWS AT", "BLOCKS", "STATE"], rows),
        ]);
    }
    Ok(report)
}

fn row(name: &str, cidr: String, state: &str, usage: Usage) -> [String; 7] {
    let share = |whole: u128| (usage.used * whole).checked_div(usage.size).unwrap_or(0);
    let bar: String = (0..BAR_WIDTH)
        .map(|position| {
            if position < share(BAR_WIDTH) {
                '#'
            } else {
                '.'
            }
        })
        .collect();
    let [used, size, orphaned] =
        [usage.used, usage.size, usage.orphaned].map(|count| count.to_string());
    [
        name.to_owned(),
        cidr,
        state.to_owned(),
        used,
        size,
        orphaned,
        format!("[{bar}] {}%", share(100)),
    ]
}
