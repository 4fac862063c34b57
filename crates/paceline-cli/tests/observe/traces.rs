use crate::brief_refusal;
use crate::support::{Gateway, Provider};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn trace_context_reaches_the_provider_unchanged_on_every_attempt() {
    let provider = Provider::scripted([brief_refusal()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let context = [("traceparent", TRACEPARENT), ("tracestate", "a=1,b=2"), ("baggage", "user=x%20y")];
    let call = context.iter().fold(gateway.get("/api/items"), |call, (name, value)| call.header(name, value));
    assert_eq!(call.await.summary(), (200, "success", 2));
    for arrival in provider.arrivals() {
        context.iter().for_each(|(name, value)| assert_eq!(arrival.headers[*name], value));
    }
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn each_wait_and_attempt_is_exported_as_a_child_of_the_callers_span() {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use paceline_stub::{Reply, Stub};
    use prost::Message;

    let collector = Provider::start(Stub::builder().respond(|_| Reply::status(200))).await;
    let provider = Provider::scripted([Reply::status(429).header("retry-after", "0.5")]).await;
    let launch = crate::support::Launch::config(&provider.config(""));
    let mut gateway = launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url()).start().await;
    gateway.get("/api/s3cret?key=s3cret").header("traceparent", TRACEPARENT).await;
    gateway.get("/api/unsampled").header("traceparent", &TRACEPARENT.replace("-01", "-00")).await;
    assert!(gateway.stop().await.success());

    let exports = collector.arrivals().into_iter().map(|arrival| {
        assert_eq!(arrival.target, "/v1/traces");
        assert!(!String::from_utf8_lossy(&arrival.body).contains("s3cret"));
        ExportTraceServiceRequest::decode(arrival.body).unwrap()
    });
    let spans: Vec<_> = exports
        .flat_map(|it| it.resource_spans)
        .flat_map(|it| it.scope_spans)
        .flat_map(|it| it.spans)
        .collect();
    let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
    assert_eq!(names, ["paceline.wait", "paceline.attempt", "paceline.wait", "paceline.attempt"]);
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    for span in &spans {
        assert_eq!(format!("00-{}-{}-01", hex(&span.trace_id), hex(&span.parent_span_id)), TRACEPARENT);
    }
    assert!(format!("{:?}", spans[1].attributes).contains("IntValue(429)"));
    assert!(spans[2].end_time_unix_nano > spans[2].start_time_unix_nano);
    assert!(spans[3].start_time_unix_nano - spans[1].start_time_unix_nano >= 450_000_000);
    assert_eq!(provider.arrivals()[1].headers["traceparent"], TRACEPARENT);
}
