//! A model file is parsed or refused with a position inside it.

#![no_main]

use everwas_rules::model::{Defaults, Model};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Model::parse(text, None, &Defaults::default()) {
        Ok(model) => assert!(
            model.name.is_plain(),
            "the name could lead out of the warehouse"
        ),
        Err(error) => assert!(
            (1..=text.split('\n').count() as u64).contains(&error.at.line),
            "{error:?}"
        ),
    }
});
