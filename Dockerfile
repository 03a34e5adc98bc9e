FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin siding --example stock --example partner

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/siding /src/target/release/examples/stock /src/target/release/examples/partner /usr/local/bin/
COPY config /etc/siding
USER 10001
ENTRYPOINT ["siding"]
