//! Reads the list of finished offsets in an offset's metadata, without siding's own codec.

use std::ops::Range;

use base64::Engine;

/// The offsets that are finished beyond `offset`.
pub fn finished(offset: i64, metadata: &str) -> Vec<Range<i64>> {
    let Some((_, list)) = metadata.split_once(";finished=") else {
        return Vec::new();
    };
    let fields: Vec<_> = list.split(',').collect();
    assert_eq!(
        fields[1],
        offset.to_string(),
        "a list was written for another offset"
    );
    let (form, list) = fields[4].split_at(1);
    let bytes = base64::engine::general_purpose::STANDARD_NO_PAD
        .decode(list)
        .unwrap();

    if form == "b" {
        let bits = (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1);
        return bits
            .map(|bit| offset + bit as i64..offset + bit as i64 + 1)
            .collect();
    }
    let mut edges = vec![offset];
    for varint in bytes.split_inclusive(|byte| *byte < 0x80) {
        let length = varint
            .iter()
            .rev()
            .fold(0, |length, byte| length << 7 | i64::from(byte & 0x7f));
        edges.push(edges[edges.len() - 1] + length);
    }
    edges[1..].chunks(2).map(|pair| pair[0]..pair[1]).collect()
}
