//! The input is the body of a call to `decide`, or a permit's report.

#![no_main]
#![allow(dead_code)]

use libfuzzer_sys::fuzz_target;

#[path = "../../crates/paceline-gateway/src/ingress/api"]
mod api {
    mod decide {
        pub mod question;
    }

    pub fn check(body: &[u8]) {
        let Ok(question) = decide::question::Question::parse(body) else { return };
        assert!(question.attempt > 0 && question.status.is_none_or(|status| (200..1000).contains(&status)));
    }
}

fuzz_target!(|body: &[u8]| api::check(body));
