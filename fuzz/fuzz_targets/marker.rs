//! Whatever its value, a record keyed by an id says that its event is parked.
#![no_main]

use siding_patterns::store::redirected::RedirectedRecord;

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let id = uuid::Uuid::from_u128(7);
    let note = RedirectedRecord::read(Some(id.to_string().as_bytes()), Some(value));
    let RedirectedRecord::Marker(_, marker) = &note else {
        panic!("a marker is read as {note:?}")
    };
    if let Ok(marker) = marker {
        let record = marker.record(id);
        assert_eq!(
            RedirectedRecord::read(record.key.as_deref(), record.value.as_deref()),
            note
        );
    }
});
