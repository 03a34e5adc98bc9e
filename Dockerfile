# docker build --tag siding .
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM $RUST_IMAGE AS build
WORKDIR /src
COPY . .
# The examples are the handlers of the compose file.
RUN cargo build --locked --release --bin siding --example stock --example partner \
 && install --strip -D --target-directory /out target/release/siding target/release/examples/stock target/release/examples/partner

FROM $BASE_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out /usr/local/bin/
COPY config /etc/siding
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# The content of parked events goes here. All else may be read-only.
VOLUME /tmp
USER 10001:10001
ENTRYPOINT ["siding"]
