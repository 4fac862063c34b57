# From the top folder: docker build --file deploy/docker/Dockerfile --tag paceline .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release --package paceline-cli \
    && cp target/release/paceline /paceline

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/paceline paceline \
    && install -d -m 700 -o paceline -g paceline /var/lib/paceline
COPY --from=build /paceline /usr/local/bin/paceline
USER 10001
# On that address it starts only with a token, or with allowed hosts.
ENV PACELINE_LISTEN=0.0.0.0:8429 PACELINE_DATA=/var/lib/paceline
VOLUME /var/lib/paceline
# `serve` and `check` read paceline.toml from here, unless flags or variables say otherwise.
WORKDIR /etc/paceline
EXPOSE 8429
ENTRYPOINT ["paceline"]
CMD ["serve"]
