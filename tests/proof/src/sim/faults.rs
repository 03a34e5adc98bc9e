//! What goes wrong in a storm.

use siding_patterns::engine::{Destination, Role};

use super::Sim;
use crate::workload::{self, FLOOD, Mood};

const MINUTE: i64 = 60_000;

impl Sim {
    pub(super) fn strike(&mut self) {
        let world = &mut self.world;
        let index = world.random.usize(..self.processes.len());
        let (process, now) = (&mut self.processes[index], world.now);
        let what = match world.random.u8(..22) {
            0..=2 => {
                process.is_dead = true;
                "kill -9"
            }
            3 => {
                process.engine.drain();
                "SIGTERM"
            }
            4..=6 => {
                process.frozen_until = now + world.random.i64(500..25_000);
                "freeze"
            }
            7 | 8 => {
                let role = if world.random.bool() {
                    Role::Main
                } else {
                    Role::Retry
                };
                world.kafka.group(role).rebalance();
                "rebalance"
            }
            9..=11 => {
                let link = world.random.usize(..process.links.len());
                process.links[link].stalled_until[world.random.usize(..2)] =
                    now + world.random.i64(100..8000);
                "stall a reader"
            }
            12 if world.handler.mood == Mood::Working => {
                world.handler.mood = if world.random.bool() {
                    Mood::Down
                } else {
                    Mood::FailingAll
                };
                self.handler_recovers = now + world.random.i64(100..20_000);
                "handler outage"
            }
            13 => {
                // As a stalled instance of another app would leave it.
                let (txn, partition) = (
                    world.kafka.begin(now),
                    world
                        .random
                        .i32(..)
                        .rem_euclid(self.settings.manifest.partitions),
                );
                let topic = if world.random.bool() {
                    Destination::Retry
                } else {
                    Destination::Redirected
                };
                world.kafka.produce(
                    txn,
                    (Some(topic), partition),
                    Default::default(),
                    world.wall(),
                );
                "open a transaction"
            }
            14 => {
                world.lapsed += world
                    .random
                    .choice([11 * MINUTE, 11 * MINUTE, 70 * MINUTE, 1500 * MINUTE])
                    .unwrap();
                "let hours pass"
            }
            15 | 16 => self.operate(),
            17 => {
                // The last owner's commit is then decided, and its offsets can't be seen yet.
                world.kafka.offsets_stalled_until = now + world.random.i64(1000..8000);
                world.kafka.group(Role::Main).rebalance();
                "stall the offsets, and rebalance"
            }
            18 => {
                process.links[0].stalled_until[1] = now + 6000;
                self.days_pass_at = vec![now + 5000, now + 4000];
                "let days pass while Redirected is not read"
            }
            19 if self.is_source_compacted => {
                for (place, log) in world
                    .kafka
                    .logs
                    .iter_mut()
                    .filter(|(place, _)| place.0.is_none())
                {
                    self.compacted.extend(
                        log.keep_last_of_each_key()
                            .into_iter()
                            .map(|offset| (place.1, offset)),
                    );
                }
                "compact Source"
            }
            19 | 20 => {
                let timestamp = world.wall();
                for _ in 0..60 {
                    world.kafka.log((None, 0)).append(
                        None,
                        workload::keyed("k2", FLOOD),
                        timestamp,
                    );
                }
                "flood a key"
            }
            _ => {
                let offsets = &mut world.kafka.group(Role::Retry).offsets;
                offsets.values_mut().for_each(|(offset, _)| *offset += 1000);
                "reset the retry app's offsets"
            }
        };
        self.faults
            .push(format!("{}: {what} (process {index})", self.world.wall()));
    }
}
