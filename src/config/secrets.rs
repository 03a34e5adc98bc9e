//! Secrets that a setting only refers to.

use std::path::Path;

use super::read_text;
use crate::error::{Result, refused};

/// Replaces each `${env:NAME}` with that variable, and each `${file:PATH}` with that file, less its
/// last line break.
pub fn reveal(mut setting: &str) -> Result<String> {
    let mut revealed = String::new();
    while let Some((before, rest)) = setting.split_once("${") {
        let (secret, after) =
            match rest.split_once('}').and_then(|(reference, after)| Some((reference.split_once(':')?, after))) {
                Some((("env", name), after)) => (
                    std::env::var(name)
                        .map_err(|_| refused!("a setting refers to the variable {name}, which is not set"))?,
                    after,
                ),
                Some((("file", path), after)) => {
                    (read_text(Path::new(path))?.trim_end_matches(['\r', '\n']).to_owned(), after)
                }
                _ => ("${".to_owned(), rest),
            };
        revealed.extend([before, &secret]);
        setting = after;
    }
    Ok(revealed + setting)
}
