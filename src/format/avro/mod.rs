//! Avro's binary encoding, to and from the JSON that people expect: bare union values, base64 for
//! bytes, decimals as strings, and times in ISO 8601.
//!
//! The `apache-avro` crate builds a tree of each value, and sets no limit on its nesting. This goes
//! straight from bytes to text, within limits.

mod decode;
mod encode;
mod logical;
mod schema;

pub use schema::Schema;

/// A value that is nested deeper is refused.
const MAX_DEPTH: usize = 100;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn schema(json: Value) -> Schema {
        Schema::parse(&json.to_string(), &[]).unwrap()
    }

    fn list() -> Schema {
        schema(
            json!({"type": "record", "name": "List", "fields": [{"name": "next", "type": ["null", "List"]}]}),
        )
    }

    fn wide() -> Schema {
        schema(json!({"type": "record", "name": "Wide", "fields": [
            {"name": "either", "type": ["null", "long", "string"]},
            {"name": "numbers", "type": {"type": "map", "values": {"type": "array", "items": "int"}}},
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}},
            {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        ]}))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn json_comes_back_as_it_was_encoded(
            either in prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), any::<String>().prop_map(Value::from)],
            numbers: std::collections::BTreeMap<String, Vec<i32>>,
            (units, cents) in (any::<i32>(), 0..100u8),
            at in prop_oneof![any::<i64>(), -10i64.pow(16)..10i64.pow(17)],
        ) {
            let value = json!({"either": either, "numbers": numbers, "price": format!("{units}.{cents:02}"), "at": at});
            let mut bytes = Vec::new();
            wide().encode(&value, &mut bytes).unwrap();
            let mut decoded: Value = serde_json::from_slice(&wide().decode(&bytes).unwrap()).unwrap();
            let mut again = Vec::new();
            wide().encode(&decoded, &mut again).unwrap();
            decoded["at"] = at.into();
            prop_assert_eq!((decoded, again), (value, bytes));
        }

        #[test]
        fn any_bytes_are_refused_or_give_json(bytes in prop::collection::vec(prop_oneof![0..6u8, any::<u8>()], 0..24)) {
            if let Ok(json) = wide().decode(&bytes) {
                prop_assert!(serde_json::from_slice::<Value>(&json).is_ok());
            }
        }
    }

    #[test]
    fn values_past_a_limit_are_refused() {
        let huge = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
        assert!(list().decode(&[2; 100_000]).unwrap_err().contains("nested"));
        assert!(
            schema(json!("string"))
                .decode(&huge)
                .unwrap_err()
                .contains("ends too soon")
        );
        assert!(
            schema(json!({"type": "array", "items": "null"}))
                .decode(&huge)
                .unwrap_err()
                .contains("too large")
        );
    }

    #[test]
    fn a_union_takes_the_branch_that_changes_the_value_least_and_guesses_no_record() {
        let branch = |union: Value, value: Value| {
            let mut bytes = Vec::new();
            schema(union)
                .encode(&value, &mut bytes)
                .map(|()| bytes[0] / 2)
        };
        let record = |name, fields| json!({"type": "record", "name": name, "fields": fields});
        let id = json!({"name": "id", "type": "long"});
        let qty = json!({"name": "qty", "type": "int", "default": 0});
        let created = record("Created", json!([id, qty]));
        let [deleted, restored] = ["Deleted", "Restored"].map(|name| record(name, json!([id])));

        assert_eq!(branch(json!([created, deleted]), json!({"id": 1})), Ok(1));
        assert_eq!(branch(json!(["null", created]), json!({"id": 1})), Ok(1));
        assert_eq!(branch(json!(["float", "double"]), json!(0.1)), Ok(1));
        assert_eq!(branch(json!(["float", "double"]), json!(0.5)), Ok(0));
        assert_eq!(branch(json!(["double", "long"]), json!(i64::MAX)), Ok(1));
        let ambiguous = branch(json!([deleted, restored]), json!({"id": 1}));
        assert!(ambiguous.unwrap_err().contains("several records"));
        assert!(branch(json!("float"), json!(1e300)).is_err());
    }

    #[test]
    fn a_misfit_names_its_field() {
        let value = json!({"either": 1, "numbers": {"a": [1, "two"]}, "price": "1", "at": 0});
        assert_eq!(
            wide().encode(&value, &mut Vec::new()).unwrap_err(),
            "at numbers.a.1: expected an int"
        );
        assert_eq!(
            list()
                .encode(&json!({"next": {"nxet": null}}), &mut Vec::new())
                .unwrap_err(),
            "at next.nxet: the schema has no such field"
        );
    }
}
