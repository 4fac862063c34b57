//! A catalogue sync fills the limit, and customers' orders still go almost at once.

use std::time::Duration;

use paceline::{BoxError, Limiter, Options, Report};
use paceline_stub::{Limit, Stub};
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let shop = Stub::builder().limit(Limit::sliding(50, Duration::from_secs(1))).build();
    let server = shop.listen("127.0.0.1:0").await?;

    let limiter = Limiter::builder().limit("50/s").build()?;
    let client = limiter.client(reqwest::Client::builder())?;

    let mut sync = JoinSet::new();
    for product in 0..100 {
        let update = client.put(format!("{}/products/{product}", server.url())).body("{}");
        sync.spawn(update.with_extension(Options::new().priority("bulk")).send());
    }
    for order in 0..5 {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let request = client.post(format!("{}/orders", server.url())).body("{}");
        let response = request.with_extension(Options::new().priority("urgent")).send().await?;
        let waited = response.extensions().get::<Report>().map(Report::waited).unwrap_or_default();
        println!("order {order} waited {} ms", waited.as_millis());
    }
    for update in sync.join_all().await {
        update?.error_for_status()?;
    }
    println!("{} calls accepted, {} refused", shop.accepted(), shop.refused());
    assert_eq!(shop.accepted(), 105);
    Ok(())
}
