//! A stub that is listening on loopback.

use std::ops::Deref;

use paceline_stub::{Builder, Reply, Server, Stub, Tls};

use super::until;

/// Dereferences to the [`Stub`], for `arrivals()`, `refused()` and the rest.
pub struct Provider {
    stub: Stub,
    pub server: Server,
}

impl Provider {
    pub async fn start(builder: Builder) -> Self {
        let stub = builder.build();
        Self { server: stub.listen("127.0.0.1:0").await.unwrap(), stub }
    }

    pub async fn start_tls(builder: Builder, tls: Tls) -> Self {
        let stub = builder.build();
        Self { server: stub.listen_tls("127.0.0.1:0", tls).await.unwrap(), stub }
    }

    /// Gives these replies first, and then echoes.
    pub async fn scripted(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::start(Stub::builder().script(replies)).await
    }

    pub async fn echo() -> Self {
        Self::start(Stub::builder()).await
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// A configuration in which this is the provider `api`, with these further settings.
    pub fn config(&self, settings: &str) -> String {
        format!("[providers.api]\nupstream = '{}'\n{settings}\n", self.url())
    }

    /// The path and query of each call, in the order of arrival.
    pub fn targets(&self) -> Vec<String> {
        self.arrivals().into_iter().map(|arrival| arrival.target).collect()
    }

    pub async fn wait_for_arrivals(&self, count: usize) {
        until(&format!("{count} arrivals"), async || self.arrivals().len() >= count).await;
    }
}

impl Deref for Provider {
    type Target = Stub;

    fn deref(&self) -> &Stub {
        &self.stub
    }
}
