//! A Rust handler on RabbitMQ.

use siding::{Event, Outcome};

use crate::{Queues, RABBIT};

#[test]
fn a_rust_handler_is_retried_through_the_ladder() {
    let names = Queues::on(&RABBIT);
    RABBIT.publish(&names.work, ["A"]);
    let mut queues = siding::rabbitmq::Queues::new(&names.work);
    queues.address.url = RABBIT.url();
    queues.target = Some(names.target.clone());
    queues.calls.backoff = "100ms".parse().unwrap();
    let handler = async |event: Event| match event.attempt {
        1 | 2 => Outcome::retry("not-yet", ""),
        attempt => Outcome::output(event.output(format!("attempt {attempt}"))),
    };

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let consumer = std::thread::spawn(move || {
        runtime.block_on(queues.run_until(handler, async { drop(stopped.await) }))
    });
    assert_eq!(names.bodies(&names.target, 1), ["attempt 3"]);
    drop(stop);
    consumer.join().unwrap().unwrap();
}
