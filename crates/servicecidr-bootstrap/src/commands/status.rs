//! `status`: how full each range and each family is.

use std::fmt;

use kube::ResourceExt;
use serde::Serialize;
use trimtab_common::{Api, conditions, table::table, watch::Event};

use crate::{
    ServiceCIDRPool, model,
    model::{Addresses, Family, POOLS, Range, conditions::ConditionType},
    plan::{usage, usage::Usage},
};

const BAR_WIDTH: u128 = 20;

#[derive(Serialize)]
pub struct Report {
    families: Vec<FamilyRow>,
    pools: Vec<PoolRow>,
}

#[derive(Serialize)]
struct FamilyRow {
    family: String,
    /// Of its live ranges together.
    #[serde(flatten)]
    usage: Usage,
    ranges: Vec<RangeRow>,
}

#[derive(Serialize)]
struct RangeRow {
    name: String,
    cidr: String,
    state: &'static str,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolRow {
    name: String,
    #[serde(flatten)]
    spec: model::ServiceCIDRPoolSpec,
    blocks: i64,
    state: String,
}

pub async fn report(api: &Api) -> anyhow::Result<Report> {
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
    let families = Family::BOTH
        .into_iter()
        .map(|family| FamilyRow::of(family, &ranges, &addresses))
        .filter(|row| !row.ranges.is_empty() || row.usage.orphaned > 0);
    let pools: Vec<ServiceCIDRPool> = match api.list(&POOLS).await {
        Err(error) if error.is_not_found() => Vec::new(),
        outcome => outcome?,
    };
    Ok(Report {
        families: families.collect(),
        pools: pools.into_iter().map(PoolRow::of).collect(),
    })
}

impl FamilyRow {
    fn of(family: Family, ranges: &[Range], addresses: &Addresses) -> Self {
        let mut of_family: Vec<_> = ranges
            .iter()
            .filter(|range| range.cidr(family).is_some())
            .collect();
        of_family.sort_by_key(|range| range.cidr(family));
        let live = usage::live(&of_family, family);
        let rows = of_family.iter().map(|range| RangeRow {
            name: range.name.clone(),
            cidr: range
                .cidr(family)
                .map(|cidr| cidr.to_string())
                .unwrap_or_default(),
            state: match (range.deleted, range.is_live()) {
                (Some(_), _) => "Terminating",
                (None, true) => "Live",
                (None, false) => "NotReady",
            },
            usage: Usage::of_range(range, &live, addresses, family).unwrap_or_default(),
        });
        Self {
            family: family.to_string(),
            usage: Usage::of_family(&of_family, addresses, family),
            ranges: rows.collect(),
        }
    }
}

impl PoolRow {
    fn of(pool: ServiceCIDRPool) -> Self {
        let name = pool.name_any();
        let status = pool.status.unwrap_or_default();
        Self {
            name,
            spec: pool.spec,
            blocks: status.blocks.unwrap_or(0),
            state: conditions::find(&status.conditions, ConditionType::Ready.as_str())
                .map_or("not seen by Trimtab yet", |ready| &ready.message)
                .to_owned(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.families.iter().flat_map(|family| {
            let all = format!("(all live {})", family.family);
            let ranges = family.ranges.iter();
            ranges
                .map(|range| row(&range.name, &range.cidr, range.state, range.usage))
                .chain([row(&all, "", "", family.usage)])
        });
        let header = [
            "RANGE", "CIDR", "STATE", "USED", "SIZE", "ORPHANED", "USAGE",
        ];
        writeln!(f, "{}", table(header, rows))?;
        if self.pools.is_empty() {
            return Ok(());
        }
        let rows = self.pools.iter().map(|pool| {
            [
                pool.name.clone(),
                pool.spec.cidr.clone(),
                format!("{}%", pool.spec.grow_at_percent),
                format!("{} of /{}", pool.blocks, pool.spec.block_prefix_length),
                pool.state.clone(),
            ]
        });
        let header = ["POOL", "CIDR", "GROWS AT", "BLOCKS", "STATE"];
        writeln!(f, "\n{}", table(header, rows))
    }
}

fn row(name: &str, cidr: &str, state: &str, usage: Usage) -> [String; 7] {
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
        cidr.to_owned(),
        state.to_owned(),
        used,
        size,
        orphaned,
        format!("[{bar}] {}%", share(100)),
    ]
}
