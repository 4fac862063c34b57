//! A metrics exporter that polls a limited API, with no limit configured.
//!
//! It asks for more than the API allows. The limiter reads the API's headers and paces the polls, so
//! none is refused. A poll that would be stale by its turn is skipped, and spends nothing.

use std::time::Duration;

use paceline::{BoxError, Limiter, Options};
use paceline_stub::{Dialect, Limit, Stub};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let api =
        Stub::builder().limit(Limit::anchored(10, Duration::from_secs(1))).dialect(Dialect::Ietf).build();
    let server = api.listen("127.0.0.1:0").await?;

    let client = Limiter::builder().build()?.client(reqwest::Client::builder())?;
    for round in 0..4 {
        for zone in 0..8 {
            let fresh = Options::new().deadline(Duration::from_millis(1500));
            let poll = client.get(format!("{}/zones/{zone}/analytics", server.url())).with_extension(fresh);
            match poll.send().await {
                Ok(response) => {
                    println!("zone_up{{zone=\"{zone}\"}} {}", u8::from(response.status().is_success()))
                }
                Err(error) => eprintln!("round {round} skips zone {zone}: {error}"),
            }
        }
    }
    println!("# {} polls, {} refused", api.accepted(), api.refused());
    assert_eq!(api.refused(), 0);
    Ok(())
}
