//! Stock per item. Order matters: a sale that is handled before the restock in front of it finds
//! the shelf empty.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use siding::Outcome;

/// An event's value, such as `{"qty": -3}`. Its key is the item.
#[derive(Deserialize)]
struct Change {
    /// Positive for a restock, negative for a sale.
    qty: i32,
    /// The goods arrive this long after the event was written, and can't be booked before.
    #[serde(default)]
    eta_ms: u32,
}

/// A real service would keep both maps in its database, and change them in one transaction.
#[derive(Default)]
pub struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    stock: HashMap<Vec<u8>, i64>,
    /// After a crash siding calls again for what it had not committed. Rejections are stored too,
    /// or a sale that was refused before a restock would succeed after it.
    replies: HashMap<String, Result<i64, Outcome>>,
}

impl Ledger {
    /// Books one change, and returns the item's new stock.
    pub fn book(
        &self,
        idempotency_key: &str,
        item: &[u8],
        value: &[u8],
        timestamp: i64,
    ) -> Result<i64, Outcome> {
        let change: Change =
            serde_json::from_slice(value).map_err(|error| Outcome::reject("malformed", error))?;
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as i64;
        if change.eta_ms > 0 && now < timestamp.saturating_add(change.eta_ms.into()) {
            return Err(Outcome::retry(
                "in-transit",
                "the goods have not arrived yet",
            ));
        }
        let Books { stock, replies } = &mut *self.0.lock().expect("booking does not panic");
        let reply = replies
            .entry(idempotency_key.to_owned())
            .or_insert_with(|| {
                let stock = stock.entry(item.to_vec()).or_default();
                if *stock + i64::from(change.qty) < 0 {
                    return Err(Outcome::reject(
                        "out-of-stock",
                        format!("only {stock} left"),
                    ));
                }
                *stock += i64::from(change.qty);
                Ok(*stock)
            });
        reply.clone()
    }
}
