//! A small CRM with made-up data, which answers as much of Stack9's entity search as the demo uses.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use http::{StatusCode, Uri};
use serde_json::{Value, json};

const ACCOUNTS: [(u64, &str, &str, &str); 3] = [
    (1, "Harbour Freight", "team-north", "gold"),
    (2, "Juniper Bakery", "team-south", "silver"),
    (3, "Quartz Optics", "team-north", "silver"),
];

/// Account, date and total. Harbour Freight falls away towards the end of the year.
const INVOICES: [(u64, &str, u64); 14] = [
    (1, "2026-09-08", 11_500),
    (1, "2026-09-24", 9_800),
    (1, "2026-10-06", 12_000),
    (1, "2026-10-21", 8_400),
    (1, "2026-11-04", 9_100),
    (1, "2026-11-19", 4_300),
    (1, "2026-12-09", 5_200),
    (2, "2026-10-12", 1_900),
    (2, "2026-11-11", 2_050),
    (2, "2026-12-02", 1_400),
    (2, "2026-12-16", 1_250),
    (3, "2026-10-29", 6_700),
    (3, "2026-11-27", 6_900),
    (3, "2026-12-18", 7_300),
];

static NEXT_TASK: AtomicU64 = AtomicU64::new(501);

pub fn answer(uri: &Uri, request: &Value) -> Result<Value, StatusCode> {
    let wanted = |row: &Value| request.get("$where").is_none_or(|criteria| matches(row, criteria));
    let mut accounts = ACCOUNTS
        .iter()
        .map(|(id, name, owner, tier)| json!({"id": id, "name": name, "owner": owner, "tier": tier}));
    let rows: Vec<Value> = match uri.path() {
        "/account/search" => accounts.filter(wanted).collect(),
        "/invoice/search" => {
            let row = |(account, date, total): &(u64, &str, u64)| json!({"account_id": account, "issued_at": date, "total": total});
            let invoices = INVOICES.iter().filter(|invoice| wanted(&row(invoice)));
            if request.get("$groupBy") == Some(&json!(["month"])) {
                by_month(invoices)
            } else {
                invoices.map(row).collect()
            }
        }
        "/webhooks/account-follow-up" => {
            let account = accounts
                .find(|account| account.get("id") == request.get("account_id"))
                .ok_or(StatusCode::NOT_FOUND)?;
            let due = request.get("due_in_days").cloned().unwrap_or(7.into());
            let task = NEXT_TASK.fetch_add(1, Ordering::Relaxed);
            return Ok(json!({"task_id": task, "assigned_to": account.get("owner"), "due_in_days": due}));
        }
        _ => return Err(StatusCode::NOT_FOUND),
    };
    let parameter = |wanted: &str| {
        let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
        pairs.find(|(name, _)| name == wanted)?.1.parse::<usize>().ok()
    };
    let limit = parameter("limit").unwrap_or(25);
    let page: Vec<&Value> =
        rows.iter().skip(parameter("page").unwrap_or(0).saturating_mul(limit)).take(limit).collect();
    Ok(json!({"results": page, "total": rows.len()}))
}

fn by_month<'a>(invoices: impl Iterator<Item = &'a (u64, &'a str, u64)>) -> Vec<Value> {
    let mut months: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for (_, date, total) in invoices {
        let (sum, count) = months.entry(date.get(..7).unwrap_or(date)).or_default();
        (*sum, *count) = (*sum + total, *count + 1);
    }
    months
        .iter()
        .map(|(month, (sum, count))| json!({"month": month, "invoiced_total": sum, "invoice_count": count}))
        .collect()
}

fn matches(row: &Value, criteria: &Value) -> bool {
    criteria.as_object().into_iter().flatten().all(|(key, test)| match (key.as_str(), test) {
        ("$and", Value::Array(all)) => all.iter().all(|criteria| matches(row, criteria)),
        ("$or", Value::Array(any)) => any.iter().any(|criteria| matches(row, criteria)),
        (field, Value::Object(tests)) => tests.iter().all(|(operator, operand)| {
            row.get(field).is_some_and(|value| compares(value, operator, operand))
        }),
        (field, operand) => row.get(field) == Some(operand),
    })
}

fn compares(value: &Value, operator: &str, operand: &Value) -> bool {
    match (operator, value.as_str().zip(operand.as_str())) {
        ("$eq", _) => value == operand,
        ("$gte", Some((value, bound))) => value >= bound,
        ("$lte", Some((value, bound))) => value <= bound,
        ("$like", Some((value, pattern))) => {
            value.to_lowercase().contains(&pattern.trim_matches('%').to_lowercase())
        }
        _ => false,
    }
}
