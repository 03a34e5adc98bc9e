//! Where the main app begins to read a Source partition.

use tracing::error;

use crate::engine::effect::{Partition, Stop};
use crate::engine::settings::{Settings, StartFrom};
use crate::engine::takeover::Facts;
use crate::key::Order;

/// `claimed` says that Redirected records an earlier commit on this very partition.
pub(super) fn position(
    partition: &Partition,
    facts: &Facts,
    claimed: bool,
    settings: &Settings,
) -> Result<i64, Stop> {
    let Facts {
        log_start,
        high_watermark,
        ..
    } = *facts;
    match facts.committed {
        Some(offset) if offset > high_watermark => Err(Stop::OffsetPastEnd(partition.clone())),
        Some(from) if from < log_start => {
            if settings.policy.pattern.rules().order == Order::Partition {
                return Err(Stop::Gap {
                    partition: partition.clone(),
                    from,
                    to: log_start,
                });
            }
            error!(
                "{partition}: offsets {from} to {} were deleted before they were handled",
                log_start - 1
            );
            Ok(log_start)
        }
        Some(offset) => Ok(offset),
        None if claimed => Err(Stop::OffsetGone(partition.clone())),
        None => {
            let original = settings
                .manifest
                .sources
                .get(&*partition.topic)
                .is_some_and(|count| partition.index < *count);
            let skips = original && settings.start_from == StartFrom::Latest;
            Ok(if skips {
                facts.last_stable.max(log_start)
            } else {
                log_start
            })
        }
    }
}
