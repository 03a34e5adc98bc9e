//! The prices example: a pipeline with a Rust handler, which takes the flags of `siding run`.
//!
//! An order for an item with no price yet is retried, and a malformed one is a dead letter. Prices
//! are in a JSON file such as `{"apples": 120}`, which may be edited while this runs.
//!
//! ```text
//! PRICES=examples/prices.json cargo run --example prices -- \
//!     --pattern retry-topic --group prices --source orders --target invoices
//! ```

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use siding::handler::Json;
use siding::{Event, Outcome, Pipeline};

#[derive(Deserialize)]
struct Order {
    item: String,
    qty: u32,
}

#[derive(Serialize)]
struct Invoice {
    item: String,
    cents: u64,
}

async fn invoice(order: Order, _: Event) -> Result<Invoice, Outcome> {
    let prices = prices()
        .await
        .map_err(|error| Outcome::unavailable("no-price-list", error))?;
    let price = prices
        .get(&order.item)
        .ok_or_else(|| Outcome::retry("no-price", format!("no price for {} yet", order.item)))?;
    Ok(Invoice {
        cents: u64::from(*price) * u64::from(order.qty),
        item: order.item,
    })
}

async fn prices() -> std::io::Result<HashMap<String, u32>> {
    let path = std::env::var("PRICES").unwrap_or_else(|_| "examples/prices.json".into());
    Ok(serde_json::from_slice(&tokio::fs::read(path).await?)?)
}

#[tokio::main]
async fn main() -> Result<(), siding::Error> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    Pipeline::from_args()?.run(Json::new(invoice)).await
}
