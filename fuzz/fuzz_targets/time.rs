//! A time that parses is the same time once it has been printed or stored.

#![no_main]

use everwas_rules::time::Time;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let micros = text
        .as_bytes()
        .first_chunk()
        .map(|bytes| Time::from_micros(i64::from_le_bytes(*bytes)));
    let parsed = text.parse::<Time>().ok();
    if let Some(time) = parsed {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    for time in parsed.into_iter().chain(micros) {
        assert_eq!(
            serde_json::from_str::<Time>(&serde_json::to_string(&time).unwrap()).unwrap(),
            time
        );
    }
});
